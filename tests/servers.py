"""Real servers on loopback, for as long as a test needs them."""

import os
import signal
import socket
import subprocess
import time
from contextlib import contextmanager, suppress

import requests


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextmanager
def serving(command, url, log, **environment):
    """Run `command` until the block ends; the block begins once `url` answers. Gives a function that kills it."""
    with log.open("w") as output:
        process = subprocess.Popen(
            [str(word) for word in command],
            stdout=output,
            stderr=subprocess.STDOUT,
            cwd=log.parent,
            env=os.environ | environment,
            start_new_session=True,
        )

    def kill():
        if process.returncode is None:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()

    try:
        assert comes_up(url, lambda: process.poll() is None), log.read_text()
        yield kill
    finally:
        kill()


def comes_up(url, is_alive):
    """Wait until `url` answers. False if its process ends first, or takes ten minutes."""
    deadline = time.monotonic() + 600
    while is_alive() and time.monotonic() < deadline:
        with suppress(requests.RequestException):
            if requests.get(url, timeout=30).ok:
                return True
        time.sleep(0.1)
    return False
