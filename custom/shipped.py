"""The bundles that come with the package."""

import shutil
from pathlib import Path

from custom.errors import InputError

_PACKAGE = Path(__file__).parent
# A wheel holds them inside the package, a checkout beside it.
BUNDLES = _PACKAGE / "bundles" if (_PACKAGE / "bundles").is_dir() else _PACKAGE.parent / "bundles"
SEGMENTATION = BUNDLES / "cardiac_segmentation"
# By their names on the command line.
SHIPPED = {"movid": "movid_classification", "medidl": "medidl_classification", "mae": "mae_pretraining"}
SHIPPED |= {"segmentation": SEGMENTATION.name}
_MANUAL = BUNDLES.parent / "docs"


def copy_bundles(folder: Path) -> list[Path]:
    """Copy every bundle into `folder`. A copy that was changed or trained in is never replaced."""
    bundles = sorted(config.parents[1] for config in BUNDLES.glob("*/configs/metadata.json"))
    files = {folder / bundle.name / name: content for bundle in bundles for name, content in _alone(bundle).items()}
    for copy, content in files.items():
        if copy.exists() and (not copy.is_file() or copy.read_bytes() != content):
            raise InputError(f"{copy} is there already, and differs from this release's. Choose another folder.")
    for copy, content in files.items():
        if not copy.exists():
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.write_bytes(content)
    return [folder / bundle.name for bundle in bundles]


def copy_bundle(bundle: Path, target: Path) -> None:
    """Copy what makes a bundle, without a run's results."""
    for file in _files(bundle):
        (target / file.relative_to(bundle)).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, target / file.relative_to(bundle))


def _alone(bundle: Path) -> dict[str, bytes]:
    """A shipped bundle's files, with a copy of the manual for its card to link to."""
    files = {file.relative_to(bundle).as_posix(): file.read_bytes() for file in _files(bundle)}
    files["docs/README.md"] = files["docs/README.md"].replace(b"](../../../docs/", b"](manual/")
    for page in _MANUAL.glob("*.*"):
        files[f"docs/manual/{page.name}"] = page.read_bytes().replace(b"](../bundles/", b"](../../../")
    return files


def _files(bundle: Path) -> list[Path]:
    patterns = ("LICENSE*", "configs/**/*", "models/**/*", "docs/**/*")
    return [file for pattern in patterns for file in sorted(bundle.glob(pattern)) if file.is_file()]
