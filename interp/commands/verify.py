from typing import Annotated, Any

from typer import Exit, Option

import circuits
from interp.commands import shared

Symbols = Annotated[str, Option(rich_help_panel="Check only inputs…", show_default=False)]
_PROGRESS = ".partial-verify.json"


def verify(
    model: shared.Model,
    task_file: shared.TaskFile = None,
    containing: Symbols = "",
    without: Symbols = "",
    ablate: Annotated[
        list[str] | None, Option(help="A head to ablate at the answer position; may be repeated.")
    ] = None,
    mean_without: Annotated[
        str | None, Option(help="Ablate to the mean over inputs without these symbols, not zero.")
    ] = None,
    search: Annotated[bool, Option("--search", help="Search instead of checking all.")] = False,
    out: shared.ReportFolder = None,
    seed: shared.Seed = 0,
    strict: Annotated[bool, Option("--strict", help="Exit with 1 if an input is wrong.")] = False,
    overwrite: shared.Overwrite = False,
    as_json: shared.Json = False,
    data: shared.DataFile = None,
    answers_at: shared.AnswersAt = None,
    sets: shared.Sets = None,
) -> None:
    """Count the wrong answers over every input, or the rows of --data. A long check resumes."""
    if search and data:
        raise circuits.CircuitsError("--search needs a task: a file has only its rows to check.")
    shared.check_data(data, answers_at, sets)
    source = shared.locate(model, task_file)

    from interp.report import fingerprint
    from interp.report.folder import inputs_subject
    from interp.report.verification import verification_report
    from models.datafile import check_rows

    loaded, task = shared.load(source, "cpu", task_file, data, answers_at, sets)
    edits = _ablations(task, ablate or [], mean_without, seed)
    chosen: dict[str, Any] = {"containing": containing, "without": without}
    subject = {"command": "verify", "weights": fingerprint(loaded), **chosen}
    subject |= {"interventions": [*map(repr, edits)], "search": seed if search else None}
    subject |= inputs_subject(task)
    with shared.report_folder(out, model, subject, overwrite) as folder:
        progress = folder / _PROGRESS
        found: circuits.verify.Verification
        if data:
            found = check_rows(loaded, task, *edits, **chosen)
        elif search:
            found = circuits.verify.search(loaded, task, *edits, **chosen, seed=seed)
        else:
            found = circuits.verify.exhaustive(
                loaded, task, *edits, **chosen, resume=progress, keep_progress=True
            )
        shared.publish(verification_report(found, model, subject), folder, overwrite, as_json)
        if not search:
            progress.unlink(missing_ok=True)  # Only now is the count safe without it.
    if strict and (found.wrong or found.counterexamples):
        raise Exit(1)


def _ablations(task: Any, heads: list[str], mean_without: str | None, seed: int) -> list[Any]:
    from circuits import CircuitsError, ablate, where

    if mean_without is None:
        return [ablate.zero(heads, where.ANSWER)] if heads else []
    if not heads:
        raise CircuitsError("--mean-without needs a head to --ablate.")
    excluded = task.vocab.split(mean_without)
    if not excluded:
        raise CircuitsError("--mean-without needs at least one symbol.")
    if strays := [name for name in excluded if name not in task.vocab.symbols]:
        raise CircuitsError(f"{strays[0]} is not a symbol, so cannot choose inputs.")
    rest = [symbol for symbol in task.vocab.symbols if symbol not in excluded]
    return [ablate.mean(heads, task.sample(10_000, seed, symbols=rest), where.ANSWER)]
