"""Notes that arise while a scan's pixels are read. A dataset collects them, and files them under their subject."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_heard: ContextVar[list[str] | None] = ContextVar("remarks", default=None)


def remark(text: str) -> None:
    """Add a note to the open `collecting` block, or log it if there is none."""
    if (heard := _heard.get()) is None:
        logging.getLogger(__name__).warning("%s.", text)
    else:
        heard.append(text)


@contextmanager
def collecting() -> Iterator[list[str]]:
    heard: list[str] = []
    token = _heard.set(heard)
    try:
        yield heard
    finally:
        _heard.reset(token)
