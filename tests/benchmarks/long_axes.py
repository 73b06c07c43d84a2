"""The starter's long-axis weights on real cines: python -m tests.benchmarks.long_axes DATA [RUN]

It scores the one patient who has contours, also as other scanners might show that heart, and then counts the
short-axis slices that get a number when they are named 4ch. Last, it draws that patient's ventricles on into the atria,
and sees how much of that the starter's valve planes take out again.
"""

import shutil
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy import ndimage

from custom.data import read_cohort, read_image
from custom.heart.given import Given
from custom.heart.outlining.masks import draw_masks
from custom.heart.outlining.upright import outline_long_axis
from custom.heart.structures import OF_VIEW, STRUCTURES
from custom.heart.study import examine, settle_base
from custom.heart.view import View
from custom.metrics.overlap import dice
from custom.runs.segmenter import Segmenter, find_segmenter
from custom.transforms.hearts import resample_plane, scale_frames
from custom.weights import long_axis_network

SPACING = 1.6
MEASURED = ("gls_pct", "mapse_mm", "tapse_mm", "lv_edv_biplane_ml", "lv_ef_biplane", "la_max_ml", "la_ef", "ra_max_cm2")


def turned(cine, order):
    return ndimage.rotate(cine[::-1], 50, order=order)


def noisy(cine, order):
    noise = np.random.default_rng(0).normal(0, 0.06 * np.percentile(cine, 99), cine.shape)
    return np.abs(ndimage.gaussian_filter(cine, 1, axes=(0, 1)) + noise) if order else cine


# What is done to pictures (order 1) and masks (order 0), and the factor on the pixel size.
CHANGES = {
    "as scanned": (lambda cine, order: cine, 1),
    "mirrored and turned by 50 degrees": (turned, 1),
    "blurred and noisy": (noisy, 1),
    "a quarter smaller": (lambda cine, order: cine, 0.75),
    "a fifth larger": (lambda cine, order: cine, 1.2),
}


def outlined(network, cine, pixel_mm, kind):
    size = np.rint(np.multiply(cine.shape[:2], pixel_mm / SPACING)).astype(int).tolist()
    frames = resample_plane(scale_frames(cine.astype(np.float32)), size)[..., 0]
    found = outline_long_axis(frames, SPACING, network, kind)[..., None]
    return as_view(draw_masks(found, cine.shape[:3], pixel_mm, True, True)[0], pixel_mm, kind)


def as_view(masks, pixel_mm, kind):
    return View(masks.astype(np.uint8), np.diag([pixel_mm, pixel_mm, 6, 1]), kind, kind)


def measures(views):
    row = examine(views, Given()).row
    return " ".join([*(f"{name} {row[name]:.1f}" for name in MEASURED), row["flags"]])


def score(network, folder):
    for title, (change, factor) in CHANGES.items():
        print(title)
        found, true = [], []
        for kind in ("2ch", "4ch"):
            image, masks = (read_image(folder / "bivme_long_axis" / f"{kind}{end}.nii.gz") for end in ("", "_gt"))
            pixel_mm = float(image.spacing[0] * factor)
            found.append(outlined(network, change(image.array, 1), pixel_mm, kind))
            true.append(as_view(change(masks.array, 0), pixel_mm, kind))
            for name in OF_VIEW[kind]:
                frames = (np.moveaxis(views[-1].masks == STRUCTURES[name], 3, 0) for views in (found, true))
                scores = list(map(dice, *frames))
                print(f"  {kind} {name}: Dice {np.mean(scores):.3f} ({min(scores):.2f} to {max(scores):.2f})")
        print(f"  found: {measures(found)}\n  contours: {measures(true)}", flush=True)


def misname(network, folder):
    numbered = []
    for number, file in enumerate(sorted(folder.glob("acdc_cine_cropped/*/*_4d.nii.gz"))):
        image = read_image(file)  # its basal, mid and apical slices in turn
        view = outlined(network, image.array[:, :, [number % 3]], float(image.spacing[0]), "4ch")
        row = examine([view], Given()).row
        numbered.append(np.isfinite([row[name] for name in MEASURED]).any())
    print(f"{sum(numbered)} of {len(numbered)} short-axis slices named 4ch give a number")


def into_the_atria(masks):
    """A stack (X, Y, Z, T), base first, in which each ventricle's first outline is repeated in all slices above it."""
    masks = masks.copy()
    for frame in np.moveaxis(masks, 3, 0):
        for labels in ((2, 3), (1,)):
            first = (frame == labels[-1]).any((0, 1)).argmax()
            outline = np.where(np.isin(frame[:, :, [first]], labels), frame[:, :, [first]], 0)
            frame[:, :, :first] = np.where(frame[:, :, :first], frame[:, :, :first], outline)
    return masks


def settle(folder):
    with tempfile.TemporaryDirectory() as study:
        shutil.unpack_archive(folder / "bivme_multiview_dicom" / "patient1.tar.xz", study, filter="data")
        scans = Segmenter(find_segmenter(None), "cpu", "auto").outline(read_cohort(study)[0])
        views = [scan.as_view() for scan in scans]
    spoiled = [replace(view, masks=into_the_atria(view.masks)) if view.kind == "sax" else view for view in views]
    for title, study in {
        "as outlined": views,
        "into the atria": spoiled,
        "settled": settle_base(spoiled, Given()),
    }.items():
        (stack,) = (view for view in study if view.kind == "sax")
        lv, rv = ((stack.masks == label).sum((0, 1, 2)) * np.prod(stack.spacing) / 1000 for label in (3, 1))
        flags = examine(study, Given()).row["flags"]
        print(f"{title}: LV {lv.max():.0f} to {lv.min():.0f} ml, RV {rv.max():.0f} to {rv.min():.0f} ml {flags}")


if __name__ == "__main__":
    cardiac = Path(sys.argv[1]) / "cardiac"
    for part in (score, misname):
        part(long_axis_network(*sys.argv[2:]).eval(), cardiac)
    settle(cardiac)
