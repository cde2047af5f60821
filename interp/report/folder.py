"""Where a report goes, without replacing other work."""

import hashlib
import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from circuits import files
from circuits.errors import CircuitsError
from circuits.model import Model
from models import Task
from models.checkpoint import describe
from models.tasks.custom import identity_hash, is_built_in
from models.tasks.file import FileTask

RESULT, PAGE = "result.json", "report.html"


def fingerprint(model: Model) -> str:
    """A short hash of a model's weights.

    >>> fingerprint(model) == fingerprint(models.load("unique-count")[0])
    True
    """
    digest = hashlib.sha256()
    for weight in model.parameters():
        digest.update(weight.detach().cpu().double().numpy().tobytes())
    return digest.hexdigest()[:16]


def inputs_subject(task: Task) -> dict[str, Any]:
    """The part of a report's subject that says what the inputs and their answers were."""
    given = {"data": task.digest} if isinstance(task, FileTask) else {}
    source = task.source if isinstance(task, FileTask) else task
    if not is_built_in(type(source)):
        return given | {"task": {"kind": source.kind}, "task_hash": identity_hash(source)}
    return given or {"task": json.loads(files.to_json(describe(source)))}


def default_folder(name: str, subject: Mapping[str, Any]) -> Path:
    """A folder under `reports/` that differs for each `subject`.

    >>> folder = default_folder("mine", {"command": "explain", "seed": 0})
    >>> folder == default_folder("mine", {"command": "explain", "seed": 1})
    False
    """
    source = files.as_path(name.removeprefix("bundled:")).resolve()
    label = re.sub(r"[^\w.-]", "-", source.name)[:50]
    key = hashlib.sha256(json.dumps(subject, sort_keys=True).encode()).hexdigest()[:6]
    return Path("reports") / f"{subject['command']}-{label}-{key}"


def check_folder(
    folder: files.PathLike, subject: Mapping[str, Any], overwrite: bool = False
) -> None:
    """Accept a new or empty folder, or one that holds an earlier report of the same work.

    >>> check_folder(Path("new"), {"command": "mine"})
    """
    folder = files.as_path(folder)
    found = files.contents(folder)
    for name in (RESULT, PAGE):
        if name in found and (folder / name).is_dir():
            raise CircuitsError(f"Cannot write to {folder}: its {name} is a folder.")
    if not found or overwrite:
        return
    try:
        earlier = _subject_of(files.read_json(folder / RESULT), subject)
    except CircuitsError:
        earlier = None
    if earlier != subject:
        what = "a report of another model or task, or other settings" if earlier else "other work"
        raise CircuitsError(
            f"{folder} already holds {what} ({', '.join(found[:3])}). "
            "Choose another folder with --out, or pass --overwrite."
        )


def check_unedited(folder: Path, keys: Mapping[str, str], overwrite: bool) -> None:
    """Refuse to replace a file beside a report that no longer equals its key in that report."""
    for name, key in keys.items():
        if (path := folder / name).is_dir():
            raise CircuitsError(f"Cannot write to {folder}: its {name} is a folder.")
        if overwrite or not (path.exists() and (folder / RESULT).is_file()):
            continue
        read = files.read_json if path.suffix == ".json" else files.read_text
        if read(path) != files.read_json(folder / RESULT).get(key):
            raise CircuitsError(
                f"{path} has been edited. Choose another folder with --out, or pass --overwrite."
            )


def _subject_of(report: Mapping[str, Any], wanted: Mapping[str, Any]) -> Any:
    """A saved report's subject. Older ones lack the task, which most record among their results.

    None of them holds a user's code, so those of a user's task never equal the `wanted` one.
    """
    subject = report.get("subject")
    if isinstance(subject, dict) and "task" in wanted and not {"task", "data"} & subject.keys():
        return subject | {"task": report.get("task", wanted["task"])}
    return subject
