"""Which columns of a table of confounds are regressed out of a time series, and which of its frames are spoiled."""

import re

import numpy as np

from custom.data.matrices import read_matrix
from custom.errors import InputError

# Motion and its change, white matter, fluid, and drift: under fMRIPrep's present and early names, and AFNI's.
# Compared in lower case, without punctuation. A name that starts with "confound" is the user's own choice.
_USUAL = re.compile(
    r"((trans|rot)[xyz]|roll|pitch|yaw|d[slp])(derivative1)?|whitematter|wm|csf|cosine\d+|nonsteadystateoutlier\d+"
    r"|confound.*"
)
_MOTION_COLUMNS = (6, 12, 24)  # in the files without a header of SPM, FSL and the Human Connectome Project


def read_confounds(path: str) -> np.ndarray:
    """(T, K). Another column might be the signal of interest, so an unknown table is refused."""
    matrix = read_matrix(path)
    names = [re.sub(r"[\W_]", "", name.lower()) for name in matrix.columns or ()]
    usual = [
        n for n, name in enumerate(names) if _USUAL.fullmatch(name) or (name in ("x", "y", "z") and "rotx" in names)
    ]
    if not usual and (names or matrix.values.shape[1] not in _MOTION_COLUMNS):
        found = ", ".join(matrix.columns[:8]) if matrix.columns else f"{matrix.values.shape[1]} without a header"
        raise InputError(
            f"The confounds {path} have no known column, only {found}. Use fMRIPrep's names, such as trans_x and csf, "
            "or start the name of each column that is to be regressed out with confound."
        )
    return np.nan_to_num(matrix.values[:, usual or slice(None)], posinf=0, neginf=0)


def without_outliers(series: np.ndarray, path: str) -> np.ndarray:
    """(T, N) with NaN in each frame that XCP-D's table marks, whether XCP-D has dropped that frame or filled it in."""
    values, _, columns, _ = read_matrix(path)
    column = next((name for name in ("denoising", "framewise_displacement") if name in (columns or ())), None)
    marks = values[:, columns.index(column) if columns and column else 0]
    if not np.isin(marks, (0, 1)).all():
        raise InputError(f"{path} must have 1 for each spoiled frame and 0 for the others. Copy it again.")
    sound = marks == 0
    if len(series) not in (len(sound), sound.sum()):
        raise InputError(
            f"{path} lists {len(sound)} frames, {sound.sum()} of them sound, but the scan has {len(series)}. "
            "Give both from one run of XCP-D."
        )
    whole = np.full((len(sound), series.shape[1]), np.nan)
    whole[sound] = series[sound] if len(series) == len(sound) else series
    return whole
