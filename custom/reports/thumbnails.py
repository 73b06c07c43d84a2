"""Contact sheets of a cohort's scans, with the crop and the outlines drawn on them."""

import io
import math
from collections.abc import Sequence

import numpy as np
from PIL import Image as Pillow
from PIL import ImageDraw, ImageOps
from skimage.segmentation import find_boundaries

from custom.audit.survey import Opened
from custom.heart.structures import COLOURS

_SIZE, _CAPTION, _COLUMNS = 168, 30, 6
_CROP = "#ffffff"


def tiles_of(opened: Opened) -> list[Pillow.Image]:
    """A picture of each view, with its crop where the network reads it; else of the network's input."""
    subject, sample = opened.subject, opened.sample
    pictures = []
    if "placement" in sample:
        placements = [row for row in sample["placement"].tolist() if row[0] in opened.images]
        for index, number, *first, step_x, step_y in placements[:: math.ceil(len(placements) / _COLUMNS) or 1]:
            step = np.array([step_x, step_y])
            corner = np.array(first) - step / 2 + 0.5
            box = np.array([corner, corner + step * tuple(sample["image"].shape[1:3])])
            pictures.append(_scan_picture(opened, int(index), int(number), box))
        read = {subject["scans"][int(row[0])].get("view") for row in placements}
        unread = [index for index in opened.images if subject["scans"][index].get("view") not in read]
        pictures += [_scan_picture(opened, index) for index in unread[:_COLUMNS]]
    else:
        pictures = [_scan_picture(opened, index) for index in list(opened.images)[:_COLUMNS]]
    if not pictures and hasattr(sample.get("image"), "ndim"):
        plane = np.atleast_2d(np.asarray(sample["image"], dtype=np.float32)[0])
        while plane.ndim > 2:
            plane = plane[..., plane.shape[-1] // 2]
        pictures = [(ImageOps.contain(_grey(plane), (_SIZE, _SIZE)), "input")]
    pictures = [(picture, f"{subject.get('label', '')} {what}") for picture, what in pictures]
    for name, image in opened.uncertain.items():
        pictures.append((ImageOps.contain(_grey(image.array[:, :, 0, 0].T), (_SIZE, _SIZE)), f"uncertain: {name}"))
    return [_captioned(picture, subject["subject"], what) for picture, what in pictures]


def _scan_picture(
    opened: Opened, index: int, number: int | None = None, box: np.ndarray | None = None
) -> tuple[Pillow.Image, str]:
    image, masks, scan = opened.images[index], opened.masks.get(index, {}), opened.subject["scans"][index]
    array, axis = image.array, image.slice_axis
    if box is not None and array.shape[3] == 1 and "phase" not in scan:  # read as one slice over time
        array, axis, masks = array.swapaxes(2, 3), 2, {}
    number = array.shape[axis] // 2 if number is None else number
    frame = next(iter(masks), 0)
    plane = array[..., frame].take(number, axis)
    extent = plane.shape * np.delete(image.spacing, axis)
    size = tuple(np.maximum(np.rint(_SIZE * extent / extent.max()), 1).astype(int))
    picture = _grey(plane.T).resize(size, Pillow.Resampling.BILINEAR)
    if masks:
        labels = np.asarray(Pillow.fromarray(masks[frame].take(number, axis).T).resize(size, Pillow.Resampling.NEAREST))
        for value, colour in enumerate(COLOURS.values(), start=1):
            picture.paste(colour, mask=Pillow.fromarray(find_boundaries(labels == value, mode="inner")))
    if box is not None:
        corners = np.clip(box * size / plane.shape, 0, np.array(size) - 1)
        ImageDraw.Draw(picture).rectangle(corners.ravel().tolist(), outline=_CROP)
    where = f"slice {number + 1}" if array.shape[axis] > 1 else ""
    return picture, " ".join(filter(None, [scan.get("view"), scan.get("phase"), where]))


def _grey(plane: np.ndarray) -> Pillow.Image:
    low, high = np.percentile(plane, [0.5, 99.5])
    return Pillow.fromarray((255 * np.clip((plane - low) / (high - low or 1), 0, 1)).astype(np.uint8)).convert("RGB")


def _captioned(picture: Pillow.Image, name: str, detail: str) -> Pillow.Image:
    tile = Pillow.new("RGB", (_SIZE, _SIZE + _CAPTION))
    tile.paste(picture, ((_SIZE - picture.width) // 2, (_SIZE - picture.height) // 2))
    lines = [" ".join(text.split())[:60] for text in (name, detail)]
    ImageDraw.Draw(tile).text((3, _SIZE + 1), "\n".join(lines), fill="white", font_size=11, spacing=2)
    return tile


def contact_sheets(tiles: Sequence[Pillow.Image], rows: int = 20) -> list[bytes]:
    """JPEG files that show the tiles in order."""
    sheets = []
    width, height = _SIZE + 2, _SIZE + _CAPTION + 2
    for start in range(0, len(tiles), rows * _COLUMNS):
        shown = tiles[start : start + rows * _COLUMNS]
        sheet = Pillow.new("RGB", (_COLUMNS * width, math.ceil(len(shown) / _COLUMNS) * height), "white")
        for place, tile in enumerate(shown):
            sheet.paste(tile, (place % _COLUMNS * width, place // _COLUMNS * height))
        sheet.save(buffer := io.BytesIO(), "JPEG", quality=85, subsampling=0)
        sheets.append(buffer.getvalue())
    return sheets
