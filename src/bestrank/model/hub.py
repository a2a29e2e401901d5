"""Fetching a file from the Hugging Face Hub or its cache, and saying why that failed."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from huggingface_hub import errors, hf_hub_download, try_to_load_from_cache
from huggingface_hub.utils import httpx

from bestrank.errors import InputError

BUSY = (408, 429)  # with every status from 500 on
# The Hub's client and hf_xet report these as Python's own errors, so only their words tell.
DROPPED = ("Consistency check failed", "CAS service error", "CAS Client Error", "Network error: ")


class Unavailable(OSError):
    """The Hub failed, and the user's input did not."""


def download(repo: str, file: str, revision: str | None, key: str, otherwise: str | None = None) -> Path:
    """The place in the cache of `file`, or failing that of `otherwise`. `key` is the setting to blame."""
    with explained(repo, key):
        try:
            return Path(hf_hub_download(repo, file, revision=revision))
        except errors.RemoteEntryNotFoundError:
            if otherwise:
                with suppress(errors.RemoteEntryNotFoundError):
                    return Path(hf_hub_download(repo, otherwise, revision=revision))
            raise


def cached(repo: str, file: str, commit: str) -> Path | None:
    found = try_to_load_from_cache(repo, file, revision=commit)
    return Path(found) if isinstance(found, str) else None


def find(repo: str, file: str, commit: str, key: str) -> Path | None:
    """Like `download`, for a file that need not exist. A busy Hub is not taken for a missing file."""
    if try_to_load_from_cache(repo, file, revision=commit) is not None:  # the cache also knows absent files
        return cached(repo, file, commit)
    with explained(repo, key):
        try:
            return Path(hf_hub_download(repo, file, revision=commit))
        except errors.EntryNotFoundError as error:
            if _outage(error):
                raise
    return None


@contextmanager
def explained(repo: str, key: str) -> Iterator[None]:
    try:
        yield
    except (
        OSError,
        errors.HFValidationError,
        httpx.HTTPError,
        errors.XetDownloadError,
        RuntimeError,
    ) as error:
        if outage := _outage(error):
            raise Unavailable(f"The Hub {outage} for '{repo}'. Try again in a few minutes.") from None
        if cause := next(filter(None, map(_mistake, reversed(_chain(error)))), None):
            raise InputError(f"{key}: '{repo}' {cause}") from None
        raise


def _chain(error: BaseException) -> list[BaseException]:
    """transformers and the Hub's client wrap each other's errors. The innermost comes last."""
    return [error, *_chain(error.__cause__)] if error.__cause__ else [error]


def _outage(error: BaseException) -> str | None:
    for cause in _chain(error):
        if isinstance(cause, errors.HfHubHTTPError):
            status = cause.response.status_code
            return f"answered HTTP {status}" if status in BUSY or status >= 500 else None
    # A connection that fails before the download starts is reported as a file that the cache lacks.
    if any(isinstance(cause, errors.LocalEntryNotFoundError) for cause in _chain(error)):
        return None
    for cause in _chain(error):
        cut_short = any(sign in str(cause) for sign in DROPPED)
        if cut_short or isinstance(cause, httpx.TransportError | errors.XetDownloadError):
            return "dropped a download"
    return None


def _mistake(error: BaseException) -> str | None:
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
