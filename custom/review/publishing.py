"""Writes the result files after a reader's step, in a process of its own so that the page never waits for them.

The step itself is already saved, and a marker in the folder outlasts a killed server, so the next one catches up.
"""

import contextlib
import io
import multiprocessing
import os
import signal
import threading
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

from custom.results.collecting import SubjectsFailed
from custom.startup import OPTIONAL, import_monai
from custom.studies.measuring import measure_folder, measure_subject

MARKER = ".unpublished"
# The quick files are written at once, and the slow ones wait for so many seconds without a step.
_EXPORT_PAUSE, _RETRY_PAUSE, _COHORT_PAUSE = 2, 10, 30
_COHORT = ""  # no subject has this name


class Publisher:
    """A study's masks, rows and page come first, then its DICOM export, and last the cohort's report.

    `problems` says, by subject, why its files are not written yet. They are tried again until they are.
    """

    def __init__(self, folder: Path) -> None:
        self.folder, self.problems = folder, dict[str, str]()
        self._waiting: dict[str, object] = {}
        self._unexported: set[str] = set()
        self._changed, self._closing = threading.Condition(), False
        self._worker = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), import_monai, (OPTIONAL,))
        self._worker.submit(_begin)  # at once, since its imports take a while
        self._thread = threading.Thread(target=self._work, daemon=True)
        self._thread.start()

    def publish(self, subject: str, exports: bool) -> None:
        with self._changed:
            (self.folder / MARKER).touch()
            self.problems.pop(subject, None)
            self._waiting[subject] = object()  # tells a step that came meanwhile from the one being written
            self._unexported |= {subject} if exports else set()
            self._changed.notify_all()

    def is_waiting(self, subject: str, export: bool = True) -> bool:
        return subject in self._waiting or (export and subject in self._unexported)

    def wait_for(self, subject: str, export: bool = True) -> None:
        with self._changed:
            self._changed.wait_for(lambda: not self.is_waiting(subject, export) or subject in self.problems)

    def close(self) -> None:
        """Write all that is left."""
        with self._changed:
            self._closing = True
            self._changed.notify_all()
        self._thread.join()
        self._worker.shutdown()

    def _work(self) -> None:
        while not self._closing:
            with self._changed:
                exports = self._unexported - self.problems.keys()
                pause = _EXPORT_PAUSE if exports else _RETRY_PAUSE if self.problems else _COHORT_PAUSE
                self._changed.wait_for(lambda: self._closing or self._waiting.keys() - self.problems, pause)
                due = [name for name in self._waiting if name not in self.problems] or [*exports, *self.problems]
            if due:
                self._write(due[0])
            elif (self.folder / MARKER).exists():
                self._write(_COHORT)
        for subject in [*self._waiting, *self._unexported, _COHORT] if (self.folder / MARKER).exists() else ():
            self._write(subject)

    def _write(self, subject: str) -> None:
        turn = self._waiting.get(subject)
        task = (measure_subject, self.folder, subject, not turn) if subject else (measure_folder, self.folder)
        try:
            problem = self._worker.submit(_attempt, *task).result()
        except RuntimeError as error:  # the process has died
            problem = f"{error} Start review again."
        with self._changed:
            self.problems.pop(subject, None)
            if problem:
                self.problems[subject] = problem
            elif self._waiting.get(subject) is turn:
                self._waiting.pop(subject, None)
                self._unexported -= set() if turn else {subject}
            if not (subject or self.problems or self._waiting or self._unexported):
                (self.folder / MARKER).unlink(missing_ok=True)
            self._changed.notify_all()


def _begin() -> None:
    """Leave Ctrl-C to the server, and end when it does."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    server: Any = multiprocessing.parent_process()

    def end() -> None:
        server.join()
        os._exit(1)

    threading.Thread(target=end, daemon=True).start()


def _attempt(task: Callable[..., None], *arguments: Any) -> str | None:
    """What went wrong, if anything."""
    try:
        # The subjects that `measure` fails on are in errors.csv, and so in the work list.
        with contextlib.redirect_stdout(io.StringIO()), contextlib.suppress(SubjectsFailed):
            task(*arguments)
    except Exception as error:
        return str(error) or repr(error)
    return None
