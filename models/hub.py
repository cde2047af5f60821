"""Fetch a model's configuration and weights, and nothing else, from the Hugging Face Hub."""

from pathlib import Path

from circuits.errors import CircuitsError
from circuits.files import read_json
from circuits.progress import notice
from models import checkpoint, puzzle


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
            raise CircuitsError(
                f"There is no folder {repository}, and its {filename} could not be fetched from "
                f"the Hugging Face Hub: {cause}. Check the id and the connection, or give a folder."
            ) from None

    try:
        config = fetch(checkpoint.CONFIG)
    except CircuitsError:
        if offline and (whole := _newest_whole(repository)):
            return whole
        raise
    try:
        # A snapshot's folder is named after its commit, so both files come from the same one.
        return fetch(_weights_name(config), revision=config.parent.name).parent
    except CircuitsError:
        if whole := _newest_whole(repository):
            return whole
        raise


def _weights_name(config: Path) -> str:
    return puzzle.WEIGHTS if puzzle.recognises(read_json(config)) else checkpoint.WEIGHTS


def _newest_whole(repository: str) -> Path | None:
    """The cached commit with both files that was fetched last. The user is told which it is."""
    from huggingface_hub import constants

    cache = Path(constants.HF_HUB_CACHE) / f"models--{repository.replace('/', '--')}"
    whole = [
        config.parent
        for config in cache.glob(f"snapshots/*/{checkpoint.CONFIG}")
        if config.exists() and config.with_name(_weights_name(config)).exists()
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
