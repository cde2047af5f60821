"""The API reference is complete and current, and the examples in docstrings are true."""

import doctest
import importlib
from pathlib import Path

import pytest

from docs import reference

ROOT = Path(__file__).parents[1]
WITH_EXAMPLES = [
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")
    for package in reference.PACKAGES
    for path in sorted((ROOT / package).rglob("*.py"))
    if ">>> " in path.read_text(encoding="utf-8")
]


def test_the_page_is_current():
    stored = reference.PAGE.read_text(encoding="utf-8")
    assert stored.splitlines() == reference.page().splitlines(), "run `make api`"


def test_public_definitions_have_a_docstring_and_functions_an_example():
    lacking = []
    for section in reference.public().values():
        for member in section.members.values():
            text = member.docstring.value if member.docstring else ""
            if (member.is_class and not text) or (member.is_function and ">>> " not in text):
                lacking.append(member.canonical_path)
    assert not lacking, "\n".join(lacking)


def marks(name):
    slow = ("interp.studies", "interp.decompile", "interp.track", "models.training.repair")
    return [pytest.mark.slow] if name.startswith((*slow, "circuits.program.decompiler")) else []


@pytest.mark.parametrize("name", [pytest.param(n, marks=marks(n)) for n in WITH_EXAMPLES])
def test_the_examples_of_a_module(name, example_names):
    module = importlib.import_module(name)
    inputs = {key: example_names[key] for key in ("model", "task", "data")}
    tests = doctest.DocTestFinder().find(module, globs=example_names | vars(module) | inputs)
    runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    report = []
    for test in tests:
        runner.run(test, out=report.append)
    assert not runner.failures, "".join(report)
    # doctest passes over what it cannot trace to the module, such as some wrapped functions.
    assert runner.tries == Path(module.__file__).read_text(encoding="utf-8").count(">>> ")
