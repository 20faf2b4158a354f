"""Atomic file writes: after a crash, a file has either its old content or its complete new content."""

import contextlib
import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO
lazy import secrets


def check_writable(path: Path, overwrite: bool) -> None:
    """Raise OSError if `open_atomic_writer` would. Call it before long work whose result goes to `path`."""
    if path.is_dir():
        raise IsADirectoryError(f"{path} is a directory. Give the name of a file.")
    if path.is_file() and not overwrite:
        raise FileExistsError(f"{path} exists. Choose another name, or overwrite it (--force, or overwrite=True).")
    existing_path = next(candidate for candidate in [path, *path.absolute().parents] if candidate.exists())
    if existing_path != path and not existing_path.is_dir():
        raise NotADirectoryError(f"Cannot write {path}: {existing_path} is not a directory.")
    if not os.access(existing_path, os.W_OK):
        raise PermissionError(f"Cannot write {path}: {existing_path} is read-only.")


@contextlib.contextmanager
def name_write_errors(path: Path) -> Iterator[None]:
    """Make a system error, such as a full disk, name `path`, rather than no file or a temporary one."""
    try:
        yield
    except OSError as error:
        if error.errno is None:
            raise
        raise OSError(error.errno, error.strerror, str(path)) from error


@contextlib.contextmanager
def open_atomic_writer(path: Path, overwrite: bool) -> Iterator[BinaryIO]:
    """Yield a temporary file that is renamed to `path` if the block ends without an exception."""
    check_writable(path, overwrite)
    with name_write_errors(path):
        yield from _write_through_temporary_file(path, overwrite)


def _write_through_temporary_file(path: Path, overwrite: bool) -> Iterator[BinaryIO]:
    if path.exists() and not path.is_file():  # A pipe or a device must not be replaced by a regular file.
        with path.open("wb") as stream:
            yield stream
        return
    destination = path.resolve()  # Replace the target of a symbolic link, not the link.
    destination.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = destination.with_name(f".{destination.name[:40]}.{secrets.token_hex(4)}.partial")
    try:
        with temporary_path.open("xb") as file:
            if destination.exists():
                shutil.copymode(destination, temporary_path)
            yield file
            file.flush()
            os.fsync(file.fileno())
        check_writable(path, overwrite)  # Another process may have created the file in the meantime.
        temporary_path.replace(destination)
    finally:
        temporary_path.unlink(missing_ok=True)


def write_atomically(path: Path, content: bytes, overwrite: bool) -> None:
    with open_atomic_writer(path, overwrite) as file:
        file.write(content)
