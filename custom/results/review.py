"""What a reader has done with a study, kept in its folder as `review.json`.

The file is the reader's, so no run replaces or deletes it. It lists the steps taken, of which undo drops the last, and
the sign-off. A sign-off names what was signed, and so lapses when a mask or a choice changes by any means.
"""

import base64
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
from pydantic import BaseModel, ValidationError

from custom.errors import InputError
from custom.files import atomic
from custom.heart.given import Given

REVIEW = "review.json"


class DrawnFrame(BaseModel):
    """One frame's whole mask, as the reader left it."""

    stem: str
    frame: int  # from 0
    packed: str
    over: list[str] = []  # the fingerprints of the corrections in files that the reader saw, and drew over

    @classmethod
    def of(cls, stem: str, frame: int, voxels: np.ndarray, over: Sequence[str] = ()) -> Self:
        packed = base64.b64encode(zlib.compress(voxels.tobytes("F"))).decode()
        return cls(stem=stem, frame=frame, packed=packed, over=list(over))

    def voxels(self, shape: Sequence[int]) -> np.ndarray:
        """uint8 (X, Y, Z), in the order of the scan's file."""
        return np.frombuffer(zlib.decompress(base64.b64decode(self.packed)), np.uint8).reshape(shape, order="F")


class Step(BaseModel):
    """One correction. A later step overrides what an earlier one says, and None takes a choice back."""

    what: str  # in words, as "LV out of slice 2"
    time: str
    phases: dict[str, int | None] = {}  # the frames of "ED" and "ES", from 0
    body: dict[str, float | str | None] = {}  # height in cm, weight in kg, sex
    confirmed: dict[str, bool] = {}  # by flag
    frames: list[DrawnFrame] = []


class SignOff(BaseModel):
    state: Literal["accepted", "rejected"]
    reader: str
    time: str  # ISO 8601, with the offset from UTC
    conclusion: str
    signed: str  # a digest of the masks and choices; empty once it is taken back

    def taken_back(self) -> Self:
        return self.model_copy(update={"signed": ""})


class Review(BaseModel):
    scans: dict[str, str] = {}  # by stem, the fingerprint of the image that the steps were taken on
    steps: list[Step] = []
    conclusion: str = ""  # as the reader has typed it so far
    sign_off: SignOff | None = None

    @classmethod
    def read(cls, folder: Path) -> Self:
        """The review in a subject's `folder`, or an empty one if nobody has begun."""
        if not (file := folder / REVIEW).is_file():
            return cls()
        try:
            return cls.model_validate_json(file.read_bytes())
        except ValidationError as error:
            problem = error.errors()[0]["msg"]
            raise InputError(f"{file} is damaged ({problem}). Restore it, or move it away to begin anew.") from None

    def save(self, folder: Path) -> None:
        with atomic(folder / REVIEW, listed=False) as partial:
            partial.write_text(self.model_dump_json(indent=1, exclude_defaults=True), encoding="utf-8")

    def chosen(self, kind: Literal["phases", "body", "confirmed"]) -> dict[str, Any]:
        """The reader's present choices of this kind, after all steps."""
        choices = {name: value for step in self.steps for name, value in getattr(step, kind).items()}
        return {name: value for name, value in choices.items() if value is not None and value is not False}

    def drawn(self, stem: str) -> dict[int, list[DrawnFrame]]:
        """The versions of each frame that was drawn on, from the first to the last."""
        frames = [drawn for step in self.steps for drawn in step.frames if drawn.stem == stem]
        return {frame: [one for one in frames if one.frame == frame] for frame in {one.frame for one in frames}}

    def overrule(self, given: Given) -> Given:
        """`given` with the reader's choices."""
        body = {name: value for name, value in self.chosen("body").items() if name != "sex"}
        phases = {**given.phases, **self.chosen("phases")}
        return replace(given, phases=phases, confirmed=frozenset(self.chosen("confirmed")), **body)

    def applied_to(self, person: Mapping[str, Any]) -> dict[str, Any]:
        """A record's person, with the reader's choices in place of the table's."""
        return {
            **person,
            "phases": {**person.get("phases", {}), **self.chosen("phases")},
            "covariates": {**person.get("covariates", {}), **self.chosen("body")},
        }

    def columns(self, content: str) -> dict[str, str]:
        """The sign-off in `measurements.csv`, for a study whose masks and choices now have the digest `content`."""
        if not (last := self.sign_off) or last.signed != content:
            return {"review": "open", "reader": "", "review_time": "", "conclusion": ""}
        return {"review": last.state, "reader": last.reader, "review_time": last.time, "conclusion": last.conclusion}
