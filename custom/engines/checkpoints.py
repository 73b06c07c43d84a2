"""Saving each finished epoch, and going on from it."""

import pickle
from collections.abc import Mapping
from typing import Any

import torch
from ignite.engine import Engine, Events

from custom.errors import InputError
from custom.runs.export import save_tensors
from custom.runs.folder import CHECKPOINT, RunFolder


class Checkpoints:
    """Keeps one atomic checkpoint of `state`, a mapping of things with a `state_dict`, and resumes from it.

    List it after the handlers whose state it saves.
    """

    def __init__(self, folder: RunFolder, state: Mapping[str, Any]) -> None:
        self.folder, self.state, self.path = folder, state, folder.path / CHECKPOINT

    def attach(self, engine: Engine) -> None:
        engine.add_event_handler(Events.STARTED, self._resume)
        engine.add_event_handler(Events.EPOCH_COMPLETED, self._save)

    def _parts(self, engine: Any) -> dict[str, Any]:
        return {**self.state, **({"scaler": engine.scaler} if engine.scaler else {})}

    def _save(self, engine: Engine) -> None:
        if self.folder.writes:
            states = {name: part.state_dict() for name, part in self._parts(engine).items()}
            save_tensors(self.path, {"epoch": engine.state.epoch, "states": states})

    def _resume(self, engine: Any) -> None:
        if not self.path.exists():
            return
        try:
            saved = torch.load(self.path, map_location="cpu", weights_only=True)
        except (RuntimeError, pickle.UnpicklingError, EOFError, OSError) as error:
            raise InputError(f"The checkpoint {self.path} is damaged. Delete it to train from the start.") from error
        for name, part in self._parts(engine).items():
            if name in saved["states"]:
                part.load_state_dict(saved["states"][name])
        engine.state.epoch, engine.state.iteration = saved["epoch"], saved["epoch"] * engine.state.epoch_length
        if self.folder.writes:
            print(f"Going on after epoch {saved['epoch']}.", flush=True)
