from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from circuits.files import NotSaved
from interp.commands import shared
from models.choices import TASK_NAMES, check_task

Size = Annotated[int | None, Option(rich_help_panel="Task and architecture")]
Count = Annotated[int | None, Option(rich_help_panel="Recipe")]
Rate = Annotated[float | None, Option(rich_help_panel="Recipe")]


def train(
    task: Annotated[str, Argument(help=f"A .py file, or one of {', '.join(TASK_NAMES)}.")],
    out: Annotated[Path, Option(help="A new folder for the checkpoint.")],
    seed: shared.Seed = 0,
    symbols: Size = None,
    length: Size = None,
    layers: Size = None,
    heads: Size = None,
    d_model: Size = None,
    d_head: Size = None,
    d_mlp: Size = None,
    layer_norm: Annotated[bool, Option("--layer-norm", help="Add LayerNorm.")] = False,
    positions: Annotated[bool | None, Option(help="Learn positional embeddings.")] = None,
    mixer: Annotated[
        str | None, Option(help="For histogram: lin, dot or bos, and +sftm for a softmax.")
    ] = None,
    variant: Annotated[
        str | None, Option(help="For lists and prices: positional, standard, …")
    ] = None,
    codes: Annotated[
        str | None, Option(help="Their position codes: one-hot, binary, sinusoidal.")
    ] = None,
    variable: Annotated[bool | None, Option("--variable", help="Lists of every length.")] = None,
    steps: Count = None,
    batch_size: Count = None,
    learning_rate: Rate = None,
    weight_decay: Rate = None,
    attempts: Count = None,
    checkpoint_every: Annotated[int, Option(help="Steps between checkpoints.")] = 1000,
    keep_every: Annotated[
        int | None, Option(help="Keep the model every so many steps, for `interp track`.")
    ] = None,
    resume: Annotated[
        bool, Option("--resume", help="Go on with the unfinished run in --out.")
    ] = False,
    device: shared.Device = "cpu",
    as_json: shared.Json = False,
) -> None:
    """Train a model and save it. Options left out take the task's defaults."""
    check_task(task)

    from models.tasks import find_task
    from models.training import setup, train
    from models.training.loop import one_attempt

    chosen, architecture, recipe = setup(
        find_task(task),
        _given(n_symbols=symbols, length=length, variable=variable),
        _given(
            n_layers=layers,
            n_heads=heads,
            d_model=d_model,
            d_head=d_head,
            d_mlp=d_mlp,
            mixer=mixer,
            normalization="LN" if layer_norm else None,
            positions=positions,
            variant=variant,
            codes=codes,
        ),
        one_attempt(keep_every)
        | _given(
            steps=steps,
            batch_size=batch_size,
            learning_rate=learning_rate,
            weight_decay=weight_decay,
            attempts=attempts,
        ),
    )
    try:
        done = train(
            chosen,
            out,
            seed,
            recipe,
            architecture,
            resume=resume,
            checkpoint_every=checkpoint_every,
            keep_every=keep_every,
            device=device,
        )
    except NotSaved as failure:
        _show(failure.result, failure.folder, as_json)
        raise
    _show(done, out, as_json)


def _show(done: Any, folder: Path | None, as_json: bool) -> None:
    from circuits.table import describe_method, number

    content = {"accuracy": done.accuracy, "steps": done.steps, "method": done.method, **done.scores}
    lines = [
        f"Accuracy {number(done.accuracy, 4)} after {done.steps:,} steps "
        f"({describe_method(done.method)}).",
        *(f"{name}: {value:.3g}" for name, value in done.scores.items()),
    ]
    shared.show_model(as_json, content, "\n".join(lines), folder)


def _given(**options: Any) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}
