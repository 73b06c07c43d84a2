"""A segmenter's results: masks, volume curves, measurements and, where there are true masks, scores."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from custom.data.names import safe_name
from custom.data.outlines import given_of, is_long_axis, read_scan, slices_last
from custom.data.subject import Subject
from custom.data.volumes import write_like
from custom.errors import InputError
from custom.files import read_csv, read_json, write_csv
from custom.heart.likeness import slice_likeness
from custom.heart.measures import MAIN, MEASURES
from custom.heart.shapes import extreme_frames
from custom.heart.structures import LONG_AXES, STRUCTURES, VENTRICLES
from custom.heart.study import examine
from custom.metrics.overlap import dice, hd95, present_structures
from custom.metrics.scores import interval, patient_weights
from custom.results.base import Record, Results, pool_table
from custom.results.edits import save_mask
from custom.results.hearts import Rows, person_of, write_record
from custom.results.mask_files import RECORD, scan_file
from custom.results.outlined import Outlined, dicom_source, fingerprint, unpack, with_base_settled
from custom.results.previews import write_preview
from custom.transforms.hearts import Original

TABLES = ("measurements", "volumes", "segments", "reference_measurements", "structure_scores", "scores")
_OF_LONG_AXES = [name for name, measure in MEASURES.items() if measure.of_long_axes]
COMPARED = (*MAIN, "lv_sv_ml", "rv_sv_ml", "max_wall_mm", "gcs_pct", "grs_pct", *_OF_LONG_AXES)


class SegmentationResults(Results):
    """Takes a subject's scans one after another, each with `pred`, `uncertainty` and `original`.

    Args:
        trained_views: what the weights know. Unless a long axis is among them, a scan that shows one is refused.
        dicom: also export the results of DICOM scans as DICOM.
    """

    beside_network = True

    def __init__(self, trained_views: Sequence[str] = ("sax",), dicom: bool = False) -> None:
        self.trained_views, self.dicom = trained_views, dicom

    def add(self, subject: Subject, samples: list[dict[str, Any]], folder: Path) -> Record:
        """Write the subject's files. Its rows stay in its folder, where `measure` brings them up to date."""
        found = with_base_settled([self.outlined(sample) for sample in samples], subject)
        return self.write(
            subject, [(one, sample["original"]) for one, sample in zip(found, samples, strict=True)], folder
        )

    def write(self, subject: Subject, drawn: Sequence[tuple[Outlined, Original]], folder: Path) -> Record:
        place, person = folder / safe_name(subject["subject"]), person_of(subject)
        scans = [(self._add_scan(found, original, place), original) for found, original in drawn]
        write_record(place, person, [found for found, _ in scans], _scored([s for s in scans if s[1].outlines], person))
        return {"subject": subject["subject"]}

    def outlined(self, sample: dict[str, Any]) -> Outlined:
        """A sample's mask, unless its scan shows a view that the weights don't know."""
        original: Original = sample["original"]
        scan, image, voxels = original.scan, original.image, np.moveaxis(np.asarray(sample["pred"]), 0, 3)
        unstated = "view" not in scan and not original.outlines and not set(self.trained_views) & set(LONG_AXES)
        if unstated and is_long_axis(image, voxels):
            raise InputError(
                f"{image.name} shows no heart in short axis, so it gets no mask. If it does, set --views sax. "
                "If it is a long axis, put 2ch, 3ch or 4ch in its file's name, or in --views."
            )
        found = Outlined(scan["stem"], scan.get("view"), scan.get("phase"), image, voxels)
        fingerprints: Any = {"scanned": fingerprint(image.array), "drawn": fingerprint(voxels)}
        likeness = slice_likeness(slices_last(image.array, image), found.masks, slices_last(image.spacing, image))
        return replace(found, uncertainty=sample["uncertainty"].tolist(), likeness=likeness, **fingerprints)

    def _add_scan(self, found: Outlined, original: Original, place: Path) -> Outlined:
        image, stem, source = original.image, found.stem, dicom_source(original.scan["source"])
        found = save_mask(place, replace(found, source=source) if self.dicom else found)
        if source or not original.outlines:  # for the review page, and for training on what is accepted there
            whole = image.array.astype(np.int16)
            write_like(scan_file(place, stem), whole if np.array_equal(whole, image.array) else image.array, image)
        frames, spacing = slices_last(image.array, image), slices_last(image.spacing, image)
        write_preview(place / f"{stem}_preview.npz", frames, found.masks, original.outlines, spacing)
        return found

    def save(self, records: list[Record], folder: Path) -> None:
        write_tables(folder, [record["subject"] for record in records])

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
            metrics[f"{measure}_mae"] = result["error"]
            metrics["intervals"][f"{measure}_mae"] = result["intervals"]["error"]
        return metrics


class HeartResults(SegmentationResults):
    """An extra of a classifier's results: what `segment` writes, from the `outlines` that it has measured."""

    for_declined = True

    def add(self, subject: Subject, samples: list[dict[str, Any]], folder: Path) -> Record:
        scans, drawn = {scan["stem"]: scan for scan in subject["scans"]}, []
        for found in unpack(samples[0]["outlines"]) if "outlines" in samples[0] else ():
            scan: Any = scans[found.stem] | {"cine": found.voxels.shape[3] > 1}
            image = read_scan(scan)
            drawn.append((replace(found, image=image), Original(scan, image, {}, ())))
        return self.write(subject, drawn, folder) if drawn else {}


def measurement_pairs(folder: Path) -> pd.DataFrame:
    """`subject`, `measure`, `found` and `true`, wherever the true masks give a value and the model's are unedited."""
    found, true = (read_csv(folder / f"{name}.csv") for name in ("measurements", "reference_measurements"))
    found = found[~found["edited"]] if "edited" in found else found
    keys, names = ([column for column in wanted if column in found] for wanted in (("subject", "fold"), COMPARED))
    found, true = (table.melt(keys, names, "measure", name) for table, name in ((found, "found"), (true, "true")))
    return found.merge(true, on=[*keys, "measure"]).dropna(subset="true")


def write_tables(folder: Path, subjects: Iterable[str]) -> None:
    """The cohort's tables, from the records of these subjects."""
    rows: dict[str, Rows] = defaultdict(list)
    for subject in subjects:
        for name, part in read_json(folder / safe_name(subject) / RECORD)["tables"].items():
            rows[name] += part
    rows["measurements"] = [row | {"review": row.get("review", "open")} for row in rows["measurements"]]
    tables = {name: pd.DataFrame(part) for name, part in rows.items()}
    if "structure_scores" in tables:
        tables["scores"] = _subject_scores(tables["structure_scores"])
    for name, table in tables.items():
        write_csv(folder / f"{name}.csv", table.round(5))


def replace_rows(folder: Path, subject: str) -> None:
    """Put one subject's record into the cohort's tables, which is quicker than writing them from every record."""
    record = read_json(folder / safe_name(subject) / RECORD)["tables"]
    for name in ("measurements", "segments", "volumes"):
        table = read_csv(folder / f"{name}.csv")
        old = (table["subject"] == subject).to_numpy()
        place = old.argmax() if old.any() else len(table)
        parts = [table[:place], pd.DataFrame(record[name]).round(5), table[place:][~old[place:]]]
        write_csv(folder / f"{name}.csv", pd.concat([part.astype(object) for part in parts]))


def _scored(scans: Sequence[tuple[Outlined, Original]], person: Mapping[str, Any]) -> dict[str, Rows]:
    """The overlap with the true masks, and their measurements."""
    name, scores, truths = {"subject": person["subject"]}, [], []
    for found, original in scans:
        outlines = original.outlines
        voxels = slices_last(np.stack(list(outlines.values()), axis=3), found.image)
        frames = list(outlines) if len(outlines) < found.voxels.shape[3] else []
        truths.append(Outlined(found.stem, found.view, found.phase, found.image, voxels, frames=frames))
        phases = _phases(list(outlines), truths[-1], person["phases"])
        spacing = slices_last(found.image.spacing, found.image).tolist()
        scores += [
            name
            | {"scan": found.stem, "view": found.view, "frame": frame + 1, "phase": phases.get(frame, "unstated")}
            | {"structure": structure, "dice": dice(*pair), "hd95": hd95(*pair, spacing), "missed": not pair[0].any()}
            for frame, truth in outlines.items()
            for structure, pair in present_structures(found.masks[..., frame], truth, original.structures).items()
        ]
    if not truths:
        return {}
    true = examine([truth.as_view() for truth in truths], given_of(person))
    return {"structure_scores": scores, "reference_measurements": [name | true.row]}


def _phases(frames: Sequence[int], true: Outlined, stated: Mapping[str, int]) -> dict[int, str]:
    """The phase of each outlined frame: as the layout states it, else from the true LV's size."""
    if true.phase:
        return {frames[0]: true.phase}
    if stated:
        return {frame: phase for phase, frame in stated.items()}
    return {frames[index]: phase for phase, index in extreme_frames(true.masks).items()} if len(frames) > 1 else {}


def _subject_scores(scores: pd.DataFrame) -> pd.DataFrame:
    table = scores.groupby("subject", sort=False)[["dice", "hd95"]].mean()
    for name in (name for name in STRUCTURES if name in VENTRICLES or name in set(scores["structure"])):
        means = scores[scores["structure"] == name].groupby("subject")[["dice", "hd95"]].mean()
        table = table.join(means.add_suffix(f"_{name}"))
    return table.reset_index()
