"""Custom solvers: the examples compared with NumPy reference implementations, and loading, reloading and pickling."""

import inspect
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from nbperc.catalog import create_solver
from nbperc.cli import main
from nbperc.kernels.random import Random
from nbperc.solvers import DE
from tests.estimators.cases import assert_same_fit, compute_mse, get_weights, make_regression_data, make_regressor
from tests.solvers.stepper import draw_uniform

ROOT = Path(__file__).parents[3]
GREY_WOLF_SPEC, SIGNUM_SPEC = f"{ROOT}/examples/grey_wolf.py:GreyWolf", f"{ROOT}/examples/signum.py:Signum"
X, y = make_regression_data()
# A linear model, whose flat weights are its three coefficients and then its intercept.
LINEAR_MODEL = {"hidden_layer_sizes": (), "scale": False, "init": "uniform"}
INPUTS, TARGETS = (X - X.mean(axis=0)) / X.std(axis=0), (y - y.mean()) / y.std()
DESIGN = np.c_[INPUTS, np.ones(len(X))]

DESCENT_SOURCE = """\
import numpy as np
from nbperc.solvers import Solver

class Descent(Solver):
    def start(self, objective):
        self.gradient = np.zeros(objective.size)

    def step(self, objective):  # θ ← θ − η·g
        objective.gradient(objective.weights, self.gradient)
        for i in range(objective.size):
            objective.weights[i] -= RATE * self.gradient[i]
"""


def run_cli(arguments):
    with pytest.raises(SystemExit) as exit_info:
        main(arguments)
    return exit_info.value.code


def test_grey_wolf_matches_reference_implementation():
    random = Random(0)
    evaluated = np.empty((0, 4))
    best_losses = []
    wolves = 2 * draw_uniform(random, 6, 4) - 1
    leaders = [None] * 3  # A leader keeps its index, and so its random draws, until a better member replaces it.
    for generation in range(12):
        evaluated = np.r_[evaluated, wolves]
        losses = np.mean((evaluated @ DESIGN.T - TARGETS) ** 2, axis=1)
        for index in range(len(evaluated) - 6, len(evaluated)):
            leader_losses = [np.inf if leader is None else losses[leader] for leader in leaders]
            if losses[index] < max(leader_losses):
                leaders[np.argmax(leader_losses)] = index
        assert sorted(leaders) == sorted(losses.argsort()[:3])
        best_losses.append(losses.min())
        a = 2 - 2 * generation / 20
        r1, r2 = draw_uniform(random, 6, 2, 3, 4).swapaxes(0, 1)
        distance = np.abs(2 * r2 * evaluated[leaders] - wolves[:, None])
        wolves = np.mean(evaluated[leaders] - (2 * a * r1 - a) * distance, axis=1)
    model = make_regressor(solver=f"{GREY_WOLF_SPEC}:population=6,hunt=20", max_iter=12, **LINEAR_MODEL).fit(
        INPUTS, TARGETS
    )
    np.testing.assert_allclose(model.history_["loss"][1:], best_losses, rtol=1e-10)
    np.testing.assert_allclose(get_weights(model), evaluated[losses.argmin()], rtol=1e-10)
    assert model.n_passes_ == 6 * 12


def test_signum_matches_reference_implementation():
    expected, average = 2 * draw_uniform(Random(0), 4) - 1, 0
    for _ in range(30):
        average = 0.9 * average + 0.1 * DESIGN.T @ (DESIGN @ expected - TARGETS) / len(X)
        expected -= 0.05 * np.sign(average)
    model = make_regressor(solver=f"{SIGNUM_SPEC}:learning_rate=0.05", **LINEAR_MODEL).fit(INPUTS, TARGETS)
    np.testing.assert_allclose(get_weights(model), expected, rtol=1e-10)


@pytest.mark.parametrize(
    "solver",
    [GREY_WOLF_SPEC, SIGNUM_SPEC, f"{GREY_WOLF_SPEC}:refine=lm,generations=20"],
    ids=["wolf", "signum", "refined"],
)
def test_custom_solver_supports_warm_start_and_restarts(solver):
    uninterrupted = make_regressor(solver=solver, n_init=2, n_jobs=1).fit(X, y)
    assert_same_fit(
        make_regressor(solver=solver, n_init=2, max_iter=15, warm_start=True).fit(X, y).fit(X, y), uninterrupted
    )
    assert uninterrupted.loss_ == pytest.approx(compute_mse(uninterrupted, X, y))


def test_built_in_solver_loaded_from_file_gives_same_fit():
    assert_same_fit(make_regressor(solver=f"{inspect.getfile(DE)}:DE").fit(X, y), make_regressor(solver="de").fit(X, y))


def test_cli_reports_custom_solver_error_on_one_line(tmp_path, capsys):
    solver_path = tmp_path / "solver.py"
    solver_path.write_text(DESCENT_SOURCE, encoding="utf-8")
    assert run_cli(["compare", "pso", f"{solver_path}:Descent", "--out", str(tmp_path / "study"), "--quiet"]) == 2
    last_line = capsys.readouterr().err.splitlines()[-1]
    assert last_line.startswith(f"nbperc: {solver_path}, line 11: NameError: name 'RATE'")


def test_edited_file_is_reloaded_in_same_process(tmp_path):
    solver_path = tmp_path / "directory with spaces" / "my-solver.py"
    solver_path.parent.mkdir()
    for rate, encoding, newline in (0.1, "utf-8", "\n"), (0.2, "utf-8-sig", "\r\n"):
        solver_path.write_text(f"{DESCENT_SOURCE}RATE = {rate}", encoding=encoding, newline=newline)
        expected = make_regressor(solver=f"gd:learning_rate={rate}").fit(X, y)
        np.testing.assert_allclose(
            get_weights(make_regressor(solver=f"{solver_path}:Descent").fit(X, y)), get_weights(expected)
        )


def test_custom_solver_can_import_sibling_module_and_subclass_built_in_solver(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "learning_rates.py").write_text("SMALL_RATE = 0.003")
    (tmp_path / "solver.py").write_text(
        "from learning_rates import SMALL_RATE\n"
        "from nbperc.solvers import GradientDescent\n"
        "class SmallRateDescent(GradientDescent):\n"
        "    learning_rate: float = SMALL_RATE\n"
    )
    expected = make_regressor(solver="gd:learning_rate=0.003").fit(X, y)
    assert_same_fit(make_regressor(solver=f"{tmp_path}/solver.py:SmallRateDescent").fit(X, y), expected)


def test_unpickled_model_resumes_training_without_the_solver_file(tmp_path):
    solver_path = Path(shutil.copy(ROOT / "examples/signum.py", tmp_path))
    model = make_regressor(solver=create_solver(f"{solver_path}:Signum:momentum=0.5"), warm_start=True).fit(X, y)
    solver_path.unlink()
    script = "import pickle, sys; model, X, y = pickle.load(sys.stdin.buffer); print(repr(model.fit(X, y).loss_))"
    child = subprocess.run(
        [sys.executable, "-c", script], input=pickle.dumps((model, X, y)), capture_output=True, cwd=ROOT, check=True
    )
    assert float(child.stdout) == model.fit(X, y).loss_
