import numpy as np
import pytest

from nbperc import Dataset, cli
from nbperc.comparison.report import page

CUSTOM_SOLVER_SOURCE = """
import numpy as np

from nbperc.solvers import Solver, option


class SignDescent(Solver):
    learning_rate: float = option(0.01, "the step size", above=0)
    tuning = {"learning_rate": (0.001, 0.1)}

    def start(self, objective):
        self.gradient = np.zeros(objective.size)

    def step(self, objective):
        objective.gradient(objective.weights, self.gradient)
        for j in range(objective.size):
            objective.weights[j] -= self.learning_rate * np.sign(self.gradient[j])
"""


@pytest.fixture
def no_figures(monkeypatch):
    """Disable figure rendering, which takes seconds and which only the report tests inspect."""
    monkeypatch.setattr(page, "render_figures", lambda plot_functions, core_count: [{} for _ in plot_functions])


@pytest.fixture
def command(capsys, tmp_path, monkeypatch):
    """Return a function that runs `nbperc` in-process, in an empty directory, and returns (status, stdout, stderr)."""
    monkeypatch.chdir(tmp_path)

    def run_command(*arguments):
        with pytest.raises(SystemExit) as exit_info:
            cli.main([str(argument) for argument in arguments])
        return exit_info.value.code, *capsys.readouterr()

    return run_command


@pytest.fixture
def blobs():
    """Return a data set of 80 rows from two Gaussian classes."""
    rng = np.random.default_rng(0)
    y = np.arange(80) % 2
    return Dataset("blobs", rng.normal(size=(80, 3)) + y[:, None], y, "classification", {"hidden_layer_sizes": (3,)})


@pytest.fixture
def solver_file(tmp_path):
    path = tmp_path / "solver.py"
    path.write_text(CUSTOM_SOLVER_SOURCE)
    return path
