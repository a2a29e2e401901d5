"""Reading a user's text, writing atomically, and hashing."""

import errno
import hashlib
import json
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from bestrank.errors import InputError
from bestrank.terminal import note

PARTIAL = ".partial"  # ends the name of a file that is still being written
MB = 2**20
NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def locate(name: str, folder: Path) -> Path:
    """The path that a params file in `folder` means by `name`."""
    return folder / os.path.expanduser(name)  # noqa: PTH111  Path.expanduser raises on ~$pairs.xlsx


def require_file(path: Path, limit: int) -> None:
    if not path.is_file():
        raise InputError(
            f"{path}: no such file. Check the path; in a params file it is relative to that file."
        )
    if path.stat().st_size > limit:
        raise InputError(
            f"{path}: larger than the limit of {limit // MB} MB. Keep only what this study needs."
        )


def read_text(
    path: Path, limit: int, encoding: str = "UTF-8", remedy: str = "Save it again as UTF-8."
) -> str:
    """Without a byte order mark. `remedy` is for a file that is not in this encoding."""
    require_file(path, limit)
    try:
        text = path.read_text(encoding=encoding)
    except UnicodeError as error:
        line = error.object[: error.start].count(b"\n") + 1 if isinstance(error, UnicodeDecodeError) else 1
        raise InputError(f"{path}, line {line}: not {encoding} text. {remedy}") from None
    if "\0" in text:
        raise InputError(f"{path}: holds NUL characters, so it is not {encoding} text. {remedy}")
    return text.removeprefix("\ufeff")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A scratch path to write to. It becomes `path` in one step, and only if the writing finished."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}{PARTIAL}")
    try:
        yield scratch
        if scratch.stat().st_nlink == 1:  # a hard link has no new bytes, and may be to a read-only file
            with scratch.open("r+b") as written:  # Windows flushes only a handle that can write
                os.fsync(written.fileno())
        scratch.replace(path)
    except (OSError, RuntimeError) as error:
        cause = error if isinstance(error, OSError) else error.__context__  # torch.save wraps it
        if isinstance(cause, OSError) and cause.errno in NO_ROOM:
            raise unwritable(path, os.strerror(cause.errno)) from None
        raise
    finally:
        scratch.unlink(missing_ok=True)


def link(source: Path, target: Path) -> None:
    """Make `target` the same file as `source`, in one step."""
    with replacing(target) as scratch:
        try:
            os.link(source, scratch)
        except OSError:  # another file system, or one without hard links
            shutil.copyfile(source, scratch)


def unwritable(path: Path, cause: object) -> OSError:
    return OSError(f"cannot write {path}: {cause}. Make room on that disk.")


def remove_partials(folder: Path, stem: str = "") -> None:
    """Clear what a killed writer left behind. Call it only under the lock that writers hold."""
    for path in folder.iterdir() if folder.is_dir() else []:
        # safetensors writes through a scratch file of its own, named .tmp...
        if path.name.startswith(f".{stem}") and (path.suffix == PARTIAL or path.name.startswith(".tmp")):
            path.unlink(missing_ok=True)


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Wait until no other process holds this lock. It dies with its holder."""
    path.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(path)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        note(f"Waiting for another process that is working in {path.parent}")
        lock.acquire()
    try:
        yield
    finally:
        lock.release()


@contextmanager
def trying_lock(path: Path) -> Iterator[bool]:
    """Take the lock only if it is free, and say whether it was."""
    lock = FileLock(path)
    with suppress(Timeout):
        lock.acquire(blocking=False)
    try:
        yield lock.is_locked
    finally:
        lock.release()


def write_text(path: Path, text: str) -> None:
    with replacing(path) as scratch:
        scratch.write_text(text, encoding="utf-8")


def digest(value: object) -> str:
    """The SHA-256 of plain data, whatever the order of its mappings' keys."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
