"""Saving each finished epoch, and going on from it."""

from collections.abc import Mapping
from typing import Any

from ignite.engine import Engine, Events

from custom.errors import InputError
from custom.runs.job import Job
from custom.weights.storage import CHECKPOINT, read_tensors, save_tensors


class Checkpoints:
    """Keeps one atomic checkpoint of `state`, a mapping of things with a `state_dict`, and resumes from it."""

    def __init__(self, job: Job, state: Mapping[str, Any]) -> None:
        self.job, self.state, self.path = job, state, job.folder / CHECKPOINT

    def attach(self, engine: Engine) -> None:
        engine.add_event_handler(Events.STARTED, self._resume)
        engine.add_event_handler(Events.EPOCH_COMPLETED, self._save)

    def _parts(self, engine: Any) -> dict[str, Any]:
        return {**self.state, **({"scaler": engine.scaler} if engine.scaler else {})}

    def _save(self, engine: Engine) -> None:
        if self.job.writes:
            states = {name: part.state_dict() for name, part in self._parts(engine).items()}
            save_tensors(self.path, {"epoch": engine.state.epoch, "states": states})

    def _resume(self, engine: Any) -> None:
        if not self.path.exists():
            return
        saved = read_tensors(self.path, "Delete this checkpoint to train from the start.")
        try:
            for name, part in self._parts(engine).items():
                if name in saved["states"]:
                    part.load_state_dict(saved["states"][name])
        except (RuntimeError, ValueError) as error:
            raise InputError(
                f"{self.path} is of another network. Go on from the configs that the run began with, or train into "
                f"another output_dir with --pretrained {self.job.folder}."
            ) from error
        engine.state.epoch, engine.state.iteration = saved["epoch"], saved["epoch"] * engine.state.epoch_length
        if self.job.writes:
            print(f"Going on after epoch {saved['epoch']}.", flush=True)
