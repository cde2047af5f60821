"""Reading settings and writing results without ever leaving a broken file."""

import json
import os
import shutil
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from circuits.errors import CircuitsError

PathLike = str | os.PathLike[str]
_STAGING = ".partial-"
_MAX_TEXT_BYTES = 64 * 2**20


def read_text(path: Path) -> str:
    """A text file in UTF-8 or, with its BOM, UTF-16; line ends become `\\n`."""
    try:
        if path.stat().st_size > _MAX_TEXT_BYTES:
            raise CircuitsError(f"{path} is larger than the limit of {_MAX_TEXT_BYTES >> 20} MB.")
        raw = path.read_bytes()
        text = raw.decode("utf-16" if raw[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")
    except FileNotFoundError:
        raise CircuitsError(f"{path} is missing.") from None
    except OSError as error:
        raise CircuitsError(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError as error:
        raise CircuitsError(f"{path} is not UTF-8 text (byte {error.start}).") from None
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_json(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(read_text(path))
    except (json.JSONDecodeError, RecursionError) as error:
        raise CircuitsError(f"{path} is not valid JSON, or is truncated: {error}.") from None
    if not isinstance(content, dict):
        raise CircuitsError(f"{path} must hold a JSON object.")
    return content


def to_json(content: Any) -> bytes:
    return (json.dumps(content, indent=1, ensure_ascii=False, allow_nan=False) + "\n").encode()


def check_version(content: Mapping[str, Any], newest: int, path: Path) -> None:
    version = content.get("format_version")
    if type(version) is not int or version < 1:
        raise CircuitsError(f"{path} has no valid format_version (found {version!r}).")
    if version > newest:
        raise CircuitsError(
            f"{path} has format version {version}, newer than the {newest} that this release "
            "reads. Upgrade interp-circuits."
        )


def contents(folder: Path) -> list[str]:
    """The names in an output folder, which need not exist yet, less our own leftovers."""
    existing = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    if not existing.is_dir():
        raise CircuitsError(f"Cannot write to {folder}: {existing} is a file, not a folder.")
    if not os.access(existing, os.W_OK):
        raise CircuitsError(f"Cannot write to {folder}: no permission.")
    names = [path.name for path in folder.iterdir()] if existing == folder else []
    return sorted(name for name in names if not name.startswith((_STAGING, ".DS_Store")))


def write_files(folder: Path, files: Mapping[str, bytes]) -> None:
    """Write everything aside, then move it into place: a new folder at once, else file by file."""
    fresh = not folder.exists()
    staging = (folder.parent if fresh else folder) / f"{_STAGING}{uuid.uuid4().hex}"
    try:
        staging.mkdir(parents=True)
        for name, content in files.items():
            with (staging / name).open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
        if fresh:
            staging.rename(folder)
        else:
            for name in files:
                (staging / name).replace(folder / name)
    except OSError as error:
        raise CircuitsError(f"Cannot write to {folder}: {error.strerror}.") from None
    finally:
        shutil.rmtree(staging, ignore_errors=True)


@contextmanager
def exclusive(folder: Path) -> Iterator[None]:
    """Refuse a second writer. The operating system frees the lock if the holder is killed."""
    path = folder / f"{_STAGING}lock"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock = FileLock(path, timeout=0)
        lock.acquire()
    except Timeout:
        raise CircuitsError(f"Another process is writing to {folder}.") from None
    except OSError as error:
        raise CircuitsError(f"Cannot write to {folder}: {error.strerror}.") from None
    try:
        yield
    finally:
        path.unlink(missing_ok=True)
        lock.release()
