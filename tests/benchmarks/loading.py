"""How long the trainer waits for data, and how time and memory grow with the cohort.

`python -m tests.benchmarks.loading [waiting] [growth]` trains MoViD with its default settings on the phantom (POSIX).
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

    def add(self, engine, name, marks):
        if engine.state.epoch > 1:
            setattr(Stopwatch, name, getattr(Stopwatch, name) + time.perf_counter() - marks[name])


@contextlib.contextmanager
def quiet():
    with contextlib.redirect_stdout(io.StringIO()), warnings.catch_warnings(action="ignore"):
        yield


def waiting(folder):
    data = write_phantom(folder / "phantom", 50, views=VIEWS)
    overlay = folder / "stopwatch.json"
    overlay.write_text(f'{{"+train#handlers": [{{"_target_": "{__name__}.Stopwatch"}}]}}')
    settings = OFF | {"epochs": 8, "val_interval": 9, "report#sections": [], "explain": False}
    print("| Loader | Waiting for data | Seconds an epoch | Speed |\n|---|---|---|---|")
    baseline = None
    loaders = {
        "stock, no cache": {"cache_dir": "null", "num_workers": 0, "train#dataloader#_target_": "DataLoader"},
        "ours": {"cache_dir": str(folder)},
    }
    for name, loader in loaders.items():
        with quiet():
            train("movid_classification", data, folder / name, overlay, **settings, **loader)
        baseline = baseline or Stopwatch.total
        share, seconds = Stopwatch.waiting / Stopwatch.total, Stopwatch.total / 7
        print(f"| {name} | {share:.1%} | {seconds:.2f} | {baseline / Stopwatch.total:.1f}x |")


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
