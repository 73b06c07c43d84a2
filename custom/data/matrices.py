"""Arrays of numbers as people save them: region time series, connectomes, node features and confounds."""

import logging
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import nibabel as nib
import numpy as np
import scipy.io
import scipy.sparse

from custom.data.names import CIFTI_SUFFIXES, MATRIX_SUFFIXES, suffix_of
from custom.data.tables.numbers import read_numbers
from custom.data.tables.rows import file_problem
from custom.errors import InputError

MAX_MATRIX_BYTES = 200 * 2**20
_USUAL_VARIABLES = ("roisignals", "connectivity", "z")  # DPABI's, DSI Studio's and CONN's
_NINES = (-999, -9999, -99999, -999999, 999, 9999, 99999, 999999)
_NOT_NUMBERS = ("char", "cell", "struct", "object", "opaque", "function")


class Matrix(NamedTuple):
    """Gaps are NaN. The names of rows and columns, and the seconds between rows, are the file's, if it has them."""

    values: np.ndarray
    rows: list[str] | None = None
    columns: list[str] | None = None
    seconds: float | None = None


def read_matrix(source: str | Path) -> Matrix:
    """A 2D float array from `.npy`, MATLAB, parcellated CIFTI or delimited text. Nothing is unpickled."""
    path, suffix = Path(source), suffix_of(source)
    if problem := file_problem(path):
        raise InputError(problem)
    if suffix not in (*MATRIX_SUFFIXES, ".par"):  # FSL's motion parameters
        raise InputError(f"{path} is in no known format of arrays. Give one of {', '.join(MATRIX_SUFFIXES)}.")
    if path.stat().st_size > MAX_MATRIX_BYTES:
        raise InputError(f"{path} is larger than {MAX_MATRIX_BYTES >> 20} MB, the limit. Give regions, not voxels.")
    matrix = _read(path, suffix)
    if coded := _codes(matrix.values):
        logging.getLogger(__name__).warning("%s: the value %g is taken as a gap.", path, coded[0])
        matrix.values[np.isin(matrix.values, coded)] = np.nan
    return matrix


def _codes(values: np.ndarray) -> list[int]:
    """The codes for a missing value in a matrix: nines far beyond all its other values, unless those are counts."""
    found = np.isin(values, _NINES)
    others = values[~found & np.isfinite(values)] if found.any() else ()
    if not len(others):
        return []
    low, high = min(np.min(others), 0), np.inf if np.array_equal(others, np.rint(others)) else np.max(others)
    return [code for code in _NINES if not 1.5 * low <= code <= 1.5 * max(high, 0) and code in values]


def _read(path: Path, suffix: str) -> Matrix:
    readers = {".npy": _read_numpy, ".mat": _read_matlab} | dict.fromkeys(CIFTI_SUFFIXES, _read_cifti)
    if suffix not in readers or _is_text(path):
        return Matrix(*read_numbers(path))
    try:
        matrix = readers[suffix](path)
    except (InputError, PermissionError):
        raise
    except Exception as error:  # the readers raise many kinds
        raise InputError(f"{path} is damaged, cut short or not a {suffix} file ({error}). Copy it again.") from error
    values = matrix.values.squeeze() if matrix.values.ndim > 2 else matrix.values
    if values.dtype.kind not in "buif":
        raise _not_plain(path)
    if not 1 <= values.ndim <= 2 or not values.size:
        raise InputError(f"{path} has shape {values.shape}. Give a 2D array, one subject a file.")
    return matrix._replace(values=np.array(values, float).reshape(len(values), -1))


def _is_text(path: Path) -> bool:
    """FSL, and MATLAB's `save -ascii`, write numbers as text into a `.mat` file."""
    with path.open("rb") as file:
        return not file.read(128).strip(b"0123456789.,+-eE \t\r\n")


def _not_plain(path: Path) -> InputError:
    return InputError(f"{path} is no plain array of real numbers. Save the numbers alone, as with numpy.save.")


def _check_size(path: Path, shape: tuple[int, ...]) -> None:
    if math.prod(shape) > MAX_MATRIX_BYTES / 4:
        raise InputError(f"{path} holds a matrix of {shape}, over the limit. Give regions, not voxels.")


def _read_numpy(path: Path) -> Matrix:
    with path.open("rb") as file:
        start = file.read(256)
    if b"'|O'" in start or start.startswith((b"\x80", b"PK")):  # objects, a pickle, or several arrays
        raise _not_plain(path)
    return Matrix(np.load(path, mmap_mode="r", allow_pickle=False))


def _read_cifti(path: Path) -> Matrix:
    file: Any = nib.load(path)
    _check_size(path, file.shape)
    axes = [file.header.get_axis(index) for index in range(2)]
    rows, columns = (list(map(str, axis.name)) if isinstance(axis, nib.cifti2.ParcelsAxis) else None for axis in axes)
    timed = isinstance(axes[0], nib.cifti2.SeriesAxis) and axes[0].unit == "SECOND"
    return Matrix(file.get_fdata(), rows, columns, float(axes[0].step) if timed else None)


def _read_matlab(path: Path) -> Matrix:
    names = None
    if scipy.io.matlab.matfile_version(path)[0] == 2:
        name, array = _read_hdf5(path)
    else:
        variables = scipy.io.whosmat(path)
        name = _variable(path, {name: shape for name, shape, kind in variables if kind not in _NOT_NUMBERS})
        content = scipy.io.loadmat(path, variable_names=[name, "names"])
        array = content[name].toarray() if scipy.sparse.issparse(content[name]) else content[name]
        if name == "Z" and "names" in content and content["names"].size == len(array):
            names = [str(np.squeeze(one)) for one in content["names"].ravel()]
    if name == "Z" and array.ndim == 2 and np.isnan(array.diagonal()).all():
        # CONN's columns are its rows' regions, and then further targets such as grey matter.
        return Matrix(array[:, : len(array)], names, names)
    return Matrix(array)


def _read_hdf5(path: Path) -> tuple[str, np.ndarray]:
    """MATLAB's v7.3, whose axes are stored in reverse."""
    import h5py

    with h5py.File(path) as file:
        shapes = {}
        # A link or an external store could bring in any other file.
        for name in (name for name in file if isinstance(file.get(name, getlink=True), h5py.HardLink)):
            item = file[name]
            if "MATLAB_sparse" in item.attrs:
                shapes[name] = (int(item.attrs["MATLAB_sparse"]), len(item["jc"]) - 1)
            elif isinstance(item, h5py.Dataset) and not (item.external or item.is_virtual):
                kind = np.bytes_(item.attrs.get("MATLAB_class", b"")).decode()
                shapes |= {} if kind in _NOT_NUMBERS else {name: (*item.shape[::-1], 1)[: max(item.ndim, 2)]}
        item = file[name := _variable(path, shapes)]
        if isinstance(item, h5py.Dataset):
            return name, item[()].T
        sparse = scipy.sparse.csc_array(tuple(item[part][()] for part in ("data", "ir", "jc")), shapes[name])
        sparse.check_format()
        return name, sparse.toarray()


def _variable(path: Path, shapes: Mapping[str, tuple[int, ...]]) -> str:
    names = [name for name, shape in shapes.items() if sorted((*shape, 1))[-2] > 1] or list(shapes)
    names = [name for name in names if name.lower() in _USUAL_VARIABLES] or names
    if len(names) != 1:
        raise InputError(f"{path} holds the matrices {names}, not one. Save only the one that is meant.")
    _check_size(path, shapes[names[0]])
    return names[0]
