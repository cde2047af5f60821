"""Render a report's JSON as terminal text, a notebook's output, or one self-contained page."""

import io
import re
import shutil
import sys
from collections.abc import Mapping, Sequence
from typing import Any

import jinja2
import rich.box
import rich.console
import rich.table

from circuits import Table
from circuits.runtime.terminal import printable
from circuits.table import describe_method
from interp.report import figures

_CIRCUITS = ("diagram", "layers", "trace")
Group = Mapping[str, Any]


def text(content: Mapping[str, Any]) -> str:
    """The findings and the brief tables."""
    out, width = io.StringIO(), min(120, shutil.get_terminal_size((120, 24)).columns)
    console = rich.console.Console(
        file=out,
        width=width,
        color_system=None,
        markup=False,
        highlight=False,
        emoji=False,
        force_jupyter=False,
    )
    unicode = (sys.stdout.encoding or "utf-8").lower().startswith("utf")
    box = rich.box.SIMPLE_HEAD if unicode else rich.box.MARKDOWN
    console.print(_line(content["title"]))
    for group in (group for groups in _summary(content) for group in groups):
        lines = [f"{group['heading']}:"] if group["heading"] else []
        console.print("", *map(_line, [*lines, *map(sentence, group["statements"])]), sep="\n")
    code, tables = _brief(content)
    for block in code:
        source = block["code"] if "code" in block else f"# {block['site']}\n{block['source']}"
        console.print("", printable(source.rstrip()), sep="\n", soft_wrap=True)
    for block in tables:
        grid = _grid(block)
        shown = rich.table.Table(box=box, title=_line(grid["title"]), title_justify="left")
        for index, name in enumerate(grid["header"]):
            right = index and grid["numeric"]
            shown.add_column(_line(name), justify="right" if right else "left", overflow="fold")
        for row in grid["rows"]:
            shown.add_row(*map(_line, row))
        console.print("", shown, sep="")
        if grid["method"]:
            console.print(f"({_line(grid['method'])})")
    return "\n".join(line.rstrip() for line in out.getvalue().splitlines()) + "\n"


def sentence(statement: Mapping[str, str]) -> str:
    """A statement with its standing and its evidence, as plain text."""
    tag = f"{statement['tag'].capitalize()}:" if statement.get("tag") else ""
    return " ".join(filter(None, [tag, statement["text"], statement.get("note")]))


def _line(words: str | None) -> str:
    """Escaped before the layout, which would miscount a control character's width, or drop it."""
    return printable(words or "", keep="")


def page(content: Mapping[str, Any]) -> str:
    """The whole report as HTML that needs no network."""
    from plotly.offline import get_plotlyjs

    drawing, (opening, rest) = lead(content), _summary(content)
    sections = list(content["sections"])[bool(drawing) :]
    if rest:
        blocks = [{"text": one["text"]} for one in rest[0]["statements"]]
        after_lines = sum(any("line" in block for block in part["blocks"]) for part in sections)
        sections.insert(after_lines, {"title": "More measurements", "blocks": blocks})
    values = {"lead": drawing, "sections": sections, "plotly": get_plotlyjs(), "draw": _draw}
    return _html("page.html", content, opening=opening, **values)


def lead(content: Mapping[str, Any]) -> list[Mapping[str, Any]]:
    """The first section's blocks, if they end in a diagram. That belongs with the opening."""
    first = content["sections"][0]["blocks"] if content["sections"] else []
    return first if first and first[-1].get("plot") in _CIRCUITS else []


def cell(content: Mapping[str, Any]) -> str:
    """What `text` shows, as HTML for a notebook."""
    (opening, rest), (code, tables) = _summary(content), _brief(content)
    code = [block | {"beside": None} for block in code]
    return _html("cell.html", content, opening=opening, rest=rest, code=code, tables=tables)


def _html(template: str, content: Mapping[str, Any], **values: Any) -> str:
    names = {*content.get("variables", ()), *content.get("untracked", ())}

    def spans(sentence: str) -> list[tuple[str, bool]]:
        """Only a variable's name is set as code, since a token may hold backticks too."""
        pieces = re.split(r"(`\w+`)", sentence)
        return [
            (p[1:-1], True) if p[:1] == "`" and p[1:-1] in names else (p, False) for p in pieces
        ]

    loader = jinja2.PackageLoader("interp.report", "")
    layout = jinja2.Environment(loader=loader, autoescape=True).get_template(template)
    helpers = {"grid": _grid, "spans": spans, "revive": figures.revive}
    return layout.render(title=content["title"], **helpers, **values)


def _brief(content: Mapping[str, Any]) -> tuple[list[dict[str, Any]], list[dict[str, Any]]]:
    """The code and the tables that are shown with the findings."""
    blocks = [block for part in content["sections"] for block in part["blocks"]]
    return [b for b in blocks if {"code", "line"} & set(b)], [b for b in blocks if b.get("brief")]


def _summary(content: Mapping[str, Any]) -> tuple[list[Group], list[Group]]:
    """The groups of statements that a report opens with, and one of the findings after them."""

    def grouped(heading: str, sentences: Sequence[str]) -> list[Group]:
        statements = [{"text": sentence} for sentence in sentences]
        return [{"heading": heading, "statements": statements}] if sentences else []

    findings, mechanism = list(content["findings"]), content.get("mechanism", [])
    if groups := content.get("summary"):
        return groups, grouped("", findings[sum(len(group["statements"]) for group in groups) :])
    end = max((i + 1 for i, sentence in enumerate(findings) if sentence in mechanism), default=0)
    rest = grouped("How much that explains" if end else "", findings[end:])
    return [*grouped("How it works", findings[:end]), *rest], []


def _grid(block: Mapping[str, Any]) -> dict[str, Any]:
    plain = {"title": "", "method": "", "numeric": False, "marked": []}
    if "trace" in block:
        traced = figures.revive(block["trace"])
        rows, marked = traced.rows()
        cells = [(row, list(rows[0]).index(name)) for row, name in marked]
        return _grid({"rows": rows}) | {"marked": cells, "method": traced.legend}
    if "rows" in block:
        texts = [list(row.values()) for row in block["rows"]]
        return plain | {"header": list(block["rows"][0]), "rows": texts}
    table = Table.from_json(block["table"])
    frame = table.cells()
    return plain | {
        "title": table.title,
        "header": [frame.index.name, *frame.columns],
        "rows": [[name, *row] for name, row in frame.iterrows()],
        "method": describe_method(table.method),
        "numeric": True,
    }


def _draw(block: Mapping[str, Any]) -> dict[str, str]:
    figure, data = figures.drawn(block), block["data"]
    html = figure.to_html(
        full_html=False,
        include_plotlyjs=False,
        config={"displaylogo": False, "responsive": True},
        default_height=f"{figure.layout.height}px",
    )
    method = figures.revive(data[0] if isinstance(data, list) else data).method
    return {"html": html, "caption": block.get("caption") or describe_method(method)}
