"""A custom solver must not be linked to a function that an earlier compilation has specialised for its own use."""

import os
import subprocess
import sys
from pathlib import Path

SCRIPT = """
from tests.solvers.test_bounds import NETWORK, RandomWalk, fit_regressor

for solver in "abc", RandomWalk():
    assert 0 < fit_regressor(solver, NETWORK, max_iter=2, n_jobs=1).loss_ < 1
"""


def test_custom_solver_runs_after_built_in_solver_compiles_in_same_process(tmp_path):
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    command = sys.executable, "-c", SCRIPT
    result = subprocess.run(command, cwd=Path(__file__).parents[2], env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
