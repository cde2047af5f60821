"""Progress bars for long work."""

from typing import Any

from tqdm import tqdm


def progress(description: str, total: int, show: bool = True, **options: Any) -> tqdm:
    """A bar on stderr that appears only once the work has lasted two seconds."""
    return tqdm(
        desc=description,
        total=total,
        disable=not show,
        delay=2,
        mininterval=1,
        leave=False,
        **options,
    )
