"""Importing MONAI, which is most of a short run's time."""

import gc
import importlib
import sys
from collections.abc import Sequence

# MONAI imports these merely because they are installed, for parts of itself that outlining and measuring never reach.
OPTIONAL = ("h5py", "huggingface_hub", "jsonschema", "mlflow", "requests", "scipy.signal", "sklearn")


def import_monai(without: Sequence[str] = ()) -> None:
    """MONAI takes the packages in `without` for missing. All other code can still import them."""
    if "monai" in sys.modules:
        return
    hidden = [name for name in without if name not in sys.modules]
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]
    # Imports make a million objects that stay. The collector would search them again and again, and last at the exit.
    gc.disable()
    try:
        importlib.import_module("monai.bundle")
    finally:
        gc.freeze()
        gc.enable()
        for name in hidden:
            del sys.modules[name]
