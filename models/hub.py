"""Fetch a model's configuration, weights and names, and no code, from the Hugging Face Hub.

What needs torch is imported only once a configuration is at hand, so a wrong id is refused first.
"""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from circuits.errors import CircuitsError, cause
from circuits.files import read_json
from circuits.runtime.progress import notice
from models import foreign
from models.foreign import CONFIG


class _Absent(CircuitsError):
    """The Hub has no such file, or, offline, its cache has none."""


@dataclass(frozen=True)
class _Repository:
    """A model on the Hub. When `offline`, only the cache is asked."""

    name: str
    offline: bool

    @classmethod
    def reach(cls, name: str) -> "_Repository":
        """Asking once whether the Hub answers spares half a minute of retries."""
        from huggingface_hub import errors, get_hf_file_metadata, hf_hub_url

        try:
            get_hf_file_metadata(hf_hub_url(name, CONFIG))
        except errors.HFValidationError as error:
            raise CircuitsError(
                f"There is no folder {name}, and it is no valid Hugging Face Hub id: {error}"
            ) from None
        except Exception as error:  # The client's errors depend on its version and transport.
            return cls(name, offline=_answer(error) is None)
        return cls(name, offline=False)

    def fetch(self, filename: str, commit: str | None = None) -> Path:
        from huggingface_hub import hf_hub_download

        try:
            return Path(
                hf_hub_download(self.name, filename, revision=commit, local_files_only=self.offline)
            )
        except Exception as error:
            absent = self.offline or _is_no_such_file(error)
            raise (_Absent if absent else CircuitsError)(
                f"There is no folder {self.name}, and its {filename} could not be fetched from "
                f"the Hugging Face Hub: {self._reason(error)}"
            ) from None

    def is_known_absent(self, filename: str, commit: str) -> bool:
        """Whether the cache remembers the Hub's answer that the commit has no such file."""
        from huggingface_hub import _CACHED_NO_EXIST, try_to_load_from_cache

        return try_to_load_from_cache(self.name, filename, revision=commit) is _CACHED_NO_EXIST

    def _reason(self, error: Exception) -> str:
        from huggingface_hub import constants, errors

        answer, status = _answer(error), _status(error)
        if self.offline:
            return "it is unreachable, and there is no cached copy. Check the connection."
        if isinstance(answer, errors.GatedRepoError):
            return "the model is gated. Ask for access on its page, and log in: hf auth login."
        if _is_no_such_file(error):
            return f"it answered 404. Check the id. {self.by_hand}"
        if status in (401, 403, 404):
            return (
                f"it answered {status}. Check the id; for a private model, log in: hf auth login."
            )
        if status is not None:
            return f"it answered {status}. Try later, or use a cached copy: HF_HUB_OFFLINE=1."
        if isinstance(error, OSError) and error.errno and not isinstance(error, ConnectionError):
            return (
                f"the cache, {constants.HF_HUB_CACHE}, cannot be written ({error.strerror}). "
                "Make room there, or set HF_HUB_CACHE to another folder."
            )
        return f"the transfer failed ({cause(error)}). Check the connection."

    @property
    def by_hand(self) -> str:
        return (
            "A state dict is not fetched by its id: download it (hf download "
            f"{self.name} --local-dir FOLDER), and give the folder."
        )

    def newest_whole(self, but: Path | None = None) -> Path | None:
        """The cached commit with its weights that was fetched last. The user is told which."""
        from huggingface_hub import constants

        cache = Path(constants.HF_HUB_CACHE) / f"models--{self.name.replace('/', '--')}"
        folders = [config.parent for config in cache.glob(f"snapshots/*/{CONFIG}")]
        whole = [folder for folder in folders if folder != but and _has_weights(folder)]
        if not whole:
            return None
        newest = max(whole, key=lambda folder: folder.stat().st_mtime_ns)
        notice(f"Cannot fetch the latest {self.name}; using the cached commit {newest.name[:7]}.")
        return newest


def download(name: str) -> Path:
    """The model's folder in the Hub's cache. A cached copy serves when the Hub is unreachable."""
    repository = _Repository.reach(name)
    try:
        folder = repository.fetch(CONFIG).parent
    except CircuitsError as error:
        if repository.offline and (whole := repository.newest_whole()):
            return whole
        if isinstance(error, _Absent):
            with suppress(_Absent):
                foreign.refuse_files(repository.fetch(foreign.ADAPTER).parent, CONFIG)
        raise

    from models import huggingface
    from models.huggingface import original
    from models.huggingface.isolation import isolated

    # What would be refused is not downloaded.
    if not _weights_names(folder):
        raise CircuitsError(
            f"The {CONFIG} of {name} is not that of a checkpoint, a Hugging Face model or a "
            f"puzzle. {repository.by_hand}"
        )
    if theirs := huggingface.recognises(config := read_json(folder / CONFIG)):
        foreign.require_causal(name, config)
        with isolated():
            original.settings(folder, config)
    try:
        # The weights come last, so that a commit which has them in the cache is whole.
        unknown = _fetch_optional(repository, folder) if theirs else []
        if not (folder / foreign.ADAPTER).exists():
            _fetch_weights(repository, folder)
    except CircuitsError:
        if whole := repository.newest_whole(but=folder):
            return whole
        raise
    foreign.refuse_adapter(folder)
    if unknown:
        notice(
            f"The Hub is unreachable, so {name} is read from the cache, which does not tell "
            f"whether it has {', '.join(unknown)}."
        )
    return folder


def _fetch_optional(repository: _Repository, folder: Path) -> list[str]:
    """Fetch those that exist, and name those of which it cannot be known."""
    from models import names
    from models.huggingface import tokenizer

    unknown = []
    # A repository need not have these, but one that does means something else without them.
    for name in (foreign.ADAPTER, *tokenizer.FILES, *names.FILES):
        # A snapshot's folder is named after its commit, so all files come from the same one.
        if not repository.is_known_absent(name, folder.name):
            try:
                repository.fetch(name, folder.name)
            except _Absent:
                unknown += [name] if repository.offline else []
    return unknown


def _fetch_weights(repository: _Repository, folder: Path) -> None:
    from models.huggingface import weight_files

    absent = []
    for name in _weights_names(folder):
        try:
            weights = repository.fetch(name, folder.name)
        except _Absent as error:
            absent.append(error)
            continue
        for shard in weight_files.shards(weights):
            repository.fetch(shard, folder.name)
        return
    raise absent[0]


def _weights_names(folder: Path) -> tuple[str, ...]:
    """The names that the configuration's layout gives its weights, in order of choice."""
    from models import checkpoint, huggingface, puzzle
    from models.huggingface import weight_files

    config = read_json(folder / CONFIG)
    if huggingface.recognises(config):
        return weight_files.choices(config)
    return tuple(layout.WEIGHTS for layout in (checkpoint, puzzle) if layout.recognises(config))


def _has_weights(folder: Path) -> bool:
    from models.huggingface import weight_files

    return (folder / CONFIG).exists() and any(
        weights.exists() and all((folder / name).exists() for name in weight_files.shards(weights))
        for weights in map(folder.joinpath, _weights_names(folder))
    )


def _is_no_such_file(error: Exception) -> bool:
    """Whether the answer was 404, and did not say that more than the file is missing."""
    from huggingface_hub import errors

    more = errors.RepositoryNotFoundError, errors.RevisionNotFoundError
    return _status(error) == 404 and not isinstance(_answer(error), more)


def _answer(error: BaseException | None) -> BaseException | None:
    """The error, among this one and its causes, that carries the Hub's response."""
    while error is not None and getattr(error, "response", None) is None:
        error = error.__cause__
    return error


def _status(error: BaseException) -> int | None:
    return getattr(getattr(_answer(error), "response", None), "status_code", None)
