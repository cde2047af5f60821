"""Where a model is. Without torch, so that a slip is refused at once."""

import re
from pathlib import Path

from circuits import files
from circuits.errors import CircuitsError
from models import foreign, hub
from models.foreign import CONFIG

_BUNDLED = Path(__file__).parent / "bundled"


def bundled() -> list[str]:
    """The names of the models that ship with the package.

    >>> "unique-count" in bundled()
    True
    """
    return sorted(path.parent.name for path in _BUNDLED.glob(f"*/{CONFIG}"))


def find(source: files.PathLike) -> Path | None:
    """The folder of a bundled name or a path, or a weight file itself. None for a Hub id."""
    path, name = files.as_path(source), source if isinstance(source, str) else ""
    if name.removeprefix("bundled:") in bundled():
        if (path / CONFIG).exists():
            raise CircuitsError(
                f"{name} is both a bundled model and a folder here. "
                f"Write ./{name} or bundled:{name}."
            )
        return _BUNDLED / name.removeprefix("bundled:")
    if path.is_dir() or foreign.is_weight_file(path):
        return path
    if path.exists():
        foreign.refuse_file(path)
    # With runs/ on disk, runs/typo is a mistyped folder, and is not sent to the Hub.
    if re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", name) and not path.parent.is_dir():
        return None
    raise CircuitsError(
        f"No model {str(source)!r}: there is no such folder, and the bundled models are "
        f"{', '.join(bundled())}. A Hub id looks like owner/name."
    )


def locate(source: files.PathLike) -> Path:
    """Like `find`, and a Hub id is downloaded."""
    return find(source) or hub.download(str(source))


def locate_model(source: files.PathLike) -> Path:
    """Like `locate`, and a folder that has neither a configuration nor weights is refused."""
    path = locate(source)
    folder = folder_of(path)
    has_no_model = (folder / foreign.ADAPTER).exists() or not foreign.weight_files(folder)
    if has_no_model and not (folder / CONFIG).exists():
        foreign.refuse_files(folder, CONFIG)
    return path


def folder_of(path: Path) -> Path:
    return path if path.is_dir() else path.parent
