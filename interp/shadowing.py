"""`models` is a common name, so say so plainly when someone else's hides ours."""

import importlib.util
import sys
from pathlib import Path


def hidden() -> str | None:
    """A message naming the path that hides one of our packages, if any does."""
    for name in ("circuits", "models"):
        ours = Path(__file__).resolve().parent.parent / name / "__init__.py"
        spec = importlib.util.find_spec(name)
        if spec and (spec.origin is None or Path(spec.origin).resolve() != ours):
            culprit = spec.origin or next(iter(spec.submodule_search_locations or [name]))
            culprit = culprit if culprit.isprintable() else repr(culprit)
            return (
                f"{culprit} hides the `{name}` package of interp-circuits. Rename it, or run "
                "from another folder and keep its folder off PYTHONPATH."
            )
    return None


def check_packages() -> None:
    """Refuse an import. The command line reports the same later, without a traceback."""
    command_line = sys.argv[:1] == ["-m"] or Path((sys.argv or [""])[0]).stem == "interp"
    if not command_line and (message := hidden()):
        raise ImportError(message)
