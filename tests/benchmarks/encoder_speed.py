"""Inference of the base encoder and segmenter, and the masked autoencoder's training step, against plain layers.

`python -m tests.benchmarks.encoder_speed [cine] [segmenter] [training] [compiled]` runs on a GPU if there is one. On a
processor it counts CPU time, which other programs disturb less than they do the clock.
"""

import argparse
import copy
import statistics
import time
from functools import partial

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from custom.engines import AutocastInferer, parameter_groups
from custom.engines.precision import autocast_type
from custom.losses import ReconstructionLoss
from custom.networks import CineEncoder, ConvUNetR, HiddenPatches, MaskedAutoencoder
from tests.benchmarks.plain_networks import PlainAutoencoder, PlainEncoder, PlainSegmenter

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
CINE, STACK = (128, 128, 16), (192, 192, 16)


def now():
    if DEVICE == "cpu":
        return time.process_time()
    torch.cuda.synchronize()
    return time.perf_counter()


def operations(call):
    """Floating-point operations of a forward pass, on the meta device: the counter misses a processor's kernels."""
    with torch.no_grad(), sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        call()
    return counter.get_total_flops()


def compare(name, work, plain, ours, repeats):
    """Print a row for each precision in `ours`. All take turns, so that a busy machine slows all; one warms up."""
    seconds, results = {call: [] for call in (plain, *ours.values())}, {}
    for turn in range(1 + repeats):
        for call, times in seconds.items():
            torch.manual_seed(turn)
            start = now()
            results[call] = call()
            times.append(now() - start)
    for precision, call in ours.items():
        slow, fast = seconds[plain][1:], seconds[call][1:]
        ratios = [a / b for a, b in zip(slow, fast, strict=True)]
        print(
            f"| {name} | {precision} | {statistics.median(slow):.3f} | {statistics.median(fast):.3f} "
            f"| {statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f}) "
            f"| {(results[plain] - results[call]).abs().max():.0e} | {work / statistics.median(fast) / 1e12:.3g} "
            f"| {seconds[call][0]:.1f} |",
            flush=True,
        )


def usual_precision(network):
    return str(autocast_type(DEVICE, "auto", network) or torch.float32).removeprefix("torch.")


@torch.no_grad()
def inference(name, network, plain, shape, repeats):
    network, plain = network.eval().to(DEVICE), plain.eval().to(DEVICE)
    image = torch.rand(shape[0], 1, *shape[1:], device=DEVICE)

    def ours(precision):
        result = AutocastInferer(precision)(image, network)
        return getattr(result, "tokens", result)

    shapes_only = copy.deepcopy(network).to("meta")
    work = operations(lambda: shapes_only(image.to("meta")))
    calls = {"float32": partial(ours, "float32"), usual_precision(network): partial(ours, "auto")}
    compare(f"{name}: {' x '.join(map(str, shape))}", work, lambda: plain(image), calls, repeats)


def training(batch, repeats, compiled):
    network = MaskedAutoencoder("base", CINE, correct_interpolation=False)
    plain, ours = PlainAutoencoder(network).to(DEVICE), HiddenPatches(network).to(DEVICE)
    image = torch.rand(batch, 1, *CINE, device=DEVICE)
    shapes_only = copy.deepcopy(ours).to("meta")
    work = 3 * operations(lambda: shapes_only(image.to("meta")))  # a backward pass costs two forward ones
    if compiled:
        ours.compile(options={"fallback_random": True})

    def stepper(module, inferer, **options):
        optimizer = torch.optim.AdamW(parameter_groups(module, 1e-5, 0.05), **options)

        def step():
            loss = ReconstructionLoss()(inferer(image, module))
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            return loss.detach()

        return step

    steps = stepper(plain, AutocastInferer("float32")), stepper(ours, AutocastInferer(), fused=True)
    name = f"Autoencoder step{', compiled' * compiled}: {batch} x {' x '.join(map(str, CINE))}"
    compare(name, work, steps[0], {usual_precision(network): steps[1]}, repeats)


def main():
    gpu = DEVICE == "cuda"
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=["cine", "segmenter", "training", "compiled"])
    parser.add_argument("--repeats", type=int, default=20 if gpu else 3)
    parser.add_argument("--batch", type=int, help="by default 1 stack; 16 cines on a GPU, else 3, or 2 to train")
    arguments = parser.parse_args()
    batch, repeats = arguments.batch or (16 if gpu else None), arguments.repeats
    print(torch.cuda.get_device_name() if gpu else f"CPU seconds, {torch.get_num_threads()} threads")
    print("| Operation | Precision | Plain, s | Ours, s | Ratio (range) | Largest difference | TFLOP/s | First, s |")
    print("|---" * 8 + "|")
    if "cine" in arguments.cases:
        encoder = CineEncoder("base", CINE)
        inference("Encoder", encoder, PlainEncoder(encoder), (batch or 3, *CINE), repeats)
    if "segmenter" in arguments.cases:
        segmenter = ConvUNetR("base", STACK)
        inference("Segmenter", segmenter, PlainSegmenter(segmenter), (arguments.batch or 1, *STACK), repeats)
    for case in ("training", "compiled"):
        if case in arguments.cases:
            training(batch or 2, repeats, compiled=case == "compiled")


if __name__ == "__main__":
    main()
