"""Holding an output folder: one run at a time, and never over a user's files."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from custom.data.names import safe_name
from custom.data.subject import Subject, files_of
from custom.errors import InputError
from custom.files import Ledger
from custom.weights.storage import CHECKPOINT, WEIGHTS

# A user's file of these names stops a run at its start. Any other file is checked when it is about to be replaced.
RESULTS: tuple[str, ...] = ("run.json", "metrics.json", "report.html", "cohort.csv", "errors.csv", "embeddings.npz")
RESULTS += ("predictions.csv", "measurements.csv", "volumes.csv", "scores.csv", "anatomy.csv", "explanations.csv")
# What a repeated prediction leaves in place: its own record, and what `check` wrote.
KEPT = ("run.json", "cohort.csv", "check.html", "series.csv", "series_new.csv")
TRAINED = (CHECKPOINT, str(WEIGHTS), "history.csv", "splits.csv", "LICENSE", "docs/README.md", "configs/train.json")


@contextmanager
def hold(folder: Path, **inputs: str | None) -> Iterator[Ledger]:
    """Make and lock `folder`. It is refused if it is one of the `inputs`, which are paths by their setting."""
    for setting, other in inputs.items():
        if other and Path(other).resolve() == folder.resolve():
            raise InputError(f"output_dir is the {setting} {other}, which is never written to. Choose another.")
    lock, new = FileLock(folder / ".lock"), not folder.exists()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock.acquire(timeout=0)
    except Timeout:
        raise InputError(f"Another run is using {folder}. Wait for it, or choose another output_dir.") from None
    except OSError as error:
        raise InputError(f"Cannot write to output_dir {folder} ({error.strerror}). Choose another.") from None
    try:
        with Ledger(folder) as ledger:
            yield ledger
    finally:
        lock.release()
        with suppress(OSError):
            Path(lock.lock_file).unlink(missing_ok=True)
            if new:
                folder.rmdir()  # succeeds only if the run wrote nothing


def require_room(ledger: Ledger, names: Iterable[str], subjects: Iterable[Subject]) -> None:
    """Refuse a folder in which one of `names` is a user's file, or a subject's results would land among its scans."""
    for subject in subjects:
        folder = ledger.folder / safe_name(subject["subject"])
        if folder.is_dir() and any(Path(file).resolve().is_relative_to(folder) for file in files_of(subject)):
            raise InputError(f"{folder} holds scans, and inputs are never written to. Choose another output_dir.")
    for name in names:
        ledger.check(ledger.folder / name)
