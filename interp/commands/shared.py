"""Options, checks and output that several commands share."""

import json
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, redirect_stdout
from contextvars import ContextVar
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import models
from circuits import CircuitsError, files
from circuits.errors import blaming
from circuits.runtime.terminal import printable
from models import choices, sources

Model = Annotated[str, Argument(help="A bundled name, a folder, or a Hugging Face Hub id.")]
TaskFile = Annotated[
    str | None, Option("--task", help="The Python file of your own task. It is run.")
]
DataFile = Annotated[
    Path | None, Option("--data", help="A JSON Lines or CSV file of inputs, in place of a task.")
]
AnswersAt = Annotated[
    str | None,
    Option(
        metavar="|".join(choices.ANSWERS_AT),
        help="Where the model's own answers stand in, if --data has none.",
    ),
]
Sets = Annotated[
    str | None,
    Option(metavar="|".join(choices.SET_NAMES), help="How the sets in --data are judged."),
]
ProgramFile = Annotated[
    Path | None,
    Option("--program", help="A program.json, or the folder of a report, in place of a search."),
]
Json = Annotated[bool, Option("--json", help="Print one JSON document instead of text.")]
Seed = Annotated[int, Option(min=0, max=2**62, help="Seed of everything random.")]
Device = Annotated[str, Option(help="A torch device, such as cpu or cuda.")]
ReportFolder = Annotated[
    Path | None, Option("--out", help="Folder for the report. Default: a new one under reports/.")
]
Overwrite = Annotated[
    bool, Option("--overwrite", help="Replace the report's files even among other work.")
]


_RESULT_STREAM: ContextVar[Any] = ContextVar("the real stdout")


@contextmanager
def quiet_stdout() -> Iterator[None]:
    """Every command runs in this. TransformerLens prints notices; stdout is for `show` alone."""
    _RESULT_STREAM.set(sys.stdout)
    with redirect_stdout(sys.stderr):
        yield


def check_data(data: Path | None, answers_at: str | None, sets: str | None) -> None:
    """Refuse a missing `--data`, and options on how to read it that are unknown or have no file."""
    if data is not None:
        choices.check_reading(answers_at, sets)
        files.check_readable(files.as_path(data))
    elif answers_at or sets:
        raise CircuitsError("--answers-at and --sets say how to read a file. Give it with --data.")


def locate(model: str, task_file: str | None) -> Path:
    """The model's folder or file. A missing `--task` is refused before anything is downloaded."""
    if task_file is not None:
        choices.check_task(task_file)
    return sources.locate_model(model)


def load(
    source: Path,
    device: str = "cpu",
    task_file: str | None = None,
    data: Path | None = None,
    answers_at: str | None = None,
    sets: str | None = None,
    check: Callable[[Any, Any], None] | None = None,
) -> tuple[Any, Any]:
    """The model and a task that has inputs: its own, or the rows of `data`.

    `check(model, inputs)` may refuse rows that have no answers, before the model gives its own.
    """
    from models.tasks.unknown import UnknownTask

    model, task = models.load(source, device, task_file)
    if data is not None:
        check_inputs = partial(check, model) if check else None
        return model, models.read_task(data, model, task, answers_at, sets, check=check_inputs)
    if isinstance(task, UnknownTask):
        task.refuse()
    return model, task


def load_program(path: Path) -> Any:
    """From its own file, or from a report's folder or `result.json`."""
    from circuits.program import Program
    from interp.report.folder import RESULT

    path = files.as_path(path)
    if path.suffix == ".py":
        raise CircuitsError(f"{path} has no sites. Give the program.json beside it.")
    if path.suffix == ".html":
        raise CircuitsError(f"{path} is a page. Give its folder, {path.parent}.")
    if path.is_dir():
        path /= "program.json" if (path / "program.json").exists() else RESULT
    content = files.read_json(path)
    if (tree := content.get("program") if "subject" in content else content) is None:
        raise CircuitsError(f"The report {path} has no program. `interp decompile` writes one.")
    with blaming(path):
        return Program.from_json(tree)


@contextmanager
def new_folder(out: Path) -> Iterator[Path]:
    """Hold an empty folder for a checkpoint, from before the work until it is saved."""
    from models.checkpoint import require_empty

    folder = files.as_path(out)
    with files.exclusive(folder):
        require_empty(folder)
        yield folder


@contextmanager
def report_folder(
    out: Path | None, name: str, subject: Mapping[str, Any], overwrite: bool
) -> Iterator[Path]:
    """Hold the folder for a report, from before the work until it is saved."""
    from interp.report import check_folder, default_folder

    folder = files.as_path(out) if out else default_folder(name, subject)
    with files.exclusive(folder):
        check_folder(folder, subject, overwrite)
        yield folder


def show(as_json: bool, content: Mapping[str, Any], text: str) -> None:
    """Print a command's result."""
    with redirect_stdout(_RESULT_STREAM.get()):
        print(json.dumps(content, allow_nan=False) if as_json else printable(text))


def show_model(as_json: bool, content: Mapping[str, Any], text: str, folder: Path | None) -> None:
    """Print a command's result, and where its model is."""
    where = f"Saved to {folder}" if folder else "The model is not saved."
    show(as_json, {**content, "out": str(folder) if folder else None}, f"{text}\n{where}")


def publish_model(
    save: Callable[[Path], object],
    folder: Path,
    as_json: bool,
    content: Mapping[str, Any],
    text: str,
) -> None:
    """Save a model, and print the result whether or not that succeeds."""
    try:
        files.save_result(save, folder)
    except files.NotSaved as failure:
        show_model(as_json, content, text, failure.folder)
        raise
    show_model(as_json, content, text, folder)


def publish(report: Any, folder: Path, overwrite: bool, as_json: bool) -> None:
    """Save a report, and print it whether or not that succeeds."""
    with redirect_stdout(_RESULT_STREAM.get()):  # Its tables are drawn to suit stdout's encoding.
        try:
            files.save_result(lambda place: report.save(place, overwrite), folder)
        except files.NotSaved:
            show(as_json, report.content, str(report))
            raise
        show(as_json, report.content, f"{report}\nReport: {folder / 'report.html'}")
