from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from circuits.runtime.choices import MINUTES, check_minutes
from interp.commands import shared
from models import choices, series


def track(
    folder: Annotated[Path, Argument(help="Holds checkpoint-N folders, or numbered state dicts.")],
    data: shared.DataFile = None,
    out: shared.ReportFolder = None,
    program: shared.ProgramFile = None,
    minutes: Annotated[
        float, Option(help="The most that the search for a program takes.")
    ] = MINUTES,
    task_file: shared.TaskFile = None,
    seed: shared.Seed = 0,
    device: shared.Device = "cpu",
    overwrite: shared.Overwrite = False,
    as_json: shared.Json = False,
    answers_at: shared.AnswersAt = None,
    sets: shared.Sets = None,
) -> None:
    """Show when, in a run's checkpoints, each variable of the last one's program arrives."""
    check_minutes(minutes)
    shared.check_data(data, answers_at, sets)
    if task_file is not None:
        choices.check_task(task_file)
    series.require_folder(folder)

    import interp.track
    from interp.track.series import Series

    given = None if program is None else shared.load_program(program)
    run = Series.open(folder, data, task_file, device, answers_at, sets)
    subject = interp.track.subject(run, given, seed)
    with shared.report_folder(out, str(folder), subject, overwrite) as place:
        report = interp.track.follow(run, given, minutes, seed)
        shared.publish(report, place, overwrite, as_json)
