from typing import Annotated

from typer import Option

import models
from circuits.runtime.choices import EXPLAIN_MINUTES, check_minutes
from interp.commands import shared


def explain(
    model: shared.Model = "bundled:unique-count",
    task_file: shared.TaskFile = None,
    out: shared.ReportFolder = None,
    minutes: Annotated[
        float, Option(help="The most that the search for a program takes; 0 leaves it out.")
    ] = EXPLAIN_MINUTES,
    samples: Annotated[int, Option(min=500, max=10**6, help="Inputs for each test.")] = 10_000,
    seed: shared.Seed = 0,
    device: shared.Device = "cpu",
    overwrite: shared.Overwrite = False,
    as_json: shared.Json = False,
    data: shared.DataFile = None,
    answers_at: shared.AnswersAt = None,
    sets: shared.Sets = None,
) -> None:
    """Say how the model works, test that, and write a report."""
    check_minutes(minutes, optional=True)
    shared.check_data(data, answers_at, sets)
    source = shared.locate(model, task_file)

    import interp.explain
    from interp.explain.budget import check_data

    loaded, task = shared.load(source, device, task_file, data, answers_at, sets, check_data)
    subject = interp.explain.subject(loaded, samples, seed, task)
    with shared.report_folder(out, model, subject, overwrite) as folder:
        about = models.about(source)
        report = interp.explain.explain(loaded, task, model, samples, seed, about, minutes)
        shared.publish(report, folder, overwrite, as_json)
