"""A digest of the library's own source. What is stored under it is not reused once the source has changed."""

import hashlib
from pathlib import Path

PACKAGE = Path(__file__).parent


def _read() -> dict[str, str]:
    files = {
        path.relative_to(PACKAGE).as_posix(): path
        for kind in ("py", "html")
        for path in PACKAGE.rglob(f"*.{kind}")
    }
    return {
        name: hashlib.sha256(path.read_bytes().replace(b"\r\n", b"\n")).hexdigest()
        for name, path in sorted(files.items())
        if "/." not in f"/{name}"  # an editor's backups
    }


_AT_IMPORT = _read()


def code_digest(without: tuple[str, ...] = (), but: tuple[str, ...] = ()) -> str:
    """Of every file, `without` those whose paths start so, `but` for these. A new file therefore counts.

    After an edit, a live kernel may hold either version. It gets a digest that no fresh process has.
    """
    versions = [
        [item for item in files.items() if item[0] in but or not item[0].startswith(without)]
        for files in (_AT_IMPORT, _read())
    ]
    return hashlib.sha256(repr(versions).encode()).hexdigest()[:12]
