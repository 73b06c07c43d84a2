"""Several variants of a bundle, cross-validated on the same folds and compared."""

import json
from pathlib import Path
from typing import Any, NamedTuple

import torch.distributed as dist
from monai.bundle import ConfigWorkflow
from monai.utils import ensure_tuple

from custom.data.datasets import check_cohort
from custom.data.digests import digest
from custom.data.names import safe_name
from custom.errors import InputError, root_cause
from custom.files import read_json
from custom.reports import Report
from custom.results.comparison import compare_runs
from custom.runs.config import literal
from custom.runs.steps import plain_errors
from custom.runs.wiring import Wiring, read_wiring
from custom.studies.cross_validation import cross_validate, plan_folds
from custom.studies.rows import Row, read_rows
from custom.studies.study import Folds, Study
from custom.weights.storage import weights_file

_SECTIONS = ("comparison.comparison_table", "comparison.rows_audited", "comparison.pictures_side_by_side")
# A pretraining bundle takes these from its row, whose folds and encoder it must match.
_INHERITED = (
    *("dataset_dir", "columns", "label_table", "series_table", "keep_classes", "official_split", "include"),
    *("seed", "folds", "repeats", "group", "size", "device", "tracking_uri", "voxel_size", "target"),
)


class _Variant(NamedTuple):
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
        self._variants: dict[Path, _Variant] = {}  # in the order in which they must run

    def run(self) -> None:
        with plain_errors():
            wiring = read_wiring(self)
            only, self._root = wiring.get("fold"), Path(wiring.get("output_dir"))
            check_cohort(wiring.get("scans"))
            names, tests = self._plan()
            study = Study(wiring.having(fold=None), reuse=only is not None)
            if only is not None:
                self._run_variants(study)
                if not all((folder / "metrics.json").exists() for folder in self._variants):
                    print("The rows are compared when all their folds are finished.")
                    return
            with study.holding_folder():
                study.begin(tests)
                if only is None and not study.finished:
                    self._run_variants(study)
                if study.writes and not study.finished:
                    study.include([self._root / safe_name(name) for name in names], compare_runs(self._root, names))
                    study.report(Report("Ablation", _SECTIONS))

    def _plan(self) -> tuple[list[str], Folds]:
        """Check every row, and list the cross-validations."""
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
                reason = cause.problems[0] if isinstance(cause, InputError) else f"{type(cause).__name__}: {cause}"
                problems.append(f"Row {row['name']!r} of {path}: {' '.join(reason.split())}")
        if problems or first is None:
            raise InputError(*problems)
        return [row["name"] for row in rows], first

    def _add(self, folder: Path, title: str, configs: list[str], given: dict[str, Any], row: Row) -> Folds:
        """Check a variant, and list it after the pretraining that it needs."""
        if missing := [name for name in configs if not Path(name).is_file()]:
            raise InputError(f"There is no config {missing[0]}. Correct its name.")
        settings = given | row.get("settings", {}) | {"output_dir": literal(str(folder))}
        wiring = read_wiring(ConfigWorkflow(configs, **settings))
        tests = plan_folds(wiring)
        # A pretraining's weights do not exist yet, so such a row is checked without any.
        start = None if "pretrain" in row else wiring.get("pretrained")
        if start and (Path(start) / f"fold{min(tests)}").is_dir():
            start = str(Path(start) / f"fold{min(tests)}")
        if start:
            weights_file(start)
        if not (folder / "metrics.json").exists():
            # A network's and a loss's own settings are checked by building them, as one fold would.
            fold = wiring.having(fold=min(tests), pretrained=start)
            fold.get("network_def"), fold.get("loss")
        if "pretrain" in row:
            settings["pretrained"] = literal(str(self._add_pretraining(row["pretrain"], wiring, tests)))
        self._variants[folder] = _Variant(title, configs, settings)
        return tests

    def _add_pretraining(self, entry: Row, row: Wiring, tests: Folds) -> Path:
        bundle = self.config_root_path.resolve().parents[1] / entry["bundle"]
        configs = [str(bundle / "configs" / name) for name in ("train.json", *entry.get("overlays", ()))]
        if not Path(configs[0]).is_file():
            raise InputError(f"pretrain names the bundle {entry['bundle']!r}, but there is no {configs[0]}.")
        known = read_json(configs[0])
        inherited = {name: literal(row.get(name)) for name in _INHERITED if name in row.config}
        given = {name: value for name, value in (self._given | inherited).items() if name in known}
        recipe = json.dumps([entry, inherited.get("size")], sort_keys=True)
        folder = self._root / f"pretraining-{bundle.name}-{digest(recipe)[:6]}"
        given["bundle_root"] = literal(str(bundle))
        held_out = _members(self._add(folder, f"Pretraining with {bundle.name}", configs, given, entry), "patient")
        everyone, tested = set().union(*held_out.values()), _members(tests, "patient")
        if any(fold not in held_out or (tested[fold] & everyone) - held_out[fold] for fold in tested):
            raise InputError("Its pretraining has other folds, and would see its test patients. Give both the same.")
        return folder

    def _run_variants(self, study: Study) -> None:
        for number, variant in enumerate(self._variants.values(), 1):
            print(f"{variant.title} ({number} of {len(self._variants)})", flush=True)
            cross_validate(read_wiring(ConfigWorkflow(variant.configs, **variant.settings)), study.tracker)
            if dist.is_available() and dist.is_initialized():
                dist.barrier()  # the next one may start from weights that the first process is still writing


def _members(folds: Folds, key: str) -> dict[int, set[Any]]:
    return {number: {subject.get(key) for subject in test} for number, test in folds.items()}
