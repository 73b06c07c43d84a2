"""A study that is open for review: its masks in memory, and the steps that a reader takes on it."""

import math
from collections.abc import Mapping
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from custom.data.digests import digest
from custom.data.outlines import slices_last
from custom.errors import InputError
from custom.files import read_json, signature
from custom.heart.measures import body_surface
from custom.heart.reasons import FINAL, FLAGS
from custom.heart.redrawing import erased, redrawn, with_side, without_side
from custom.heart.structures import LONG_AXES, WORDS
from custom.results.assessment import Assessment, assess
from custom.results.edits import drafts_in, with_drawing, with_files
from custom.results.mask_files import RECORD, frame_fingerprint, readers_files, stamp_of, unexported
from custom.results.outlined import Outlined
from custom.results.review import DrawnFrame, Review, SignOff, Step
from custom.review import requests
from custom.review.pictures import Pictures

_BODY = {"height": (40, 250, "cm"), "weight": (2, 400, "kg")}


class Outdated(InputError):
    """The page shows a study that has changed since."""


class Numbers(NamedTuple):
    row: Mapping[str, Any]  # of measurements.csv; a blank is None or NaN
    reasons: Mapping[str, list[str]]
    curves: Mapping[str, Any]


class OpenStudy:
    """`scans` and `found` always follow from the files in the subject's `folder`."""

    def __init__(self, folder: Path) -> None:
        self.folder, self._files = folder, readers_files(folder)
        self._record_file, self.record = signature(folder / RECORD), read_json(folder / RECORD)
        self.person = self.record.get("listed", self.record["person"])
        self.drafts = {draft.stem: draft for draft in drafts_in(folder, self.record)}
        self._filed = {stem: with_files(folder, draft) for stem, draft in self.drafts.items()}
        self.pictures = {stem: Pictures(folder, scan) for stem, scan in self._filed.items()}
        self.stamp, self.review = stamp_of(folder, self._files), Review.read(folder)
        self.scans = {stem: with_drawing(scan, self.review) for stem, scan in self._filed.items()}

    @cached_property
    def found(self) -> Assessment:
        return assess(list(self.scans.values()), self.person, self.review)

    def numbers(self) -> Numbers:
        """The study's values. They come from its record while that is current, since measuring takes up to a second."""
        if "found" not in vars(self) and self.record.get("stamp") in (self.stamp, unexported(self.stamp)):
            (row,), frames = self.record["tables"]["measurements"], self.record["tables"]["volumes"]
            saved = {side: [one[side] or 0 for one in frames if one["scan"] == row["scan"]] for side in ("lv", "rv")}
            return Numbers(row, self.record["reasons"], saved)
        return Numbers(self.found.row, self.found.findings.reasons, self.found.findings.curves)

    @property
    def version(self) -> str:
        return digest([self.stamp, _origin(self.record)])

    def is_fresh(self) -> bool:
        """Whether nothing but this object, and the writing of its results, has changed the folder."""
        if (record_file := signature(self.folder / RECORD)) != self._record_file:
            if _origin(record := read_json(self.folder / RECORD)) != _origin(self.record):
                return False
            self._record_file, self.record = record_file, record
        return stamp_of(self.folder) == self.stamp

    def act(self, action: requests.Action) -> None:
        """Measure the study as it would then be, and save the step. Whatever fails leaves all as it was."""
        if action.version != self.version:
            raise Outdated("This study was changed in another tab or program, so your last step was not taken.")
        changes: dict[str, Any] = {"sign_off": self.review.sign_off and self.review.sign_off.taken_back()}
        match action:
            case requests.Sign():
                if action.state != "open":
                    if not action.reader:
                        raise InputError("Give your name to sign.")
                    facts: Any = {"state": action.state, "reader": action.reader, "conclusion": self.review.conclusion}
                    changes["sign_off"] = SignOff(**facts, time=_now(), signed=self.found.content)
            case requests.Write():
                changes = {} if action.conclusion == self.review.conclusion else changes
                changes["conclusion"] = action.conclusion
            case requests.Undo():
                if not self.review.steps:
                    raise InputError("There is nothing to undo.")
                changes["steps"] = self.review.steps[:-1]
            case _:
                changes["steps"] = [*self.review.steps, self._step(action)]
        before = self.review, dict(self.scans), self.found
        scanned = {stem: scan.scanned for stem, scan in self.scans.items()}
        try:
            self._follow(self.review.model_copy(update=changes | {"scans": scanned}))
            self.review.save(self.folder)
        except Exception:
            self.review, self.scans, self.found = before
            raise
        self.stamp = stamp_of(self.folder, self._files)

    def _follow(self, review: Review) -> None:
        for stem, scan in self._filed.items():
            if review.drawn(stem) != self.review.drawn(stem):
                self.scans[stem] = with_drawing(scan, review)
        self.review = review
        self.found = assess(list(self.scans.values()), self.person, review)

    def _step(self, action: requests.Correction) -> Step:
        match action:
            case requests.ChoosePhase(phase=phase, frame=frame):
                self._check_phase(phase, frame)
                what = f"{phase} {'left to the outlines' if frame is None else f'at frame {frame + 1}'}"
                return Step(what=what, time=_now(), phases={phase: frame})
            case requests.Confirm(flag=flag, confirmed=confirmed):
                if flag not in FLAGS.keys() - FINAL:
                    raise InputError(f"{flag!r} is no check that a reader can overrule.")
                what = f"{flag} {'confirmed' if confirmed else 'no longer confirmed'}"
                return Step(what=what, time=_now(), confirmed={flag: confirmed})
            case requests.GiveBody():
                body = action.model_dump(include={"height", "weight", "sex"}, exclude_unset=True)
                self._check_body(body)
                return Step(what=f"{' and '.join(body)} given", time=_now(), body=body)
        return self._drawing(action)

    def _check_phase(self, phase: str, frame: int | None) -> None:
        findings = self.found.findings
        if self.scans[findings.view.name].length == 1:
            raise InputError("This study was not measured on a cine, so it has no frames to choose from.")
        if frame is not None and frame >= findings.view.masks.shape[3]:
            raise InputError(f"The cine has no frame {frame + 1}.")
        if others := [other for other, used in findings.phases.items() if used == frame and other != phase]:
            raise InputError(f"This frame is {others[0]}. Choose another frame for {others[0]} first.")

    def _check_body(self, body: dict[str, Any]) -> None:
        for name, (low, high, unit) in _BODY.items():
            if body.get(name) is not None and not low <= body[name] <= high:
                raise InputError(f"Give the {name} in {unit}, from {low} to {high}.")
        known = self.review.applied_to(self.person)["covariates"] | body
        height, weight = known.get("height"), known.get("weight")
        if body.keys() & _BODY.keys() and height and weight and math.isnan(body_surface(height, weight)):
            raise InputError(
                f"Nobody weighs {weight:g} kg at {height:g} cm. Correct the other value, or clear it first."
            )

    def _drawing(self, action: requests.TakeSlice | requests.Stroke) -> Step:
        scan = self.scan(action.stem, action.frame)
        if action.slice >= scan.masks.shape[2]:
            raise InputError(f"The scan has no slice {action.slice + 1}.")
        stack, index = scan.masks[..., action.frame].copy(), action.slice
        if isinstance(action, requests.Stroke):
            if action.outline in ("la", "ra") and scan.view not in LONG_AXES:
                raise InputError("The atria are outlined on the long axes.")
            stroke, erasing = np.array(action.points), action.outline == "eraser"
            plane = (
                erased(stack[:, :, index], stroke) if erasing else redrawn(stack[:, :, index], action.outline, stroke)
            )
            what = "erased" if erasing else f"{WORDS[action.outline]} redrawn"
        elif action.inside:
            found = with_side(stack, index, action.side, self._earlier(scan, action.frame, index))
            if found is None:
                raise InputError(f"No slice of this frame has an {action.side.upper()} to copy. Draw its outline.")
            plane, what = found, f"{action.side.upper()} taken in"
        else:
            plane, what = without_side(stack[:, :, index], action.side), f"{action.side.upper()} taken out"
        if np.array_equal(plane, stack[:, :, index]):
            raise InputError("That changes nothing.")
        stack[:, :, index] = plane
        over = {frame_fingerprint(one.voxels[..., action.frame]) for one in (scan, self._filed[scan.stem])}
        drawn = DrawnFrame.of(scan.stem, action.frame, slices_last(stack, scan.image), sorted(over))
        return Step(what=f"{what}, slice {index + 1}, frame {action.frame + 1}", time=_now(), frames=[drawn])

    def _earlier(self, scan: Outlined, frame: int, index: int) -> list[np.ndarray]:
        """What a slice held before, the latest first."""
        steps = [one.voxels(scan.voxels.shape[:3]) for one in self.review.drawn(scan.stem).get(frame, [])[::-1]]
        frames = [*steps, *(kept[scan.stem].voxels[..., frame] for kept in (self._filed, self.drafts))]
        return [slices_last(voxels, scan.image)[:, :, index] for voxels in frames]

    def scan(self, stem: str, frame: int) -> Outlined:
        if stem not in self.scans or not 0 <= frame < self.scans[stem].length:
            raise InputError(f"The study has no frame {frame + 1} of a scan {stem!r}.")
        return self.scans[stem]


def _origin(record: dict[str, Any]) -> list[Any]:
    """The parts of a record that a reader's steps leave alone, and that only a new run changes."""
    scans = [(entry["stem"], entry["scanned"], entry["drawn"]) for entry in record["scans"]]
    return [scans, record.get("listed", record["person"])]


def _now() -> str:
    return datetime.now().astimezone().isoformat(timespec="seconds")
