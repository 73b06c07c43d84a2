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
from custom.studies.measuring import measure_folder, measure_subject

MARKER = ".unpublished"
_QUIET_SECONDS = 30  # the cohort's report takes long to draw, so it waits for a pause
_RETRY_SECONDS = 10
_COHORT = ""  # no subject has this name


class Publisher:
    """`problems` says, by subject, why its files are not written yet. They are tried again until they are."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.problems = folder, dict[str, str]()
        self._waiting: dict[str, object] = {_COHORT: None} if (folder / MARKER).exists() else {}
        self._changed, self._closing = threading.Condition(), False
        self._worker = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), initializer=_begin)
        self._worker.submit(int)  # its imports take a while
        self._thread = threading.Thread(target=self._work, daemon=True)
        self._thread.start()

    def publish(self, subject: str) -> None:
        with self._changed:
            (self.folder / MARKER).touch()
            self.problems.pop(subject, None)
            self._waiting[subject] = object()  # tells a step that came meanwhile from the one being written
            self._changed.notify_all()

    def is_waiting(self, subject: str) -> bool:
        return subject in self._waiting

    def wait_for(self, subject: str) -> None:
        with self._changed:
            self._changed.wait_for(lambda: subject not in self._waiting or subject in self.problems)

    def close(self) -> None:
        """Write all that is left."""
        with self._changed:
            self._closing = True
            self._changed.notify_all()
        self._thread.join()
        self._worker.shutdown()

    def _work(self) -> None:
        while True:
            closing = self._closing
            for subject, turn in list(self._waiting.items()):
                self._write(subject, turn)
            if closing:
                break
            with self._changed:
                seconds = _RETRY_SECONDS if self._waiting else _QUIET_SECONDS
                woken = self._changed.wait_for(lambda: self._closing or self._waiting.keys() - self.problems, seconds)
                if not woken and not self._waiting and (self.folder / MARKER).exists():
                    self._waiting[_COHORT] = None
        if (self.folder / MARKER).exists():
            self._write(_COHORT, None)

    def _write(self, subject: str, turn: object) -> None:
        task = (measure_subject, self.folder, subject) if subject else (measure_folder, self.folder)
        try:
            problem = self._worker.submit(_attempt, *task).result()
        except RuntimeError as error:  # the process has died
            problem = f"{error} Start review again."
        with self._changed:
            self.problems.pop(subject, None)
            if problem:
                self.problems[subject] = problem
            if self._waiting.get(subject, turn) is turn and not (problem and subject):
                self._waiting.pop(subject, None)
            if not subject and not problem and not self._waiting:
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
