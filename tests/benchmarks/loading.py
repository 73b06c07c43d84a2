"""How long the trainer waits for data, and how time and memory grow with the cohort.

`python -m tests.benchmarks.loading [waiting] [growth]` (POSIX). The wait is that of each bundle on the scans in
../shared/data, or on generated data without them. The growth is MoViD's, on the phantom.
"""

import contextlib
import io
import logging
import multiprocessing
import resource
import sys
import tempfile
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import torch
from ignite.engine import Events

from custom.data import write_phantom
from tests.commands import infer, train

VIEWS = ("2ch", "3ch", "4ch")
OFF = {"tracking_uri": "off"}
REAL = Path("../shared/data")
TRAININGS = {
    "MoViD": ("movid_classification", "cardiac/acdc_cine_cropped", {"epochs": 8}),
    "Autoencoder": ("mae_pretraining", "cardiac/acdc_cine_cropped", {"epochs": 4}),
    "Segmentation": ("cardiac_segmentation", "cardiac/acdc_ed_es", {"epochs": 4, "steps_per_epoch": 20}),
    "MedIDL, connectomes": ("medidl_classification", "abide", {"epochs": 6}),
    "MedIDL, X-rays": ("medidl_classification", "nih_cxr", {"epochs": 4, "encoder": "cnn"}),
}


class Timed(BaseException):
    """Ends a run once it has trained."""


class Stopwatch:
    """Seconds spent fetching batches and spent in all, from the second epoch on."""

    waiting = total = 0.0

    def attach(self, engine):
        Stopwatch.waiting = Stopwatch.total = 0.0
        marks = {}
        for name, start, end in [
            ("waiting", Events.GET_BATCH_STARTED, Events.GET_BATCH_COMPLETED),
            ("total", Events.EPOCH_STARTED, Events.EPOCH_COMPLETED),
        ]:
            engine.add_event_handler(start, lambda name: marks.update({name: time.perf_counter()}), name)
            engine.add_event_handler(end, self.add, name, marks)
        engine.add_event_handler(Events.COMPLETED, self.stop)

    def stop(self):
        raise Timed

    def add(self, engine, name, marks):
        if engine.state.epoch > 1:
            setattr(Stopwatch, name, getattr(Stopwatch, name) + time.perf_counter() - marks[name])


@contextlib.contextmanager
def quiet():
    with contextlib.redirect_stdout(io.StringIO()), warnings.catch_warnings(action="ignore"):
        yield


def waiting(folder):
    overlay = folder / "stopwatch.json"
    overlay.write_text(f'{{"+train#handlers": [{{"_target_": "{__name__}.Stopwatch"}}]}}')
    print("| Training | Baseline waits | Ours waits | Seconds an epoch | Speed |\n" + "|---" * 5 + "|")
    stock = {"cache_dir": "null", "num_workers": 0, "train#dataloader#_target_": "DataLoader"}
    for name, (bundle, data, settings) in TRAININGS.items():
        data = REAL / data if (REAL / data).is_dir() else None
        settings = OFF | {"val_interval": 99, "report#sections": []} | settings
        figures = []
        for kind, loader in {"stock": stock | {"epochs": 2}, "ours": {"cache_dir": str(folder)}}.items():
            with quiet(), contextlib.suppress(Timed):
                train(bundle, data, folder / name / kind, overlay, **settings | loader)
            figures.append((Stopwatch.waiting / Stopwatch.total, Stopwatch.total / ((settings | loader)["epochs"] - 1)))
        (stock_share, slow), (share, fast) = figures
        print(
            f"| {name}{'' if data else ', generated data'} | {stock_share:.1%} | {share:.1%} "
            f"| {slow:.2f}, {fast:.2f} | {slow / fast:.1f}x |",
            flush=True,
        )


def cost(job, *arguments, **settings):
    torch.set_num_threads(1)  # idle threads spin, which counts as CPU time
    start = time.process_time()
    with quiet():
        job(*arguments, device="cpu", **settings)
    return time.process_time() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def growth(folder):
    costs = {}
    for size in (20, 200):
        data, run = write_phantom(folder / f"phantom{size}", size, views=VIEWS), folder / f"run{size}"
        jobs = {
            "training": (train, ["movid_classification", data, run], OFF | {"epochs": 2, "cache_dir": str(folder)}),
            "inference": (infer, [run, data, folder / f"out{size}"], {}),
        }
        for name, (job, arguments, settings) in jobs.items():
            # A process of its own, since a peak of memory is never forgotten.
            with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
                seconds, peak = pool.submit(cost, job, *arguments, **settings).result()
            costs.setdefault(name, []).append((seconds / size, peak))
    print("| Run | CPU s a subject, 20 and 200 subjects | Ratio | Peak MB | Ratio |\n|---|---|---|---|---|")
    for name, ((time_few, peak_few), (time_many, peak_many)) in costs.items():
        print(
            f"| {name} | {time_few:.2f}, {time_many:.2f} | {time_many / time_few:.2f} "
            f"| {peak_few:.0f}, {peak_many:.0f} | {peak_many / peak_few:.2f} |"
        )


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    # Growth comes first: its forks must not inherit a started thread pool or GPU.
    for part in (growth, waiting):
        if part.__name__ in sys.argv or len(sys.argv) == 1:
            with tempfile.TemporaryDirectory() as scratch:
                part(Path(scratch))
