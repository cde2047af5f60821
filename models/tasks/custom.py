"""Tasks that users define. A checkpoint only names one; its code is always given by the user."""

import dataclasses
import inspect
import runpy
from pathlib import Path
from typing import Any

from circuits.errors import CircuitsError
from models.tasks.base import Task


def from_file(path: str) -> Task:
    """Run a Python file, as in `tasks.py` or `tasks.py:Name`, and make the task that it defines."""
    file, name = path.rsplit(":", 1) if ".py:" in path else (path, "")
    if not Path(file).expanduser().is_file():
        raise CircuitsError(f"{file} is missing.")
    try:
        scope = runpy.run_path(str(Path(file).expanduser()), run_name="task_file")
        found = [
            value
            for key, value in scope.items()
            if inspect.isclass(value)
            and issubclass(value, Task)
            and (key == name if name else value.__module__ == "task_file")
        ]
        if len(found) == 1:
            task = found[0]()
            task.sample(2)
            return task
    except Exception as error:  # The user's own code can raise anything.
        raise CircuitsError(f"{file} failed: {type(error).__name__}: {error}") from error
    raise CircuitsError(
        f"{path} defines {len(found)} subclasses of models.Task. Name one, as in {file}:Name."
    )


def settings_of(value: Any) -> dict[str, Any]:
    """A task that is not a dataclass has no settings."""
    return dataclasses.asdict(value) if dataclasses.is_dataclass(value) else {}  # type: ignore[arg-type]
