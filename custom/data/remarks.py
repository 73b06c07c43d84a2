"""What a reader finds worth saying only once it has the pixels, and that belongs among its subject's notes."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_heard: ContextVar[list[str] | None] = ContextVar("remarks", default=None)


def remark(text: str) -> None:
    """Logged, unless someone is collecting."""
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
