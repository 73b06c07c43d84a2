"""Where the library keeps what outlives a run."""

import os
from pathlib import Path


def home() -> Path:
    """The folder of the sample cache, the phantom and the default MLflow store."""
    return Path(os.environ.get("CLINICAL_BUNDLES_HOME") or Path.home() / ".cache" / "clinical-bundles")
