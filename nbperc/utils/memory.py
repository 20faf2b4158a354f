"""Memory checks, which refuse work that is too large before it allocates."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

lazy import psutil

_UNCHECKED_BYTES = 2**26  # Smaller sizes skip the check, because querying the system takes longer than a small fit.
_CGROUP_ROOT, _CGROUP_MEMBERSHIP = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")
# By the controller that /proc/self/cgroup names (none in cgroup v2): the files of the limit and of the usage, and the
# entry of memory.stat for the part of the usage that the kernel can reclaim.
_CGROUP_FILES = {
    "": ("memory.max", "memory.current", "inactive_file"),
    "memory": ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
}


def get_available_bytes() -> int:
    """Return the memory that this process can still allocate, under the system, container and process limits."""
    return max(0, min(psutil.virtual_memory().available, *_iter_cgroup_headroom(), *_iter_rlimit_headroom(), 2**63))


def _iter_rlimit_headroom() -> Iterator[int]:
    """Yield what is left under `ulimit -v` and `ulimit -d`."""
    if hasattr(psutil, "RLIMIT_AS"):
        process = psutil.Process()
        usage = process.memory_info()
        for resource, used in (psutil.RLIMIT_AS, usage.vms), (psutil.RLIMIT_DATA, usage.data):
            if (limit := process.rlimit(resource)[0]) != psutil.RLIM_INFINITY:
                yield limit - used


def _iter_cgroup_headroom() -> Iterator[int]:
    """Yield what is left in this process's control group and in each of its ancestors."""
    for line in _CGROUP_MEMBERSHIP.read_text().splitlines() if _CGROUP_MEMBERSHIP.exists() else ():
        _, controller, group = line.split(":", 2)
        if controller not in _CGROUP_FILES:
            continue
        limit_file, usage_file, reclaimable_key = _CGROUP_FILES[controller]
        for ancestor in [relative_path := Path(group.lstrip("/")), *relative_path.parents]:
            directory = _CGROUP_ROOT / controller / ancestor
            with contextlib.suppress(OSError, ValueError):  # The group is not mounted, or its limit is "max".
                limit, usage = (int((directory / name).read_text()) for name in (limit_file, usage_file))
                statistics = dict(map(str.split, (directory / "memory.stat").read_text().splitlines()))
                yield limit - usage + int(statistics.get(reclaimable_key, 0))


def has_memory_for(byte_count: float) -> bool:
    return byte_count < _UNCHECKED_BYTES or byte_count < get_available_bytes()


def make_memory_error(description: str, byte_count: float, advice: str) -> MemoryError:
    required, available = byte_count / 1e9, get_available_bytes() / 1e9
    return MemoryError(f"{description} needs {required:,.1f} GB of memory, and {available:,.1f} GB is free. {advice}")
