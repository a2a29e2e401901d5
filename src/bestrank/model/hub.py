"""Fetching a file from the Hugging Face Hub or its cache, and saying why that failed."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from huggingface_hub import errors, hf_hub_download

from bestrank.errors import InputError


def download(repo: str, file: str, revision: str | None, key: str) -> Path:
    """The file's place in the cache. `key` is the setting to blame."""
    with explained(repo, key):
        return Path(hf_hub_download(repo, file, revision=revision))


@contextmanager
def explained(repo: str, key: str) -> Iterator[None]:
    try:
        yield
    except (OSError, errors.HFValidationError) as error:
        if cause := _cause(error):
            raise InputError(f"{key}: '{repo}' {cause}") from None
        raise


def _cause(error: BaseException | None) -> str | None:
    """transformers and the Hub's client wrap each other's errors, so look for the innermost."""
    if error is None:
        return None
    if inner := _cause(error.__cause__):
        return inner
    match error:
        case errors.GatedRepoError():
            return "is gated. Accept its terms on huggingface.co, then log in with `hf auth login`."
        case errors.RepositoryNotFoundError() | errors.HFValidationError():
            return (
                "is neither a folder nor a repository on the Hub. Check the name; if it is private, log in."
            )
        case errors.RevisionNotFoundError():
            return "has no such revision. Give a branch, a tag or a full commit."
        case errors.RemoteEntryNotFoundError():
            return f"has no file {error.response.url.path.rsplit('/', 1)[-1]}. Check the name."
        case errors.HfHubHTTPError():
            status = error.response.status_code
            return f"was refused by the Hub (HTTP {status}). Check the name, and that your token may read it."
        case errors.LocalEntryNotFoundError() | errors.OfflineModeIsEnabled():
            return (
                "is not in the cache, and the network is off or out of reach. Connect once, "
                "or give a local path."
            )
    return None
