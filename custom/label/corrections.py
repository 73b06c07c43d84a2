"""The outlines that clients submit. They are read as a mask in training is, by their segments' names."""

from pathlib import Path
from typing import Any

import numpy as np

from custom.data.image import Image
from custom.data.outlines import read_outlines, slices_last
from custom.data.segments import note_segments
from custom.data.subject import Mask, Scan
from custom.errors import InputError
from custom.heart.structures import LONG_AXES, LV, STRUCTURES, structure_named

# The reader's advice names settings that a client does not have. By a word of it, what the client is told instead.
_ADVICE = {
    "mask_frame": "The label has one frame, but the image is a cine. Submit it for that frame's own image.",
    "--labels": "The segments seem mixed up: myocardium must lie around lv. Check their names.",
    "its labels are": f"A segment is none of {', '.join(STRUCTURES)}, or two are the same. Rename it, or remove it.",
}


def read_submission(file: Path, label_info: Any, image: Image, view: str | None = None) -> dict[int, np.ndarray]:
    """The outlined frames of a submitted file, uint8 (X, Y, Z) on the grid of `image`, numbered as `STRUCTURES`.

    The segments' names come from a `.seg.nrrd` file itself, else from `label_info`; with neither, our numbers count.
    """
    problems = []
    for labels in _numberings(label_info):
        note_segments(mask := Mask(source=str(file), labels=labels))
        try:  # as a 4ch, which may have every structure
            outlines = read_outlines(Scan(source=image.name, stem="", view="4ch", masks=[mask]), image, STRUCTURES)
            break
        except InputError as error:
            problems.append(str(error).replace(str(file), "The label"))
    else:
        raise InputError(next((advice for word, advice in _ADVICE.items() if word in problems[0]), problems[0]))
    if not outlines:
        raise InputError("The label is empty. Outline the heart before you submit it.")
    if view not in LONG_AXES and any(outline.max() > LV for outline in outlines.values()):
        raise InputError("The label has an atrium, but only a 2ch, 3ch or 4ch takes one. Remove that segment.")
    return {frame: slices_last(outline, image) for frame, outline in outlines.items()}


def _numberings(label_info: Any) -> list[dict[str, int]]:
    """Each structure's value in the file, in the ways that the client may mean its list. The likeliest comes first."""
    if not label_info:
        return [STRUCTURES]
    try:
        names = [str(structure_named(str(entry["name"]))) for entry in label_info]
        stated = [int(entry.get("idx", place)) for place, entry in enumerate(label_info, 1)]
    except (KeyError, TypeError, ValueError):
        raise InputError('label_info must list the segments, as in [{"name": "lv", "idx": 1}].') from None
    # Slicer's idx also counts the background and scribble segments, which it leaves out when it numbers the voxels.
    orders = [stated, range(1, len(names) + 1)] if stated == sorted(stated) else [stated]
    return [
        {name: value for name, value in zip(names, values, strict=True) if name in STRUCTURES and 0 < value < 256}
        for values in orders
    ]
