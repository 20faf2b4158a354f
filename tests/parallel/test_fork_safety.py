"""Each test runs in a new process, because it depends on every thread of the process."""

import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="nbperc forks only on Linux")

PRELUDE = """
import os, nbperc
thread_counts = []
os.register_at_fork(after_in_parent=lambda: thread_counts.append(len(os.listdir("/proc/self/task"))))
X, y = nbperc.load_dataset("cancer")
"""
STUDY = """
assert len(nbperc.compare("rprop", seeds=400, max_passes=30, n_jobs=2).runs) == 400
print(*thread_counts)
"""


def run_script(source, monkeypatch, **environment):
    for name, value in {"NUMBA_NUM_THREADS": "2", **environment}.items():
        monkeypatch.setenv(name, value)
    arguments = sys.executable, "-W", "error", "-c", source
    process = subprocess.run(arguments, cwd=Path(__file__).parents[2], capture_output=True, text=True, check=False)
    assert process.returncode == 0 and "multi-threaded" not in process.stderr, process.stderr
    return process.stdout.split()


@pytest.mark.parametrize("solver", [None, "pso", "rprop", "cmaes"])
def test_study_forks_from_single_thread_after_threaded_fit(solver, monkeypatch):
    fit = f"nbperc.MLPClassifier((8,), solver={solver!r}, max_iter=300, n_jobs=2).fit(X, y)\n" if solver else ""
    thread_counts = run_script(PRELUDE + fit + STUDY + fit, monkeypatch)  # The second fit restarts the pools.
    assert set(thread_counts) <= {"1"}
    assert thread_counts or solver  # A process that has not fitted must fork.


def test_study_does_not_fork_while_pool_that_cannot_stop_is_alive(monkeypatch):
    fit = "nbperc.MLPClassifier((8,), solver='pso', max_iter=300, n_jobs=2).fit(X, y)"
    assert run_script(PRELUDE + fit + STUDY, monkeypatch, NUMBA_THREADING_LAYER="workqueue") == []
