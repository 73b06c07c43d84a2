"""The default MLflow store: one SQLite database in the user's data folder."""

import os
import shutil
import sqlite3
import tempfile
from contextlib import closing, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from filelock import FileLock
from platformdirs import user_data_path

from custom.files import atomic, copy_file

if TYPE_CHECKING:
    from mlflow import MlflowClient

_DATABASE, ARTIFACTS = "mlflow.db", "mlartifacts"
# Where the database says that files are.
_LOCATIONS = {
    "experiments": ["artifact_location"],
    "runs": ["artifact_uri"],
    "logged_models": ["artifact_location"],
    "model_versions": ["source", "storage_location"],
}


def default_uri() -> str:
    return os.environ.get("MLFLOW_TRACKING_URI") or _sqlite_uri(_folder() / _DATABASE)


def open_default_store() -> str:
    """The URI of the database that runs are logged to, made if it is missing."""
    uri = default_uri() if database_of(default_uri()) else _sqlite_uri(_folder() / _DATABASE)
    connect(uri)
    return uri


def database_of(uri: str) -> Path | None:
    from sqlalchemy import make_url

    return Path(make_url(uri).database or "").resolve() if uri.startswith("sqlite:///") else None


def connect(uri: str) -> "MlflowClient":
    from mlflow import MlflowClient

    database = database_of(uri)
    if database and not database.exists():
        # Making the tables takes seconds, and a store that was left half made could never be opened again.
        database.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{database}.lock"):
            if not database.exists() and not _carry_over(database):
                with tempfile.TemporaryDirectory() as scratch:
                    MlflowClient(_sqlite_uri(Path(scratch) / _DATABASE))
                    copy_file(Path(scratch) / _DATABASE, database)
    return MlflowClient(uri)


def _folder() -> Path:
    return Path(os.environ.get("CLINICAL_BUNDLES_HOME") or user_data_path("clinical-bundles", appauthor=False))


def _sqlite_uri(path: Path) -> str:
    from sqlalchemy import URL

    return URL.create("sqlite", database=str(path.absolute())).render_as_string()


def _carry_over(database: Path) -> bool:
    """Copy release 0.1's store out of the cache folder. Links take its place, for scripts that name it there."""
    old, new = (Path.home() / ".cache" / "clinical-bundles").resolve(), database.parent
    if "CLINICAL_BUNDLES_HOME" in os.environ or new != _folder().resolve() or not (old / _DATABASE).is_file():
        return False
    if (old / ARTIFACTS).is_dir():
        shutil.copytree(old / ARTIFACTS, new / ARTIFACTS, dirs_exist_ok=True)
    moved = [(folder / ARTIFACTS).as_uri() for folder in (old, new)]
    with (
        atomic(database) as partial,
        closing(sqlite3.connect(old / _DATABASE)) as source,
        closing(sqlite3.connect(partial)) as copy,
    ):
        source.backup(copy)
        for table, columns in _LOCATIONS.items():
            for column in columns:
                copy.execute(f"UPDATE {table} SET {column} = replace({column}, ?, ?)", moved)
        copy.commit()
    with suppress(OSError):  # Windows withholds links, and the old store then stays as it is
        for name in (_DATABASE, ARTIFACTS):
            (link := old / f"{name}.link").symlink_to(new / name)
            shutil.rmtree(old / name, ignore_errors=True)
            link.replace(old / name)
    return True
