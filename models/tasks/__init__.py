"""The tasks that a checkpoint can name."""

from circuits.errors import CircuitsError
from models.tasks.base import Task
from models.tasks.histogram import Histogram
from models.tasks.unique_count import UniqueCount

TASKS: dict[str, type[Task]] = {task.kind: task for task in (UniqueCount, Histogram)}

__all__ = ["TASKS", "Histogram", "Task", "UniqueCount", "find_task"]


def find_task(kind: str) -> type[Task]:
    if kind not in TASKS:
        raise CircuitsError(f"Unknown task {kind!r}; the tasks are {', '.join(TASKS)}.")
    return TASKS[kind]
