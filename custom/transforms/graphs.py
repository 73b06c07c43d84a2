"""Loads fMRI and ready connectomes as graphs (1, N, N + F): the edges, then F features for each region."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import nibabel as nib
import numpy as np
import torch
from monai.transforms import Transform

from custom.data.atlases import read_atlas
from custom.data.image import Image
from custom.data.matrices import Matrix, read_matrix
from custom.data.subject import Source, is_dicom
from custom.data.volumes import is_volume, read_image
from custom.errors import InputError
from custom.transforms.correlations import alff, centred, denoised, pearson

LEAST_FRAMES = 10
LONGEST_TR = 30.0
# Of fMRIPrep's hundreds of columns: motion and its change, white matter, fluid, and drift.
_CONFOUNDS = re.compile(r"(trans|rot)_[xyz](_derivative1)?|white_matter|csf|cosine_?\d+|non_steady_state_outlier_?\d+")


def source_of(data: Mapping[str, Any]) -> Source:
    """A subject's scan, or the bare `image` path that MONAI Label passes."""
    return data["scans"][0]["source"] if "scans" in data else str(data["image"])


def _order(found: Sequence[str] | None, wanted: Sequence[str] | None) -> Any:
    """Indexes a file's regions in the training order, if it names the same ones."""
    if found and wanted and len(set(found)) == len(found) and sorted(found) == sorted(wanted):
        return [list(found).index(name) for name in wanted]
    return slice(None)


def _graph(edges: np.ndarray, *nodes: np.ndarray) -> torch.Tensor:
    return torch.from_numpy(np.concatenate([edges, *nodes], axis=1).astype(np.float32))[None]


def region_series(bold: Image, atlas: str) -> np.ndarray:
    """(T, N): the mean of each of the atlas's regions; zero for one outside the field of view."""
    from nilearn.image import resample_to_img
    from nilearn.regions import img_to_signals_labels

    image, numbers = read_atlas(atlas)
    scan = nib.Nifti1Image(bold.array, bold.affine)
    labels = resample_to_img(nib.Nifti1Image(image.array[..., 0], image.affine), scan, interpolation="nearest")
    if len(np.unique(labels.get_fdata())) < 3:
        raise InputError(f"{bold.name} and the atlas {atlas} hardly overlap. Give both in one space, such as MNI152.")
    signals, found = img_to_signals_labels(scan, labels)[:2]
    series = np.zeros((len(signals), len(numbers)))
    series[:, np.searchsorted(numbers, found)] = signals
    return series


def without_confounds(series: np.ndarray, path: str) -> np.ndarray:
    """Regress out the usual columns of an fMRIPrep table, or all columns of any other."""
    from nilearn.signal import clean

    values, _, names, _ = read_matrix(path)
    if usual := [index for index, name in enumerate(names or ()) if _CONFOUNDS.fullmatch(name)]:
        values = values[:, usual]
    if len(values) != len(series) or values.shape[1] > len(series) - LEAST_FRAMES:
        raise InputError(
            f"The confounds {path} have {len(values)} rows and {values.shape[1]} columns, but the scan has "
            f"{len(series)} frames. Give a row for each frame, and far fewer columns."
        )
    confounds = np.nan_to_num(values, posinf=0, neginf=0)
    return clean(centred(series), confounds=confounds, detrend=False, standardize=None, filter=False)


class LoadFMRId(Transform):
    """Sets `image` to Pearson edges and three bands of ALFF, from region time series or a 4D BOLD image.

    Args:
        inputs: from `describe_inputs`. Without `timed` there is no ALFF, and no repetition time is needed.
        atlas: an image of numbered regions in the scans' space, for 4D images.
        tr: the repetition time in seconds of scans whose row and header give none.
        denoise: correlate the slow fluctuations only, with every frame weighted alike.
        ledoit_wolf: shrink each subject's correlations by that rule.
    """

    def __init__(
        self,
        inputs: Mapping[str, Any],
        atlas: str | None = None,
        tr: float | None = None,
        denoise: bool = True,
        ledoit_wolf: bool = False,
    ) -> None:
        self.regions, self.timed = inputs["shape"][1], inputs["timed"]
        self.transposed, self.headers = inputs["transposed"], inputs["headers"]
        self.atlas, self.tr, self.denoise, self.ledoit_wolf = atlas, tr, denoise, ledoit_wolf

    def __call__(self, data: Mapping[str, Any]) -> dict[str, Any]:
        source = source_of(data)
        series, own_tr = self._read(source)
        if len(series) < LEAST_FRAMES:
            raise InputError(f"{source} has {len(series)} time points. Give a series of {LEAST_FRAMES} or more.")
        gaps = ~np.isfinite(series)
        if (partial := np.argwhere(gaps & ~gaps.all(0) & ~gaps.all(1, keepdims=True))).size:
            frame, region = partial[0] + 1
            raise InputError(f"{source} has no number for region {region} at time point {frame}. Fill it in.")
        kept = ~gaps.all(1)  # frames that were scrubbed
        if centred(series[kept] if kept.any() else series).any(0).sum() < 2:
            raise InputError(f"{source} has fewer than two regions whose signal varies. Extract it again.")
        if not kept.all():
            frames = np.arange(len(series))
            series = np.stack([np.interp(frames, frames[kept], region[kept]) for region in series.T], axis=1)
        if data.get("confounds"):
            series = without_confounds(series, data["confounds"])
        tr = self._checked(source, data.get("tr") or own_tr or self.tr) if self.timed else None
        edges = pearson(denoised(series, tr) if self.denoise else series, self.ledoit_wolf)
        return {**data, "image": _graph(edges, alff(series, tr)) if tr else _graph(edges)}

    def _checked(self, source: Source, tr: Any) -> float:
        if tr is None:
            raise InputError(f"{source} has no repetition time. Add a tr column in seconds, or pass --tr SECONDS.")
        if not isinstance(tr, int | float) or not 0.05 <= tr <= LONGEST_TR:
            raise InputError(f"{source}: tr is {tr!r}. Give the repetition time in seconds, not milliseconds.")
        return float(tr)

    def _read(self, source: Source) -> tuple[np.ndarray, float | None]:
        tr = None
        if is_dicom(source):
            raise InputError("The scan is raw DICOM. Preprocess it, as with fMRIPrep, and give the 4D NIfTI file.")
        if is_volume(source):
            if self.atlas is None:
                raise InputError(f"{source} is an image. Pass --atlas FILE, an image of numbered regions in its space.")
            bold = read_image(source)
            matrix, tr, across = Matrix(region_series(bold, self.atlas)), bold.frame_seconds, False
        else:
            matrix = read_matrix(source)
            rows, columns = matrix.values.shape
            named = bool(matrix.rows) if matrix.rows or matrix.columns else self.transposed
            across = rows == self.regions and (columns != rows or named)
        series = matrix.values.T if across else matrix.values
        if series.shape[1] != self.regions:
            raise InputError(
                f"{source} gives {' x '.join(map(str, matrix.values.shape))} numbers, but the model has "
                f"{self.regions} regions. Use one atlas for all subjects."
            )
        if is_connectome(series):
            raise InputError(f"{source} is a connectivity matrix, but the modality is fmri. Give the time series.")
        return series[:, _order(matrix.rows if across else matrix.columns, self.headers)], tr


def is_connectome(values: np.ndarray) -> bool:
    """Square, and symmetric, triangular or without self-connections, as no time series is."""
    if values.shape[0] != values.shape[1]:
        return False
    values = np.nan_to_num(values, posinf=0, neginf=0)
    triangular = not (np.triu(values, 1).any() and np.tril(values, -1).any())
    return triangular or np.allclose(values, values.T, rtol=1e-3, atol=0) or not values.diagonal().any()


def adjacency(values: np.ndarray) -> np.ndarray:
    """Symmetric with a zero diagonal: a triangle is mirrored, two directions are averaged, and a gap is no edge."""
    values = np.nan_to_num(values, posinf=0, neginf=0)
    upper, lower = np.triu(values, 1), np.tril(values, -1).T
    half = (upper + lower) / (2 if upper.any() and lower.any() else 1)
    return half + half.T


class LoadConnectomed(Transform):
    """Sets `image` to an adjacency matrix, full or triangular, and the `node_features` if training had them."""

    def __init__(self, inputs: Mapping[str, Any]) -> None:
        self.regions, self.features = inputs["shape"][1], inputs["shape"][2] - inputs["shape"][1]
        self.headers = inputs["headers"]

    def __call__(self, data: Mapping[str, Any]) -> dict[str, Any]:
        if isinstance(source := source_of(data), dict):
            raise InputError("The scan is DICOM, but the model needs a connectome. Give a matrix.")
        values, rows, columns, _ = read_matrix(source)
        if values.shape != (self.regions, self.regions):
            raise InputError(
                f"{source} is {' x '.join(map(str, values.shape))}, but the model needs a connectome of "
                f"{self.regions} x {self.regions}. Use one atlas for all subjects."
            )
        edges, order = adjacency(values[:, _order(columns, rows)]), _order(rows or columns, self.headers)
        if not edges.any():
            raise InputError(f"{source} has no edges. Compute it again.")
        nodes = [self._node_features(data.get("node_features"), order)] if self.features else []
        return {**data, "image": _graph(edges[order][:, order], *nodes)}

    def _node_features(self, path: str | None, order: Any) -> np.ndarray:
        if path is None:
            raise InputError("node_features is empty, but the model uses them. Name each subject's file in the table.")
        values, rows, *_ = read_matrix(path)
        values = values if values.shape[0] == self.regions else values.T
        if values.shape != (self.regions, self.features):
            raise InputError(f"{path} must hold {self.features} features for each of {self.regions} regions.")
        return np.nan_to_num(values, posinf=0, neginf=0)[_order(rows, self.headers) if rows else order]
