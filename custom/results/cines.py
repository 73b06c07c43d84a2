"""What MoViD saves beside its predictions: clips, heat maps, measurements, and scores for subsets of the views."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from custom.data.masks import read_masks
from custom.data.names import safe_name
from custom.data.subject import Subject
from custom.data.views import Cine, read_cine
from custom.data.volumes import write_like
from custom.errors import InputError
from custom.files import read_csv, read_npz, write_csv, write_npz
from custom.heart.structures import VENTRICLES
from custom.networks.cine.format1 import MEASUREMENTS
from custom.results.base import Record, Results, pool_table
from custom.results.signs import number_rows, sign_rows
from custom.targets import Target
from custom.targets.scored import Scored
from custom.transforms.clips import resample_plane

EXAMPLES = "examples.npz"
_TABLES = ("view_logits.csv", "areas.csv", "anatomy.csv", "explanations.csv", "heat.csv")
_MOST_EXAMPLES = 6
OVERVIEW_SIDE = 128


def heat_on_scan(heat: Tensor, placement: Tensor, shape: Sequence[int]) -> np.ndarray:
    """Resample a clip's heat (h, w, frames) to the scan's slice of `shape` (H, W, T), with zeros outside the crop."""
    first, step, count = placement[2:4].double(), placement[4:6].double(), heat.shape[2]
    plane = resample_plane(heat, shape[:2], (-first / step).tolist(), (1 / step).tolist())
    distance = (torch.arange(shape[2]) * count / shape[2] - torch.arange(count)[:, None]) % count
    return (plane @ (1 - torch.minimum(distance, count - distance)).clamp(min=0)).numpy()


class CineResults(Results):
    """An extra of `ClassifierResults`, from the outputs of `Explained`.

    Writes `view_logits.csv`; with anatomy `anatomy.csv` and `explanations.csv`; with heat maps
    `SUBJECT/STEM_gradcam.nii.gz` and, where there are masks, `heat.csv`; and a few subjects' pictures for the report.
    A subject who is declined gets only the row of `anatomy.csv`.
    """

    for_declined = True

    def __init__(self, views: Sequence[str], target: Target, signs: Sequence[str] = ()) -> None:
        self.views, self.target, self.signs = list(views), target, signs
        self.shown: list[str] = []

    def choose(self, subjects: Sequence[Subject]) -> list[str]:
        """Pick the subjects that the report pictures, one of each class in turn."""
        labels = pd.Series({subject["subject"]: subject.get("label", "") for subject in subjects})
        self.shown = list(labels.groupby(labels).cumcount().sort_values(kind="stable").index[:_MOST_EXAMPLES])
        return self.shown

    def add(self, subject: Subject, samples: list[dict[str, Any]], folder: Path) -> Record:
        (sample,), rows = samples, defaultdict[str, list](list)
        outputs = {key: torch.as_tensor(value).cpu() for key, value in sample["pred"].items()}
        if "anatomy_evidence" in outputs:  # a number
            rows |= number_rows(subject["subject"], outputs, sample["unmeasured"], self.signs)
        elif "signs" in outputs:
            rows |= sign_rows(subject["subject"], outputs, sample["unmeasured"], self.signs, self.target.names)
        if sample["answer"]["warning"]:
            return {"rows": {"anatomy.csv": rows["anatomy.csv"]}, "example": None}
        placement = sample["placement"].cpu()
        present = outputs["present"].nonzero().flatten().tolist()
        for view in present:
            _tabulate(rows, {"subject": subject["subject"], "view": self.views[view]}, outputs, view)
        if "signs" in outputs and outputs["anatomy_used"].any():
            heart = {"subject": subject["subject"], "view": "heart", "branch": "anatomy"}
            rows["view_logits.csv"].append(heart | _columns(outputs["anatomy_logits"]))
        shown = subject["subject"] in self.shown
        example = {"subject": np.array(subject["subject"]), "clips": _bytes(sample["image"].cpu())}
        example |= {"overview": np.zeros((len(self.views), OVERVIEW_SIDE, OVERVIEW_SIDE), np.uint8)}
        example |= {"box": np.zeros((len(self.views), 4), np.float32)}
        if "heat" in outputs:
            example["heat"] = _bytes(outputs["heat"])
        for scan in sorted({int(placement[view, 0]) for view in present}) if shown or "heat" in outputs else []:
            cine = read_cine(subject["scans"], scan)
            views = [view for view in present if placement[view, 0] == scan]
            for view in views:
                overview = _overview(cine, placement[view], example["clips"].shape[1:3])
                example["overview"][view], example["box"][view] = overview
            if "heat" in outputs:
                rows["heat.csv"] += self._write_heat(
                    subject["subject"], cine, views, outputs["heat"], placement, folder
                )
        return {"rows": rows, "example": example if shown else None}

    def _write_heat(
        self, name: str, cine: Cine, views: list[int], heat: Tensor, placement: Tensor, folder: Path
    ) -> list[dict[str, Any]]:
        """Write a cine's heat map. Returns, for each view with a true mask, the share of the heat on the heart."""
        rows = []
        volume = np.zeros_like(cine.image.array)
        planes, masks = cine.planes(volume), {}
        with suppress(InputError):  # a prediction needs no mask, so a faulty one only goes unscored
            files = cine.files if "phase" in cine.scan else [(cine.scan, cine.image)]
            masks = {first + t: mask for first, file in enumerate(files) for t, mask in read_masks(*file).items()}
        for view in views:
            index = int(placement[view, 1])
            planes[index] = heat_on_scan(heat[view], placement[view], planes.shape[1:])
            if masks:
                heart = np.stack([cine.planes(mask)[index] > 0 for mask in masks.values()], axis=-1)
                seen = heat_on_scan(torch.ones_like(heat[view]), placement[view], planes.shape[1:])[..., list(masks)]
                warm = planes[index][..., list(masks)]
                if heart.any() and warm.any():
                    shares = {"on_heart": warm[heart].sum() / warm.sum(), "chance": seen[heart].sum() / seen.sum()}
                    rows.append({"subject": name, "view": self.views[view]} | shares)
        for (scan, image), frames in zip(cine.files, np.split(_bytes(volume), len(cine.files), axis=3), strict=True):
            path = folder / safe_name(name) / f"{scan['stem']}_gradcam.nii.gz"
            write_like(path, frames.reshape(image.array.shape), image)
        return rows

    def save(self, records: list[Record], folder: Path) -> None:
        for name in _TABLES:
            if rows := [row for record in records for row in record["rows"].get(name, ())]:
                write_csv(folder / name, pd.DataFrame(rows))
        examples = [record["example"] for record in records if record["example"]][:_MOST_EXAMPLES]
        if examples:
            write_npz(folder / EXAMPLES, **{key: np.stack([one[key] for one in examples]) for key in examples[0]})

    def pool(self, fold_folders: list[Path], folder: Path) -> None:
        for name in _TABLES:
            pool_table(name, fold_folders, folder)
        for file in [fold / EXAMPLES for fold in fold_folders if (fold / EXAMPLES).exists()][:1]:
            write_npz(folder / EXAMPLES, **read_npz(file))

    def score(self, folder: Path) -> dict[str, Any]:
        metrics: dict[str, Any] = {"views": self.views}
        scored = self.target.read(folder)
        if len(set(scored.classes())) > 1:
            logits = read_csv(folder / "view_logits.csv")
            fused = logits[logits["branch"] == logits["branch"].iloc[0]]
            subsets = [views for size in range(len(self.views)) for views in combinations(self.views, size + 1)]
            metrics["view_subsets"] = [
                {"views": list(views)} | _score(fused[fused["view"].isin(views)], scored) for views in subsets
            ]
            branches = logits[logits["branch"] != "both"].groupby("branch", sort=False)
            metrics["branches"] = {branch: _score(rows, scored) for branch, rows in branches}
        if (folder / "heat.csv").exists():
            shares = read_csv(folder / "heat.csv").groupby("view", sort=False)[["on_heart", "chance"]]
            metrics["heat"] = shares.mean().to_dict("index")
        return metrics


def _columns(logits: Tensor) -> dict[str, float]:
    return {f"logit_{k}": value for k, value in enumerate(logits.tolist())}


def _tabulate(rows: dict[str, list], row: dict[str, Any], outputs: dict[str, Tensor], view: int) -> None:
    branch = "image" if "signs" in outputs else "both"
    rows["view_logits.csv"].append(row | {"branch": branch} | _columns(outputs["view_logits"][view]))
    if "areas" in outputs:  # a bundle of format 1, which measures each view's clip
        for branch in ("image", "anatomy"):
            rows["view_logits.csv"].append(row | {"branch": branch} | _columns(outputs[f"{branch}_view_logits"][view]))
        rows["anatomy.csv"].append(row | dict(zip(MEASUREMENTS, outputs["measurements"][view].tolist(), strict=True)))
        rows["areas.csv"] += [
            row
            | {"phase": frame / outputs["areas"].shape[1]}
            | {f"{name}_cm2": area for name, area in zip(VENTRICLES, areas, strict=True)}
            for frame, areas in enumerate(outputs["areas"][view].tolist())
        ]


def _score(logits: pd.DataFrame, scored: Scored) -> dict[str, Any]:
    """Score the mean of each subject's rows of `logits`. Subjects with no row are left out."""
    means = logits.filter(regex=r"^logit_").groupby(logits["subject"]).mean().reindex(scored.table["subject"])
    rows = np.flatnonzero(means["logit_0"].notna())
    return {"subjects": len(rows)} | scored.of_part(rows, means.to_numpy()[rows])


def _overview(cine: Cine, placement: Tensor, clip_size: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
    """The slice's first frame in square pixels, and the clip's first row, column, height and width on it."""
    frame = cine.planes(cine.image.array)[int(placement[1]), :, :, :1]
    step = np.multiply(frame.shape[:2], cine.pixel_size).max() / OVERVIEW_SIDE / cine.pixel_size
    first = (np.array(frame.shape[:2]) - 1 - step * (OVERVIEW_SIDE - 1)) / 2
    low, high = np.percentile(frame, [1, 99.5])
    grey = torch.from_numpy(((frame - low) / (high - low or 1)).astype(np.float32))
    picture = resample_plane(grey, [OVERVIEW_SIDE] * 2, first.tolist(), step.tolist())[..., 0]
    start, pixel = placement[2:4].numpy(), placement[4:6].numpy()
    return _bytes(picture), np.concatenate([(start - pixel / 2 - first) / step, clip_size * pixel / step])


def _bytes(values: Any) -> np.ndarray:
    return np.rint(255 * np.asarray(values).clip(0, 1)).astype(np.uint8)
