"""Fetch one file from the Hugging Face hub, and tell a missing file from an error."""

import importlib.util
import warnings
from pathlib import Path

from benchbook._core.errors import BadInput, Lacking, Unavailable, missing_extra

_LOG_IN = "log in with 'hf auth login', or set HF_TOKEN"
_LONGEST_CAUSE = 200


def hub_file(repository: str, name: str) -> Path:
    """Download one file of a model on the Hugging Face hub, or find it in the cache.

    With no network it raises :class:`Unavailable`, which ends a study. A name that the hub does not
    know raises ValueError.
    """
    if importlib.util.find_spec("huggingface_hub") is None:
        raise Unavailable(missing_extra("huggingface_hub"))
    from huggingface_hub import constants

    try:
        with warnings.catch_warnings():
            # In a notebook without ipywidgets, tqdm warns, and then draws its bars as text.
            warnings.filterwarnings("ignore", "IProgress not found")
            path = find(repository, name)
    except Lacking as error:
        raise Unavailable(f"the hub cannot be reached: {error}") from None
    if path:
        return path
    if constants.HF_HUB_OFFLINE:
        raise Unavailable(
            f"the hub cannot be reached: HF_HUB_OFFLINE is set, and {name} of {repository} is not "
            "in the cache"
        )
    raise BadInput(f"{repository} has no file {name} on the Hugging Face hub")


def find(repository: str, name: str) -> Path | None:
    """The file's path in the hub's cache, or None if the repository surely has no such file."""
    from huggingface_hub import try_to_load_from_cache

    # Downloading the config moves the cache to the latest commit. For any other file, the cache
    # then answers alone.
    if name == "config.json":
        return _download(repository, name)
    cached = try_to_load_from_cache(repository, name)
    if cached is None:
        return _download(repository, name)
    if isinstance(cached, str):
        return Path(cached)
    return None  # The cache has recorded that there is no such file.


def not_found(repository: str) -> BadInput:
    """The error for a name that is neither a local path nor a repository on the hub."""
    return BadInput(
        f"{repository} is not a file or folder here, and no model of that name was found on the "
        f"Hugging Face hub; check the id and the network and, if it is private, {_LOG_IN}"
    )


def _download(repository: str, name: str) -> Path | None:
    from huggingface_hub import constants, errors, hf_hub_download

    try:
        return Path(hf_hub_download(repository, name))
    except errors.GatedRepoError:
        raise BadInput(
            f"{repository} is a gated model; ask for access on its page of the Hugging Face hub, "
            f"and then {_LOG_IN}"
        ) from None
    except (errors.RepositoryNotFoundError, errors.HFValidationError):
        raise not_found(repository) from None
    except Exception as error:  # The client and its HTTP library have many kinds.
        cause: BaseException = error
        if isinstance(error, errors.LocalEntryNotFoundError) and error.__cause__:
            cause = error.__cause__
        # In offline mode, the user has said that the cache is all there is.
        if _http_status(cause) == 404 or constants.HF_HUB_OFFLINE:
            return None
        raise _download_error(repository, name, cause) from None


def _download_error(repository: str, name: str, cause: BaseException) -> BadInput:
    status = _http_status(cause)
    if status in (401, 403):
        return BadInput(
            f"the Hugging Face hub denies access to {repository} (HTTP {status}); {_LOG_IN}"
        )
    first_line = str(cause).partition("\n")[0]
    reason = f"HTTP {status}" if status else first_line[:_LONGEST_CAUSE]
    return Lacking(
        f"cannot fetch {name} of {repository} from the Hugging Face hub ({reason}); check the "
        "network and try again, or set HF_HUB_OFFLINE=1 to use only the files in the cache"
    )


def _http_status(error: BaseException) -> int | None:
    response = getattr(error, "response", None)
    return getattr(response, "status_code", None)
