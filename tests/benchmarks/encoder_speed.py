"""Base-size encoder inference and the masked autoencoder's training step, against plain float32 layers.

`python -m tests.benchmarks.encoder_speed [cine] [stack] [training] [compiled]` runs on a GPU if there is one. On a
processor it counts CPU time, which other programs disturb less than they do the clock.
"""

import argparse
import statistics
import time

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from custom.engines import AutocastInferer, parameter_groups
from custom.engines.precision import autocast_type
from custom.losses import ReconstructionLoss
from custom.networks import CineEncoder, HiddenPatches, MaskedAutoencoder
from tests.benchmarks.plain_networks import PlainAutoencoder, PlainEncoder

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
CINE, STACK = (128, 128, 16), (192, 192, 16)


def now():
    if DEVICE == "cpu":
        return time.process_time()
    torch.cuda.synchronize()
    return time.perf_counter()


def operations(call):
    """Floating-point operations of a forward pass. The counter misses a processor's fused attention."""
    with torch.no_grad(), sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        call()
    return counter.get_total_flops()


def compare(name, network, work, plain, ours, repeats):
    """Print a row. The two take turns, so that a busy machine slows both; the first turn only warms up."""
    seconds, results = {plain: [], ours: []}, {}
    for turn in range(1 + repeats):
        for call, times in seconds.items():
            torch.manual_seed(turn)
            start = now()
            results[call] = call()
            times.append(now() - start)
    slow, fast = (times[1:] for times in seconds.values())
    ratios = [a / b for a, b in zip(slow, fast, strict=True)]
    precision = str(autocast_type(DEVICE, "auto", network) or torch.float32).removeprefix("torch.")
    print(
        f"| {name} | {precision} | {statistics.median(slow):.3f} | {statistics.median(fast):.3f} "
        f"| {statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f}) "
        f"| {(results[plain] - results[ours]).abs().max():.0e} | {work / statistics.median(fast) / 1e12:.3g} "
        f"| {seconds[ours][0]:.1f} |",
        flush=True,
    )


@torch.no_grad()
def inference(name, size, z_stride, batch, repeats):
    encoder = CineEncoder("base", size, z_stride=z_stride).eval()
    plain, inferer = PlainEncoder(encoder).eval().to(DEVICE), AutocastInferer()
    encoder, image = encoder.to(DEVICE), torch.rand(batch, 1, *size, device=DEVICE)
    name = f"Encoder, {name}: {batch} x {' x '.join(map(str, size))}"
    work = operations(lambda: encoder(image))
    compare(name, encoder, work, lambda: plain(image), lambda: inferer(image, encoder).tokens, repeats)


def training(batch, repeats, compiled):
    network = MaskedAutoencoder("base", CINE, correct_interpolation=False)
    plain, ours = PlainAutoencoder(network).to(DEVICE), HiddenPatches(network).to(DEVICE)
    image = torch.rand(batch, 1, *CINE, device=DEVICE)
    work = 3 * operations(lambda: ours(image))  # a backward pass costs two forward ones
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
    compare(name, network, work, *steps, repeats)


def main():
    gpu = DEVICE == "cuda"
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=["cine", "training", "compiled"])
    parser.add_argument("--repeats", type=int, default=20 if gpu else 3)
    parser.add_argument("--batch", type=int, help="by default 16 on a GPU; on a processor 3 cines, 1 stack, 2 to train")
    arguments = parser.parse_args()
    batch, repeats = arguments.batch or (16 if gpu else None), arguments.repeats
    print(torch.cuda.get_device_name() if gpu else f"CPU seconds, {torch.get_num_threads()} threads")
    print("| Operation | Precision | Plain, s | Ours, s | Ratio (range) | Largest difference | TFLOP/s | First, s |")
    print("|---" * 8 + "|")
    if "cine" in arguments.cases:
        inference("cines", CINE, 2, batch or 3, repeats)
    if "stack" in arguments.cases:
        inference("CineMA's stack", STACK, 1, batch or 1, repeats)
    for case in ("training", "compiled"):
        if case in arguments.cases:
            training(batch or 2, repeats, compiled=case == "compiled")


if __name__ == "__main__":
    main()
