"""Programs written against a release keep working, and what they stored opens."""

import ast
import importlib
import shutil
from collections import defaultdict
from pathlib import Path

import pytest

import models
from circuits import verify
from interp.report import Report
from tests import surface

HERE = Path(__file__).parent
# None means the answered positions, which is the last one for the data of that release.
RESPELT = {"inputs": ("position=-1", "position=None")}


def pinned(kind):
    """The lines under each heading of one kind, over all releases."""
    found = defaultdict(list)
    for path in sorted((HERE / "released").glob("*.txt")):
        for line in path.read_text().splitlines():
            if not line.startswith(" "):
                under = found[tuple(line.split(" ", 1))]
            else:
                under.append(line.strip())
    return {name: lines for (its_kind, name), lines in found.items() if its_kind == kind}


MODULES, COMMANDS, KEYS = pinned("module"), pinned("command"), pinned("json")


def parameters(signature):
    """The positional parameters and the keyword-only ones, as (name, kind, default)."""
    found = ast.parse(f"def f{signature}: pass").body[0].args
    ordered = [(p.arg, "only") for p in found.posonlyargs] + [(p.arg, "either") for p in found.args]
    defaults = [None] * (len(ordered) - len(found.defaults)) + [*map(ast.unparse, found.defaults)]
    positional = [(*p, default) for p, default in zip(ordered, defaults, strict=True)]
    keywords = {
        (p.arg, "keyword", default and ast.unparse(default))
        for p, default in zip(found.kwonlyargs, found.kw_defaults, strict=True)
    }
    if found.vararg:
        positional.append(("*", "rest", "()"))
    if found.kwarg:
        keywords.add(("**", "rest", "{}"))
    return positional, keywords


def accepts(new, old):
    """Whether `new` is `old` with, at most, optional parameters added where no call has any."""
    (positional, keywords), (old_positional, old_keywords) = parameters(new), parameters(old)
    added = [*positional[len(old_positional) :], *(keywords - old_keywords)]
    # A parameter that was required may gain a default.
    relaxed = [
        (*now[:2], None) if then[2] is None else now
        for now, then in zip(positional, old_positional, strict=False)
    ]
    kept = relaxed == old_positional and keywords >= old_keywords
    return kept and all(default is not None for _, _, default in added)


@pytest.mark.parametrize(
    ("new", "expected"),
    [
        ("(a, b=1, *, c=2)", True),
        ("(a, b=1, d=0, *, e=0, c=2)", True),
        ("(a=0, b=1, *, c=2)", True),
        ("(a, d=0, b=1, *, c=2)", False),
        ("(x, b=1, *, c=2)", False),
        ("(a, b=0, *, c=2)", False),
        ("(a, b, *, c=2)", False),
        ("(a, *, b=1, c=2)", False),
        ("(a, /, b=1, *, c=2)", False),
        ("(a, b=1, *, c=2, e)", False),
        ("(a, b=1)", False),
    ],
)
def test_which_changes_of_a_signature_break_a_call(new, expected):
    assert accepts(new, "(a, b=1, *, c=2)") == expected


def breaks(module, line):
    if "(" not in line and ": " in line:
        name, attributes = line.split(": ")
        cls = getattr(module, name, object)
        lost = set(attributes.split()) - {*surface.attributes(cls), *dir(cls)}
        return lost and f"{name} has lost {sorted(lost)}"
    path = line.partition("(")[0]
    old, value = line.removeprefix(path), module
    for name in path.split("."):
        if not hasattr(value, name):
            return f"{path} is gone"
        value = getattr(value, name)
    if not old:
        return None
    new = surface.signature(value)
    spellings = [old, old.replace(*RESPELT[path])] if path in RESPELT else [old]
    if not (new and any(accepts(new, spelling) for spelling in spellings)):
        return f"{line} has become {path}{new}"


@pytest.mark.parametrize("name", MODULES)
def test_a_module_keeps_its_names_and_signatures(name):
    module = importlib.import_module(name)
    broken = [problem for line in MODULES[name] if (problem := breaks(module, line))]
    assert not broken, "\n".join(broken)


@pytest.mark.parametrize("command", COMMANDS)
def test_a_command_keeps_its_arguments_and_flags(command):
    now, then = set(surface.options(command)), set(COMMANDS[command])
    relaxed = {line.partition(" default=")[0] + " required" for line in now}
    assert then - now - relaxed == set()
    assert [line for line in now - then if line.endswith("required")] == []


@pytest.mark.slow
@pytest.mark.parametrize("command", KEYS)
def test_a_command_keeps_its_json_keys(command, json_of):
    assert set(" ".join(KEYS[command]).split()) - set(surface.json_keys(json_of(command))) == set()


@pytest.mark.slow
def test_the_stored_samples_open_and_a_finished_sweep_is_not_run_again(cli):
    samples = shutil.copytree(HERE / "samples", Path("samples"))
    assert cli("predict", samples / "checkpoint-v1", "abca").out == "abca  #3\n"
    assert models.load(samples / "unfinished-v1")[1] == models.UniqueCount(3, 4)
    assert Report.load(samples / "report-v1")["partition"] == {"L1H0": ["a"], "L1H1": ["b", "c"]}

    planted = models.planted({"L1H0": "abcd"}, models.UniqueCount(5, 6))
    resumed = verify.exhaustive(*planted, resume=samples / "verify-v1" / "progress.json")
    assert resumed.wrong == 5**6 - 4**6

    done = cli("sweep", samples / "sweep-v1/spec.toml", "--out", samples / "sweep-v1/out", "--json")
    assert [done.json[key] for key in ("done", "failed", "skipped")] == [0, 0, 1]
