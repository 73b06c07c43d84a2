"""What `make gpu-check` runs, on generated data: the CUDA tests, each bundle, and the base step's share of the peak."""

import argparse
import os
import subprocess
import sys
import tempfile
import time

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from custom.engines import AutocastInferer, parameter_groups
from custom.losses import ReconstructionLoss
from custom.networks import HiddenPatches, MaskedAutoencoder

# Dense 16-bit TFLOP/s by the maker's data sheets. The first whose name is part of the card's counts.
PEAKS = {"H100 PCIe": 756, "H100 NVL": 835, "H200 NVL": 835, "H100": 989, "H200": 989, "A100": 312, "L40S": 362}


def seconds(call, device, repeats):
    """Of one call, after one that warms up."""
    times = []
    for count in (1, repeats):
        for _ in range(count):
            call()
        torch.get_device_module(device).synchronize()
        times.append(time.perf_counter())
    return (times[1] - times[0]) / repeats


def step_rate(device, size, shape, batch, repeats):
    """The autoencoder's training step: its TFLOP, and its seconds."""
    network = HiddenPatches(MaskedAutoencoder(size, shape, correct_interpolation=False)).to(device)
    image, inferer = torch.rand(batch, 1, *shape, device=device), AutocastInferer()
    optimizer = torch.optim.AdamW(parameter_groups(network, 1e-5, 0.05), fused=True)
    with torch.no_grad(), sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        network(image[:1])

    def step():
        ReconstructionLoss()(inferer(image, network)).backward()
        optimizer.step()
        optimizer.zero_grad()

    # A backward pass costs two forward ones.
    return 3 * batch * counter.get_total_flops() / 1e12, seconds(step, device, repeats)


def share_of_peak(batch, peak):
    name, matrix = torch.cuda.get_device_name(), torch.randn(8192, 8192, device="cuda", dtype=torch.float16)
    product = 2 * len(matrix) ** 3 / 1e12 / seconds(lambda: matrix @ matrix, "cuda", 20)
    peak = peak or next((value for card, value in PEAKS.items() if card in name), None)
    work, duration = step_rate("cuda", "base", (128, 128, 16), batch, 20)
    rate = work / duration
    share = f"{rate / peak:.0%} of its peak of {peak:g}" if peak else "its peak is not known here (give --peak)"
    return (
        f"{name}: the base step on {batch} cines takes {duration:.3f} s, at {rate:.1f} TFLOP/s: {share}; "
        f"{rate / product:.0%} of a large matrix product's {product:.0f}."
    )


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--batch", type=int, help="cines in the base step; by default one for each GB, up to 64")
    parser.add_argument("--peak", type=float, help="the card's dense 16-bit TFLOP/s")
    arguments = parser.parse_args(arguments)
    if not torch.cuda.is_available():
        sys.exit(f"error: PyTorch {torch.__version__} finds no GPU, so nothing was checked. See docs/performance.md.")
    with tempfile.TemporaryDirectory() as scratch:
        stages = {
            "CUDA tests": ["pytest", "-q", "-k", "cuda", f"--basetemp={scratch}/tests"],
            "Each bundle": ["custom", "demo", f"{scratch}/demo"],
        }
        apart = os.environ | {"CLINICAL_BUNDLES_HOME": f"{scratch}/home", "MLFLOW_TRACKING_URI": "off"}
        failed = [name for name, run in stages.items() if subprocess.call([sys.executable, "-m", *run], env=apart)]
    for name in stages:
        print(f"{name}: {'FAILED' if name in failed else 'passed'}")
    gigabytes = torch.cuda.get_device_properties(0).total_memory // 2**30
    print(share_of_peak(arguments.batch or min(gigabytes, 64), arguments.peak))
    sys.exit(bool(failed))


if __name__ == "__main__":
    main()
