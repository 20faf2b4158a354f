"""Memory limits, write errors and integer ranges."""

import errno
import math
import subprocess
import sys

import pytest

from nbperc.utils import memory
from nbperc.utils.options import Option

needs_linux = pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's resource limits")


def run_python(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout


@needs_linux
@pytest.mark.parametrize(("limit", "usage"), [("RLIMIT_AS", "vms"), ("RLIMIT_DATA", "data")])
def test_available_memory_honours_process_limits(limit, usage):
    output = run_python(f"""
import psutil, resource
from nbperc.utils import memory
resource.setrlimit(resource.{limit}, (psutil.Process().memory_info().{usage} + 10**8, resource.RLIM_INFINITY))
print(memory.get_available_bytes())
""")
    assert int(output) == pytest.approx(10**8, rel=0.05)


@pytest.mark.parametrize(
    ("membership", "directory", "names"),
    [
        ("0::/user/job", "user", ("memory.max", "memory.current", "inactive_file")),
        (
            "2:cpu:/x\n4:memory:/job",
            "memory/job",
            ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
        ),
    ],
    ids=["v2 ancestor", "v1"],
)
def test_available_memory_honours_container_limits(tmp_path, monkeypatch, membership, directory, names):
    (tmp_path / "cgroup").write_text(membership)
    (tmp_path / directory).mkdir(parents=True)
    (tmp_path / directory / names[0]).write_text("1000\n")
    (tmp_path / directory / names[1]).write_text("700\n")
    (tmp_path / directory / "memory.stat").write_text(f"anon 500\n{names[2]} 150\n")
    (tmp_path / "memory.max").write_text("max\n")
    monkeypatch.setattr(memory, "_CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(memory, "_CGROUP_MEMBERSHIP", tmp_path / "cgroup")
    assert memory.get_available_bytes() == 450


@needs_linux
@pytest.mark.parametrize("size", [5000, 10**6], ids=["on flush", "on write"])
def test_write_error_names_file_and_keeps_old_content(tmp_path, size):
    (path := tmp_path / "result.csv").write_text("old")
    output = run_python(f"""
import pathlib, resource
from nbperc.utils.atomic import write_atomically
resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
try:
    write_atomically(pathlib.Path({str(path)!r}), b"x" * {size}, overwrite=True)
except OSError as error:
    print(error.errno, error.filename)
""")
    assert output.split() == [str(errno.EFBIG), str(path)]
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize("value", [1e300, 2**63, -(2**64), 10**400])
def test_integer_beyond_64_bits_raises(value):
    with pytest.raises(ValueError, match=r"batch_size must be an integer below 2\*\*63"):
        Option(1, value_type=int).validate("batch_size", value)


def test_large_integers_are_exact_and_bound_can_be_lifted():
    assert Option(1, value_type=int).validate("n", 2**63 - 1) == 2**63 - 1
    assert Option(1, most=math.inf, value_type=int).validate("max_iter", 10**30) == 10**30
