"""Handlers that give each epoch its seed and its row of history, and choose among epochs."""

import copy
import math
from collections import defaultdict
from typing import Any

import numpy as np
import pandas as pd
import torch
from ignite.engine import Engine, Events
from torch import Tensor, nn
from tqdm import tqdm

from custom.data.samplers import EpochSampler
from custom.errors import InputError
from custom.files import write_csv
from custom.runs.job import Job

# Reading a loss makes the host wait for the GPU, so losses are read this many at a time.
_READ_EVERY = 50


class EpochSeed:
    """Seeds torch and the sampler from the seed and the epoch, so that a resumed run repeats an unbroken one."""

    def __init__(self, sampler: EpochSampler, seed: int) -> None:
        self.sampler, self.seed = sampler, seed

    def attach(self, engine: Engine) -> None:
        engine.add_event_handler(Events.EPOCH_STARTED, self._seed)

    def _seed(self, engine: Engine) -> None:
        self.sampler.set_epoch(engine.state.epoch)
        torch.manual_seed(int(np.random.SeedSequence((self.seed, engine.state.epoch)).generate_state(1)[0]))


class History:
    """Writes `history.csv`, logs it to MLflow, shows progress, and stops at a loss that is not finite.

    A row holds the epoch's mean loss, the means of the `loss` module's `terms`, and the `validator`'s metrics if it
    has just run. The row also becomes the engine's metrics.
    """

    def __init__(self, job: Job, loss: nn.Module, validator: Engine | None = None) -> None:
        self.job, self.loss, self.validator = job, loss, validator
        self.rows: list[dict[str, float]] = []
        self._unread: list[tuple[list[str], dict[str, Tensor]]] = []
        self._values: dict[str, list[float]] = defaultdict(list)

    def attach(self, engine: Engine) -> None:
        engine.add_event_handler(Events.EPOCH_STARTED, self._start)
        engine.add_event_handler(Events.ITERATION_COMPLETED, self._note)
        engine.add_event_handler(Events.EPOCH_COMPLETED, self._record)
        engine.add_event_handler(Events.COMPLETED, self._close)

    def state_dict(self) -> dict[str, Any]:
        return {"rows": self.rows}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.rows = state["rows"]

    def _start(self, engine: Any) -> None:
        if not hasattr(self, "_bar"):
            state = engine.state
            total, silent = state.max_epochs * state.epoch_length, None if self.job.writes else True
            self._bar = tqdm(desc="Training", total=total, initial=state.iteration, unit="step", disable=silent)

    def _note(self, engine: Any) -> None:
        terms = {f"loss_{name}": value for name, value in getattr(self.loss, "terms", {}).items()}
        self._unread.append(
            (engine.state.batch["subject"], {"train_loss": engine.state.output["loss"].detach()} | terms)
        )
        self._bar.update()
        if len(self._unread) == _READ_EVERY or engine.state.iteration % engine.state.epoch_length == 0:
            self._read(engine.state.epoch)

    def _read(self, epoch: int) -> None:
        for subjects, losses in self._unread:
            for name, value in losses.items():
                self._values[name].append(float(value))
            if not math.isfinite(self._values["train_loss"][-1]):
                raise InputError(
                    f"The loss is not finite in epoch {epoch}, on the subjects {', '.join(dict.fromkeys(subjects))}. "
                    "Check their scans, or lower learning_rate."
                )
        self._unread.clear()

    def _record(self, engine: Any) -> None:
        epoch = engine.state.epoch
        row = {name: float(np.mean(values)) for name, values in self._values.items()}
        row["learning_rate"] = max(float(group["lr"]) for group in engine.optimizer.param_groups)
        if self.validator is not None and self.validator.state.epoch == epoch:
            row |= {name: float(value) for name, value in self.validator.state.metrics.items()}
        self._values.clear()
        engine.state.metrics = row
        self.rows.append({"epoch": epoch} | row)
        if not self.job.writes:
            return
        write_csv(self.job.folder / "history.csv", pd.DataFrame(self.rows))
        self.job.tracker.log_metrics(row, epoch)
        summary = ", ".join(f"{name} {value:.4g}" for name, value in row.items() if name.startswith(("train", "val")))
        self._bar.set_postfix_str(f"epoch {epoch}, {summary}")
        if self._bar.disable:  # a log file gets lines instead of a bar
            print(f"Epoch {epoch}/{engine.state.max_epochs}: {summary}", flush=True)

    def _close(self) -> None:
        if hasattr(self, "_bar"):
            self._bar.close()


class BestEpoch:
    """With `keep` = `best`, ends training on the weights of the epoch with the best `metric` in the history.

    Training stops after `patience` epochs without a better one. With no validation subjects the last weights stay.
    """

    def __init__(
        self,
        network: nn.Module,
        metric: str,
        keep: str = "last",
        patience: int | None = None,
        lower_is_better: bool = False,
    ) -> None:
        self.network, self.metric, self.keep, self.patience = network, metric, keep, patience
        self.sign = -1 if lower_is_better else 1
        self.best: dict[str, Any] = {}

    def attach(self, engine: Engine) -> None:
        if self.keep == "best":
            engine.add_event_handler(Events.EPOCH_STARTED, self._stop_if_stale)
            engine.add_event_handler(Events.EPOCH_COMPLETED, self._compare)
            engine.add_event_handler(Events.COMPLETED, self._restore)

    def state_dict(self) -> dict[str, Any]:
        return self.best

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.best = state

    def _stop_if_stale(self, engine: Engine) -> None:
        if self.best and self.patience and engine.state.epoch - 1 - self.best["epoch"] >= self.patience:
            engine.terminate()

    def _compare(self, engine: Engine) -> None:
        score = self.sign * engine.state.metrics.get(self.metric, math.nan)
        if score > self.best.get("score", -math.inf):
            self.best = {
                "score": score,
                "epoch": engine.state.epoch,
                "weights": copy.deepcopy(self.network.state_dict()),
            }

    def _restore(self) -> None:
        if self.best:
            self.network.load_state_dict(self.best["weights"])
