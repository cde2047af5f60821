import os
import re
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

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
) -> None:
    """Compile a counting program into a transformer whose circuit is known."""
    from circuits import CircuitsError, files
    from models import logic
    from models.checkpoint import require_empty

    with shared.quiet_stdout():
        require_empty(out)
        # No program is a bare name with a dot or a slash. Path.exists raises on long text.
        like_path = re.fullmatch(r"[\w~:\\./ -]{1,4096}", program) and re.search(r"[./\\]", program)
        is_file = os.path.isfile(program) or (like_path and "//" not in program)  # noqa: PTH113
        text = files.read_text(Path(program)) if is_file else program
        try:
            parsed = logic.parse(text)
        except CircuitsError as error:
            raise CircuitsError(f"{program}: {error}" if text != program else str(error)) from None
        built = logic.compile(parsed, alphabet, max_length, normalised=normalised, dtype=dtype)
        built.save(out)
    cfg = built.model.cfg
    results = {"layers": cfg.n_layers, "d_model": cfg.d_model, "depth": parsed.depth}
    results |= {
        "dtype": str(cfg.dtype).removeprefix("torch."),
        "heads": built.heads,
        "out": str(out),
    }
    heads = "".join(f"{head} counts {what}\n" for head, what in built.heads.items())
    shared.show(as_json, results, f"{built}\n{heads}Saved to {out}")
