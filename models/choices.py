"""The names of tasks, and of ways to read a file. Without torch, so a slip is refused at once."""

from circuits import files
from circuits.errors import CircuitsError

TASK_NAMES = (
    *("unique-count", "histogram", "max-of-list"),
    *("sum", "min", "median", "subarray", "sort"),
    *("price-sum", "price-min", "price-multitask"),
)
ANSWERS_AT = ("last", "every")
SET_NAMES = ("positive", "likely", "any")


def task_file(name: str) -> tuple[str, str] | None:
    """The file and the class's name, if any, in `tasks.py` or `tasks.py:Name`. Otherwise None."""
    if ".py:" in name:
        file, _, selected = name.rpartition(":")
        return file, selected
    return (name, "") if name.endswith(".py") else None


def check_task(name: str) -> None:
    """Refuse what is neither the name of a task nor a Python file that can be read."""
    if given := task_file(name):
        files.check_readable(files.as_path(given[0]))
    elif name not in TASK_NAMES:
        raise CircuitsError(
            f"Unknown task {name!r}; the tasks are {', '.join(TASK_NAMES)}, or a .py file."
        )


def check_reading(answers_at: str | None, sets: str | None) -> None:
    """Refuse an unknown way to read a file of inputs."""
    if answers_at not in (None, *ANSWERS_AT) or sets not in (None, *SET_NAMES):
        raise CircuitsError("answers_at is last or every, and sets is positive, likely or any.")
