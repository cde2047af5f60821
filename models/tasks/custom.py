"""Tasks that users define. A checkpoint only names one; its code is always given by the user."""

import ast
import dataclasses
import hashlib
import inspect
import json
import runpy
import weakref
from contextlib import suppress
from tokenize import TokenError
from typing import Any

from circuits import files
from circuits.errors import CircuitsError
from models.tasks.base import Task

_PROBED = 200  # inputs
_FILES: "weakref.WeakKeyDictionary[type, str]" = weakref.WeakKeyDictionary()
"""The code of the file that each class was taken from, as it was then and without comments."""


def from_file(file: str, name: str = "") -> Task:
    """Run a Python file, and make the task that it defines, or the one with this class `name`."""
    try:
        scope = runpy.run_path(str(files.as_path(file)), run_name="task_file")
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
            _FILES[found[0]] = ast.unparse(ast.parse(files.as_path(file).read_bytes()))
            return task
    except Exception as error:  # The user's own code can raise anything.
        raise CircuitsError(f"{file} failed: {type(error).__name__}: {error}") from error
    raise CircuitsError(
        f"{file}{name and ':'}{name} defines {len(found)} subclasses of models.Task. "
        f"Name one, as in {file}:Name."
    )


def sample_hash(task: Task) -> str:
    """A hash of some inputs and their answers."""
    digest = hashlib.sha256()
    try:
        samples = [task.sample(_PROBED), task.sample(_PROBED, 0, task.training_distribution)]
    except Exception as error:  # The user's own code can raise anything.
        raise CircuitsError(f"{task.kind} failed: {type(error).__name__}: {error}") from error
    for data in samples:
        # Real answers may differ in their last bits between machines.
        answers = data.truth.bfloat16() if data.real_valued else data.truth
        digest.update(json.dumps([data.tokens.tolist(), answers.tolist()]).encode())
    return digest.hexdigest()


def is_built_in(kind: type) -> bool:
    """Whether a class is the toolkit's own, and not a user's."""
    return kind.__module__.startswith("models.")


def identity_hash(task: Task) -> str:
    """A hash of a user's task: its code, names and settings, and a sample.

    The sample shows most changes to what the code imports or reads.
    """
    code = [_FILES.get(type(task), "")]
    for owner in type(task).__mro__:
        if is_built_in(owner) or owner in _FILES:
            continue
        for member in vars(owner).values():
            # It is no function, was typed at a prompt, or its file has since been edited.
            with suppress(OSError, TypeError, SyntaxError, TokenError):
                code.append(inspect.getsource(getattr(member, "fget", member)))
    # A sampler that ignores its seed would make every run look like another task's.
    repeats = (sample := sample_hash(task)) == sample_hash(task)
    parts = code, task.vocab.tokens, task.vocab.outputs, settings_of(task), repeats and sample
    return hashlib.sha256(json.dumps(parts, default=str).encode()).hexdigest()[:16]


def settings_of(value: Any) -> dict[str, Any]:
    """A task that is not a dataclass has no settings."""
    return dataclasses.asdict(value) if dataclasses.is_dataclass(value) else {}  # type: ignore[arg-type]
