"""The tasks that a checkpoint can name."""

from models.tasks.base import Task
from models.tasks.unique_count import UniqueCount

TASKS: dict[str, type[Task]] = {task.kind: task for task in (UniqueCount,)}

__all__ = ["TASKS", "Task", "UniqueCount"]
