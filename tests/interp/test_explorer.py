import socket
import subprocess
import sys

import nbformat
import pytest
from playwright.sync_api import expect

from interp.explorer import view
from tests.interp.test_sweep import wait_for

CELL = """
import models
from circuits import force
from interp.explorer import explore

model, task = models.load("unique-count-built")
explore(model, task, {"L1H0 to BOS": force.attention("L1H0", "BOS", at="ANS")})
"""


def test_typed_text_stays_text(counter):
    assert "<script>" not in view(*counter, "<script>")


@pytest.mark.slow
def test_the_explorer_in_a_browser(tmp_path, browser_page):
    (page, _), notebook = (
        browser_page,
        nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(CELL)]),
    )
    notebook.metadata.kernelspec = {
        "name": "python3",
        "display_name": "Python 3",
        "language": "python",
    }
    nbformat.write(notebook, tmp_path / "explorer.ipynb")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]

    def listening():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    options = ["--no-browser", "--Voila.ip=127.0.0.1", f"--port={port}"]
    command = [sys.executable, "-m", "voila", "explorer.ipynb", *options]
    with subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.DEVNULL) as server:
        try:
            wait_for(listening)
            page.route(f"http://127.0.0.1:{port}/**", lambda route: route.continue_())
            page.set_default_timeout(180_000)
            expect.set_options(timeout=60_000)
            page.goto(f"http://127.0.0.1:{port}/")
            answer, parts = page.locator(".explorer-answer"), page.locator(".explorer-parts")
            page.get_by_label("Input").fill("bfaaaaaaaa")
            expect(answer).to_have_text("#3")
            attending = page.locator(".explorer-pattern", has_text="L1H0").get_by_title(
                "11:ANS → 0:BOS: 1.000"
            )
            expect(attending).to_have_count(0)
            before = parts.inner_text()
            page.get_by_label("L1H0 to BOS").check()
            expect(answer).to_have_text("#2")
            expect(attending).to_have_count(1)
            assert parts.inner_text() != before
            page.get_by_label("Ablate to").select_option("zero")
            page.get_by_label("L1H1", exact=True).check()
            expect(answer).to_have_text("#1")
            page.screenshot(path=tmp_path / "explorer.png", full_page=True)
            page.get_by_label("Input").fill("bz")
            expect(page.locator(".explorer-error")).to_contain_text("Unknown symbol 'z'")
        finally:
            server.terminate()
