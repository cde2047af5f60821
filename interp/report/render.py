"""Render a report's JSON as terminal text, a notebook's output, or one self-contained page."""

import io
import shutil
import sys
from collections.abc import Mapping
from typing import Any

import jinja2
import rich.box
import rich.console
import rich.table

from circuits import Table, plot
from circuits.errors import CircuitsError
from circuits.runtime.terminal import printable
from circuits.simplex import Probe
from circuits.table import describe_method

_CIRCUITS = ("diagram", "layers")


def text(content: Mapping[str, Any]) -> str:
    """The findings and the brief tables."""
    out, width = io.StringIO(), min(120, shutil.get_terminal_size((120, 24)).columns)
    console = rich.console.Console(
        file=out, width=width, markup=False, highlight=False, emoji=False, force_jupyter=False
    )
    unicode = (sys.stdout.encoding or "utf-8").lower().startswith("utf")
    box = rich.box.SIMPLE_HEAD if unicode else rich.box.MARKDOWN
    opening, rest = _opening(content)
    lines = content["title"], "", *([*opening, ""] if opening else []), *rest
    console.print(*map(_line, lines), sep="\n")
    code, tables = _brief(content)
    for source in code:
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


def _line(words: str | None) -> str:
    """Escaped before the layout, which would miscount a control character's width, or drop it."""
    return printable(words or "", keep="")


def page(content: Mapping[str, Any]) -> str:
    """The whole report as HTML that needs no network."""
    from plotly.offline import get_plotlyjs

    sections = list(content["sections"])
    # The diagram belongs with the opening, above the table of contents.
    lead = [each for each in sections[:1] if each["blocks"][-1].get("plot") in _CIRCUITS]
    return _html(
        "page.html",
        content,
        lead=[block for each in lead for block in each["blocks"]],
        sections=sections[len(lead) :],
        plotly=get_plotlyjs(),
        draw=_draw,
    )


def cell(content: Mapping[str, Any]) -> str:
    """What `text` shows, as HTML for a notebook."""
    code, tables = _brief(content)
    return _html("cell.html", content, blocks=[*({"code": source} for source in code), *tables])


def _html(template: str, content: Mapping[str, Any], **values: Any) -> str:
    loader, (opening, rest) = jinja2.PackageLoader("interp.report", ""), _opening(content)
    layout = jinja2.Environment(loader=loader, autoescape=True).get_template(template)
    return layout.render(
        title=content["title"], opening=opening, findings=rest, grid=_grid, **values
    )


def _brief(content: Mapping[str, Any]) -> tuple[list[str], list[Mapping[str, Any]]]:
    """The code and the tables that are shown with the findings."""
    blocks = [block for part in content["sections"] for block in part["blocks"]]
    return [b["code"] for b in blocks if "code" in b], [b for b in blocks if b.get("brief")]


def _opening(content: Mapping[str, Any]) -> tuple[list[str], list[str]]:
    """The findings up to the last that states the mechanism, and the others."""
    findings, mechanism = list(content["findings"]), content.get("mechanism", [])
    end = max((i + 1 for i, each in enumerate(findings) if each in mechanism), default=0)
    return findings[:end], findings[end:]


def _grid(block: Mapping[str, Any]) -> dict[str, Any]:
    if "rows" in block:
        header, rows = list(block["rows"][0]), [list(row.values()) for row in block["rows"]]
        return {"title": "", "header": header, "rows": rows, "method": "", "numeric": False}
    table = Table.from_json(block["table"])
    cells = table.cells()
    return {
        "title": table.title,
        "header": [cells.index.name, *cells.columns],
        "rows": [[name, *row] for name, row in cells.iterrows()],
        "method": describe_method(table.method),
        "numeric": True,
    }


def _revive(saved: Mapping[str, Any]) -> Table | Probe | plot.Diagram:
    if "flows" in saved:
        return plot.Diagram.from_json(saved)
    return Probe.from_json(saved) if "corners" in saved else Table.from_json(saved)


def _draw(block: Mapping[str, Any]) -> dict[str, str]:
    if block["plot"] not in dir(plot):
        raise CircuitsError(f"A report asks for the unknown plot {block['plot']!r}.")
    several = isinstance(block["data"], list)
    tables = [_revive(saved) for saved in (block["data"] if several else [block["data"]])]
    figure = getattr(plot, block["plot"])(tables if several else tables[0], **block["options"])
    config = {"displaylogo": False, "responsive": True}
    height = f"{figure.layout.height}px"
    html = figure.to_html(
        full_html=False, include_plotlyjs=False, config=config, default_height=height
    )
    return {"html": html, "method": describe_method(tables[0].method)}
