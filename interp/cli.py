"""The `interp` command. Commands import torch only when they run, so that help is instant."""

import io
import sys

import typer

from interp.commands.circuit import circuit
from interp.commands.compile import compile
from interp.commands.decompile import decompile
from interp.commands.explain import explain
from interp.commands.predict import predict
from interp.commands.repair import repair
from interp.commands.reproduce import reproduce
from interp.commands.sweep import sweep
from interp.commands.train import train
from interp.commands.verify import verify
from interp.shadowing import hidden

app = typer.Typer(
    help="Reverse-engineer small transformers: from weights to a tested explanation.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
_COMMANDS = explain, circuit, decompile, verify, repair, reproduce, predict, train, compile, sweep
for command in _COMMANDS:
    # An input to predict may start with a minus sign.
    app.command(context_settings={"ignore_unknown_options": command is predict})(command)


def main(arguments: list[str] | None = None) -> None:
    """Exit with 0 when the job is done, 1 for a `--strict` finding, and 2 for bad input."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        # As on stderr: a character that the encoding lacks must not cost the result.
        sys.stdout.reconfigure(errors="backslashreplace")
    problem = hidden()
    if problem is None:
        try:
            app(arguments, prog_name="interp")
        except ValueError as error:
            from circuits import CircuitsError
            from circuits.runtime.terminal import printable

            if not isinstance(error, CircuitsError):
                raise
            problem = printable(str(error))
    print(f"error: {problem}", file=sys.stderr)
    sys.exit(2)
