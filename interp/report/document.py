"""A report is JSON: headline results, findings in sentences, and sections of tables and figures."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

from circuits import Table, files
from circuits.errors import CircuitsError
from circuits.plot.style import Figure
from interp.report import figures, render
from interp.report.folder import PAGE, RESULT, check_folder

FORMAT_VERSION = 2
Block = dict[str, Any]


@runtime_checkable
class Drawable(Protocol):
    """A table, a simplex probe, a diagram or a trace."""

    def to_json(self) -> dict[str, Any]: ...


def table(content: Table | Sequence[Mapping[str, str]], brief: bool = False) -> Block:
    """Numbers, or rows of text. A `brief` table is printed in the terminal too.

    >>> table([{"head": "L1H3", "counts": "a"}], brief=True)
    {'rows': [{'head': 'L1H3', 'counts': 'a'}], 'brief': True}
    """
    if isinstance(content, Table):
        return {"table": content.to_json(), "brief": brief}
    return {"rows": [dict(row) for row in content], "brief": brief}


def figure(
    plot: str,
    data: Drawable | Sequence[Drawable],
    *,
    caption: str = "",
    **options: Any,
) -> Block:
    """`plot` names the function of `circuits.plot` that draws `data`. The `caption` is by default
    the data's method.

    >>> figure("bars", run(model, data).by_answer(), columns=["accuracy"])["plot"]
    'bars'
    """
    saved = [each.to_json() for each in data] if isinstance(data, Sequence) else data.to_json()
    return {"plot": plot, "data": saved, "options": options, "caption": caption}


def code(text: str, beside: Block | None = None) -> Block:
    """Source code, which the terminal prints too. A figure may stand `beside` it.

    >>> code("x = 1")
    {'code': 'x = 1', 'beside': None}
    """
    return {"code": text, "beside": beside}


def section(title: str, *blocks: str | Block) -> Block:
    """A titled run of paragraphs, tables and figures.

    >>> section("Accuracy", "By answer:", table(run(model, data).by_answer()))["title"]
    'Accuracy'
    """
    return {"title": title, "blocks": [{"text": b} if isinstance(b, str) else b for b in blocks]}


def statement(text: str, tag: str = "", tone: str = "", note: str = "") -> Block:
    """A sentence of a summary. Its `tag` says how far it holds, in a `tone` that is `good`, `open`
    or `bad`; its `note` gives the evidence.
    """
    return {"text": text, "tag": tag, "tone": tone, "note": note}


def group(heading: str, *statements: str | Block) -> Block:
    """A part of a summary."""
    listed = [statement(one) if isinstance(one, str) else one for one in statements]
    return {"heading": heading, "statements": listed}


@dataclass(frozen=True, repr=False)
class Report:
    """`report["accuracy"]` reads a key of `content`, which is what `result.json` holds."""

    content: Mapping[str, Any]

    @classmethod
    def of(
        cls,
        title: str,
        subject: Mapping[str, Any],
        results: Mapping[str, Any],
        findings: Sequence[str],
        sections: Sequence[Block],
        summary: Sequence[Block] = (),
    ) -> "Report":
        """`subject` identifies the work, so that a rerun may replace its own report only.

        A `summary` opens the report, and its sentences come first among the findings.
        """
        if summary := [part for part in summary if part["statements"]]:
            opening = [render.sentence(one) for part in summary for one in part["statements"]]
            results, findings = {**results, "summary": summary}, [*opening, *findings]
        head = {"format_version": FORMAT_VERSION, "title": title, "subject": subject}
        content = {**head, **results, "findings": findings, "sections": sections}
        return cls(json.loads(json.dumps(content, allow_nan=False)))

    @classmethod
    def load(cls, folder: files.PathLike) -> "Report":
        """The report that was saved in a folder."""
        path = files.as_path(folder) / RESULT
        content = files.read_json(path)
        files.check_version(content, FORMAT_VERSION, path)
        if missing := {"title", "subject", "findings", "sections"} - set(content):
            raise CircuitsError(f"{path} is not a report: it has no {min(missing)}.")
        return cls(content)

    def __getitem__(self, key: str) -> Any:
        return self.content[key]

    def save(self, folder: files.PathLike, overwrite: bool = False) -> None:
        """Write `result.json` and a `report.html` that opens offline."""
        check_folder(folder, self["subject"], overwrite)
        files.write_files(files.as_path(folder), self._files())

    @property
    def figures(self) -> dict[str, Figure]:
        """Each of its figures by its title, as a new Plotly figure."""
        return figures.by_title(self.content)

    def save_figures(self, folder: files.PathLike, format: str = "svg") -> list[Path]:
        """Write each figure as `svg` or `png`, and give the paths. It takes the extra `images`."""
        folder, made = files.as_path(folder), figures.images(self.figures, format)
        files.write_files(folder, made)
        return [folder / name for name in made]

    def _files(self) -> dict[str, bytes]:
        lines = (f" {json.dumps(key)}: {json.dumps(value)}" for key, value in self.content.items())
        saved = "{\n" + ",\n".join(lines) + "\n}\n"
        page = render.page(json.loads(saved))
        return {RESULT: saved.encode(), PAGE: page.encode()}

    def __repr__(self) -> str:
        return render.text(self.content)

    def _repr_html_(self) -> str:
        return render.cell(self.content)

    def _ipython_display_(self) -> None:
        """The diagram is an output of its own, so that Plotly's renderer draws it."""
        from IPython.core.getipython import get_ipython
        from IPython.display import display

        display({"text/html": self._repr_html_(), "text/plain": repr(self)}, raw=True)
        if hasattr(get_ipython(), "kernel"):  # A terminal would open a browser.
            display(*map(figures.drawn, render.lead(self.content)[-1:]))
