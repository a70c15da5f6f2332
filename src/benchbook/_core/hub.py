"""Fetch one file from the Hugging Face hub, and tell a missing file from an error."""

import importlib.util
import warnings
from pathlib import Path

from benchbook._core.errors import BadInput, Lacking, Unavailable, missing_extra

_LOG_IN = "log in with 'hf auth login', or set HF_TOKEN"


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
    """The file in the hub's cache, or None if the repository surely has no such file."""
    from huggingface_hub import constants, errors, hf_hub_download, try_to_load_from_cache

    # Asking for the config moves the cache to the latest commit, which then answers alone.
    known = name != "config.json" and try_to_load_from_cache(repository, name)
    if known:
        return Path(known) if isinstance(known, str) else None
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
        cause = error.__cause__ if isinstance(error, errors.LocalEntryNotFoundError) else error
        status = getattr(getattr(cause, "response", None), "status_code", None)
        # In offline mode, the user has said that the cache is all there is.
        if status == 404 or constants.HF_HUB_OFFLINE:
            return None
        if status in (401, 403):
            raise BadInput(
                f"the Hugging Face hub denies access to {repository} (HTTP {status}); {_LOG_IN}"
            ) from None
        said = f"HTTP {status}" if status else str(cause or error).partition("\n")[0][:200]
        raise Lacking(
            f"cannot fetch {name} of {repository} from the Hugging Face hub ({said}); check the "
            "network and try again, or set HF_HUB_OFFLINE=1 to use only the files in the cache"
        ) from None


def not_found(repository: str) -> BadInput:
    return BadInput(
        f"{repository} is not a file or folder here, and no model of that name was found on the "
        f"Hugging Face hub; check the id and the network and, if it is private, {_LOG_IN}"
    )
