"""A segmenter's results: masks, volume curves, measurements and, where there are true masks, scores."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from custom.data.image import Image
from custom.data.masks import STRUCTURES
from custom.data.names import safe_name
from custom.data.outlines import LONG_AXES, slices_last
from custom.data.subject import Subject
from custom.data.volumes import write_like
from custom.files import read_csv, write_csv
from custom.metrics.overlap import dice, hd95, present_structures
from custom.metrics.scores import interval, patient_weights
from custom.metrics.ventricles import MEASURES, examine_scan, extreme_frames, volume_curves
from custom.results.base import Record, Results, pool_table
from custom.results.previews import write_preview
from custom.transforms.hearts import Original

TABLES = ("measurements", "volumes", "reference_measurements", "structure_scores", "scores")


class Outlined(NamedTuple):
    """What measuring needs of one scan."""

    stem: str
    view: str | None
    phase: str | None
    spacing: np.ndarray
    masks: np.ndarray  # (X, Y, Z, T), slices last
    image: Image
    frames: list[int] | None = None  # which of the cine's these are, if not all


class SegmentationResults(Results):
    """Takes a subject's scans one after another, each with `pred`, `uncertainty` and `original`."""

    def __init__(self) -> None:
        self.rows: dict[str, list[dict[str, Any]]] = defaultdict(list)
        self.subject: Subject | None = None
        self.found: list[Outlined] = []
        self.true: list[Outlined] = []
        self.uncertainty: dict[str | None, list[float]] = defaultdict(list)  # of each view's frames

    beside_network = True

    def add(self, subject: Subject, samples: list[dict[str, Any]], folder: Path) -> Record:
        self.rows, self.found, self.true = defaultdict(list), [], []
        for sample in samples:
            self._add_scan(subject, sample, folder)
        self._measure()
        return self.rows

    def _add_scan(self, subject: Subject, sample: dict[str, Any], folder: Path) -> None:
        self.subject = subject
        original: Original = sample["original"]
        scan, image = original.scan, original.image
        voxels = np.moveaxis(np.asarray(sample["pred"]), 0, 3)
        own = folder / safe_name(subject["subject"])
        write_like(own / f"{scan['stem']}_seg.nii.gz", voxels, image)

        masks, spacing = slices_last(voxels, image), slices_last(image.spacing, image)
        found = Outlined(scan["stem"], scan.get("view"), scan.get("phase"), spacing, masks, image)
        write_preview(
            own / f"{found.stem}_preview.npz", slices_last(image.array, image), masks, original.outlines, spacing
        )
        self.found.append(found)
        self.uncertainty[found.view] += sample["uncertainty"].tolist()
        names = {"subject": subject["subject"], "scan": found.stem, "view": found.view}
        self.rows["volumes"] += [names | row for row in _curve_rows(found, sample["uncertainty"].tolist())]
        if original.outlines:
            true = found._replace(masks=np.stack(list(original.outlines.values()), axis=3))
            if len(original.outlines) < masks.shape[3]:
                true = true._replace(frames=list(original.outlines))
            self.true.append(true)
            phases = _phases(list(original.outlines), true, subject.get("phases", {}))
            for frame, truth in original.outlines.items():
                self.rows["structure_scores"] += [
                    {**names, "frame": frame + 1, "phase": phases.get(frame, "unstated"), "structure": name}
                    | {"dice": dice(*pair), "hd95": hd95(*pair, spacing.tolist()), "missed": not pair[0].any()}
                    for name, pair in present_structures(masks[..., frame], truth, original.structures).items()
                ]

    def _measure(self) -> None:
        if self.subject:
            name = {"subject": self.subject["subject"]}
            row = _measurements(self.found, self.subject)
            view = next(scan.view for scan in self.found if scan.stem == row["scan"])
            self.rows["measurements"].append(name | row | {"uncertainty": float(np.mean(self.uncertainty[view]))})
            if self.true:
                self.rows["reference_measurements"].append(name | _measurements(self.true, self.subject))
        self.subject, self.found, self.true = None, [], []
        self.uncertainty.clear()

    def save(self, records: list[Record], folder: Path) -> None:
        rows = {name: [row for record in records for row in record.get(name, ())] for name in TABLES}
        tables = {name: pd.DataFrame(own) for name, own in rows.items() if own}
        if "structure_scores" in tables:
            tables["scores"] = _subject_scores(tables["structure_scores"])
        for name, table in tables.items():
            write_csv(folder / f"{name}.csv", table.round(5))

    def pool(self, fold_folders: list[Path], folder: Path) -> None:
        for name in TABLES:
            pool_table(f"{name}.csv", fold_folders, folder)

    def score(self, folder: Path) -> dict[str, Any]:
        if not (folder / "measurements.csv").exists():
            return {}
        measured = read_csv(folder / "measurements.csv")
        metrics: dict[str, Any] = {"flagged_subjects": int(measured["flags"].notna().sum())}
        if not (folder / "structure_scores.csv").exists():
            return metrics
        patients = read_csv(folder / "cohort.csv").drop_duplicates("subject").set_index("subject")["patient"]
        scores, errors = read_csv(folder / "structure_scores.csv"), measurement_pairs(folder)
        errors = errors.assign(error=(errors["found"] - errors["true"]).abs())

        def summary(rows: pd.DataFrame, *columns: str) -> dict[str, Any]:
            means = rows.groupby("subject")[list(columns)].mean()
            weights = patient_weights(patients[means.index].tolist())
            ranges = {column: interval(weights @ means[column].to_numpy() / weights.sum(1)) for column in columns}
            return {**means.mean().to_dict(), "intervals": ranges}

        def by(column: str, rows: pd.DataFrame = scores) -> dict[str, Any]:
            return {str(value): summary(part, "dice", "hd95") for value, part in rows.groupby(column, sort=False)}

        metrics = summary(scores, "dice", "hd95") | metrics | {"missed_structures": int(scores["missed"].sum())}
        metrics |= {"structures": by("structure"), "views": by("view")}
        metrics["phases"] = {
            str(phase): summary(part, "dice", "hd95") | {"structures": by("structure", part)}
            for phase, part in scores.groupby("phase")
        }
        metrics["unmeasured_values"] = int(errors["error"].isna().sum())
        for measure, part in errors.dropna(subset="error").groupby("measure", sort=False):
            result = summary(part, "error")
            metrics[f"{measure}_mae"], metrics["intervals"][f"{measure}_mae"] = (
                result["error"],
                result["intervals"]["error"],
            )
        return metrics


def measurement_pairs(folder: Path) -> pd.DataFrame:
    """`subject`, `measure`, `found` and `true`, wherever the true masks give a value."""
    found, true = (read_csv(folder / f"{name}.csv") for name in ("measurements", "reference_measurements"))
    keys = [column for column in ("subject", "fold") if column in found]
    found, true = (
        table.melt(keys, list(MEASURES), "measure", name) for table, name in ((found, "found"), (true, "true"))
    )
    return found.merge(true, on=[*keys, "measure"]).dropna(subset="true")


def _curve_rows(scan: Outlined, uncertainty: Sequence[float]) -> list[dict[str, Any]]:
    """A row for each frame: millilitres, or square centimetres for a single slice."""
    flat = scan.masks.shape[2] == 1
    curves = volume_curves(scan.masks, (*scan.spacing[:2], 10) if flat else scan.spacing.tolist())
    return [
        {"frame": frame + 1, "phase": scan.phase, "unit": "cm2" if flat else "ml", "uncertainty": doubt}
        | {name: curve[frame] for name, curve in curves.items()}
        for frame, doubt in enumerate(uncertainty)
    ]


def _phases(frames: Sequence[int], true: Outlined, stated: Mapping[str, int]) -> dict[int, str]:
    """The phase of each outlined frame: as the layout states it, else from the true LV's size."""
    if true.phase:
        return {frames[0]: true.phase}
    if stated:
        return {frame: phase for phase, frame in stated.items()}
    return {frames[index]: phase for phase, index in extreme_frames(true.masks).items()} if len(frames) > 1 else {}


def _measurements(scans: Sequence[Outlined], subject: Subject) -> dict[str, Any]:
    """From the short-axis cine with the most slices, else from its ED and ES frames stored by themselves."""
    best = max(
        scans,
        key=lambda scan: (
            scan.view not in LONG_AXES,
            scan.masks.shape[2] > 1,
            scan.masks.shape[3] > 1,
            *scan.masks.shape[2:],
        ),
    )
    masks, phases = best.masks, None
    stills = {scan.phase: scan.masks for scan in scans if scan.view == best.view and scan.masks.shape == masks.shape}
    if masks.shape[3] == 1 and {"ED", "ES"} <= set(stills):
        masks, phases = np.concatenate([stills["ED"], stills["ES"]], axis=3), {"ED": 0, "ES": 1}
    stated, known = subject.get("phases", {}), subject.copy()
    if phases:
        known["phases"], frames = phases, [stated.get(phase, np.nan) for phase in phases]
    elif frames := best.frames or []:  # whoever outlines only some frames picks the two phases
        known["phases"] = extreme_frames(masks) | {p: frames.index(f) for p, f in stated.items() if f in frames}
    row = examine_scan(slices_last(masks, best.image), best.image, known, best.view).row
    if frames:
        row |= {key: frames[row[key] - 1] + 1 for key in ("ed_frame", "es_frame") if pd.notna(row[key])}
    return {**row, "scan": best.stem}


def _subject_scores(scores: pd.DataFrame) -> pd.DataFrame:
    table = scores.groupby("subject", sort=False)[["dice", "hd95"]].mean()
    for name in STRUCTURES:
        own = scores[scores["structure"] == name].groupby("subject")[["dice", "hd95"]].mean()
        table = table.join(own.add_suffix(f"_{name}"))
    return table.reset_index()
