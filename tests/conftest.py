import contextlib
import gc
import hashlib
import io
import json
import os
import shlex
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from filelock import FileLock
from hypothesis import settings

import models
from docs.reference import SETUP
from interp.cli import main

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")
torch.set_num_threads(1)
os.environ["OMP_NUM_THREADS"] = "1"


def pytest_collection_finish():
    gc.freeze()  # Else each full collection walks all that torch and transformers imported.


@pytest.fixture(scope="session")
def released_source():
    source = os.environ.get("INTERP_PUZZLE_MODEL")
    if not source:
        pytest.skip("set INTERP_PUZZLE_MODEL to the released model's folder or Hub id")
    return os.path.abspath(source) if os.path.exists(source) else source  # noqa: PTH100, PTH110


@pytest.fixture(scope="session")
def released(released_source):
    return models.load(released_source)


@pytest.fixture(scope="session")
def external():
    """The folder of other people's models and data, which the repository cannot hold."""
    folder = os.environ.get("INTERP_EXTERNAL")
    if not folder:
        pytest.skip("set INTERP_EXTERNAL to the folder of external models and data")
    return Path(folder).resolve()


@pytest.fixture
def counter():
    return models.load("unique-count")


@pytest.fixture
def example_names(tmp_path, monkeypatch):
    """What the examples in docstrings start from, as docs/api.md states it, in an empty folder."""
    monkeypatch.chdir(tmp_path)
    names = {}
    exec(SETUP, names)
    return names


@pytest.fixture
def spy(monkeypatch):
    """`spy(owner, name)` gives a list that gains the result of each call of that function.

    A fast path and its fallback give the same numbers, so only this shows which one ran.
    """

    def watch(owner, name):
        function, results = getattr(owner, name), []

        def recording(*arguments, **keywords):
            results.append(result := function(*arguments, **keywords))
            return result

        monkeypatch.setattr(owner, name, recording)
        return results

    return watch


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    """Run `interp` in this process, in an empty folder."""
    monkeypatch.chdir(tmp_path)

    def call(*arguments):
        capsys.readouterr()
        with pytest.raises(SystemExit) as stop:
            main([str(argument) for argument in arguments])
        out, err = capsys.readouterr()
        content = json.loads(out) if "--json" in arguments and out else None
        return SimpleNamespace(code=stop.value.code, out=out, err=err, json=content)

    return call


@pytest.fixture(scope="session")
def json_of(tmp_path_factory, worker_id):
    """`json_of("reproduce histogram")` gives a command's JSON. All tests share one run of it."""
    base = tmp_path_factory.getbasetemp()
    folder = base if worker_id == "master" else base.parent

    def output(command):
        with (
            contextlib.chdir(tmp_path_factory.mktemp("command")),
            contextlib.redirect_stdout(io.StringIO()) as printed,
            contextlib.suppress(SystemExit),
        ):
            main([*shlex.split(command), "--json"])
        return printed.getvalue()

    def read(command):
        stored = folder / f"{hashlib.sha256(command.encode()).hexdigest()}.json"
        with FileLock(stored.with_suffix(".lock")):
            if not stored.exists():
                stored.write_text(output(command), encoding="utf-8")
        return json.loads(stored.read_text(encoding="utf-8"))

    return read


@pytest.fixture
def browser_page():
    """A page of a real browser that can reach no network, with its errors and attempts."""
    from playwright.sync_api import sync_playwright

    path = shutil.which("chromium") or shutil.which("google-chrome")
    if not path:
        pytest.skip("no chromium on PATH")
    quiet = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path, args=quiet)
        page, problems = browser.new_page(), []
        page.on("pageerror", lambda error: problems.append(str(error)))
        page.route("http*://**", lambda route: (problems.append(route.request.url), route.abort()))
        yield page, problems
        browser.close()
