"""Which columns of a table of confounds are regressed out of a time series."""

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
