"""Write docs/api.md from the docstrings of everything that an `__all__` lists."""

import re
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import griffe

PAGE = Path(__file__).with_name("api.md")
PACKAGES = ("circuits", "models", "interp")

SETUP = """\
import torch

import circuits
import interp
import models
from circuits import *

model, task = models.load("unique-count")
data = task.sample(200, seed=0)
"""

INTRODUCTION = f"""\
# API reference

`make api` writes this page from the docstrings. Bad input raises `circuits.CircuitsError`.

The tests run every example. Each one starts from the lines below, and also sees the names of the
module that defines it.

```python
{SETUP}```
"""

Public = griffe.Object | griffe.Alias


class Section(NamedTuple):
    module: griffe.Module
    members: dict[str, Public]


def public() -> dict[str, Section]:
    """Each module's exports. Whatever has several paths stands once, at the shortest."""
    loader = griffe.GriffeLoader(search_paths=[PAGE.parents[1]], allow_inspection=False)
    modules = [module for name in PACKAGES for module in _exporting(loader.load(name))]
    with_section = {module.path for module in modules}
    paths: dict[str, str] = {}
    found = {}
    for module in sorted(modules, key=lambda module: module.path.count(".")):
        path, members = paths.get(module.path, module.path), {}
        for name in map(str, module.exports):
            member = _export(module, name)
            if member.canonical_path not in paths:
                paths[member.canonical_path] = f"{path}.{name}"
                if member.canonical_path not in with_section:
                    members[name] = member
        if members:
            found[path] = Section(module, members)
    order = sorted(found, key=lambda path: (PACKAGES.index(path.split(".")[0]), path))
    return {path: found[path] for path in order}


def _export(module: griffe.Module, name: str) -> Public:
    """A function hides the file that is named after it, as in `circuits.verify.exhaustive`."""
    member = module[name]
    inner = member.members.get(name) if member.is_module else None
    return inner if inner is not None and inner.is_function else member


def _exporting(module: griffe.Module) -> Iterator[griffe.Module]:
    if module.exports:
        yield module
    for _, member in sorted(module.members.items()):
        if not member.is_alias and member.is_module:
            yield from _exporting(member)


def page() -> str:
    index = ["| Module | Names |", "|---|---|"]
    sections = []
    for path, (module, members) in public().items():
        names = ", ".join(f"`{name}`" for name in members)
        index.append(f"| [`{path}`](#{path.replace('.', '')}) | {names} |")
        sections += [f"## `{path}`", _prose(module)]
        for name, member in members.items():
            sections += [f"### `{path}.{name}`", *_entry(name, member)]
    return "\n\n".join(filter(None, [INTRODUCTION.strip(), "\n".join(index), *sections])) + "\n"


def _entry(name: str, member: Public) -> Iterator[str]:
    if member.is_function or (member.is_class and member.parameters):
        yield f"`{_signature(name, member)}`"
    yield _prose(member)
    if member.is_class or member.is_module:
        parts = member.all_members if member.is_class else member.members
        listed = [
            _item(key, part)
            for key, part in parts.items()
            if not key.startswith("_") and (member.is_class or not part.is_alias)
        ]
        yield "\n".join(listed)


def _item(name: str, part: Public) -> str:
    title = _signature(name, part) if part.is_function else name
    text = textwrap.indent(_prose(part), "  ").lstrip()
    return f"- `{title}`: {text}" if text else f"- `{title}`"


def _signature(name: str, member: Public) -> str:
    """Annotations are left to `help`, since those of tensors would bury the names."""
    kinds, parts = griffe.ParameterKind, []
    for parameter in member.parameters:
        if parameter.name in ("self", "cls"):
            continue
        if parameter.kind is kinds.keyword_only and not any(p.startswith("*") for p in parts):
            parts.append("*")
        if parameter.kind is kinds.var_positional:
            parts.append(f"*{parameter.name}")
        elif parameter.kind is kinds.var_keyword:
            parts.append(f"**{parameter.name}")
        elif parameter.default is None:
            parts.append(parameter.name)
        else:
            parts.append(f"{parameter.name}={parameter.default}")
    return f"{name}({', '.join(parts)})"


def _prose(member: Public) -> str:
    """The docstring, with its examples fenced."""
    text = member.docstring.value if member.docstring else ""
    return re.sub(r"^>>> .*(?:\n.+)*", r"```pycon\n\g<0>\n```", text, flags=re.MULTILINE)


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
