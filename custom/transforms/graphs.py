"""Loads fMRI and ready connectomes as graphs (1, N, N + F): the edges, then F features for each region."""

from collections.abc import Mapping
from typing import Any

import nibabel as nib
import numpy as np
import torch
from monai.transforms import Transform

from custom.data.atlases import check_space, read_atlas
from custom.data.confounds import read_confounds, without_outliers
from custom.data.image import Image
from custom.data.matrices import Matrix, read_matrix
from custom.data.regions import in_places, is_connectome, only_count, read_regions, region_places, runs_down
from custom.data.subject import Source, files_of, is_dicom
from custom.data.volumes import is_volume, read_image
from custom.errors import InputError
from custom.transforms.correlations import alff, centred, denoised, pearson

LEAST_FRAMES = 10
LONGEST_TR = 30.0
_LARGEST_Z = 5.0  # a correlation of 0.9999


def source_of(data: Mapping[str, Any]) -> Source:
    """A subject's scan, or the bare `image` path that MONAI Label passes."""
    return data["scans"][0]["source"] if "scans" in data else str(data["image"])


def _graph(edges: np.ndarray, *nodes: np.ndarray) -> torch.Tensor:
    return torch.from_numpy(np.concatenate([edges, *nodes], axis=1).astype(np.float32))[None]


def region_series(bold: Image, atlas: str) -> np.ndarray:
    """(T, N): the mean of each of the atlas's regions; zero for one outside the field of view."""
    from nilearn.image import resample_to_img
    from nilearn.regions import img_to_signals_labels

    check_space(bold.name, atlas)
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
    """Regress out the usual columns of a table of confounds."""
    from nilearn.signal import clean

    values = read_confounds(path)
    if len(values) != len(series) or values.shape[1] > len(series) - LEAST_FRAMES:
        raise InputError(
            f"The confounds {path} have {len(values)} rows and {values.shape[1]} columns, but the scan has "
            f"{len(series)} frames. Give a row for each frame, and far fewer columns."
        )
    return clean(centred(series), confounds=values, detrend=False, standardize=None, filter=False)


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
        series, header_tr = self._read(source)
        series = without_outliers(series, data["outliers"]) if data.get("outliers") else series
        gaps = ~np.isfinite(series)
        if (partial := np.argwhere(gaps & ~gaps.all(0) & ~gaps.all(1, keepdims=True))).size:
            frame, region = partial[0] + 1
            raise InputError(f"{source} has no number for region {region} at time point {frame}. Fill it in.")
        kept = ~gaps.all(1)  # frames that were scrubbed
        if kept.sum() < LEAST_FRAMES:
            raise InputError(f"{source} has {kept.sum()} time points. Give a series of {LEAST_FRAMES} or more.")
        if centred(series[kept]).any(0).sum() < 2:
            raise InputError(f"{source} has fewer than two regions whose signal varies. Extract it again.")
        if not kept.all():
            frames = np.arange(len(series))
            series = np.stack([np.interp(frames, frames[kept], region[kept]) for region in series.T], axis=1)
        if data.get("confounds"):
            series = without_confounds(series, data["confounds"])
        tr = self._checked(source, data.get("tr") or header_tr or self.tr) if self.timed else None
        edges = pearson((denoised(series, tr) if self.denoise else series)[kept], self.ledoit_wolf)
        return {**data, "image": _graph(edges, alff(series, tr)) if tr else _graph(edges)}

    def _checked(self, source: Source, tr: Any) -> float:
        if tr is None:
            raise InputError(f"{source} has no repetition time. Add a tr column in seconds, or pass --tr SECONDS.")
        if not isinstance(tr, int | float) or not 0.05 <= tr <= LONGEST_TR:
            raise InputError(f"{source}: tr is {tr!r}. Give the repetition time in seconds, not milliseconds.")
        return float(tr)

    def _read(self, source: Source) -> tuple[np.ndarray, float | None]:
        if is_dicom(source):
            raise InputError("The scan is raw DICOM. Preprocess it, as with fMRIPrep, and give the 4D NIfTI file.")
        path = files_of(source)[0]
        if is_volume(source):
            if self.atlas is None:
                raise InputError(f"{path} is an image. Pass --atlas FILE, an image of numbered regions in its space.")
            bold = read_image(source)
            matrix, across = Matrix(region_series(bold, self.atlas), seconds=bold.frame_seconds), False
        else:
            matrix = read_regions(path)
            across = self._lies_across(path, matrix)
        series = matrix.values.T if across else matrix.values
        if is_connectome(series):
            raise InputError(f"{path} is a connectivity matrix, but the modality is fmri. Give the time series.")
        series = in_places(series, region_places(path, matrix.rows if across else matrix.columns, self.headers))
        if series.shape[1] != self.regions:
            raise InputError(
                f"{path} gives {len(series)} time points of {series.shape[1]} regions, but the model has "
                f"{self.regions} regions. Use one atlas for all subjects."
            )
        return series, matrix.seconds

    def _lies_across(self, path: str, matrix: Matrix) -> bool:
        """Whether the regions are the rows. A series of another atlas may happen to be as long as there are regions."""
        rows, columns = matrix.values.shape
        if matrix.columns and not only_count(matrix.columns) and not self.transposed:
            return False
        if matrix.rows and not (only_count(matrix.rows) and columns == self.regions):
            return True
        if rows != self.regions or columns == self.regions:
            return rows == columns and self.transposed
        numbered = matrix.columns and matrix.columns[0] != "0" and self.headers and matrix.columns[0] == self.headers[0]
        if not self.transposed and (numbered or runs_down(matrix.values)):
            raise InputError(
                f"{path} holds {rows} time points of {columns} regions, but the model has {self.regions} regions. Use "
                f"one atlas for all subjects. If it is {rows} regions of {columns} time points, save it transposed."
            )
        return True


def adjacency(values: np.ndarray) -> np.ndarray:
    """Symmetric with a zero diagonal: a triangle is mirrored, two directions are averaged, and a gap is no edge."""
    values = np.nan_to_num(values, posinf=0, neginf=0)
    upper, lower = np.triu(values, 1), np.tril(values, -1).T
    half = (upper + lower) / (2 if upper.any() and lower.any() else 1)
    return half + half.T


def correlation_scale(values: np.ndarray) -> str | None:
    """Whether a connectome holds correlations as "r", as Fisher's "z", or as "either"; None if it holds others."""
    edges, diagonal = adjacency(values), values.diagonal()
    if np.isinf(diagonal).all():
        return "z"
    largest, level = np.abs(edges).max(), np.nan_to_num(diagonal)
    if largest <= 1 + 1e-4 and np.allclose(diagonal, 1, atol=1e-3):
        return "r"
    covariances = np.ptp(level) > 0.05 * np.abs(level).max() and level.min() <= largest
    # Weights of tracts are never negative, and mostly near zero.
    if covariances or largest > _LARGEST_Z or not (edges.min() < 0 or 0.1 < np.median(edges) < 1.2):
        return None
    # Correlations have no negative eigenvalue, and those of a short series have some of just zero.
    as_r, as_z = (np.linalg.eigvalsh(one + np.eye(len(one)))[:2] for one in (edges, np.tanh(edges)))
    if as_z[0] > -0.02 and (largest > 1 or level.min() > 1 or as_r[0] < -0.02):
        return "z"
    return None if largest > 1 or as_r[0] < -0.05 else "r" if np.abs(as_r).max() < 1e-4 else "either"


class LoadConnectomed(Transform):
    """Sets `image` to an adjacency matrix, full or triangular, and the `node_features` if training had them.

    A model of correlations gets them as r, also from Fisher's z.
    """

    def __init__(self, inputs: Mapping[str, Any]) -> None:
        self.regions, self.features = inputs["shape"][1], inputs["shape"][2] - inputs["shape"][1]
        self.headers = inputs["headers"]
        self.scale = inputs.get("scale", "r" if inputs.get("encoder") == "tangent" else None)
        self.strict = "scale" in inputs

    def __call__(self, data: Mapping[str, Any]) -> dict[str, Any]:
        if is_dicom(source := source_of(data)):
            raise InputError("The scan is DICOM, but the model needs a connectome. Give a matrix.")
        values, rows, columns, _ = read_regions(path := files_of(source)[0])
        square = values.shape[0] == values.shape[1]
        if square and rows and columns and rows != columns and sorted(rows) == sorted(columns):
            values = in_places(values, region_places(path, columns, rows))
        places = region_places(path, rows or columns, self.headers) if square else None
        if not square or (places is None and len(values) != self.regions):
            raise InputError(
                f"{path} is {' x '.join(map(str, values.shape))}, but the model needs a connectome of "
                f"{self.regions} x {self.regions}. Use one atlas for all subjects."
            )
        edges = adjacency(values)
        if not edges.any():
            raise InputError(f"{path} has no edges. Compute it again.")
        edges = np.nan_to_num(in_places(in_places(self._as_trained(path, values, edges), places).T, places))
        nodes = [self._node_features(data.get("node_features"), places)] if self.features else []
        return {**data, "image": _graph(edges, *nodes)}

    def _as_trained(self, path: str, values: np.ndarray, edges: np.ndarray) -> np.ndarray:
        found = correlation_scale(values) if self.scale else None
        if self.scale and (found == "z" or (self.scale == "z" and found != "r" and np.abs(edges).max() <= _LARGEST_Z)):
            return np.tanh(edges)
        if self.scale and self.strict and np.abs(edges).max() > 1 + 1e-4:
            raise InputError(
                f"{path} has edges of up to {np.abs(edges).max():.3g}, but the model reads correlations. "
                "Give them as r, or as Fisher's z without a threshold."
            )
        return edges

    def _node_features(self, path: str | None, places: np.ndarray | None) -> np.ndarray:
        if path is None:
            raise InputError("node_features is empty, but the model uses them. Name each subject's file in the table.")
        values, rows, *_ = read_matrix(path)
        values = values if values.shape[1] == self.features else values.T
        if rows and len(rows) == len(values):
            places = region_places(path, rows, self.headers)
        if (places is None or len(values) > places.max()) and values.shape[1] == self.features:
            values = in_places(values.T, places).T
        if values.shape != (self.regions, self.features):
            raise InputError(f"{path} must hold {self.features} features for each of {self.regions} regions.")
        return np.nan_to_num(values, posinf=0, neginf=0)
