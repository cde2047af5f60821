"""Options and output that several commands share."""

import json
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

Model = Annotated[str, Argument(help="A bundled name, a folder, or a Hugging Face Hub id.")]
TaskFile = Annotated[
    str | None, Option("--task", help="The Python file of your own task. It is run.")
]
Json = Annotated[bool, Option("--json", help="Print one JSON document instead of text.")]
Seed = Annotated[int, Option(min=0, max=2**62, help="Seed of everything random.")]
Device = Annotated[str, Option(help="A torch device, such as cpu or cuda.")]
ReportFolder = Annotated[
    Path | None, Option("--out", help="Folder for the report. Default: a new one under reports/.")
]
Overwrite = Annotated[
    bool, Option("--overwrite", help="Replace report.html and result.json even among other work.")
]


@contextmanager
def quiet_stdout() -> Iterator[None]:
    """TransformerLens prints notices; stdout is for the result alone."""
    with redirect_stdout(sys.stderr):
        yield


def show(as_json: bool, content: Mapping[str, Any], text: str) -> None:
    print(json.dumps(content, allow_nan=False) if as_json else text)


def publish(report: Any, folder: Path, overwrite: bool, as_json: bool) -> None:
    report.save(folder, overwrite)
    show(as_json, report.content, f"{report}\nReport: {folder / 'report.html'}")
