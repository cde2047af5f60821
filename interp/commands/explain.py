from typing import Annotated

from typer import Option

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
) -> None:
    """Find which head does what, test it by ablation, and write a report."""
    import interp.explain
    import models
    from interp.report import check_folder, default_folder
    from models.loading import locate

    with shared.quiet_stdout():
        source = locate(model)
        loaded, task = models.load(source, device, task_file)
        subject = interp.explain.subject(loaded, samples, seed)
        folder = out or default_folder(model, subject)
        check_folder(folder, subject, overwrite)
        report = interp.explain.explain(loaded, task, model, samples, seed, models.about(source))
    shared.publish(report, folder, overwrite, as_json)
