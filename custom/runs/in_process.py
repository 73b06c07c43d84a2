"""A trained bundle's inference, called from Python."""

import copy
import logging
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from monai.bundle import ConfigWorkflow

from custom.data.cohort import read_cohort
from custom.data.names import safe_name
from custom.data.subject import VIEWS, Cohort, Subject
from custom.data.tables.rows import FILE_COLUMNS
from custom.data.target_column import mark_target
from custom.errors import InputError, root_cause
from custom.files import read_csv, read_npz
from custom.runs.config import literal
from custom.runs.job import Job
from custom.runs.steps import job_of
from custom.runs.wiring import read_wiring

logging.getLogger("monai.bundle.workflows").addFilter(lambda record: "is set to False" not in str(record.msg))


def predict(bundle_root: str | Path, inputs: Any, output_dir: str | Path | None = None) -> pd.DataFrame:
    """A trained bundle's results, a row a subject: class probabilities, or measurements and `masks`, or `features`.

    Args:
        inputs: what `dataset_dir` takes (a scan, a folder or a table's file), a list of those, or a cohort table.
        output_dir: keeps the result files and the report. Without it, masks are left in a new temporary folder.

    Raises:
        InputError: if a scan or the bundle cannot be read.
    """
    folder = Path(output_dir or tempfile.mkdtemp(prefix="clinical-bundles-"))
    if isinstance(inputs, np.ndarray):  # MLflow's server makes an array of each value, even of one path
        inputs = inputs.tolist() if inputs.ndim == 0 else inputs.ravel().tolist()
    try:
        # One path is read as the command reads it, with the bundle's columns and modality.
        one_path = isinstance(inputs, str | Path) and inputs != ""
        source: Any = {"dataset_dir": inputs} if one_path else {"subjects": _subjects(inputs)}
        job = run_bundle(Path(bundle_root), "inference.json", report=bool(output_dir), output_dir=folder, **source)
        return results_table(job.get("subjects"), folder)
    finally:
        if output_dir is None and not any(folder.glob("*/*_seg.nii.gz")):
            shutil.rmtree(folder)


def run_bundle(bundle: Path, *configs: str, **settings: Any) -> Job:
    """`python -m monai.bundle run` in this process, with `open_bundle`'s arguments. A mistake is an `InputError`."""
    try:
        (job := open_bundle(bundle, *configs, **settings)).run()
        return job
    except RuntimeError as error:  # as MONAI wraps whatever a step raises
        if isinstance(cause := root_cause(error), InputError):
            raise InputError(*cause.problems) from None
        raise


def open_bundle(
    bundle: Path, *configs: str, report: bool = True, subjects: Sequence[Subject] | None = None, **settings: Any
) -> Job:
    """The job of a bundle's configs, which has taken no step yet. Settings are taken literally."""
    files = [bundle / "configs" / name for name in configs]
    if missing := [file.name for file in files if not file.is_file()]:
        raise InputError(f"{bundle} is no bundle: it has no configs/{missing[0]}.")
    workflow = ConfigWorkflow([str(file) for file in files], logging_file=False)  # the caller's logging stays
    for name, value in (settings | {"bundle_root": bundle}).items():
        workflow.parser.get()[name] = literal(str(value) if isinstance(value, Path) else value)
    workflow.initialize()
    wiring = read_wiring(workflow)
    if subjects is not None:
        if "target" in wiring.config and (target := wiring.get("target")):  # they were read without the bundle
            mark_target(subjects := Cohort(map(copy.deepcopy, subjects)), target, required=False)
        # As a global, since MONAI would evaluate any `$` or `@` in content.
        wiring.parser.globals["given_subjects"], wiring.parser["subjects"] = list(subjects), "$given_subjects"
    if not report:
        wiring.parser["report"] = None
    return job_of(wiring)


def results_table(subjects: Sequence[Subject], folder: Path) -> pd.DataFrame:
    """A row for each subject, from the result files in `folder`."""
    table = pd.DataFrame({"subject": [subject["subject"] for subject in subjects]})
    for name in ("predictions.csv", "measurements.csv"):
        if (folder / name).is_file():
            table = table.merge(read_csv(folder / name), on="subject", how="left")
    masks = [sorted(map(str, (folder / safe_name(name)).glob("*_seg.nii.gz"))) for name in table["subject"]]
    if any(masks):
        table["masks"] = masks
    if (folder / "embeddings.npz").is_file() and "features" in (arrays := read_npz(folder / "embeddings.npz")):
        table["features"] = table["subject"].map(dict(zip(arrays["subject"], arrays["features"].tolist(), strict=True)))
    return table


def _subjects(inputs: Any) -> list[Subject]:
    if isinstance(inputs, dict):
        inputs = pd.DataFrame({name: pd.Series(np.ravel(values)) for name, values in inputs.items()})
    elif isinstance(inputs, list) and inputs and isinstance(inputs[0], dict):
        inputs = pd.DataFrame(inputs)
    if isinstance(inputs, pd.DataFrame):
        if inputs.shape[1] > 1 or inputs.columns[0] in VIEWS:
            return _of_table(inputs)
        inputs = inputs.iloc[:, 0]
    subjects: dict[str, Subject] = {}
    for subject in (subject for path in inputs for subject in read_cohort(str(path), lenient=True)):
        name, copies = subject["subject"], 1
        # Files of one name in different folders are different subjects.
        while subject["subject"] in subjects:
            subject["subject"] = f"{name}_{(copies := copies + 1)}"
        subjects[subject["subject"]] = subject
    if not subjects:
        raise InputError("There is nothing to predict: give a path, a list of paths or a cohort table.")
    return list(subjects.values())


def _of_table(table: pd.DataFrame) -> list[Subject]:
    table = table.copy()
    if "subject" not in table:
        table["subject"] = range(len(table))
    for column in table:
        if column in FILE_COLUMNS:
            table[column] = [str(Path(v).absolute()) if isinstance(v, str | Path) and v else v for v in table[column]]
    with tempfile.TemporaryDirectory() as scratch:
        table.to_csv(Path(scratch) / "subjects.csv", index=False)
        return read_cohort(scratch, lenient=True)
