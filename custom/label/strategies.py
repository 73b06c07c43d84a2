"""Which frame to outline next: end-diastole and end-systole of every study come before any other."""

import math
import time
from collections.abc import Iterator, Sequence
from typing import Any

from monailabel.interfaces.tasks.strategy import Strategy

from custom.errors import InputError
from custom.label.datastore import CineDatastore
from custom.label.segmenter import Segmenter
from custom.label.studies import Study

Record = dict[str, Any]
SCORING_SECONDS = 30


class InOrder(Strategy):
    """A frame that was offered and skipped waits until the others of its kind have had their turn."""

    def __init__(self, segmenter: Segmenter, description: str = "The studies in their order") -> None:
        super().__init__(f"{description}, end-diastole and end-systole first")
        self.segmenter = segmenter
        self._offered: dict[str, float] = {}
        self._unreadable: set[Study] = set()

    def __call__(self, request: dict[str, Any], datastore: CineDatastore) -> dict[str, Any] | None:
        unlabelled = set(datastore.get_unlabeled_images())
        studies = [s for s in datastore.studies.all if any(s.frame_name(f) in unlabelled for f in range(s.frames))]
        studies = [study for study in studies if study not in self._unreadable]
        # The model would always be least sure of a view that it has never seen.
        known = self.segmenter.views()
        studies = [s for s in studies if s.scan.get("view", "sax") in known] or studies
        waiting = []
        for study, record in self._ranked(studies, request):
            key_frames = _key_frames(study, record)
            others = sorted(set(range(study.frames)) - key_frames.keys(), key=lambda frame: -record["frames"][frame])
            for frame in (*key_frames, *others):
                if (name := study.frame_name(frame)) in unlabelled:
                    sample = {"id": name, "phase": key_frames.get(frame), "uncertainty": record["uncertainty"]}
                    waiting.append(((frame not in key_frames, self._offered.get(name, -math.inf)), sample))
            if any(turn == (False, -math.inf) for turn, _ in waiting[-study.frames :]):
                break  # nothing later can come before it
        if not waiting:
            return None
        _, sample = min(waiting, key=lambda entry: entry[0])
        self._offered[sample["id"]] = time.monotonic()
        return sample | {"studies": len(studies), "scored": sum(bool(self.segmenter.last_draft(s)) for s in studies)}

    def _ranked(self, studies: Sequence[Study], request: dict[str, Any]) -> Iterator[tuple[Study, Record]]:
        for study in studies:
            if record := self.segmenter.last_draft(study) or self._draft(study):
                yield study, record

    def _draft(self, study: Study) -> Record | None:
        try:
            return self.segmenter.draft(study)[1]
        except InputError as error:
            if not str(error).startswith(f"{study.subject['subject']}: "):
                raise  # the model's fault, not this study's
            self._unreadable.add(study)
            return None


class LeastSure(InOrder):
    """Ranks by the draft's uncertainty. A request segments studies for `seconds` at most, and the next goes on."""

    def __init__(self, segmenter: Segmenter) -> None:
        super().__init__(segmenter, "The study that the model is least sure of")

    def _ranked(self, studies: Sequence[Study], request: dict[str, Any]) -> Iterator[tuple[Study, Record]]:
        seconds = request.get("seconds", SCORING_SECONDS)
        if not isinstance(seconds, int | float):
            raise InputError(f"seconds is {seconds!r}, but must be a number.")
        deadline = time.monotonic() + seconds
        records = {study: record for study in studies if (record := self.segmenter.last_draft(study))}
        # After training, what was most doubtful before is looked at again first.
        stale = sorted((s for s in records if not records[s]["current"]), key=lambda s: -records[s]["uncertainty"])
        for study in [*(study for study in studies if study not in records), *stale]:
            if records and time.monotonic() > deadline:
                break
            if record := self._draft(study):
                records[study] = record
        yield from sorted(records.items(), key=lambda item: -item[1]["uncertainty"])
        yield from super()._ranked([s for s in studies if s not in records and s not in self._unreadable], request)


def _key_frames(study: Study, record: Record) -> dict[int, str | None]:
    """The frames of end-diastole and end-systole: the stated ones, else the draft's largest and smallest LV."""
    if study.frames == 1:
        return {0: study.scan.get("phase")}
    phases = record["phases"] | study.subject.get("phases", {})
    return {frame: phase for phase, frame in sorted(phases.items()) if frame < study.frames} or {0: None}
