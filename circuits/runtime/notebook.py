"""HTML for a notebook's output. It sets no colour of text or ground, so it suits any theme."""

from collections.abc import Iterable, Sequence
from html import escape

_CODE = "white-space:pre-wrap;overflow-wrap:anywhere;text-align:left"
_MARKED = "background:rgba(213,94,0,.3)"


def output(*parts: str) -> str:
    """Without these classes, a notebook typesets whatever stands between two dollar signs."""
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


def title(text: str) -> str:
    return f"<p><b>{escape(text)}</b></p>"


def paragraphs(texts: Iterable[str]) -> str:
    return "".join(f"<p>{escape(text)}</p>" for text in texts)


def small(text: str) -> str:
    return f"<p><small>{escape(text)}</small></p>"


def code(source: str) -> str:
    """Long lines wrap, since a cell cuts them off."""
    return f'<pre style="{_CODE}">{escape(source)}</pre>'


def folded(summary: str, html: str) -> str:
    return f"<details><summary>{escape(summary)}</summary>{html}</details>"


def grid(rows: Sequence[dict[str, str]], marked: Iterable[tuple[int, str]] = ()) -> str:
    """A table of text. The `marked` cells, each a row's number and a column, stand out."""
    if not rows:
        return ""
    styles = dict.fromkeys(marked, f' style="{_MARKED}"')
    lines = ["".join(f"<th>{escape(name)}</th>" for name in rows[0])]
    for number, row in enumerate(rows):
        cells = (f"<td{styles.get((number, name), '')}>{escape(row[name])}</td>" for name in row)
        lines.append("".join(cells))
    head, *body = (f"<tr>{line}</tr>" for line in lines)
    return f"<table><thead>{head}</thead><tbody>{''.join(body)}</tbody></table>"
