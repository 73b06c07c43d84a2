"""Installing MONAI Label beside the running environment, and starting its server."""

import json
import os
import shutil
import site
import subprocess
import sys
import sysconfig
import venv
from collections.abc import Sequence
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path

from filelock import FileLock

from custom.errors import InputError
from custom.local import ADDRESS, listen
from custom.shipped import SEGMENTATION, copy_bundle

# Its own requirements would bring a second torch, and a pydicom-seg that cannot be imported beside pydicom 3.
MONAI_LABEL = "monailabel==0.8.5"
_NEEDED = (
    "dicomweb-client>=0.59.1",
    "fastapi>=0.110.2",
    "girder-client>=3.2.3",
    "google-auth>=2.29",
    "passlib>=1.7.4",
    "psutil",
    "pydantic-settings>=2.2.1",
    "pyjwt>=2.8",
    "pynrrd>=1",
    "python-multipart>=0.0.9",
    "requests-toolbelt>=1",
    "schedule>=1.2.1",
    "setuptools",  # provides distutils from Python 3.12
    "timeloop>=1.0.2",
    "uvicorn>=0.29",
    "watchdog>=4",
)
_NEEDED_BY_STOCK_APP = ("expiring_dict>=1.1", "itk-io>=5.4,<6", "shapely>=2.0.4")
# MONAI Label imports these at start, for DICOM SEG export, for a writer and for a debugging aid that go unused.
_STAND_INS = {"pydicom_seg.py": "", "itk.py": ""}
_STOCK_STAND_INS = {"pydicom_seg.py": "", "torchvision/utils.py": "make_grid = save_image = None\n"}
_MAIN = "from custom.label.app import CardiacApp  # noqa: F401\n"


def serve(studies: Path, bundles: Sequence[Path], output_dir: Path | None, port: int, stock: bool) -> None:
    """Become the server, on loopback. The stock app keeps its labels in `studies`; ours only reads that."""
    if not studies.exists():
        raise InputError(f"The studies {studies} do not exist. Give a folder of scans, a cohort table or one scan.")
    studies = studies.resolve()
    folder = (output_dir or Path("runs") / "label" / studies.name).resolve()
    if folder.is_relative_to(studies):
        raise InputError(f"{folder} lies inside the studies, which are only read. Choose another --output_dir.")
    _require_own(folder)
    models = _named(bundles)
    listen(port).close()
    python = label_python(stock)

    app = folder / ("stock_app" if stock else "app")
    conf = _stock_app(app, models, python) if stock else _our_app(app, models, studies)
    # The folder of the stand-in torchvision has no __init__.py, so a real one wins over it.
    for name, text in (_STOCK_STAND_INS if stock else _STAND_INS).items():
        (app / name).parent.mkdir(exist_ok=True)
        (app / name).write_text(text)
    command = [str(python), "-P", "-m", "monailabel.main", "start_server", "--app", str(app), "--studies", str(studies)]
    command += ["--host", ADDRESS, "--port", str(port), "--uvicorn_app", "custom.label.server:app"]
    command += [word for pair in conf.items() for word in ("--conf", *pair)]
    paths = [str(app), *filter(None, [os.environ.get("PYTHONPATH")])]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(paths), "MLFLOW_DISABLE_TELEMETRY": "true"}
    environment |= {"MONAI_LABEL_SESSION_PATH": str(folder / "sessions")}
    print(f"MONAI Label is starting at http://127.0.0.1:{port}; its files go to {folder}. Ctrl-C stops it.", flush=True)
    os.execve(python, command, environment)


def label_python(stock: bool = False) -> Path:
    """The interpreter of a small environment that holds MONAI Label and sees all of this one's packages."""
    folder = Path(sys.prefix) / "monailabel-env"
    places = sysconfig.get_paths("venv", {"base": str(folder), "platbase": str(folder)})
    python, record = Path(places["scripts"]) / Path(sys.executable).name, folder / "installed.json"
    wanted = [MONAI_LABEL, *_NEEDED, *(_NEEDED_BY_STOCK_APP if stock else ())]
    if record.is_file() and set(wanted) <= set(json.loads(record.read_text())):
        return python
    if not os.access(sys.prefix, os.W_OK):
        raise InputError(f"MONAI Label cannot be installed in {sys.prefix}. Use a virtual environment of your own.")
    with FileLock(f"{folder}.lock"):
        print(f"Installing MONAI Label in {folder}; this happens once.", flush=True)
        venv.create(folder, symlinks=os.name != "nt", with_pip=find_spec("pip") is None)
        sites = [*site.getsitepackages(), *([site.getusersitepackages()] if site.ENABLE_USER_SITE else [])]
        lines = [f"import site; site.addsitedir({path!r})" for path in sites] + [str(Path(__file__).parents[2])]
        (Path(places["purelib"]) / "base.pth").write_text("\n".join(lines) + "\n", encoding="utf-8")
        held = [f"{name}=={metadata.version(name)}" for name in ("numpy", "pydicom")]
        pip = [str(python), "-m", "pip", "install", "--quiet", "--no-compile", "--no-warn-conflicts"]
        for packages in ([*wanted[1:], *held], ["--no-deps", MONAI_LABEL]):
            if subprocess.run([*pip, *packages], check=False).returncode:
                raise InputError("pip could not install MONAI Label, for the reason above. It needs the network once.")
        record.write_text(json.dumps(wanted))
    return python


def _require_own(folder: Path) -> None:
    """Refuse a folder in which the server would write over files that are not an earlier server's."""
    names = ("app", "studies.txt", "results", "labels", "drafts", "frames", "uploads", "frame_counts.json")
    main = folder / "app" / "main.py"
    served = main.is_file() and main.read_bytes() == _MAIN.encode()
    if not served and (taken := [folder / name for name in names if (folder / name).exists()]):
        raise InputError(f"{taken[0]} is there already, and is no server's. Choose another --output_dir.")


def _named(bundles: Sequence[Path]) -> dict[str, Path]:
    """The bundles by the names that clients see, and the shipped segmenter unless one has its name."""
    models: dict[str, Path] = {}
    for bundle in (path.resolve() for path in bundles):
        if not all((bundle / name).is_file() for name in ("configs/inference.json", "models/model.pt")):
            raise InputError(f"{bundle} is no trained bundle. Give a training's output_dir, or one fold of a study.")
        name = "".join(sign if sign.isascii() and (sign.isalnum() or sign == "-") else "_" for sign in bundle.name)
        if models.setdefault(name, bundle) != bundle:
            raise InputError(f"{bundle} and {models[name]} would both be called {name}. Rename one of the folders.")
    models.setdefault(SEGMENTATION.name, SEGMENTATION)
    return models


def _our_app(app: Path, models: dict[str, Path], studies: Path) -> dict[str, str]:
    source = app.parent / "studies.txt"
    if source.is_file() and (earlier := source.read_text(encoding="utf-8").strip()) != str(studies):
        raise InputError(
            f"{app.parent} holds the labels of {earlier}. Choose another --output_dir, or delete {source} if the "
            "studies have only moved."
        )
    app.mkdir(parents=True, exist_ok=True)
    source.write_text(f"{studies}\n", encoding="utf-8")
    (app / "main.py").write_text(_MAIN)
    return {"bundles": json.dumps({name: str(bundle) for name, bundle in models.items()})}


def _stock_app(app: Path, models: dict[str, Path], python: Path) -> dict[str, str]:
    """Set up MONAI Label's own app. It trains its copies of the bundles, so a copy that is there is kept."""
    for name, bundle in models.items():
        if json.loads((bundle / "configs" / "metadata.json").read_bytes()).get("task") != SEGMENTATION.name:
            raise InputError(f"The stock app can only serve segmenters, and {bundle} is none. Leave out --stock.")
        if not (app / "model" / name / "models" / "model.pt").exists():
            copy_bundle(bundle, app / "model" / name)
    shutil.copytree(python.parents[1] / "monailabel" / "sample-apps" / "monaibundle", app, dirs_exist_ok=True)
    # Any other zoo_source has it ask the model zoo, even for a local bundle.
    return {"models": ",".join(models), "zoo_source": "local", "sam2": "false"}
