"""The step that trains."""

from typing import Any

import torch
from ignite.engine import Engine

from custom.engines.checkpoints import Checkpoints
from custom.engines.epochs import BestEpoch, History
from custom.errors import InputError
from custom.runs.job import Job


def train(job: Job, trainer: Any, validator: Engine, schedule: Any, best: BestEpoch) -> None:
    """Run `trainer`, or go on from its checkpoint. After its own handlers, each epoch is recorded, judged and saved."""
    # With several processes, both are wrapped.
    network, loss = getattr(trainer.network, "module", trainer.network), trainer.loss_function
    history = History(job, getattr(loss, "loss", loss), validator)
    state = {"network": network, "optimizer": trainer.optimizer, "schedule": schedule, "history": history, "best": best}
    for handler in (history, best, Checkpoints(job, state)):
        handler.attach(trainer)
    try:
        trainer.run()
    except torch.OutOfMemoryError as error:
        mend = "Lower batch_size; accumulation_steps keeps the effective batch."
        raise InputError(f"The GPU ran out of memory. {mend}") from error
