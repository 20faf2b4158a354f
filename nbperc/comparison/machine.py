"""The description of the processor and library versions that a study stores with each session."""

import functools
import hashlib
import os
import platform
from importlib import metadata
from pathlib import Path
from typing import Any

import nbperc

_LIBRARIES = "numba", "llvmlite", "numpy", "scipy", "scikit-learn", "pandas"


@functools.cache
def hash_package_source() -> str:
    """Return a hash of nbperc's source files, which identifies a commit where the version number does not."""
    root, digest = Path(nbperc.__file__).parent, hashlib.sha256()
    for name in sorted(path.relative_to(root).as_posix() for path in root.rglob("*.py")):
        if all(part.isidentifier() for part in name.removesuffix(".py").split("/")):  # Not an editor's backup.
            digest.update(b"\0".join([name.encode(), *(root / name).read_bytes().splitlines(), b""]))
    return digest.hexdigest()[:12]


@functools.cache
def describe_machine() -> dict[str, Any]:
    """Return the processor name, core count, operating system and package versions."""
    cpuinfo_path = Path("/proc/cpuinfo")
    lines = cpuinfo_path.read_text().splitlines() if cpuinfo_path.exists() else []
    model_names = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
    return {
        "processor": model_names[0] if model_names else platform.processor() or platform.machine(),
        "cores": os.cpu_count(),
        "system": f"{platform.system()} {platform.machine()}",
        "versions": {"nbperc": nbperc.__version__, "Python": platform.python_version()}
        | {name: metadata.version(name) for name in _LIBRARIES},
    }
