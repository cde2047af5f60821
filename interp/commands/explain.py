from typing import Annotated

from typer import Option

import models
from interp.commands import shared


def explain(
    model: shared.Model = "bundled:unique-count",
    task_file: shared.TaskFile = None,
    out: shared.ReportFolder = None,
    samples: Annotated[int, Option(min=500, max=10**6, help="Inputs for each test.")] = 10_000,
    seed: shared.Seed = 0,
    device: shared.Device = "cpu",
    overwrite: shared.Overwrite = False,
    as_json: shared.Json = False,
    data: shared.DataFile = None,
    answers_at: shared.AnswersAt = None,
    sets: shared.Sets = None,
) -> None:
    """Find which head does what, test it by ablation, and write a report."""
    shared.check_data(data, answers_at, sets)
    source = shared.locate(model, task_file)

    import interp.explain
    from interp.explain.budget import check_data

    loaded, task = shared.load(source, device, task_file, data, answers_at, sets, check_data)
    subject = interp.explain.subject(loaded, samples, seed, task)
    with shared.report_folder(out, model, subject, overwrite) as folder:
        report = interp.explain.explain(loaded, task, model, samples, seed, models.about(source))
        shared.publish(report, folder, overwrite, as_json)
