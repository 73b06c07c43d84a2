"""Another process, which has this one's imports. A new interpreter would spend eight seconds on MONAI's."""

import multiprocessing
import os
import signal
from contextlib import contextmanager, suppress

import torch


@contextmanager
def forked(function, *arguments):
    """Call `function` in a process of its own, which is killed with its children when the block ends."""
    method = "spawn" if torch.cuda.is_available() else "fork"  # CUDA does not survive a fork
    process = multiprocessing.get_context(method).Process(target=_call, args=(function, *arguments))
    process.start()
    try:
        yield process
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.kill()
        process.join()


def _call(function, *arguments):
    os.setsid()
    torch.set_num_threads(1)  # OpenMP would wait for threads that the fork has left behind
    function(*arguments)
