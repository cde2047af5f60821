from pathlib import Path
from typing import Annotated

from typer import Exit, Option

import models
from interp.commands import shared


def repair(
    model: shared.Model,
    out: Annotated[Path, Option(help="A new folder for the repaired checkpoint.")],
    task_file: shared.TaskFile = None,
    rounds: Annotated[int, Option(help="The most rounds of fine-tuning and verifying.")] = 8,
    seed: shared.Seed = 0,
    strict: Annotated[bool, Option("--strict", help="Exit with 1 if any remain.")] = False,
    as_json: shared.Json = False,
) -> None:
    """Fine-tune on counterexamples and verify again, until no input is wrong."""
    source = shared.locate(model, task_file)

    from models.architectures import architecture_of

    loaded, task = shared.load(source, task_file=task_file)
    architecture_of(loaded)  # What cannot be saved is refused before the work.
    before = models.about(source)
    with shared.new_folder(out) as folder:
        done = models.repair(loaded, task, rounds, seed)
        about = {"repair": {"seed": seed, "wrong_by_round": done.wrong}, "before": before}
        history = ", ".join(f"{n:,}" for n in done.wrong)
        shared.publish_model(
            lambda place: models.save(done.model, task, place, about),
            folder,
            as_json,
            done.verification.to_json() | {"wrong_by_round": done.wrong},
            f"Wrong by round: {history}.\n{done.verification}",
        )
    if strict and done.verification.wrong:
        raise Exit(1)
