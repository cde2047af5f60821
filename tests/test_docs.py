"""Every code block of the README and the docs runs, a page at a time."""

import re
import shlex
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
CI = "".join(script.read_text() for script in (ROOT / ".ci").iterdir())
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::ResourceWarning")
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run_and_links_resolve(page, cli):
    text, scope = page.read_text(), {"__name__": __name__}
    for language, block in re.findall(r"```(\w*)\n(.*?)```", text, re.DOTALL):
        if named := re.match(r"(?:#|//) (\w+\.\w+)\n", block):
            Path(named[1]).write_text(block)
        if language == "python":
            # Under the page's path, `inspect` would take its prose for the block's source.
            exec(compile(block, f"<{page.name}>", "exec"), scope)
            for test in re.findall(r"^def (test_\w+)\(\):", block, re.MULTILINE):
                scope[test]()
        elif language == "sh":
            for program, *arguments in (
                shlex.split(line, comments=True) for line in block.splitlines()
            ):
                if program == "make":
                    assert f"make {arguments[0]}\n" in CI
                else:
                    done = cli(*arguments)
                    assert (program, done.code) == ("interp", 0), done.err
        elif language != "pycon":  # Those are docstrings' examples, which test_api runs.
            assert named and named[1] in text.split(block)[1], "a block that nothing uses"
    links = re.findall(r"\]\((?!https?:)([^)#]+)", text)
    assert [link for link in links if not (page.parent / link).exists()] == []
