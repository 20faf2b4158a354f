"""Failed and incomplete writes to standard output."""

import os
import subprocess
import sys

import pytest

from tests.storage.models import STORED_MODELS

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs RLIMIT_FSIZE")

# The file starts 100 bytes below the limit, which is too high to affect the compile cache.
SIZE_LIMIT = 2**26
LIMITED_MAIN_SCRIPT = f"""
import resource
from nbperc.cli import main
resource.setrlimit(resource.RLIMIT_FSIZE, ({SIZE_LIMIT}, {SIZE_LIMIT}))
main()
"""


@pytest.mark.parametrize(
    ("arguments", "unbuffered"),
    [(["export", STORED_MODELS / "v1-AROW.npz"], "1"), (["--help"], "1"), (["--help"], "")],
    ids=["bytes-unbuffered", "text-unbuffered", "text-buffered"],
)
def test_short_write_is_an_error(tmp_path, arguments, unbuffered):
    with (tmp_path / "output").open("wb") as file:
        file.seek(SIZE_LIMIT - 100)
        command = [sys.executable, "-c", LIMITED_MAIN_SCRIPT, *arguments]
        environment = os.environ | {"PYTHONUNBUFFERED": unbuffered}
        process = subprocess.run(command, stdout=file, stderr=subprocess.PIPE, text=True, env=environment, check=False)
    assert process.returncode == 2
    assert process.stderr == "nbperc: Cannot write to standard output: File too large. The output is incomplete.\n"


def test_closed_pipe_fails_without_message():
    read_descriptor, write_descriptor = os.pipe()
    os.close(read_descriptor)
    with os.fdopen(write_descriptor, "wb") as pipe:
        command = [sys.executable, "-m", "nbperc", "--version"]
        process = subprocess.run(command, stdout=pipe, stderr=subprocess.PIPE, check=False)
    assert (process.returncode, process.stderr) == (1, b"")
