"""Runs a config's list of steps, and turns a user's mistake into one last line."""

import errno
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

import torch

from custom.errors import InputError, root_cause
from custom.runs.config import running_workflow
from custom.runs.settings import check_settings


class NothingLeftToDo(BaseException):
    """Ends the steps early and well. It is no `Exception`, which MONAI would wrap."""


def run_steps(steps: str, within: str | None = None) -> None:
    """Check the running config's settings, then evaluate its list `steps` inside the context manager `within`."""
    workflow = running_workflow()
    parser = workflow.parser
    with plain_errors(), ExitStack() as stack:
        check_settings(workflow)
        if within:
            stack.enter_context(parser.get_parsed_content(within))
        with suppress(NothingLeftToDo):
            for index in range(len(parser[steps])):
                parser.get_parsed_content(f"{steps}#{index}")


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
            raise SystemExit("Stopped. The same command goes on from the last finished epoch.") from None
        except Exception as error:
            if message := _mend(root_cause(error)):
                *listed, last = message.splitlines()
                raise SystemExit("\n".join([*listed, f"error: {last}"])) from error
            raise


def _mend(cause: BaseException) -> str | None:
    if isinstance(cause, InputError):
        return str(cause)
    if isinstance(cause, torch.OutOfMemoryError):
        return "The GPU ran out of memory. Lower batch_size; accumulation_steps keeps the effective batch."
    if isinstance(cause, torch._dynamo.exc.BackendCompilerFailed):
        return " ".join(f"Compiling failed, so run with --compile false. The cause: {cause.inner_exception}".split())
    if isinstance(cause, OSError) and cause.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return "The disk is full. Free some space; the same command then goes on from the last checkpoint."
    if isinstance(cause, OSError) and cause.errno in (errno.EACCES, errno.EROFS):
        return f"No permission to use {cause.filename}. Change its permissions, or choose another place."
    return None
