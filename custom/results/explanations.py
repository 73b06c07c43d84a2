"""MedIDL's explanations as result files."""

import hashlib
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import PIL.Image
import torch
from torch import Tensor

from custom.data.atlases import read_atlas
from custom.data.classes import Classes
from custom.data.names import safe_name
from custom.data.radiographs import read_radiograph
from custom.data.subject import Subject
from custom.data.volumes import read_image, write_like
from custom.errors import InputError
from custom.explain.saliency import SHARES, GraphRegions, ImageRegions, counterfactual, heat_map, saliency
from custom.files import atomic, read_csv, read_npz, write_csv, write_npz
from custom.networks.medidl.fixed_encoders import ImageNetEncoder
from custom.results.base import Record, Results, pool_table
from custom.transforms.images import resized
from custom.transforms.registration import resample

_PREVIEWS = 8


class MedIDLExplanations(Results):
    """Saliency and counterfactual curves for some of the subjects that are not known to be controls.

    Args:
        inputs: from `describe_inputs`.
        subjects: how many, chosen by a hash of their names. By default 12 graphs or 4 images.
        method: `contribution` is the gradient times the difference from the controls' mean; `gradient` its size.
        atlas: an image of the graph's regions, on which their scores are drawn.
    """

    def __init__(
        self,
        network: Any,
        inputs: Mapping[str, Any],
        classes: Classes,
        subjects: int | None = None,
        method: str = "contribution",
        atlas: str | None = None,
    ) -> None:
        if method not in ("contribution", "gradient"):
            raise InputError(f"saliency is {method!r}, but must be contribution or gradient.")
        if not isinstance(subjects, int | None) or (subjects or 0) < 0:
            raise InputError(f"explain is {subjects!r}, but must be a number of subjects, 0 or more.")
        self.network, self.classes, self.method, self.atlas = network, classes, method, atlas
        self.names: list[str] | None = inputs.get("names")
        self.limit = subjects if subjects is not None else 12 if self.names else 4
        self.chosen: list[str] = []

    def expect(self, subjects: Sequence[Subject]) -> None:
        names = [s["subject"] for s in subjects if "error" not in s and s.get("label", ...) != self.classes["control"]]
        self.chosen = sorted(names, key=lambda name: hashlib.sha256(name.encode()).digest())[: self.limit]

    def add(self, subject: Subject, samples: list[dict[str, Any]], folder: Path) -> Record:
        if subject["subject"] not in self.chosen:
            return {}
        (sample,), reference, seed = samples, self.network.eval().control_mean, self.chosen.index(subject["subject"])
        image, target = sample["image"].to(reference), self._target(subject, sample)
        covariates = sample["covariate_values"].to(reference)[None]
        classify, values = partial(self._classify, covariates), self._saliency(image, covariates, target)
        regions = GraphRegions(image) if self.names else ImageRegions(image)
        salient, random = counterfactual(classify, image, target, reference, regions, regions.scores(values), seed)
        who = {"subject": subject["subject"], "class": self.classes["names"][target]}
        record: Record = {"curve": who | {"share": np.array(SHARES), "salient": salient, "random": random}}
        if self.names:
            nodes = {"number": np.arange(len(self.names)) + 1, "region": self.names}
            return record | {"scores": who | nodes | {"saliency": regions.scores(values).cpu().numpy()}}
        picture, heat = _write_heat(folder, subject, sample, heat_map(values))
        return record | {"preview": who | {"picture": picture, "heat": heat}}

    def save(self, records: list[Record], folder: Path) -> None:
        write_csv(folder / "counterfactual.csv", pd.concat(pd.DataFrame(record["curve"]) for record in records))
        scores = [pd.DataFrame(record["scores"]) for record in records if "scores" in record]
        previews = [record["preview"] for record in records if "preview" in record]
        if scores:
            write_csv(folder / "saliency.csv", pd.concat(scores))
            self._rank(folder)
        if previews:
            write_npz(folder / "saliency.npz", **{key: [p[key] for p in previews[:_PREVIEWS]] for key in previews[0]})

    def pool(self, fold_folders: list[Path], folder: Path) -> None:
        for name in ("counterfactual.csv", "saliency.csv"):
            pool_table(name, fold_folders, folder)
        if (folder / "saliency.csv").exists():
            self._rank(folder)
        if parts := [read_npz(fold / "saliency.npz") for fold in fold_folders if (fold / "saliency.npz").exists()]:
            write_npz(
                folder / "saliency.npz", **{k: np.concatenate([p[k] for p in parts])[:_PREVIEWS] for k in parts[0]}
            )

    def score(self, folder: Path) -> dict[str, Any]:
        if not (folder / "counterfactual.csv").exists():
            return {}
        table = read_csv(folder / "counterfactual.csv")
        means = table.groupby("share")[["salient", "random"]].mean().reset_index()
        return {"counterfactual": {"subjects": table["subject"].nunique(), **means.to_dict("list")}}

    def _classify(self, covariates: Tensor, images: Tensor) -> Tensor:
        return self.network.decide(self.network.encode(images), covariates)

    def _saliency(self, image: Tensor, covariates: Tensor, target: int) -> Tensor:
        network, contribution = self.network, self.method == "contribution"
        if contribution and isinstance(network.encoder, ImageNetEncoder):
            # A deep network's pixel gradients are mostly noise, but each of its features has a place.
            decide, encoded = partial(network.decide, covariates=covariates), network.encode(image[None])[0]
            return network.encoder.locate(saliency(decide, encoded, target, network.scaling.mean), image.shape[1:])
        reference = network.control_mean if contribution else None
        return saliency(partial(self._classify, covariates), image, target, reference)

    def _target(self, subject: Subject, sample: dict[str, Any]) -> int:
        """The subject's own class; without one, the likeliest that is not the control class."""
        names, logits = self.classes["names"], torch.as_tensor(sample["pred"]["logits"])
        if subject.get("label") in names:
            return names.index(subject["label"])
        return max(
            (k for k, name in enumerate(names) if name != self.classes["control"]), key=lambda k: float(logits[k])
        )

    def _rank(self, folder: Path) -> None:
        means = read_csv(folder / "saliency.csv").groupby("number")["saliency"].mean()
        table = pd.DataFrame({"number": means.index, "region": self.names, "saliency": means.to_numpy()})
        write_csv(folder / "regions.csv", table.sort_values("saliency", ascending=False))
        if self.atlas:
            image, numbers = read_atlas(self.atlas)
            if len(numbers) != len(means):
                raise InputError(f"atlas has {len(numbers)} regions, but the model has {len(means)}. Give its atlas.")
            painted = np.r_[0, means][np.searchsorted(numbers, image.array, side="right")]
            write_like(folder / "regions.nii.gz", painted.astype(np.float32), image)


def _write_heat(folder: Path, subject: Subject, sample: dict[str, Any], heat: np.ndarray) -> np.ndarray:
    """Write the heat on the scan's own grid. Returns picture and heat for the report: (2, rows, columns)."""
    scan, picture = subject["scans"][0], sample["image"][0].cpu().numpy()
    stem = folder / safe_name(subject["subject"]) / f"{scan['stem']}_saliency"
    if heat.ndim == 2:
        full = resized(heat, *read_radiograph(scan["source"]).shape)
        with atomic(f"{stem}.png") as path:
            PIL.Image.fromarray((255 * full.clip(0, 1)).round().astype(np.uint8)).save(path)
        return np.stack([picture, heat]).astype(np.float16)
    image = read_image(scan["source"])
    write_like(f"{stem}.nii.gz", resample(heat, np.linalg.inv(sample["to_scan"].cpu()), image.array.shape[:3]), image)
    x, y, z = np.unravel_index(heat.argmax(), heat.shape)
    views = [[np.rot90(v[x]), np.rot90(v[:, y]), np.rot90(v[:, :, z])] for v in (picture, heat)]
    return np.stack([np.hstack(slices) for slices in views]).astype(np.float16)
