"""Keeping a finished run whole. Its replacement is built beside it, and takes its place once complete."""

import shutil
from pathlib import Path

from bestrank.files import link, remove_partials, replacing
from bestrank.study.design.frozen import FILE_NAME
from bestrank.study.layout import CELLS, Folders
from bestrank.study.manifest import Manifest, is_record


def begin(home: Path, record: Manifest, valid: Manifest, keys: list[str]) -> tuple[Folders, Manifest]:
    """Where the due stages go, and those done there already. `valid` is what still holds of `record`."""
    folders = Folders(home, home)
    if is_record(home, record.hash):
        folders = Folders(home, folders.pending)
        record = Manifest.read(folders.work, record.hash)
        begun = record.still_valid(keys, record.survey(folders))
        if len(begun.stages) > len(valid.stages):  # an earlier command got further
            valid.stages = begun.stages
        else:
            _seed(folders, valid)
        shutil.copyfile(home / FILE_NAME, folders.work / FILE_NAME)
    for part in ("", "data/", "tables/", "figures/", "sources/", "notebooks/"):
        remove_partials(folders.path(part))
    valid.save(folders.work)
    _remove_outdated(folders.work, record, valid)
    return folders, valid


def _seed(folders: Folders, valid: Manifest) -> None:
    """Copies and not links, since a notebook may write to a file in place."""
    shutil.rmtree(folders.work, ignore_errors=True)
    folders.work.mkdir(parents=True)
    for name in _results(folders.home, valid):
        with replacing(folders.work / name) as scratch:
            shutil.copyfile(folders.home / name, scratch)


def complete(folders: Folders, record: Manifest, new: Manifest) -> None:
    """Put the replacement in place, the manifest last. If this is cut short, the next run repeats it."""
    if folders.work != folders.home:
        for path in sorted(folders.work.rglob("*")):
            if path.is_file() and path != folders.work / "manifest.json":
                link(path, folders.home / path.relative_to(folders.work))
        new.save(folders.home)
    _remove_outdated(folders.home, record, new)


def clear_scratch(home: Path) -> None:
    """Once the record is current, notebooks that are run by hand start from it again."""
    folders = Folders(home, home)
    for scratch in (folders.pending, folders.draft / "tables", folders.draft / "notebooks"):
        shutil.rmtree(scratch, ignore_errors=True)
    (folders.draft / CELLS).unlink(missing_ok=True)


def _remove_outdated(folder: Path, old: Manifest, new: Manifest) -> None:
    for name in _results(folder, old) - new.files.keys():
        (folder / name).unlink(missing_ok=True)


def _results(folder: Path, manifest: Manifest) -> set[str]:
    """Not the stored data, which checks itself and is never removed."""
    names = (name for name in manifest.files if not name.startswith("data/"))
    return {name for name in names if (folder / name).resolve().is_relative_to(folder.resolve())}
