"""Fetch a model's configuration, weights and names, and no code, from the Hugging Face Hub."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

from circuits.errors import CircuitsError
from circuits.files import read_json
from circuits.progress import notice
from models import checkpoint, foreign, huggingface, names, puzzle
from models.huggingface import original, tokenizer

_NAMES = (
    *tokenizer.TOKENIZERS,
    *names.FILES,
    "special_tokens_map.json",
    "added_tokens.json",
)


class _Absent(CircuitsError):
    """The Hub, or offline its cache, has no such file."""


def download(repository: str) -> Path:
    """The model's folder in the Hub's cache. A cached copy serves when the Hub is unreachable."""
    from huggingface_hub import get_hf_file_metadata, hf_hub_download, hf_hub_url

    # The client's errors depend on its version and transport, hence the broad handlers.
    try:
        get_hf_file_metadata(hf_hub_url(repository, checkpoint.CONFIG))
        offline = False
    except Exception as error:  # Asking once spares half a minute of retries.
        offline = _status(error) is None

    def fetch(filename: str, revision: str | None = None) -> Path:
        try:
            return Path(
                hf_hub_download(repository, filename, revision=revision, local_files_only=offline)
            )
        except Exception as error:
            cause = "it is unreachable, and there is no cached copy"
            if not offline:
                cause = f"it answered {_status(error) or type(error).__name__}"
            raise (_Absent if offline or _status(error) in (403, 404) else CircuitsError)(
                f"There is no folder {repository}, and its {filename} could not be fetched from "
                f"the Hugging Face Hub: {cause}. Check the id and the connection, or give a folder."
            ) from None

    adapter = None
    try:
        config = fetch(checkpoint.CONFIG)
    except CircuitsError:
        if offline and (whole := _newest_whole(repository)):
            return whole
        with suppress(CircuitsError):
            adapter = fetch("adapter_config.json").parent
        if adapter:
            foreign.refuse_files(adapter, checkpoint.CONFIG)
        raise
    theirs = huggingface.recognises(settings := read_json(config))
    if theirs:  # What would be refused is not downloaded.
        foreign.require_causal(repository, settings)
        with original.quiet():
            original.settings(config.parent, settings)
    try:
        # A snapshot's folder is named after its commit, so all files come from the same one.
        same = partial(fetch, revision=config.parent.name)
        for shard in _shards(_first(same, _weights_names(config))):
            same(shard)
        for name in _NAMES if theirs else ():
            with suppress(_Absent):
                same(name)
        return config.parent
    except CircuitsError:
        if whole := _newest_whole(repository):
            return whole
        raise


def _weights_names(config: Path) -> tuple[str, ...]:
    settings = read_json(config)
    if huggingface.recognises(settings):
        return original.WEIGHTS
    return (puzzle.WEIGHTS if puzzle.recognises(settings) else checkpoint.WEIGHTS,)


def _first(fetch: Callable[[str], Path], choices: tuple[str, ...]) -> Path:
    absent = []
    for name in choices:
        try:
            return fetch(name)
        except _Absent as error:
            absent.append(error)
    raise absent[0]


def _shards(weights: Path) -> list[str]:
    """The files that an index names; none for a file of weights."""
    listed = read_json(weights).get("weight_map", {}) if weights.suffix == ".json" else {}
    return sorted({Path(name).name for name in listed.values()})


def _is_whole(config: Path) -> bool:
    return any(
        weights.exists() and all(config.with_name(name).exists() for name in _shards(weights))
        for weights in map(config.with_name, _weights_names(config))
    )


def _newest_whole(repository: str) -> Path | None:
    """The cached commit with its weights that was fetched last. The user is told which it is."""
    from huggingface_hub import constants

    cache = Path(constants.HF_HUB_CACHE) / f"models--{repository.replace('/', '--')}"
    whole = [
        config.parent
        for config in cache.glob(f"snapshots/*/{checkpoint.CONFIG}")
        if config.exists() and _is_whole(config)
    ]
    if not whole:
        return None
    newest = max(whole, key=lambda folder: folder.stat().st_mtime_ns)
    notice(f"Cannot fetch the latest {repository}; using the cached commit {newest.name[:7]}.")
    return newest


def _status(error: BaseException | None) -> int | None:
    if error is None:
        return None
    return getattr(getattr(error, "response", None), "status_code", None) or _status(
        error.__cause__
    )
