"""A report's figures, drawn from its JSON."""

import html
import re
from collections.abc import Iterator, Mapping
from itertools import count
from typing import Any

from circuits import Table, plot
from circuits.errors import CircuitsError
from circuits.plot.style import Figure
from circuits.simplex import Probe

FORMATS = ("svg", "png")
_SCALES = {"svg": 1, "png": 3}
_WIDTH, _LONGEST_NAME = 900, 60  # pixels, for a figure that has no width of its own; characters


def revive(saved: Mapping[str, Any]) -> Any:
    """The table, simplex probe, diagram or trace that was saved."""
    if "links" in saved:
        from circuits.program import Trace  # Most reports have no program, which is slow to import.

        return Trace.from_json(saved)
    kinds: dict[str, Any] = {"flows": plot.Diagram, "corners": Probe}
    return next((kinds[key] for key in kinds if key in saved), Table).from_json(saved)


def drawn(block: Mapping[str, Any]) -> Figure:
    if block["plot"] not in dir(plot):
        raise CircuitsError(f"A report asks for the unknown plot {block['plot']!r}.")
    data = block["data"]
    data = [*map(revive, data)] if isinstance(data, list) else revive(data)
    return getattr(plot, block["plot"])(data, **block["options"])


def blocks(content: Mapping[str, Any]) -> Iterator[Mapping[str, Any]]:
    for block in (block for part in content["sections"] for block in part["blocks"]):
        inner = [block, block.get("beside") or {}, *block.get("figures", ())]
        yield from (one for one in inner if "plot" in one)


def by_title(content: Mapping[str, Any]) -> dict[str, Figure]:
    figures: dict[str, Figure] = {}
    for figure in map(drawn, blocks(content)):
        title = html.unescape(figure.layout.title.text).replace("<br>", " ")
        numbered = (title if n == 1 else f"{title} ({n})" for n in count(1))
        figures[next(name for name in numbered if name not in figures)] = figure
    return figures


def images(figures: Mapping[str, Figure], format: str) -> dict[str, bytes]:
    """A file for each, named by its place in the report and its title."""
    if format not in FORMATS:
        raise CircuitsError(f"A figure is saved as {' or '.join(FORMATS)}, not as {format!r}.")
    made = {}
    for number, (title, figure) in enumerate(figures.items(), 1):
        name = "-".join(re.findall("[a-z0-9]+", title.lower()))[:_LONGEST_NAME]
        size = {"width": figure.layout.width or _WIDTH, "scale": _SCALES[format]}
        try:
            made[f"{number:02}-{name}.{format}"] = figure.to_image(format, **size)
        except (ValueError, RuntimeError) as error:
            raise CircuitsError(
                "Saving figures takes Chrome or Chromium, and the extra `images` of this package. "
                f"Plotly says: {' '.join(str(error).split())}"
            ) from None
    return made
