import os
import re
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from circuits import files
from circuits.errors import blaming
from interp.commands import shared


def compile(
    program: Annotated[str, Argument(help="A file, or the program's text.")],
    alphabet: Annotated[str, Option(help="The symbols: ab, or open,close.")],
    out: Annotated[Path, Option(help="A new folder for the checkpoint.")],
    max_length: Annotated[int, Option(help="The longest word.")] = 1000,
    normalised: Annotated[
        bool, Option("--normalised", "--normalized", help="Weights that do not depend on length.")
    ] = False,
    dtype: Annotated[
        str | None, Option(help="Default: float32 if it is enough, else float64.")
    ] = None,
    as_json: shared.Json = False,
    post_norm: Annotated[
        bool, Option("--post-norm", help="The paper's own wiring, LayerNorm(x + f(x)).")
    ] = False,
) -> None:
    """Compile a counting program into a transformer whose circuit is known."""
    text = _read(program)

    from models import logic

    with shared.new_folder(out) as folder:
        with nullcontext() if text is None else blaming(program):
            parsed = logic.parse(program if text is None else text)
        built = logic.compile(
            parsed,
            alphabet,
            max_length,
            normalised=normalised,
            post_norm=post_norm,
            dtype=dtype,
        )
        cfg = built.model.cfg
        results = {
            "layers": cfg.n_layers,
            "d_model": cfg.d_model,
            "depth": parsed.depth,
            "dtype": built.dtype,
            "heads": built.heads,
        }
        heads = [f"{head} counts {what}" for head, what in built.heads.items()]
        shared.publish_model(built.save, folder, as_json, results, "\n".join([str(built), *heads]))


def _read(program: str) -> str | None:
    """The text of the file that `program` names, or None if it is itself a program."""
    # No program is a bare name with a dot or a slash. Path.exists raises on long text.
    like_path = re.fullmatch(r"[\w~:\\./ -]{1,4096}", program) and re.search(r"[./\\]", program)
    path = files.as_path(program)
    is_file = os.path.isfile(path) or (like_path and "//" not in program)  # noqa: PTH113
    return files.read_text(path) if is_file else None
