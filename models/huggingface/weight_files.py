"""Which files of a Hugging Face folder hold the weights."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from circuits.errors import CircuitsError
from circuits.files import read_json
from circuits.runtime.progress import notice
from models import foreign

_INDEX = ".index.json"
_WHOLE = ("model.safetensors", "pytorch_model.bin")


def choices(config: Mapping[str, Any]) -> tuple[str, ...]:
    """The names that the weights or their index may have, in Hugging Face's order of choice."""
    if own := config.get("transformers_weights"):
        return (Path(str(own)).name,)
    return tuple(name + ending for name in _WHOLE for ending in ("", _INDEX))


def shards(weights: Path) -> list[str]:
    """The files that an index names; none for a file of weights."""
    if not weights.name.endswith(_INDEX):
        return []
    listed = read_json(weights).get("weight_map")
    if not isinstance(listed, dict) or not listed:
        raise CircuitsError(f"{weights} has no weight_map. Copy or save the model again.")
    return sorted({Path(str(name)).name for name in listed.values()})


def check(folder: Path, config: Mapping[str, Any]) -> None:
    """Refuse a folder whose weights are not all there, or are there twice."""
    present = [folder / name for name in choices(config) if (folder / name).exists()]
    if not present:
        if loose := sorted(folder.glob("*-[0-9]*-of-[0-9]*.*")):
            listing = f"{loose[0].name.rsplit('-', 3)[0]}{loose[0].suffix}{_INDEX}"
            raise CircuitsError(
                f"{folder} holds shards of weights, such as {loose[0].name}, but not their index, "
                f"{listing}. Copy it from where the shards came, or save the model again."
            )
        foreign.refuse_files(folder, " or ".join(choices(config)[::2]))
    weights = present[0]
    if (index := weights.with_name(weights.name + _INDEX)).exists():
        raise CircuitsError(
            f"{folder} holds two sets of weights: {weights.name}, and the shards that "
            f"{index.name} lists. One is left from an earlier save: remove it."
        )
    used = [weights.name, *shards(weights)]
    if lacking := [name for name in used if not (folder / name).exists()]:
        raise CircuitsError(
            f"{folder}: {lacking[0]} is missing, a shard that {weights.name} lists. Copy it too."
        )
    stored = [path.name for path in foreign.weight_files(folder)]
    if unread := [n for n in stored if n not in used and not n.startswith(foreign.TRAINING_STATE)]:
        notice(f"The weights in {folder} are read from {weights.name}, and not from {unread[0]}.")
