"""The steps of a write that survives a kill, and the tidying up after one that was killed.

Files are written to `.partial-ID`, which becomes `.partial-ID.ready` once they are whole, and
are then moved into place. The writer holds `.partial-ID.lock` throughout. The operating system
frees the lock of a killed process, and that is how a leftover is told from live work.
"""

import os
import re
import shutil
import uuid
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock

PREFIX = ".partial-"
_LEFTOVER = re.compile(rf"({re.escape(PREFIX)}[0-9a-f]{{32}})(\.ready|\.lock)?")


@contextmanager
def locked(path: Path, wait: float = 0) -> Iterator[None]:
    """Hold a lock, and leave no file behind. Raises `filelock.Timeout` if another holds it."""
    lock = FileLock(path, timeout=wait)
    lock.acquire()
    try:
        yield
    finally:
        # Removed while held, or it might be a successor's by then. Windows refuses to remove
        # an open file, and for that reason it is safe there to do so after the release.
        removed = _remove(path)
        lock.release()
        if not removed:
            _remove(path)


def write(folder: Path, files: Mapping[str, bytes]) -> None:
    """Put all the files in the folder, or none. Raises OSError."""
    fresh = not folder.exists()
    place = folder.parent if fresh else folder
    place.mkdir(parents=True, exist_ok=True)
    recover(place)
    aside = place / f"{PREFIX}{uuid.uuid4().hex}"
    with ExitStack() as stack:
        with suppress(OSError):  # Where locks do not work, `recover` cannot take this one either.
            stack.enter_context(locked(aside.with_suffix(".lock"), wait=10))
        stack.callback(shutil.rmtree, aside, ignore_errors=True)
        aside.mkdir()
        for name, content in files.items():
            with (aside / name).open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
        if fresh:
            aside.rename(folder)
        else:
            _move_out(aside.rename(aside.with_suffix(".ready")), list(files))


def recover(folder: Path) -> None:
    """Finish the writes of dead processes that had every file ready, and remove their others."""
    try:
        matches = [_LEFTOVER.fullmatch(path.name) for path in folder.iterdir()]
    except OSError:
        return
    for name in {match[1] for match in matches if match}:
        aside, ready = folder / name, folder / f"{name}.ready"
        # Timeout is an OSError too: that writer is alive.
        with suppress(OSError), locked(aside.with_suffix(".lock")):
            shutil.rmtree(aside, ignore_errors=True)
            if ready.is_dir() and not ready.is_symlink():
                _move_out(ready, [path.name for path in ready.iterdir()])


def _remove(path: Path) -> bool:
    try:
        path.unlink(missing_ok=True)
    except OSError:
        return False
    return True


def _move_out(ready: Path, names: list[str]) -> None:
    try:
        for name in names:
            (ready / name).replace(ready.parent / name)
    except OSError:  # Unlike an interruption, this would fail again.
        shutil.rmtree(ready, ignore_errors=True)
        raise
    ready.rmdir()
