"""Progress of long work, on stderr: a bar for a person, and plain lines for a log."""

import sys
from typing import Any

from tqdm import tqdm

from circuits.runtime.terminal import printable

_LONGEST_SILENCE = 60  # seconds between lines of a log
_WORTH_ANNOUNCING = 10  # seconds


class _Lines(tqdm):
    """Writes whole lines, ever more rarely, and never moves the cursor."""

    def display(self, msg: str | None = None, pos: int | None = None) -> bool:
        if msg is None:  # Otherwise tqdm is erasing its bar.
            print(self, file=sys.stderr, flush=True)
            self.mininterval: float = min(2 * self.mininterval, _LONGEST_SILENCE)
        return False

    def clear(self, nolock: bool = False) -> None:
        pass


def progress(description: str, total: int, show: bool = True, **options: Any) -> tqdm:
    """A bar that appears only once the work has lasted two seconds.

    >>> with progress("count", 3) as bar:
    ...     _ = bar.update(3)
    """
    # A notebook is no terminal, but redraws a line as one does.
    redraws = sys.stderr.isatty() or type(sys.stderr).__module__.startswith("ipykernel")
    if not redraws:
        options = {"ncols": 0} | options  # the figures without the bar
    return (tqdm if redraws else _Lines)(
        desc=printable(description, keep=""),
        total=total,
        disable=not show,
        delay=2,
        mininterval=1,
        leave=False,
        **options,
    )


def notice(text: str) -> None:
    """Tell the user something on stderr, without breaking a bar."""
    tqdm.write(printable(text, keep=""), file=sys.stderr)


def announce(work: str, seconds: float) -> None:
    """Say how long some work will take, if that is long."""
    if seconds >= _WORTH_ANNOUNCING:
        duration = f"{seconds:.0f} s" if seconds < 120 else f"{seconds / 60:.0f} minutes"
        notice(f"{work} takes roughly {duration} here.")
