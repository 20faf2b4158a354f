"""The on-disk cache of compiled code.

Numba detects an edit only in a function's own file, and two processes that save different signatures of one function
can overwrite each other's files. So each signature gets its own file, named by a hash of everything that its machine
code depends on. Loading one does not import Numba's implementations of Python and NumPy, which takes 0.2 s.
"""

import ast
import contextlib
import functools
import hashlib
import importlib.util
import os
import pickle
import re
import shutil
import sys
import time
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path

import numba
import platformdirs
from numba.core import serialize
from numba.core.compiler import CompileResult
from numba.core.registry import cpu_target
from numba.core.runtime import rtsys

from nbperc.jit.processor import VECTOR_BYTES
from nbperc.utils.atomic import write_atomically

_SOURCE_ROOT = Path(__file__).parents[2]
_TOP_LEVEL_DEFINITION = re.compile(r"\n\n\n(?:def |class |@)")
_EXPIRY_SECONDS = 30 * 24 * 3600
_CHECKSUM_BYTES = 4


@functools.cache
def _read_source(module: str) -> str:
    """Return the module's source, or "" if the name is not a module."""
    path = _SOURCE_ROOT.joinpath(*module.split("."))
    path = path / "__init__.py" if path.is_dir() else path.with_suffix(".py")
    return path.read_text(encoding="utf-8") if path.is_file() else ""


@functools.cache
def _find_imports(module: str) -> set[str]:
    """Return the modules of nbperc that a module imports: eager or lazy, relative or absolute, in any scope."""
    package = module if _SOURCE_ROOT.joinpath(*module.split(".")).is_dir() else module.rpartition(".")[0]
    names = set()
    for node in _iter_statements(_parse_through_imports(_read_source(module)).body):
        if isinstance(node, ast.Import):
            names |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            parent = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            names |= {parent, *(f"{parent}.{alias.name}" for alias in node.names)}
    return {name for name in names if name.startswith("nbperc.") and _read_source(name)}


def _parse_through_imports(source: str) -> ast.Module:
    """Parse up to the first definition after the last import. Parsing whole files would add 70 ms to start-up."""
    definition = _TOP_LEVEL_DEFINITION.search(source, max(0, source.rfind("import")))
    return ast.parse(source[: definition.start()] if definition else source)


def _iter_statements(nodes: Iterable[ast.AST]) -> Iterator[ast.AST]:
    """Walk the tree like `ast.walk`, but skip expressions, which cannot contain an import."""
    for node in nodes:
        yield node
        for field in ("body", "orelse", "finalbody", "handlers", "cases"):
            yield from _iter_statements(getattr(node, field, ()))


@functools.cache
def hash_sources(module: str) -> str | None:
    """Hash a module of nbperc and all that it imports from nbperc, transitively. Return None for other modules."""
    if not module.startswith("nbperc.") or not _read_source(module):
        return None
    modules, frontier = {module}, {module}
    while frontier := set().union(*map(_find_imports, frontier)) - modules:
        modules |= frontier
    return hashlib.sha256("\0".join(map(_read_source, sorted(modules))).encode()).hexdigest()


@functools.cache
def _get_cache_root() -> Path:
    return Path(numba.config.CACHE_DIR or platformdirs.user_cache_path()) / "nbperc"


@functools.cache
def _delete_expired_entries() -> None:
    for path in _get_cache_root().glob("*.*-*"):
        with contextlib.suppress(OSError):  # The cache is read-only, or another process deleted the entry first.
            if time.time() - path.stat().st_mtime > _EXPIRY_SECONDS:
                if path.is_dir():  # Earlier versions stored an entry as a directory.
                    shutil.rmtree(path)
                else:
                    path.unlink()


def get_entry_path(function_name: str, source_hash: str, signature: object) -> Path:
    """Return the file for one signature of one function."""
    processor = cpu_target.target_context.codegen().magic_tuple(), VECTOR_BYTES
    key = repr((source_hash, signature, processor, sys.version, numba.__version__, numba.config.BOUNDSCHECK))
    return _get_cache_root() / f"{function_name}-{hashlib.sha256(key.encode()).hexdigest()[:20]}.nbc"


def _compute_checksum(content: bytes) -> bytes:
    return zlib.crc32(content).to_bytes(_CHECKSUM_BYTES)


def load_entry(path: Path) -> CompileResult | None:
    """Return the cached function, or None if the file is missing, unreadable or damaged."""
    try:
        content = path.read_bytes()
    except OSError:
        return None
    checksum, payload = content[:_CHECKSUM_BYTES], content[_CHECKSUM_BYTES:]
    if not payload or checksum != _compute_checksum(payload):
        return None
    with contextlib.suppress(OSError):
        os.utime(path)  # Postpones expiry.
    rtsys.initialize(cpu_target.target_context)
    return CompileResult._rebuild(cpu_target.target_context, *pickle.loads(payload))


def prepare_entry(path: Path) -> bool:
    """Delete the expired entries, create the directory of `path`, and return whether it is writable."""
    _delete_expired_entries()
    with contextlib.suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
    return os.access(path.parent, os.W_OK)


def save_entry(path: Path, result: CompileResult) -> None:
    """Write the function to `path`, unless the disk is full or the code holds addresses of this process."""
    if not result.library.has_dynamic_globals:
        payload = serialize.dumps(result._reduce())
        with contextlib.suppress(OSError):
            write_atomically(path, _compute_checksum(payload) + payload, overwrite=True)
