"""MedIDL's explanations as result files."""

import hashlib
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import partial
from itertools import zip_longest
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np
import pandas as pd
import PIL.Image
from scipy import ndimage
from torch import Tensor

from custom.data.atlases import read_atlas
from custom.data.image import Image
from custom.data.names import safe_name
from custom.data.radiographs import read_radiograph
from custom.data.subject import Subject
from custom.data.volumes import read_image, write_like
from custom.errors import InputError
from custom.explain.saliency import (
    SHARES,
    Classifier,
    GraphRegions,
    ImageRegions,
    MeasureRegions,
    counterfactual,
    heat_map,
    is_faithful,
    occlusion,
    saliency,
    substitution,
)
from custom.files import atomic, read_csv, read_npz, write_csv, write_npz
from custom.results.base import Record, Results, pool_table
from custom.results.findings import FDR, Findings, map_name
from custom.targets import Target
from custom.transforms.images import rescaling, resized
from custom.transforms.registration import GRID, SIDE, resample

_PREVIEWS = 8


class MedIDLExplanations(Results):
    """Saliency and counterfactual curves for some of the subjects that are not known to be controls, and
    `Findings` from all whose true value is known.

    Args:
        inputs: from `describe_inputs`.
        subjects: how many, chosen by a hash of their names, class by class. By default 12 graphs or 4 images; with 0
            there are no findings either.
        method: `contribution` is the gradient times the difference from the controls' mean; `gradient` its size.
        atlas: an image of the graph's regions, on which their scores are drawn.
    """

    def __init__(
        self,
        network: Any,
        inputs: Mapping[str, Any],
        target: Target,
        subjects: int | None = None,
        method: str = "contribution",
        atlas: str | None = None,
    ) -> None:
        if not isinstance(subjects, int | None) or (subjects or 0) < 0:
            raise InputError(f"explain is {subjects!r}, but must be a number of subjects, 0 or more.")
        self.network, self.target, self.method, self.atlas = network, target, method, atlas
        self.names: list[str] | None = inputs.get("names") or inputs.get("measures")
        self.regions = GraphRegions if "names" in inputs else MeasureRegions if self.names else ImageRegions
        self.limit = subjects if subjects is not None else 12 if self.names else 4
        self.chosen: list[str] = []
        self.places, levels = inputs.get("coordinates"), network.design.levels if hasattr(network, "design") else []
        self.findings = Findings(inputs, target, levels)

    def choose(self, subjects: Sequence[Subject]) -> list[str]:
        waiting = defaultdict(list)
        for subject in sorted(subjects, key=lambda one: hashlib.sha256(one["subject"].encode()).digest()):
            if "error" not in subject and subject.get("label", ...) != self.target.control:
                waiting[subject.get("label")].append(subject["subject"])
        self.chosen = [name for turn in zip_longest(*waiting.values()) for name in turn if name][: self.limit]
        return self.chosen

    def add(self, subject: Subject, samples: list[dict[str, Any]], folder: Path) -> Record:
        (sample,), reference, names = samples, self.network.eval().control_mean, self.target.sides
        image, covariates = sample["image"].to(reference), sample["covariate_values"].to(reference)
        classify, record = partial(self._classify, covariates[None]), {}
        standing = self.target.standing(subject, self.network.calibration)
        if self.limit and standing and (self.names or image.ndim == 4):
            record["findings"] = standing | {"patient": subject["patient"], "covariates": covariates.cpu().numpy()}
            record["findings"] |= self._measures(subject, sample, classify, image)
        if subject["subject"] not in self.chosen:
            return record
        target = self.target.explained(subject, sample["pred"], self.network.calibration)
        seed = self.chosen.index(subject["subject"])
        values = self._saliency(classify, image, target)
        regions = self.regions(image)
        salient, random = counterfactual(classify, image, target, reference, regions, regions.scores(values), seed)
        who, faithful = {"subject": subject["subject"], "class": names[target]}, is_faithful(salient, random)
        record["curve"] = who | {"share": np.array(SHARES), "salient": salient, "random": random, "faithful": faithful}
        if self.names:
            nodes = {"number": np.arange(len(self.names)) + 1, "region": self.names}
            record["scores"] = who | nodes | {"saliency": regions.scores(values).cpu().numpy()}
        elif faithful:
            picture, heat = _write_heat(folder, subject, sample, heat_map(values))
            record["preview"] = who | {"picture": picture, "heat": heat}
        return record

    def save(self, records: list[Record], folder: Path) -> None:
        findings, curves, scores, previews = (
            [record[key] for record in records if key in record] for key in ("findings", "curve", "scores", "preview")
        )
        for name, rows in {"counterfactual.csv": curves, "saliency.csv": scores}.items():
            if rows:
                write_csv(folder / name, pd.concat(map(pd.DataFrame, rows)))
        if previews:
            write_npz(folder / "saliency.npz", **{key: [p[key] for p in previews[:_PREVIEWS]] for key in previews[0]})
        if findings:
            self.findings.save(findings, folder)
        self._rank(self.findings.write([folder], folder), folder)

    def pool(self, fold_folders: list[Path], folder: Path) -> None:
        for name in ("counterfactual.csv", "saliency.csv"):
            pool_table(name, fold_folders, folder)
        self._rank(self.findings.write(fold_folders, folder), folder)
        if parts := [read_npz(fold / "saliency.npz") for fold in fold_folders if (fold / "saliency.npz").exists()]:
            write_npz(
                folder / "saliency.npz", **{k: np.concatenate([p[k] for p in parts])[:_PREVIEWS] for k in parts[0]}
            )

    def score(self, folder: Path) -> dict[str, Any]:
        if not (folder / "counterfactual.csv").exists():
            return {}
        table = read_csv(folder / "counterfactual.csv")
        means = table.groupby("share")[["salient", "random"]].mean().reset_index()
        failed = table.loc[table.get("faithful", table["share"] >= 0).eq(False), "subject"].nunique()
        return {"counterfactual": {"subjects": table["subject"].nunique(), "failed": failed, **means.to_dict("list")}}

    def _measures(self, subject: Subject, sample: dict[str, Any], classify: Classifier, image: Tensor) -> Record:
        if self.names:
            values = (self._contribution(classify, image, k) for k in self.findings.targets)
            evidence = [(one[0].cpu().numpy(), self.regions(image).scores(one).cpu().numpy()) for one in values]
            if self.regions is MeasureRegions:
                return self.findings.of_table(self.network.encoder.standardised(image[None])[0].cpu().numpy(), evidence)
            return self.findings.of_graph(image[0].cpu().numpy(), evidence)
        if "alignment" in sample:
            affine = GRID @ rescaling(SIDE, image.shape[1])
        else:
            affine = read_image(subject["scans"][0]["source"]).affine @ sample["to_scan"].cpu().numpy()
        return self.findings.of_volume(image[0].cpu().numpy(), affine)

    def _classify(self, covariates: Tensor, images: Tensor) -> Tensor:
        return self.network.decide(self.network.encode(images), covariates)

    def _saliency(self, classify: Classifier, image: Tensor, target: int) -> Tensor:
        if self.method == "gradient":
            return saliency(classify, image, target)
        return self._contribution(classify, image, target)

    def _contribution(self, classify: Classifier, image: Tensor, target: int) -> Tensor:
        if self.regions is MeasureRegions:
            return substitution(classify, image, target, self.network.control_mean)
        # A deep network's pixel gradients are mostly noise.
        explain = occlusion if hasattr(self.network.encoder, "repository") else saliency
        return explain(classify, image, target, self.network.control_mean)

    def _rank(self, tested: pd.DataFrame | None, folder: Path) -> None:
        """Write each class's regions, by the evidence that they carry in all subjects, else by their mean saliency."""
        keys, tables = ["class", "number"], [] if tested is None else [tested.set_index(["class", "number"])]
        if (folder / "saliency.csv").exists():
            explained = read_csv(folder / "saliency.csv")
            explained = explained[explained["class"] != self.target.control]
            tables.insert(0, explained.groupby(keys)[["saliency"]].mean())
        if not any(map(len, tables)):
            return
        table = pd.concat(tables, axis=1).sort_index().reset_index()
        score = "saliency" if tested is None else "evidence"
        table.insert(2, "region", self.findings.names[table["number"] - 1])
        image, numbers = read_atlas(self.atlas) if self.atlas else (None, self.findings.names)
        if len(numbers) != len(self.findings.names):
            raise InputError(
                f"atlas has {len(numbers)} regions, but the model has {len(self.findings.names)}. Give its atlas."
            )
        if places := self.places or (image and _centres(image, numbers)):
            table[["x", "y", "z"]] = np.round(places, 1)[table["number"] - 1]
        write_csv(folder / "regions.csv", table.sort_values(["class", score], ascending=[True, False]))
        if image is None:
            return
        for name, rows in table.groupby("class"):
            maps = {"": rows[score]} | ({} if tested is None else {"_thresholded": rows[score] * (rows["q"] < FDR)})
            for ending, values in maps.items():
                painted = np.r_[0, values.fillna(0)][np.searchsorted(numbers, image.array, side="right")]
                stem = map_name("regions", str(name), len(self.findings.targets))
                write_like(folder / f"{stem}{ending}.nii.gz", painted.astype(np.float32), image)


def _centres(atlas: Image, numbers: np.ndarray) -> list[list[float]]:
    labels = atlas.array[..., 0].astype(int)
    return nib.affines.apply_affine(atlas.affine, ndimage.center_of_mass(labels > 0, labels, numbers)).tolist()


def _write_heat(folder: Path, subject: Subject, sample: dict[str, Any], heat: np.ndarray) -> np.ndarray:
    """Write the heat on the scan's own grid. Returns picture and heat for the report: (2, rows, columns)."""
    scan, picture = subject["scans"][0], sample["image"][0].cpu().numpy()
    stem = folder / safe_name(subject["subject"]) / f"{scan['stem']}_saliency"
    if heat.ndim == 2:
        top, bottom, left, right = sample["film"].tolist()
        full = np.zeros(read_radiograph(scan["source"]).shape)
        full[top:bottom, left:right] = resized(heat, bottom - top, right - left)
        with atomic(f"{stem}.png") as path:
            PIL.Image.fromarray((255 * full.clip(0, 1)).round().astype(np.uint8)).save(path)
        return np.stack([picture, heat]).astype(np.float16)
    image = read_image(scan["source"])
    write_like(f"{stem}.nii.gz", resample(heat, np.linalg.inv(sample["to_scan"].cpu()), image.array.shape[:3]), image)
    x, y, z = np.unravel_index(heat.argmax(), heat.shape)
    views = [[np.rot90(v[x]), np.rot90(v[:, y]), np.rot90(v[:, :, z])] for v in (picture, heat)]
    return np.stack([np.hstack(slices) for slices in views]).astype(np.float16)
