"""A directory of files exported from a study. A manifest lets a later export of the same study replace them."""

import contextlib
import json
import os
from collections.abc import Mapping
from pathlib import Path

from nbperc.utils import atomic

_MANIFEST_FILE = ".nbperc-export"


def check_export_directory(directory: Path, study_directory: Path) -> None:
    """Raise OSError unless `directory` is writable, and is new, empty or an earlier export of this study."""
    if directory.exists() and not directory.is_dir():
        raise FileExistsError(f"{directory} is a file, but an export needs a directory.")
    atomic.check_writable(directory / _MANIFEST_FILE, overwrite=True)
    is_occupied = any(directory.glob("[!.]*")) and not _read_exported_names(directory, study_directory)
    if is_occupied or directory.resolve() == study_directory.resolve():
        raise FileExistsError(f"{directory} is used for other files. Export to a new or empty directory.")


def write_export(directory: Path, study_directory: Path, files: Mapping[str, bytes]) -> None:
    """Write `files` by relative path, and delete the other files of the study's earlier export."""
    check_export_directory(directory, study_directory)
    old_names = _read_exported_names(directory, study_directory)
    for name in files.keys() - old_names:
        atomic.check_writable(directory / name, overwrite=False)
    for name in old_names - files.keys():
        (directory / name).unlink(missing_ok=True)
        for parent in Path(name).parents[:-1]:
            with contextlib.suppress(OSError):  # The directory is not empty.
                (directory / parent).rmdir()
    manifest = {"study": _identify_study(directory, study_directory), "files": list(files)}
    atomic.write_atomically(directory / _MANIFEST_FILE, json.dumps(manifest).encode(), overwrite=True)
    for name, content in files.items():
        atomic.write_atomically(directory / name, content, overwrite=True)


def _identify_study(directory: Path, study_directory: Path) -> str:
    """Return the relative path to the study, which stays valid if both directories are moved together."""
    try:
        return os.path.relpath(study_directory.resolve(), directory.resolve())
    except ValueError:  # They are on different drives.
        return str(study_directory.resolve())


def _read_exported_names(directory: Path, study_directory: Path) -> set[str]:
    try:
        manifest = json.loads((directory / _MANIFEST_FILE).read_bytes())
        if manifest["study"] != _identify_study(directory, study_directory):
            return set()
        return {name for name in manifest["files"] if directory.resolve() in (directory / name).resolve().parents}
    except OSError, ValueError, KeyError, TypeError:
        return set()
