"""Reading settings and writing results without ever leaving a broken file."""

import json
import os
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import Timeout

from circuits.errors import CircuitsError
from circuits.files import staging

PathLike = str | os.PathLike[str]
_MAX_TEXT_BYTES = 64 * 2**20


class NotSaved(CircuitsError):
    """Work was finished, but its folder would not take it.

    `result` is what was to be returned, and `folder` where it was saved instead, if anywhere.
    """

    result: Any = None
    folder: Path | None = None


def as_path(path: PathLike) -> Path:
    """A path that a user gave. As in a shell, `~` is the home folder, and `~nobody-here` a name."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


def check_readable(path: Path) -> None:
    """Refuse a file that is missing, too large or cannot be opened, without reading any of it."""
    with _reading(path):
        if path.stat().st_size > _MAX_TEXT_BYTES:
            raise CircuitsError(f"{path} is larger than the limit of {_MAX_TEXT_BYTES >> 20} MB.")
        if not path.is_fifo():  # Closing a pipe would end its writer.
            path.open("rb").close()


def read_text(path: Path) -> str:
    """A text file in UTF-8 or, with its BOM, UTF-16; line ends become `\\n`."""
    check_readable(path)
    with _reading(path):
        raw = path.read_bytes()
        text = raw.decode("utf-16" if raw[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_json(path: Path) -> dict[str, Any]:
    """The JSON object in a file."""
    try:
        content = json.loads(read_text(path))
    except (json.JSONDecodeError, RecursionError) as error:
        raise CircuitsError(f"{path} is not valid JSON, or is truncated: {error}.") from None
    if not isinstance(content, dict):
        raise CircuitsError(f"{path} must hold a JSON object.")
    return content


def to_json(content: Any) -> bytes:
    """The content of a JSON file. NaN is refused, since other readers would refuse it."""
    return (json.dumps(content, indent=1, ensure_ascii=False, allow_nan=False) + "\n").encode()


def check_version(content: Mapping[str, Any], newest: int, path: Path) -> None:
    """Refuse stored content whose `format_version` is missing, or above `newest`."""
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
    with _writing_to(folder):
        existing = next(p for p in (folder, *folder.absolute().parents) if os.path.lexists(p))
        if not existing.is_dir():
            what = "a file, not a folder" if existing.exists() else "a link that leads nowhere"
            raise CircuitsError(f"Cannot write to {folder}: {existing} is {what}.")
        if not os.access(existing, os.W_OK):
            raise CircuitsError(f"Cannot write to {folder}: no permission.")
        names = [path.name for path in folder.iterdir()] if existing == folder else []
    return sorted(name for name in names if not name.startswith((staging.PREFIX, ".DS_Store")))


def write_files(folder: Path, files: Mapping[str, bytes]) -> None:
    """Write everything aside, then move it into place.

    If the process is killed between two moves, the next to write there makes the rest.
    """
    with _writing_to(folder):
        staging.write(folder, files)


@contextmanager
def exclusive(folder: Path) -> Iterator[None]:
    """Hold a folder during the work that will fill it, so that a bad or busy one is refused first.

    What killed writers left is tidied up. Folders made for work that saves nothing are removed.
    The operating system frees the lock if the holder is killed.
    """
    contents(folder)
    with ExitStack() as stack:
        with _writing_to(folder):
            for path in reversed((folder, *folder.parents)):
                if not os.path.lexists(path):
                    path.mkdir(exist_ok=True)
                    stack.callback(_remove_if_empty, path)
            stack.enter_context(staging.locked(folder / f"{staging.PREFIX}lock"))
        staging.recover(folder.parent)  # A folder that is new is written beside its place.
        staging.recover(folder)
        yield


def save_result(save: Callable[[Path], object], folder: Path, result: Any = None) -> None:
    """Call `save(folder)`. If that fails, save in the temporary folder, and raise `NotSaved`."""
    try:
        save(folder)
    except CircuitsError as error:
        spare = _save_elsewhere(save)
        where = f" The result is in {spare} instead; move it somewhere safe." if spare else ""
        failure = NotSaved(f"{error}{where}")
        failure.result, failure.folder = result, spare
        raise failure from None


def _save_elsewhere(save: Callable[[Path], object]) -> Path | None:
    with suppress(OSError, CircuitsError), ExitStack() as stack:
        spare = Path(tempfile.mkdtemp(prefix="interp-"))
        stack.callback(_remove_if_empty, spare)
        save(spare)
        return spare
    return None


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        raise CircuitsError(f"{path} is missing.") from None
    except OSError as error:
        raise CircuitsError(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError as error:
        raise CircuitsError(f"{path} is not UTF-8 text (byte {error.start}).") from None


@contextmanager
def _writing_to(folder: Path) -> Iterator[None]:
    try:
        yield
    except Timeout:
        raise CircuitsError(
            f"Another process is writing to {folder}. Wait for it, or choose another folder."
        ) from None
    except OSError as error:
        raise CircuitsError(f"Cannot write to {folder}: {error.strerror}.") from None
