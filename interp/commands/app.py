"""The commands, gathered."""

import typer

from interp.commands.circuit import circuit
from interp.commands.compile import compile
from interp.commands.decompile import decompile
from interp.commands.explain import explain
from interp.commands.predict import predict
from interp.commands.repair import repair
from interp.commands.reproduce import reproduce
from interp.commands.shared import quiet_stdout
from interp.commands.sweep import sweep
from interp.commands.track import track
from interp.commands.train import train
from interp.commands.verify import verify

app = typer.Typer(
    help="Reverse-engineer small transformers: from weights to a tested explanation.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
COMMANDS = (
    explain,
    circuit,
    decompile,
    track,
    verify,
    repair,
    reproduce,
    predict,
    train,
    compile,
    sweep,
)
for command in COMMANDS:
    # An input to predict may start with a minus sign.
    settings = {"ignore_unknown_options": command is predict}
    app.command(context_settings=settings)(quiet_stdout()(command))
