"""The behaviour without asv. Each test uses a subprocess, because asv may already be imported in this one."""

import subprocess
import sys

import pytest

INSTALL_HINT = 'pip install ".[bench]"'


def run_without_asv(source):
    program = f"import sys\nsys.modules['asv'] = None\n{source}"
    return subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)


@pytest.mark.parametrize("command", ["regressions", "history"])
def test_command_prints_install_hint(repository, command):
    process = run_without_asv(f"from nbperc.cli import main\nmain([{command!r}])")
    [line] = process.stderr.splitlines()
    assert process.returncode == 2
    assert INSTALL_HINT in line


def test_runner_raises_with_install_hint(repository):
    process = run_without_asv(
        "from pathlib import Path\nfrom nbperc.tracking.asv_runner import AsvRunner\nAsvRunner(Path.cwd())"
    )
    last_line = process.stderr.splitlines()[-1]
    assert last_line.startswith("ValueError")
    assert INSTALL_HINT in last_line
