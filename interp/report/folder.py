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


def default_folder(name: str, subject: Mapping[str, Any]) -> Path:
    """A folder under `reports/` that differs for each `subject`.

    >>> folder = default_folder("mine", {"command": "explain", "seed": 0})
    >>> folder == default_folder("mine", {"command": "explain", "seed": 1})
    False
    """
    label = re.sub(r"[^\w.-]", "-", Path(name.removeprefix("bundled:")).resolve().name)[:50]
    key = hashlib.sha256(json.dumps(subject, sort_keys=True).encode()).hexdigest()[:6]
    return Path("reports") / f"{subject['command']}-{label}-{key}"


def check_folder(folder: Path, subject: Mapping[str, Any], overwrite: bool = False) -> None:
    """Accept a new or empty folder, or one that holds an earlier report of the same work.

    >>> check_folder(Path("new"), {"command": "mine"})
    """
    found = files.contents(folder)
    for name in (RESULT, PAGE):
        if name in found and (folder / name).is_dir():
            raise CircuitsError(f"Cannot write to {folder}: its {name} is a folder.")
    if not found or overwrite:
        return
    try:
        earlier = files.read_json(folder / RESULT).get("subject")
    except CircuitsError:
        earlier = None
    if earlier != subject:
        what = "a report of another model or other settings" if earlier else "other work"
        raise CircuitsError(
            f"{folder} already holds {what} ({', '.join(found[:3])}). "
            "Choose another folder with --out, or pass --overwrite."
        )
