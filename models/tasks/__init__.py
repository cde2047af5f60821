"""The tasks that a checkpoint or a command can name."""

from models.choices import check_task, task_file
from models.tasks.base import Task
from models.tasks.custom import from_file
from models.tasks.histogram import Histogram
from models.tasks.layout import Layout, Reply, Symbols
from models.tasks.lists import OPERATIONS, Lists
from models.tasks.max_of_list import MaxOfList
from models.tasks.prices import Prices
from models.tasks.puzzles import MaxOfNumbers, MissingSymbol, RemainingSymbols
from models.tasks.unique_count import UniqueCount

TASKS: dict[str, type[Task]] = {
    t.kind: t for t in (UniqueCount, Histogram, Lists, Prices, MaxOfList)
} | {t.kind: t for t in (MaxOfNumbers, MissingSymbol, RemainingSymbols)}

__all__ = [
    "OPERATIONS",
    "TASKS",
    "Histogram",
    "Layout",
    "Lists",
    "MaxOfList",
    "Prices",
    "Reply",
    "Symbols",
    "Task",
    "UniqueCount",
    "find_task",
]


def find_task(name: str) -> Task:
    """The task with its default settings, or the one that a Python file defines.

    >>> find_task("unique-count")
    UniqueCount(n_symbols=10, length=10)
    """
    check_task(name)
    if given := task_file(name):
        return from_file(*given)
    if name.startswith("price-"):
        return Prices(name.removeprefix("price-"))
    return Lists(name) if name in OPERATIONS else TASKS[name]()
