"""A user's task as plain data, so that a worker can make it without the client's disk."""

import hashlib
import json
import tempfile
import threading
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

from circuits import CircuitsError, files
from models import Task
from models.checkpoint import describe
from models.choices import task_file
from models.settings import parse
from models.tasks import find_task
from models.tasks.custom import sample_hash

_RUNNING = threading.Lock()  # Running a file changes `sys.modules`, and Dask workers have threads.


@dataclass(frozen=True)
class TaskFile:
    """A Python file as it was when the spec was read. `selector` is empty, or `:Name`."""

    path: str
    selector: str
    source: bytes

    @classmethod
    def read(cls, name: str, folder: Path) -> "TaskFile":
        file, selector = task_file(name) or (name, "")
        path = (folder / files.as_path(file)).absolute()
        try:
            return cls(str(path), selector and f":{selector}", path.read_bytes())
        except OSError as error:
            raise CircuitsError(
                f"Cannot read the task file {path}: {error.strerror}. A relative path starts at "
                "the spec's folder."
            ) from None

    def run(self) -> Task:
        """Its task, with default settings. In place if possible, to find the files beside it."""
        with _RUNNING:
            with suppress(OSError):
                if Path(self.path).read_bytes() == self.source:
                    return find_task(self.path + self.selector)
            with tempfile.TemporaryDirectory(prefix="interp-") as folder:
                copy = Path(folder) / Path(self.path).name
                copy.write_bytes(self.source)
                try:
                    return find_task(f"{copy}{self.selector}")
                except CircuitsError as error:
                    cause = str(error).replace(folder, "…").rstrip(".")
                    raise CircuitsError(
                        f"{cause}. A worker is sent this file alone, and needs its own copy of "
                        "whatever that imports or reads."
                    ) from None


@dataclass(frozen=True)
class OwnTask:
    """The task of a file, with some settings. `described` is its record in a checkpoint, as JSON.

    `sample` is a hash of some inputs and answers. Unlike the source, it also shows most changes to
    what the file imports or reads.
    """

    file: TaskFile
    name: str
    described: str
    sample: str

    @classmethod
    def of(cls, file: TaskFile, task: Task) -> "OwnTask":
        if (sample := sample_hash(task)) != sample_hash(task):
            raise CircuitsError(
                f"{file.path} gives other inputs or answers each time for one seed, so its cells "
                "could not be told apart. In `draw`, use only the `rng` that it is given."
            )
        return cls(file, type(task).__name__, json.dumps(describe(task)), sample)

    @property
    def settings(self) -> dict[str, Any]:
        """The file's place is left out, so moving it retrains nothing."""
        source = hashlib.sha256(self.file.source).hexdigest()
        code = {"class": self.name, "sha256": source, "sample": self.sample}
        return {"task": json.loads(self.described), "task_file": code}


@lru_cache(maxsize=16)
def make(own: OwnTask) -> Task:
    """Run the file, and refuse a task that is not the one that the client had."""
    task = own.file.run()
    if json.dumps(describe(task)) != own.described:
        task = parse(type(task), json.loads(own.described), own.file.path)
    if sample_hash(task) != own.sample:
        raise CircuitsError(
            f"{own.file.path} gives other inputs or answers than when the spec was read. Something "
            "that it imports or reads has changed, or differs on this worker."
        )
    return task
