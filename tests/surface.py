"""What programs written against a release rely on, as lines of text.

To pin a release, run this in its checkout, and keep the output in tests/released:

    python -m tests.surface > tests/released/VERSION.txt
"""

import ast
import contextlib
import importlib
import inspect
import io
import json
import pkgutil
import re
import shlex
import tempfile
from pathlib import Path

import typer

import models
from circuits import force, where
from interp.cli import app, main

PACKAGES = ("circuits", "models", "interp")
PRIVATE = re.compile(r"circuits\.engine|.*\._")
SPEC = """
task = { name = "histogram", n_symbols = 4, length = 3 }
architecture = { mixer = "lin", d_model = 2, d_mlp = 2 }
recipe = { steps = 2 }
"""
SMALL = "--symbols 3 --length 3 --steps 2 --attempts 1"
COMMANDS = [
    "explain unique-count --samples 500",
    "explain histogram-dot-sftm --samples 500",
    "explain sum-standard --samples 500",
    "verify unique-count --without abcdefg",
    "verify unique-count --without abcdefg --ablate L1H0 --ablate L1H1 --ablate L1H2",
    "verify unique-count --without abcdefg --search",
    "repair planted --out out --rounds 1",
    "reproduce unique-count --model unique-count-built",
    "reproduce histogram",
    "reproduce counting-logic",
    "reproduce positional-attention",
    "predict unique-count abcabcabca",
    f"train unique-count --out out {SMALL}",
    "train sum --out out --length 3 --steps 2",
    "compile '#a <= #b' --alphabet ab --max-length 8 --out out",
    "sweep spec.toml --dry-run",
    "sweep spec.toml --out out --workers 1",
]


def modules():
    for package in map(importlib.import_module, PACKAGES):
        yield package
        for found in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
            if not PRIVATE.match(found.name):
                yield importlib.import_module(found.name)


def public_names(module):
    """What a module exports or defines, apart from numbers that tune it."""
    names = list(getattr(module, "__all__", []))
    for node in ast.parse(Path(module.__file__).read_text()).body:
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            names.append(node.name)
        elif isinstance(node, ast.Assign | ast.AnnAssign):
            assigned = [n.id for n in _stored(node, ast.Name) if hasattr(module, n.id)]
            names += [n for n in assigned if not isinstance(getattr(module, n), int | float)]
    return sorted({name for name in names if not name.startswith("_")})


def attributes(cls):
    """The public methods, fields and instance attributes that our classes give to `cls`."""
    names = set()
    for base in cls.__mro__:
        if base.__module__.startswith(PACKAGES):
            names |= {*vars(base), *inspect.get_annotations(base)}
            stored = _stored(ast.parse(inspect.getsource(base)), ast.Attribute)
            names |= {node.attr for node in stored if ast.unparse(node.value) == "self"}
    return sorted(n for n in names if not n.startswith("_") or _is_operator(cls, n))


def _is_operator(cls, name):
    special = name.endswith("__") and name != "__post_init__" and not hasattr(object, name)
    return special and inspect.isfunction(getattr(cls, name, None))


def _stored(tree, kind):
    return [n for n in ast.walk(tree) if isinstance(n, kind) and isinstance(n.ctx, ast.Store)]


def signature(value):
    """A signature without annotations, as Python; empty for what is no function or class."""
    value = getattr(value, "py_func", value)  # numba's
    if not (
        inspect.isfunction(inspect.unwrap(value))
        or inspect.ismethod(value)
        or inspect.isclass(value)
    ):
        return ""
    try:
        parameters = inspect.signature(value).parameters.values()
    except ValueError:  # a constructor written in C
        return ""
    bare = [p.replace(annotation=p.empty, default=_default(p.default)) for p in parameters]
    return str(inspect.Signature(bare))


class _Code(str):
    __repr__ = str.__str__


def _default(value):
    if value is inspect.Parameter.empty:
        return value
    for module in (where, force):
        for name in module.__all__:
            if getattr(module, name) is value:
                return _Code(name)
    text = getattr(value, "__name__", repr(value))
    return _Code("..." if text.startswith("<") else text)


def python_lines():
    for module in modules():
        yield f"module {module.__name__}"
        for name in public_names(module):
            value = getattr(module, name)
            yield f"  {name}{signature(value)}"
            if inspect.isclass(value) and value.__module__ == module.__name__:
                methods = {n: signature(getattr(value, n, None)) for n in attributes(value)}
                own = [n for n in methods if methods[n] and n in vars(value)]
                yield from (f"  {name}.{n}{methods[n]}" for n in own)
                if rest := [n for n in methods if n not in own]:
                    yield f"  {name}: {' '.join(rest)}"


def options(command):
    """One line for each argument, in order, and for each spelling of each flag."""
    place = 0
    for p in typer.main.get_command(app).commands[command].params:
        kind = "flag" if getattr(p, "is_flag", False) else "value"
        kind = "values" if p.multiple or p.nargs == -1 else kind
        state = "required" if p.required else f"default={p.default!r}"
        if p.param_type_name == "argument":
            place += 1
            yield f"argument-{place} {kind} {state}"
        else:
            yield from (f"{flag} {kind} {state}" for flag in p.opts + p.secondary_opts)


def json_output(command):
    """The text that a command prints with --json, when run in an empty folder."""
    printed = io.StringIO()
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        Path("spec.toml").write_text(SPEC)
        models.save(*models.planted({"L1H0": "abc"}, models.UniqueCount(3, 3)), "planted")
        with contextlib.redirect_stdout(printed), contextlib.suppress(SystemExit):
            main([*shlex.split(command), "--json"])
    return printed.getvalue()


def json_keys(content):
    return sorted(set(_paths(content, "")))


def _paths(value, prefix):
    if isinstance(value, list):
        for item in value:
            yield from _paths(item, prefix)
    elif isinstance(value, dict) and prefix != "sections.blocks.":
        if prefix == "claims.":
            yield f"claims.id={value['id']}"
        for key, item in value.items():
            # Heads, answers and scales are data.
            path = prefix + re.sub(r"^(L\d+H\d+|#?\d+)$", "*", key).replace(" ", "_")
            yield path
            yield from _paths(item, f"{path}.")


def lines():
    yield from python_lines()
    for command in typer.main.get_command(app).commands:
        yield f"command {command}"
        yield from (f"  {line}" for line in options(command))
    for command in COMMANDS:
        yield f"json {command}"
        yield f"  {' '.join(json_keys(json.loads(json_output(command))))}"


if __name__ == "__main__":
    print("\n".join(lines()))
