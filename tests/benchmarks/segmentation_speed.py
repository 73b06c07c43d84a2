"""Time a whole cine from file to file, against sliding windows over each whole frame.

    python tests/benchmarks/segmentation_speed.py [../shared/data]

The cine is the Sunnybrook stack (256 x 256, 11 slices, 20 frames), saved as NIfTI. Both sides have the starter weights
and the bundle's own reading, resampling and writing; only the inferer differs. Times are CPU seconds on one thread,
in float32.
"""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from monai.bundle import ConfigParser
from monai.inferers import SlidingWindowInferer

sys.path.insert(0, str(Path(__file__).parents[2]))

from custom.data import read_image, write_like
from custom.metrics.overlap import dice
from custom.weights.pretrained import load_whole
from tests.commands import BUNDLES
from tests.sunnybrook import lv_dice, unpack


def frame_by_frame(patch_size, overlap):
    # Through all slices at once, since the network sees their neighbours.
    windows = SlidingWindowInferer([*patch_size[:2], -1], overlap=overlap, mode="gaussian")
    return lambda cine, network: torch.stack([windows(frame[None, None], network)[0].softmax(0) for frame in cine[0]])


def segment(config, inferer, source, target):
    start = time.process_time()
    sample = config.get_parsed_content("preprocessing")({"image": str(source)})
    with torch.no_grad():
        sample["pred"] = inferer(sample["image"][None], config.get_parsed_content("network_def").eval())
    masks = config.get_parsed_content("postprocessing")(sample)["pred"].movedim(0, 3).numpy()
    write_like(target, masks, sample["original"].image)
    return time.process_time() - start, masks


def main(data, folder):
    torch.set_num_threads(1)
    root = BUNDLES / "cardiac_segmentation"
    config = ConfigParser(ConfigParser.load_config_file(root / "configs" / "inference.json"))
    config["precision"] = "float32"  # as the baselines
    load_whole(config.get_parsed_content("network_def"), root)
    image = read_image(unpack(data, folder)["scans"][0]["source"])
    write_like(folder / "cine.nii.gz", image.array.astype(np.int16), image)
    with torch.no_grad():
        config.get_parsed_content("network_def").eval()(torch.zeros(1, 1, *config["patch_size"]))

    paths = folder / "cine.nii.gz", folder / "cine_seg.nii.gz"
    for poses in (config.get_parsed_content("poses"), 1):  # the baselines have one
        inferer = config.get_parsed_content("inferer", instantiate=False).instantiate(poses=poses)
        seconds, masks = segment(config, inferer, *paths)
        print(f"The bundle in {poses} poses: {seconds:.1f} s, LV Dice {lv_dice(masks, data):.4f}")
    for overlap, whose in ((0.25, "MONAI's default"), (0.5, "CineMA's")):
        slow, theirs = segment(config, frame_by_frame(config["patch_size"], overlap), *paths)
        agreement = np.mean([dice(masks == label, theirs == label) for label in (1, 2, 3)])
        print(
            f"Windows with overlap {overlap} ({whose}): {slow:.1f} s, LV Dice {lv_dice(theirs, data):.4f}, "
            f"Dice between the two {agreement:.4f}. In one pose the bundle is {slow / seconds:.1f} times as fast."
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(sys.argv[1] if len(sys.argv) > 1 else "../shared/data"), Path(scratch))
