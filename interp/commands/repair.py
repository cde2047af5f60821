from pathlib import Path
from typing import Annotated

from typer import Exit, Option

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
    import models
    from models.checkpoint import require_empty

    with shared.quiet_stdout():
        loaded, task = models.load(model, task=task_file)
        require_empty(out)
        done = models.repair(loaded, task, rounds, seed)
        record = {"seed": seed, "wrong_by_round": done.wrong}
        models.save(done.model, task, out, {"repair": record, "before": models.about(model)})
    history = ", ".join(f"{n:,}" for n in done.wrong)
    shared.show(
        as_json,
        done.verification.to_json() | {"wrong_by_round": done.wrong, "out": str(out)},
        f"Wrong by round: {history}.\n{done.verification}\nSaved to {out}",
    )
    if strict and done.verification.wrong:
        raise Exit(1)
