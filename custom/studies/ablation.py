"""Several variants of a bundle, cross-validated on the same folds and compared."""

import json
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple

import torch.distributed as dist
from monai.bundle import ConfigWorkflow
from monai.utils import ensure_tuple

from custom.data.identity import digest
from custom.data.names import safe_name
from custom.data.splits import held_out_folds
from custom.data.subject import Subject
from custom.errors import InputError, root_cause
from custom.files import read_json
from custom.reports.comparison import comparison_table, pictures_side_by_side, rows_audited
from custom.reports.page import Report
from custom.results.comparison import compare_runs
from custom.runs.config import literal
from custom.runs.folder import RunFolder
from custom.runs.settings import check_settings
from custom.runs.steps import NothingLeftToDo, plain_errors
from custom.studies.cross_validation import CrossValidation
from custom.studies.rows import Row, read_rows
from custom.weights.pretrained import weights_file

# A pretraining bundle takes these from its row, whose folds and encoder it must match.
_INHERITED = (
    *("dataset_dir", "columns", "label_table", "series_table", "keep_classes", "official_split"),
    *("seed", "folds", "repeats", "group", "size", "device", "tracking_uri"),
)
Folds = dict[int, list[Subject]]


class _Job(NamedTuple):
    """One cross-validation."""

    title: str
    configs: list[str]
    settings: dict[str, Any]


class Ablation(ConfigWorkflow):
    """Cross-validates each row of a list into `output_dir/NAME`, and compares the rows with the first.

    It takes the arguments of `CrossValidation`. Later sources of a row's settings win: the configs, the row's
    overlays, the command line, the row's `settings`. A stopped study goes on from its last checkpoint.

    Args:
        rows: the list, a JSON file. By default `ablation.json`; a bare name is also looked for beside the first config.
    """

    def __init__(self, config_file: Any, rows: str | None = None, **settings: Any) -> None:
        super().__init__(config_file, **settings)
        self._configs, self._given, self._rows = list(map(str, ensure_tuple(config_file))), settings, rows
        self._jobs: dict[Path, _Job] = {}  # in the order in which they must run

    def run(self) -> None:
        with plain_errors():
            check_settings(self)
            self._root = Path(self.parser.get_parsed_content("output_dir"))
            self.parser.get_parsed_content("steps#0")
            names, tests = self._plan()
            if self.parser.get_parsed_content("fold") is not None:
                self._run_jobs()
                if not all((folder / "metrics.json").exists() for folder in self._jobs):
                    print("The rows are compared when all their folds are finished.")
                    return
                self.parser.get()["fold"] = None
                self._jobs.clear()
            self._study(names, tests)

    def _plan(self) -> tuple[list[str], Folds]:
        """Check every row, and list the jobs."""
        path = Path(str(self._rows or "ablation.json")).expanduser()
        if not self._rows or (not path.exists() and (self.config_root_path / path).exists()):
            path = self.config_root_path / path
        rows, problems, first = read_rows(path), [], None
        for row in rows:
            configs = [*self._configs, *(str(path.parent / name) for name in row.get("overlays", ()))]
            try:
                tests = self._add(self._root / safe_name(row["name"]), row["name"], configs, self._given, row)
                first = first or tests
                if _members(tests, "subject") != _members(first, "subject"):
                    raise InputError("Its subjects or folds differ from the first row's. Give all rows the same.")
            except Exception as error:  # a wrong setting can fail in any constructor
                cause = root_cause(error)
                reason = str(cause) if isinstance(cause, InputError) else f"{type(cause).__name__}: {cause}"
                problems.append(f"Row {row['name']!r} of {path}: {reason.splitlines()[-1]}")
        if problems or first is None:
            raise InputError.listing(problems)
        return [row["name"] for row in rows], first

    def _add(self, folder: Path, title: str, configs: list[str], given: dict[str, Any], row: Row) -> Folds:
        """Check a job, and list it after the pretraining that it needs."""
        if missing := [name for name in configs if not Path(name).is_file()]:
            raise InputError(f"There is no config {missing[0]}. Correct its name.")
        settings = given | row.get("settings", {}) | {"output_dir": literal(str(folder))}
        workflow = CrossValidation(configs, **settings)
        check_settings(workflow)
        get = workflow.parser.get_parsed_content
        classes = get("classes") if "classes" in workflow.parser else None
        tests = held_out_folds(get("cohort"), get("seed"), get("folds"), get("repeats"), get("group"), classes)
        # A pretraining's weights do not exist yet, so such a row is checked without any.
        start = None if "pretrain" in row else get("pretrained")
        if start and (Path(start) / f"fold{min(tests)}").is_dir():
            start = str(Path(start) / f"fold{min(tests)}")
        if start:
            weights_file(start)
        if not (folder / "metrics.json").exists():
            _build_network(configs, settings | {"fold": min(tests), "pretrained": literal(start)})
        if "pretrain" in row:
            settings["pretrained"] = literal(str(self._add_pretraining(row["pretrain"], workflow, tests)))
        self._jobs[folder] = _Job(title, configs, settings)
        return tests

    def _add_pretraining(self, entry: Row, row: ConfigWorkflow, tests: Folds) -> Path:
        bundle = self.config_root_path.resolve().parents[1] / entry["bundle"]
        configs = [str(bundle / "configs" / name) for name in ("train.json", *entry.get("overlays", ()))]
        if not Path(configs[0]).is_file():
            raise InputError(f"pretrain names the bundle {entry['bundle']!r}, but there is no {configs[0]}.")
        known = read_json(configs[0])
        inherited = {name: literal(row.parser.get_parsed_content(name)) for name in _INHERITED if name in row.parser}
        given = {name: value for name, value in (self._given | inherited).items() if name in known}
        recipe = json.dumps([entry, inherited.get("size")], sort_keys=True)
        folder = self._root / f"pretraining-{bundle.name}-{digest(recipe)[:6]}"
        given["bundle_root"] = literal(str(bundle))
        own = _members(self._add(folder, f"Pretraining with {bundle.name}", configs, given, entry), "patient")
        everyone = set().union(*own.values())
        if any(fold not in own or (held & everyone) - own[fold] for fold, held in _members(tests, "patient").items()):
            raise InputError("Its pretraining has other folds, and would see its test patients. Give both the same.")
        return folder

    def _run_jobs(self) -> None:
        for number, job in enumerate(self._jobs.values(), 1):
            print(f"{job.title} ({number} of {len(self._jobs)})", flush=True)
            CrossValidation(job.configs, reuse=True, **job.settings).run()
            if dist.is_available() and dist.is_initialized():
                dist.barrier()  # the next job may start from weights that the first process is still writing

    def _study(self, names: list[str], tests: Folds) -> None:
        subjects = list({subject["subject"]: subject for test in tests.values() for subject in test}.values())
        with RunFolder(self._root, reuse=not self._jobs, workflow=self) as folder:
            try:
                folder.start_scoring(subjects, "out-of-fold", self.parser.get_parsed_content("tracking_uri"))
            except NothingLeftToDo:
                return
            self._run_jobs()
            if not folder.writes:
                return
            about = [read_json(self._root / safe_name(name) / "metrics.json")["about"] for name in names]
            folder.flag_seen(list(dict.fromkeys(subject for row in about for subject in row["seen_in_training"])))
            results: Any = SimpleNamespace(score=lambda root: compare_runs(root, names))
            sections = [comparison_table, rows_audited, pictures_side_by_side]
            folder.finish(results, Report(f"Ablation of {folder.about['bundle']}", sections))


def _members(folds: Folds, key: str) -> dict[int, set[Any]]:
    return {number: {subject.get(key) for subject in test} for number, test in folds.items()}


def _build_network(configs: list[str], settings: dict[str, Any]) -> None:
    """A network's and a loss's own settings are checked by building them, as one fold would."""
    workflow = ConfigWorkflow(configs, **settings)
    check_settings(workflow)
    for name in ("network_def", "loss"):
        if name in workflow.parser:
            workflow.parser.get_parsed_content(name)
