"""Inspect a copy of the nbperc package without importing it into this process."""

import functools
import hashlib
import importlib.util
import json
import os
import subprocess
import sys
from pathlib import Path

_LIST_LEARNERS_SCRIPT = """
import importlib.util, json, sys
sys.path.insert(0, sys.argv[1])
families = {}
if importlib.util.find_spec("nbperc.catalog"):
    from nbperc import catalog
    for family in catalog.FAMILIES:
        families |= {variant: family for name in catalog.expand(family) for variant in catalog.variants(name)}
print(json.dumps(families))
"""


def find_installed_package() -> Path:
    """Return the directory of the package under test."""
    spec = importlib.util.find_spec("nbperc")
    if spec is None or spec.origin is None:
        raise ModuleNotFoundError("nbperc is not installed in asv's environment.")
    return Path(spec.origin).parent


def hash_sources(directory: Path) -> str:
    """Return a hash of the relative paths and the contents of the Python files under `directory`."""
    sources = [(path.relative_to(directory).as_posix(), path.read_bytes()) for path in sorted(directory.rglob("*.py"))]
    return hashlib.sha256(repr(sources).encode()).hexdigest()[:16]


def compute_cache_key(package: Path) -> str:
    """Return a key that is equal for commits that can share a Numba cache directory.

    nbperc names each cache entry after a hash of all the source that the function depends on, so commits can share a
    cache and recompile only what they change. That holds only if they compute the names in the same way, so the key is
    a hash of the subpackage that contains cache.py: jit/, or kernels/ in older commits.
    """
    subpackage = "jit" if (package / "jit" / "cache.py").exists() else "kernels"
    return hash_sources(package / subpackage)


@functools.cache
def read_catalog(package: Path) -> dict[str, str]:
    """Map every learner and named variant to its family. This takes seconds, so asv runs cache it on disk."""
    env_directory = os.environ.get("ASV_ENV_DIR")
    cache_path = Path(env_directory, "catalogues", f"{hash_sources(package)}.json") if env_directory else None
    if cache_path and cache_path.exists():
        return json.loads(cache_path.read_bytes())
    output = subprocess.check_output([sys.executable, "-I", "-c", _LIST_LEARNERS_SCRIPT, package.parent])
    catalog_json = output.splitlines()[-1]
    if cache_path:
        cache_path.parent.mkdir(exist_ok=True)
        temporary_path = cache_path.with_suffix(".partial")
        temporary_path.write_bytes(catalog_json)
        temporary_path.replace(cache_path)
    return json.loads(catalog_json)


def read_tracked_catalog() -> dict[str, str]:
    """Return the catalog that defines the suite's parameters.

    asv lists the benchmarks once for a range of commits and then selects parameters by index, so the list must not
    depend on the commit under test. It comes from the package in the same checkout as the suite. A standalone copy of
    the suite, which `nbperc regressions` makes to measure a single commit, uses the installed package instead.
    """
    checkout_package = Path(__file__).resolve().parents[2] / "nbperc"
    return read_catalog(checkout_package if checkout_package.is_dir() else find_installed_package())
