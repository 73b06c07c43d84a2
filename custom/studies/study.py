"""A job that runs other jobs inside its folder, and reports on them together."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from custom.data.subject import Subject
from custom.files import read_json
from custom.runs.job import Job
from custom.runs.record import digests_of, make_record
from custom.runs.training import Training

Folds = dict[int, list[Subject]]


class Study(Job):
    def begin(self, tests: Folds) -> None:
        """`tests` are each fold's test subjects."""
        subjects = list({subject["subject"]: subject for test in tests.values() for subject in test}.values())
        self._begin(subjects, make_record(self.config, "out-of-fold", digests_of(subjects)), self.get("tracking_uri"))

    def part(self, **settings: Any) -> Training:
        """A training with the study's config but for `settings`."""
        return Training(self.wiring.having(**settings), self.tracker, reuse=True)

    def include(self, runs: Sequence[Path], metrics: dict[str, Any]) -> None:
        """Add `metrics` to the study's, and list the subjects that any of the finished `runs` had seen in training."""
        lists = (read_json(run / "metrics.json")["about"]["seen_in_training"] for run in runs)
        self.about.seen_in_training = list(dict.fromkeys(name for names in lists for name in names))
        self.metrics |= metrics
