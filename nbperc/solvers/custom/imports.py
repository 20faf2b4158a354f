"""The user's modules that a custom solver imports: finding their source, and importing exactly that source."""

import ast
import contextlib
import functools
import importlib.abc
import importlib.util
import site
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from typing import Any, cast

type ModuleSource = tuple[str, str, bytes]  # (module name, file name, source)

_IMPORT_FUNCTIONS = "import_module", "__import__"

_loaded_sources: dict[str, ModuleSource] = {}  # By module name: what `serve_modules` last offered to `import`.


def find_imported_modules(file_name: str, source: bytes, package: str = "") -> tuple[ModuleSource, ...]:
    """Return the user's modules that `source` imports, transitively and in any scope, sorted by name."""
    return find_user_modules(_parse_imports(source, package), str(Path(file_name).parent))


def find_user_modules(names: Iterable[str], directory: str | None = None) -> tuple[ModuleSource, ...]:
    """Return those of `names`, of their parents and of their imports that are neither installed nor part of nbperc.

    Nothing is imported. Modules in `directory` take precedence over the user's other modules.
    """
    modules: dict[str, ModuleSource] = {}
    pending_names = set(names)
    visited_names = set()
    while pending_names:
        visited_names.add(name := pending_names.pop())
        if (spec := _find_user_spec(name, directory)) is None:
            continue
        if spec.origin and spec.origin.endswith(".py"):
            with contextlib.suppress(OSError):
                modules[name] = name, spec.origin, Path(spec.origin).read_bytes()
                pending_names |= _parse_imports(modules[name][2], spec.parent or "") - visited_names
    return tuple(sorted(modules.values()))


@functools.cache
def _parse_imports(source: bytes, package: str) -> frozenset[str]:
    """Return the absolute names that `source` may import, with their parents. Some are attributes, not modules."""
    names: set[str] = set()
    with contextlib.suppress(SyntaxError):  # Executing the source reports it.
        for node in ast.walk(ast.parse(source)):
            match node:
                case ast.Import(names=aliases):
                    names |= {alias.name for alias in aliases}
                case ast.ImportFrom(module=module, names=aliases, level=level):
                    with contextlib.suppress(ImportError):
                        parent = importlib.util.resolve_name("." * level + (module or ""), package)
                        names |= {f"{parent}.{alias.name}" for alias in aliases}
                case ast.Call(func=ast.Name(id=function) | ast.Attribute(attr=function), args=[ast.Constant(name), *_]):
                    if function in _IMPORT_FUNCTIONS and isinstance(name, str):
                        names.add(name)
    return frozenset(name.rsplit(".", depth)[0] for name in names for depth in range(name.count(".") + 1))


def _find_user_spec(name: str, directory: str | None) -> ModuleSpec | None:
    parent_name, _, child_name = name.rpartition(".")
    if not child_name or name in ("nbperc", "__main__") or name in sys.stdlib_module_names:
        return None
    if parent_name:
        parent = _find_user_spec(parent_name, directory)
        search_path = list(parent.submodule_search_locations or ()) if parent else []
        # Look up the last component only, because the spec of a nested namespace package needs its parent imported.
        if spec := PathFinder.find_spec(child_name, search_path):
            spec.submodule_search_locations = spec.submodule_search_locations and list(spec.submodule_search_locations)
            spec.name = name
        return spec
    try:
        spec = importlib.util.find_spec(name)
    except ValueError:  # The module was created without a spec.
        return None
    if spec and any(map(_is_installed, [spec.origin] if spec.origin else spec.submodule_search_locations or ())):
        return None
    return (PathFinder.find_spec(name, [directory]) if directory else None) or spec


def _is_installed(location: str) -> bool:
    return (
        any(map(Path(location).is_relative_to, _get_library_directories())) or "site-packages" in Path(location).parts
    )


@functools.cache
def _get_library_directories() -> list[str]:
    return [sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages()]


class _SourceImporter(importlib.abc.MetaPathFinder, importlib.abc.SourceLoader):  # type: ignore[misc]
    """Imports modules from source in memory, without the bytecode cache."""

    def __init__(self, modules: Iterable[ModuleSource]) -> None:
        self.file_names = {name: file_name for name, file_name, _ in modules}
        self.sources = {file_name: source for _, file_name, source in modules}

    def find_spec(self, fullname: str, path: Any, target: Any = None) -> ModuleSpec | None:
        if fullname not in self.file_names:
            return None
        return importlib.util.spec_from_file_location(fullname, self.file_names[fullname], loader=cast(Any, self))

    def get_filename(self, fullname: str) -> str:
        return self.file_names[fullname]

    def get_data(self, path: str) -> bytes:
        return self.sources[path] if path in self.sources else Path(path).read_bytes()


@contextlib.contextmanager
def serve_modules(modules: tuple[ModuleSource, ...]) -> Iterator[None]:
    """Make `import` execute these sources. If an earlier block served another version of one, all are imported anew."""
    if any(_loaded_sources.get(module[0], module) != module for module in modules):
        for name, _, _ in modules:
            sys.modules.pop(name, None)
    _loaded_sources.update({module[0]: module for module in modules})
    sys.meta_path.insert(0, importer := _SourceImporter(modules))
    try:
        yield
    finally:
        sys.meta_path.remove(importer)
