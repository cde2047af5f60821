"""A budget of time, which every run of the model and every step of a search looks at."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar

_END: ContextVar[float] = ContextVar("end", default=math.inf)


class OutOfTime(Exception):
    """Whoever set the deadline catches it, and goes on with what is done."""


@contextmanager
def deadline(end: float) -> Iterator[None]:
    """Within it, `tick` raises once `time.monotonic()` has passed the end, or an outer one."""
    token = _END.set(min(end, _END.get()))
    try:
        yield
    finally:
        _END.reset(token)


@contextmanager
def until(end: float) -> Iterator[None]:
    """Abandons its block at the first `tick` after the end, and goes on below it."""
    with suppress(OutOfTime), deadline(end):
        yield
    tick()  # An outer deadline still stops the work that it was set for.


def left(end: float) -> float:
    """The seconds from now to the end."""
    return max(0.0, end - time.monotonic())


def partway(end: float, share: float) -> float:
    """The time at which this share of what is left will have passed."""
    return time.monotonic() + share * left(end)


def tick() -> None:
    if time.monotonic() >= _END.get():
        raise OutOfTime
