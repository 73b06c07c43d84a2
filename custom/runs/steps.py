"""What a config's `run` calls. It takes the steps, and prints a user's mistake as one last line."""

import errno
import inspect
import re
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext

import torch
from monai.bundle import ConfigWorkflow

from custom.errors import DISK_FULL, InputError, failure, root_cause
from custom.processes import sharing_subjects
from custom.runs.job import Job
from custom.runs.prediction import Prediction
from custom.runs.settings import refuse_ignored
from custom.runs.stock_label import adopt_request, publish_weights
from custom.runs.training import Training
from custom.runs.wiring import Wiring, read_wiring


def run_steps(steps: str, within: str | None = None) -> None:
    """Run the config's `steps`, in which `job` is this run's `Job`. Configs of format 1 also pass `within`."""
    workflow = _running_workflow()
    with plain_errors(), nullcontext() if "train" in workflow.parser else sharing_subjects():
        wiring = read_wiring(workflow)
        requested = adopt_request(wiring)
        job = job_of(wiring, steps)
        job.run(steps)
        if requested:
            publish_weights(job)


def job_of(wiring: Wiring, steps: str = "steps") -> Job:
    """A training if the `steps` begin one, and otherwise a prediction."""
    if steps == "steps":
        refuse_ignored(wiring.config, steps, wiring.shipped)
    return (Training if "job.begin_training" in str(wiring.config[steps]) else Prediction)(wiring)


def _running_workflow() -> ConfigWorkflow:
    """A config cannot refer to itself, so it is looked for on the call stack."""
    frame = inspect.currentframe()
    while frame is not None:
        if frame.f_code.co_name == "_run_expr" and isinstance(frame.f_locals.get("self"), ConfigWorkflow):
            return frame.f_locals["self"]
        frame = frame.f_back
    raise RuntimeError("This must be called from a bundle's config, as `python -m monai.bundle run` does.")


@contextmanager
def plain_errors() -> Iterator[None]:
    """Exit with a message, not a traceback, on what a user can mend. SIGTERM stops a run as Ctrl-C does."""
    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            stack.callback(signal.signal, signal.SIGTERM, signal.signal(signal.SIGTERM, signal.default_int_handler))
        # Buffered output would otherwise follow the last line.
        stack.callback(sys.stdout.flush)
        try:
            yield
        except KeyboardInterrupt:
            raise SystemExit("Stopped. The same command goes on from where it was.") from None
        except Exception as error:
            if message := _mend(root_cause(error)):
                raise failure(message) from error
            raise


def _mend(cause: BaseException) -> str | None:
    if isinstance(cause, InputError):
        return str(cause)
    if isinstance(cause, torch.OutOfMemoryError):
        return "The GPU has no memory for even the smallest piece of work. Free it, or run with --device cpu."
    if isinstance(cause, RuntimeError) and re.search(r"shared memory|file </torch_", str(cause)):
        return "The loader processes ran out of shared memory. Add --shm-size 8g in Docker, or lower num_workers."
    if isinstance(cause, torch._dynamo.exc.BackendCompilerFailed):
        return " ".join(f"Compiling failed, so run with --compile false. The cause: {cause.inner_exception}".split())
    if isinstance(cause, OSError) and cause.errno in DISK_FULL:
        return "The disk is full. Free some space; the same command then goes on from the last checkpoint."
    if isinstance(cause, OSError) and cause.errno in (errno.EACCES, errno.EROFS):
        return f"No permission to use {cause.filename}. Change its permissions, or choose another place."
    return None
