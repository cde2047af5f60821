from typing import Annotated

from typer import Argument, Exit, Option

from circuits import CircuitsError
from interp.catalogue import STUDY_MODULES, check_study
from interp.commands import shared
from models import sources


def reproduce(
    study: Annotated[str, Argument(help=f"One of {', '.join(STUDY_MODULES)}.")],
    model: Annotated[str | None, Option(help="Measure this model instead of the study's.")] = None,
    train: Annotated[
        bool, Option("--train", help="Retrain positional-attention's models.")
    ] = False,
    preset: Annotated[str | None, Option(help="For --train: quick (default) or paper.")] = None,
    only: Annotated[list[str] | None, Option(help="For --train: a task, such as sum.")] = None,
    out: shared.ReportFolder = None,
    seed: shared.Seed = 0,
    device: shared.Device = "cpu",
    strict: Annotated[bool, Option("--strict", help="Exit with 1 if a claim fails.")] = False,
    overwrite: shared.Overwrite = False,
    as_json: shared.Json = False,
) -> None:
    """Measure a paper's claims, and print each as published, measured and verdict."""
    if (preset or only) and not train:
        raise CircuitsError("--preset and --only go with --train.")
    check_study(study)
    if model and not train:  # With --train it is the folder to fill.
        sources.find(model)

    from interp import studies

    chosen = (preset or "quick") if train else None
    prepared = studies.prepare(
        study, studies.Request(model, seed, device, chosen, tuple(only or ()))
    )
    with shared.report_folder(out, study, prepared.subject, overwrite) as folder:
        report = studies.report(prepared)
        shared.publish(report, folder, overwrite, as_json)
    if strict and any(claim["verdict"] == "fails" for claim in report["claims"]):
        raise Exit(1)
