import time
from typing import Annotated

from typer import Option

import models
from circuits.runtime.choices import MINUTES, check_minutes
from interp.commands import shared


def decompile(
    model: shared.Model,
    data: shared.DataFile = None,
    out: shared.ReportFolder = None,
    minutes: Annotated[float, Option(help="End the whole command within this time.")] = MINUTES,
    task_file: shared.TaskFile = None,
    seed: shared.Seed = 0,
    device: shared.Device = "cpu",
    overwrite: shared.Overwrite = False,
    as_json: shared.Json = False,
    answers_at: shared.AnswersAt = None,
    sets: shared.Sets = None,
) -> None:
    """Write the model's algorithm as a Python program, and test that it really works that way."""
    started = time.monotonic()
    check_minutes(minutes)
    shared.check_data(data, answers_at, sets)
    source = shared.locate(model, task_file)

    import interp.decompile
    from circuits.program.decompiler import check_size

    loaded, task = shared.load(source, device, task_file, data, answers_at, sets, check_size)
    subject = interp.decompile.subject(loaded, task, seed)
    with shared.report_folder(out, model, subject, overwrite) as folder:
        interp.decompile.check_replaceable(folder, minutes, overwrite)
        about = models.about(source)
        report = interp.decompile.decompile(
            loaded, task, model, minutes, seed, about, started=started
        )
        shared.publish(report, folder, overwrite, as_json)
