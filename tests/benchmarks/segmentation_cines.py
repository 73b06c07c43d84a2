"""The starter weights on other scanners' cines: how smooth the LV's curve is, and where the experts draw its edge.

    python -m tests.benchmarks.segmentation_cines ../shared/data

An outline's brightness is 0 if it runs through pixels as dark as the wall, and 1 if through pixels as bright as blood.
"""

import sys
import tarfile
import tempfile
from pathlib import Path

import nibabel as nib
import numpy as np
from scipy import ndimage

from custom.data import read_image
from tests import sunnybrook
from tests.commands import BUNDLES, infer


def segment(study, out, **settings):
    (file,) = infer(BUNDLES / "cardiac_segmentation", study, out, views="sax", report=False, **settings).glob(
        "*/*_seg.nii.gz"
    )
    return read_image(file)


def describe_curve(name, masks):
    curve = (masks.array == 3).sum((0, 1, 2)) * np.prod(masks.spacing) / 1000
    bend = np.abs(curve - (np.roll(curve, 1) + np.roll(curve, -1)) / 2).max() / curve.max()
    print(f"{name}: LV {curve.max():.0f} to {curve.min():.0f} ml, at most {bend:.1%} from its neighbours' mean")


def brightness(image, cavity, labels):
    edge = ndimage.binary_dilation(cavity) & ~ndimage.binary_erosion(cavity)
    wall, blood = np.median(image[labels == 2]), np.percentile(image[labels == 3], 75)
    return (image[edge].mean() - wall) / (blood - wall)


def compare_outlines(image, masks, data):
    outlines, voxel_ml = sunnybrook.outlines(data), np.prod(masks.spacing) / 1000
    for frame in sorted({frame for _, frame in outlines}):
        pairs = [(truth, masks.array[:, :, z, t] == 3) for (z, t), truth in outlines.items() if t == frame]
        print(f"Frame {frame + 1}: the experts' and our ml", (np.sum(pairs, axis=(0, 2, 3)) * voxel_ml).round())
    planes = [(image.array[:, :, z, t], truth, masks.array[:, :, z, t]) for (z, t), truth in outlines.items()]
    planes = [plane for plane in planes if (plane[2] == 3).any()]
    gaps = [
        (truth.sum() ** 0.5 - (ours == 3).sum() ** 0.5) / np.pi**0.5 * masks.spacing[0] for _, truth, ours in planes
    ]
    print(f"LV Dice {sunnybrook.lv_dice(masks.array, data):.3f}; their radius is {np.median(gaps):.1f} mm larger")
    print("Their outline's brightness", np.median([brightness(*plane) for plane in planes]).round(2))
    print("Ours", np.median([brightness(grey, ours == 3, ours) for grey, _, ours in planes]).round(2))


def acdc_brightness(data):
    values = []
    for file in data.glob("cardiac/acdc/training/*/*_gt.nii.gz"):
        labels, image = (np.asarray(nib.load(str(file).replace("_gt", ending)).dataobj).T for ending in ("_gt", ""))
        values += [brightness(grey, own == 3, own) for grey, own in zip(image, labels, strict=True) if 3 in own]
    print("That of ACDC's experts", np.nanmedian(values).round(2))


def main(data, folder):
    image = read_image(sunnybrook.unpack(data, folder)["scans"][0]["source"])
    with tarfile.open(data / "cardiac" / "bivme_multiview_dicom" / "patient1.tar.xz") as archive:
        archive.extractall(folder / "bivme", filter="data")
    for name, study in (("biv-me", folder / "bivme"), ("Sunnybrook", folder / "study")):
        describe_curve(f"{name}, frame by frame", segment(study, folder / f"{name}-apart", steady_frames=False))
        describe_curve(name, masks := segment(study, folder / name))
    compare_outlines(image, masks, data)
    acdc_brightness(data)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(sys.argv[1] if len(sys.argv) > 1 else "../shared/data"), Path(scratch))
