"""Fetch a model's configuration and weights, and nothing else, from the Hugging Face Hub."""

from pathlib import Path

from circuits.errors import CircuitsError
from circuits.files import read_json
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

    config = fetch(checkpoint.CONFIG)
    layout = puzzle if puzzle.recognises(read_json(config)) else checkpoint
    # A snapshot's folder is named after its commit, so both files come from the same one.
    return fetch(layout.WEIGHTS, revision=config.parent.name).parent


def _status(error: BaseException | None) -> int | None:
    if error is None:
        return None
    return getattr(getattr(error, "response", None), "status_code", None) or _status(
        error.__cause__
    )
