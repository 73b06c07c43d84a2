"""What sets each class apart in the brain, among held-out subjects: regions, edges, networks, or a map."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np
import pandas as pd
from scipy import ndimage

from custom.data.names import safe_name
from custom.files import atomic, read_npz, write_csv, write_npz
from custom.metrics.contrasts import Contrast, Sums, contrast
from custom.results.base import Record
from custom.targets import Target

FDR = 0.05
SUMS = "findings.npz"
_LISTED_EDGES = 200  # at least
_MAP_SMOOTHING = 1.7  # voxels; 8 mm at half height where they are 2 mm


class Findings:
    """Compares each class with the controls, or without any with the other classes, at equal covariates.

    For a number, the difference is that between subjects one standard deviation of the target apart.

    A subject's `measures` are a smoothed volume at half size; or for a graph its edges, their means by network, and
    for each of the `targets` the evidence for it in each edge and in each region; or for a table its standardised
    values, and the evidence in each.
    """

    def __init__(self, inputs: Mapping[str, Any], target: Target, levels: Sequence[int]) -> None:
        self.classes, self.control, self.levels = target.sides, target.control, levels
        self.targets = [k for k, name in enumerate(self.classes) if name != self.control]
        self.names = np.array(inputs.get("names") or inputs.get("measures", ()), str)
        self.tabular = "measures" in inputs
        self.pairs = np.triu_indices(len(self.names), 1)
        self.networks, ends = np.unique(inputs.get("networks") or [""] * len(self.names), return_inverse=True)
        self.blocks, self.block_of = np.unique(np.sort(ends[np.array(self.pairs)].T), axis=0, return_inverse=True)

    def of_graph(self, graph: np.ndarray, evidence: Sequence[tuple[np.ndarray, np.ndarray]]) -> Record:
        """From (N, N + F), and for each target its saliency in that shape and by region (N,)."""
        edges = graph[self.pairs]
        measures = [edges, np.bincount(self.block_of, edges) / np.bincount(self.block_of)]
        for entries, regions in evidence:
            measures += [entries[self.pairs] + entries[self.pairs[::-1]], regions]
        return {"measures": np.concatenate(measures).astype(np.float32)}

    def of_table(self, values: np.ndarray, evidence: Sequence[tuple[np.ndarray, np.ndarray]]) -> Record:
        """From standardised values (M,), and for each target its saliency as `of_graph` takes it."""
        return {"measures": np.concatenate([values, *(regions for _, regions in evidence)]).astype(np.float32)}

    def of_volume(self, volume: np.ndarray, affine: np.ndarray) -> Record:
        smooth = ndimage.gaussian_filter(volume, _MAP_SMOOTHING)[::2, ::2, ::2]
        grid = {"shape": np.array(smooth.shape), "affine": affine @ np.diag([2, 2, 2, 1])}
        return {"measures": smooth.ravel(), "grid": grid}

    def save(self, records: Sequence[Record], folder: Path) -> None:
        """`records` also have a `patient`, a `standing` and `covariates` (K,). A patient's scans are averaged."""
        people = defaultdict(list)
        for record in records:
            people[f"{record['label']} {record['patient']}"].append(record)
        groups = list(people.values())
        sums = Sums.total(self._sums(groups[start : start + 64]) for start in range(0, len(groups), 64))
        write_npz(folder / SUMS, people=np.array(list(people)), **sums._asdict(), **records[0].get("grid", {}))

    def _sums(self, groups: Sequence[list[Record]]) -> Sums:
        design = [np.mean([self._design(record) for record in group], axis=0) for group in groups]
        measures = [np.mean([record["measures"] for record in group], axis=0) for group in groups]
        return Sums.of(np.array(design), np.array(measures))

    def _design(self, record: Record) -> np.ndarray:
        level = record.get("level")
        columns = [np.arange(len(self.classes)) == record["label"] if level is None else np.array([1 - level, level])]
        for value, count in zip(record["covariates"], self.levels, strict=True):
            columns += [np.arange(count) == value if count else np.nan_to_num([value]), np.isnan([value])]
        return np.concatenate(columns)

    def write(self, runs: Sequence[Path], folder: Path) -> pd.DataFrame | None:
        """Write the findings of one run, or of a study's folds. Returns those for the regions, if there are any."""
        stored = [read_npz(run / SUMS) for run in runs if (run / SUMS).exists()]
        if not stored:
            return None
        parts = [Sums(*(run[key] for key in Sums._fields)) for run in stored]
        people = np.concatenate([run["people"] for run in stored])
        total = Sums.total(parts, len(set(people)) / len(people))  # repeated folds add no subjects
        tables = defaultdict(list)
        for place, target in enumerate(self.targets):
            whole, *folds = (contrast(sums, self._weights(target, sums)) for sums in (total, *parts * (len(parts) > 1)))
            if np.isnan(whole.t).all():
                continue
            if len(self.names):
                found = (self._table if self.tabular else self._graph)(place, whole, folds)
            else:
                found = self._map(target, whole, folds, stored[0], folder)
            for name, table in found.items():
                table.insert(0, "class", self.classes[target])
                tables[name].append(table)
        regions = tables.pop("regions", None)
        for name, pieces in tables.items():
            write_csv(folder / f"{name}.csv", pd.concat(pieces))
        return pd.concat(regions) if regions else None

    def _weights(self, target: int, sums: Sums) -> np.ndarray:
        numbers = np.arange(len(self.classes))
        others = (numbers != target) & (sums.design.diagonal()[numbers] > 0)
        others = np.array(self.classes) == self.control if self.control in self.classes else others
        return (numbers == target) - others / max(others.sum(), 1)

    def _table(self, place: int, whole: Contrast, folds: Sequence[Contrast]) -> dict[str, pd.DataFrame]:
        count = len(self.names)
        values = _tested(whole, folds, slice(count))
        return {
            "regions": _evidence(whole, folds, (place + 1) * count, count).assign(
                direction=np.where(values["difference"] > 0, "larger", "smaller"),
                difference_sd=values["difference"],
                difference_q=values["q"],
            )
        }

    def _graph(self, place: int, whole: Contrast, folds: Sequence[Contrast]) -> dict[str, pd.DataFrame]:
        count, regions = len(self.block_of), len(self.names)
        start = count + len(self.blocks) + place * (count + regions)
        evidence = whole.difference[start : start + count]
        tables = {"regions": _evidence(whole, folds, start + count, regions)}
        ends = pd.DataFrame({"region_1": self.names[self.pairs[0]], "region_2": self.names[self.pairs[1]]})
        ends["number_1"], ends["number_2"] = np.array(self.pairs) + 1
        edges = _directed(ends, _tested(whole, folds, slice(count)), evidence).sort_values("evidence", ascending=False)
        tables["edges"] = edges[(edges["q"] < FDR) | (np.arange(count) < _LISTED_EDGES)].copy()
        if len(self.networks) > 1:
            ends = pd.DataFrame(self.networks[self.blocks], columns=["network_1", "network_2"])
            tests = _tested(whole, folds, slice(count, count + len(self.blocks)))
            tables["networks"] = _directed(ends, tests, np.bincount(self.block_of, evidence))
        return tables

    def _map(
        self, target: int, whole: Contrast, folds: Sequence[Contrast], grid: Mapping[str, np.ndarray], folder: Path
    ) -> dict[str, pd.DataFrame]:
        voxels, shape = _tested(whole, folds, slice(None)), tuple(grid["shape"])
        t, kept = voxels["t"].fillna(0).to_numpy().reshape(shape), (voxels["q"] < FDR).to_numpy().reshape(shape)
        for name, values in {"": t, "_thresholded": t * kept}.items():
            image = nib.Nifti1Image(values.astype(np.float32), grid["affine"])
            with atomic(folder / f"{map_name('group', self.classes[target], len(self.targets))}{name}.nii.gz") as path:
                nib.save(image, path)
        peaks: list[tuple[int, ...]] = []
        sizes: list[int] = []
        for sign in (1, -1):
            clusters, count = ndimage.label(kept & (sign * t > 0))
            peaks += ndimage.maximum_position(sign * t, clusters, range(1, count + 1)) if count else []
            sizes += np.bincount(clusters.ravel())[1:].tolist()
        places = np.reshape(peaks, (-1, 3)).astype(int)
        table = pd.DataFrame(nib.affines.apply_affine(grid["affine"], places).round(), columns=["x", "y", "z"])
        table["volume_ml"] = np.array(sizes) * abs(np.linalg.det(grid["affine"])) / 1000
        table = table.join(voxels.iloc[np.ravel_multi_index(tuple(places.T), shape)].reset_index(drop=True))
        return {"clusters": table.sort_values("volume_ml", ascending=False)}


def map_name(stem: str, name: str, classes: int) -> str:
    """The file name of a class's map. It has the class's `name` only if several `classes` get one."""
    return stem if classes == 1 else f"{stem}_{safe_name(name)}"


def _tested(whole: Contrast, folds: Sequence[Contrast], measures: slice, one_sided: bool = False) -> pd.DataFrame:
    table = whole.part(measures).table(one_sided)
    if folds:
        by_fold = np.array([fold.difference[measures] for fold in folds])
        table["folds_agreeing"] = (by_fold * whole.difference[measures] > 0).sum(0)
        table["folds"] = (~np.isnan(by_fold)).sum(0)
    return table


def _evidence(whole: Contrast, folds: Sequence[Contrast], start: int, regions: int) -> pd.DataFrame:
    """Tests whether the model draws evidence from each region, whose measures begin at `start`."""
    # Each subject is scored by one fold's model and trains the others, which doubles the variance of the evidence.
    cautious = whole._replace(t=whole.t / 2**0.5) if folds else whole
    table = _tested(cautious, folds, slice(start, start + regions), one_sided=True)
    return table.rename(columns={"difference": "evidence"}).assign(number=np.arange(regions) + 1)


def _directed(ends: pd.DataFrame, tests: pd.DataFrame, evidence: np.ndarray) -> pd.DataFrame:
    return ends.assign(direction=np.where(tests["difference"] > 0, "stronger", "weaker"), evidence=evidence).join(tests)
