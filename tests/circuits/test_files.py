import multiprocessing
import os
import signal
import sys
from pathlib import Path

import psutil
import pytest

from circuits import CircuitsError, files
from circuits.files import staging

OLD, NEW = {"a": b"old", "b": b"old"}, {"a": b"new", "b": b"new"}
needs_fork = pytest.mark.skipif(sys.platform != "linux", reason="forks, and sends SIGKILL")


def tree(folder):
    return {str(p.relative_to(folder)): p.is_file() and p.read_bytes() for p in folder.rglob("*")}


def killed_at(call, count, folder):
    """Write NEW in a process that is killed at its `count`-th call of `os.<call>`."""

    def write():
        real, calls = getattr(os, call), []

        def dying(*arguments):
            calls.append(arguments)
            if len(calls) == count:
                os.kill(os.getpid(), signal.SIGKILL)
            return real(*arguments)

        setattr(os, call, dying)
        files.write_files(folder, NEW)

    process = multiprocessing.get_context("fork").Process(target=write)
    process.start()
    process.join()
    assert process.exitcode == -signal.SIGKILL


@needs_fork
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize(
    ("before", "call", "count", "after"),
    [
        ({}, "fsync", 2, {}),
        (OLD, "fsync", 2, OLD),
        (OLD, "rename", 1, OLD),
        (OLD, "replace", 1, NEW),
        (OLD, "replace", 2, NEW),
        (OLD, "rmdir", 1, NEW),
    ],
)
def test_after_a_kill_the_next_run_finds_all_or_none(tmp_path, before, call, count, after):
    out = tmp_path / "out"
    if before:
        files.write_files(out, before)
    killed_at(call, count, out)
    assert list(tmp_path.rglob(".partial-*"))
    with files.exclusive(out):
        pass
    assert tree(out) == after and not list(tmp_path.rglob(".partial-*"))


def test_a_live_write_and_the_users_files_are_not_tidied_away(tmp_path, monkeypatch):
    (tmp_path / ".partial-notes").mkdir()
    monkeypatch.setattr(os, "fsync", lambda _: staging.recover(tmp_path))
    files.write_files(tmp_path, NEW)
    assert tree(tmp_path) == NEW | {".partial-notes": False}


def test_a_folder_is_held_once_and_leaves_no_trace(tmp_path):
    out = tmp_path / "new" / "out"
    with files.exclusive(out):
        for _ in range(2):  # A refusal must not free the holder's lock.
            with pytest.raises(CircuitsError, match="Another process"), files.exclusive(out):
                pass
    assert tree(tmp_path) == {}


def test_where_an_open_file_cannot_be_removed_as_on_windows(tmp_path, monkeypatch):
    real = Path.unlink

    def unlink(path, missing_ok=False):
        if str(path) in [file.path for file in psutil.Process().open_files()]:
            raise PermissionError(13, "The file is being used by another process")
        real(path, missing_ok)

    monkeypatch.setattr(Path, "unlink", unlink)
    for content in (OLD, NEW):
        with files.exclusive(tmp_path):
            files.write_files(tmp_path, content)
    assert tree(tmp_path) == NEW
