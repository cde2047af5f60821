"""The `interp` command."""

import io
import sys

from interp.shadowing import hidden


def main(arguments: list[str] | None = None) -> None:
    """Exit with 0 when the job is done, 1 for a `--strict` finding, and 2 for bad input."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        # As on stderr: a character that the encoding lacks must not cost the result.
        sys.stdout.reconfigure(errors="backslashreplace")
    problem = hidden()
    if problem is None:
        # Only now is it known that these imports run no user's `models.py` or `circuits.py`.
        from circuits import CircuitsError
        from circuits.runtime.terminal import printable
        from interp.commands.app import app

        try:
            app(arguments, prog_name="interp")
        except CircuitsError as error:
            problem = printable(str(error))
    print(f"error: {problem}", file=sys.stderr)
    sys.exit(2)
