"""The search's time budget."""

import time
from collections.abc import Iterable, Iterator
from typing import TypeVar

Item = TypeVar("Item")


class Clock:
    def __init__(self, minutes: float | int) -> None:
        self._end = time.monotonic() + 60 * minutes
        self.ran_out = False
        """Whether any work was left undone."""

    def has_time(self) -> bool:
        self.ran_out = time.monotonic() >= self._end
        return not self.ran_out

    def while_time(self, items: Iterable[Item]) -> Iterator[Item]:
        for item in items:
            if not self.has_time():
                return
            yield item
