"""Errors in a custom solver are reported with their cause and source line."""

import pytest

from nbperc.solvers import Solver
from nbperc.solvers.custom import CustomSolverError
from tests.estimators.cases import make_regression_data, make_regressor

X, y = make_regression_data()
SOLVER_TEMPLATE = """\
import numpy as np
from nbperc.solvers import Needs, PopulationSolver, Solver, njit
{preamble}


class Custom({base}):
    rate: float = 0.1
    variant: str = "default"
    untyped = 2

    def start(self, objective):
        self.gradient, self.buffer = np.zeros((2, objective.size))
        self.count = 0
        {start}

    {header}
        objective.gradient(objective.weights, self.gradient)
        {step}
        self.count += 1
"""
VALID_PARTS = {"preamble": "", "base": "Solver", "start": "", "header": "def step(self, objective):", "step": ""}
ERROR_MARKER = "  # error"


def fit_custom_solver(directory, **parts):
    path = directory / "solver.py"
    path.write_text(SOLVER_TEMPLATE.format(**VALID_PARTS | parts))
    return make_regressor(solver=f"{path}:Custom").fit(X, y)


def assert_error_location(directory, line_text, message_pattern, **parts):
    with pytest.raises(CustomSolverError, match=message_pattern) as error_info:
        fit_custom_solver(directory, **parts)
    lines = (directory / "solver.py").read_text().splitlines()
    (line_number,) = (line_number for line_number, line in enumerate(lines, 1) if line_text in line)
    assert str(error_info.value).startswith(f"{directory / 'solver.py'}, line {line_number}: ")
    assert str(error_info.value).endswith(f"`{lines[line_number - 1].strip()}`")
    assert "\n" not in str(error_info.value)


SINGLE_LINE_ERRORS = [
    ("preamble", "import nunpy", "No module named 'nunpy'"),
    ("preamble", "from nbperc.solvers import Solvre", "cannot import name 'Solvre'"),
    ("preamble", "limit = 1 / 0", "ZeroDivisionError"),
    ("start", "self.extra = np.zeros(objective.sise)", "no attribute 'sise'"),
    ("start", "self.extra = np.zeros(-1)", "negative dimensions"),
    ("start", "self.extra = [1.0]", "numbers and NumPy arrays only; extra is a list"),
    ("start", "self.extra = objective.loss()", r"loss\(weights\) cannot be called with \(\)"),
    ("start", "self.extra = np.array([np.random.rand() for _ in range(3)])", "ignores the run's seed"),
    ("step", "size = len(self.gradient", "never closed"),
    ("step", "    size = 1", "unexpected indent"),
    ("step", "self.buffer[0] = undefined_name", "name 'undefined_name' is not defined"),
    (
        "step",
        "self.buffer[0] = self.gradeint[0]",
        r"self.gradeint is not an option.*did not set it \(did you mean gradient\?\)",
    ),
    ("step", "self.undeclared = 1.0", "self.undeclared is not an option, and start did not set it"),
    ("step", "self.buffer[0] = self.untyped", "it has no type annotation"),
    ("step", "self.buffer[0] = self.variant == 'default'", "numeric options only"),
    ("step", "self.start(objective)", "cannot call the method start"),
    ("step", "objective.grad(objective.weights, self.gradient)", "'grad'"),
    ("step", "objective.gradient(objective.weights)", r"gradient\(weights, gradient\) cannot be called with"),
    ("step", "objective.loss(1.0)", r"loss\(weights\) cannot be called with \(float64\)"),
    ("step", "objective.random.uniform(0, 1)", r"uniform\(\) cannot be called with \(int64, int64\)"),
    ("step", "objective.loss(self.gradient[1:])", "wrong length"),
    ("step", "objective.fitness(self.gradient.reshape(1, -1), self.buffer[:1])", "`needs` does not list"),
    ("step", "self.count += 0.5", "count was initialised as an integer"),
    ("step", "self.rate = self.gradient", "rate has type float64 and cannot be assigned array"),
    ("step", "self.rate = 'fast'", "rate has type float64 and cannot be assigned"),
    (
        "step",
        "self.gradient = objective.loss(objective.weights)",
        "gradient has type array.*cannot be assigned float64",
    ),
    ("step", "self.gradient = self.buffer[1:]", r"shape \(25,\) into shape \(26,\)"),
    ("step", "self.gradient, self.buffer = self.buffer, self.gradient", "old values are read later"),
    ("step", "self.buffer[0, 0] = 1", "too many indices"),
    ("step", "self.buffer[objective.size / 2] = 1", "only integers"),
    ("step", "self.buffer[self.count] = 1", "index 26 is out of bounds"),
    ("step", "for _ in range(9): self.buffer[objective.random.integer(27)] = 1", "index 26 is out of bounds"),
    ("step", "assert self.count < 3, 'too many'", "AssertionError: too many"),
    ("step", "np.apply_along_axis(np.abs, 0, self.gradient)", "Numba cannot compile this.*apply_along_axis"),
    ("step", "import math", "Numba cannot compile this"),
    ("step", "self.buffer[0] = np.random.normal()", "ignores the run's seed.*objective.random"),
    ("header", "def step(self):", "step takes two arguments, self and objective"),
]


@pytest.mark.parametrize(
    ("part", "code", "message_pattern"), SINGLE_LINE_ERRORS, ids=[code for _, code, _ in SINGLE_LINE_ERRORS]
)
def test_error_reports_its_source_line(part, code, message_pattern, tmp_path):
    assert_error_location(tmp_path, ERROR_MARKER, message_pattern, **{part: code + ERROR_MARKER})


@pytest.mark.parametrize(
    ("body", "message_pattern"),
    [
        ("values[len(values)] = 0", "out of bounds"),
        ("values[0] = values.sise", "'sise'"),
        ("values[0] = gauss(0, 1)", "ignores the run's seed"),
    ],
)
def test_error_in_helper_function_reports_its_source_line(body, message_pattern, tmp_path):
    preamble = f"from random import gauss\n@njit\ndef modify_values(values):\n    {body}{ERROR_MARKER}"
    assert_error_location(tmp_path, ERROR_MARKER, message_pattern, preamble=preamble, step="modify_values(self.buffer)")


def test_call_to_uncompiled_function_suggests_njit(tmp_path):
    preamble = "def modify_values(values):\n    values[0] = 1"
    assert_error_location(
        tmp_path,
        ERROR_MARKER,
        "Decorate the function modify_values with @njit",
        preamble=preamble,
        step="modify_values(self.buffer)" + ERROR_MARKER,
    )


def test_assignment_that_overwrites_live_alias_is_rejected(tmp_path):
    lines = [
        "previous = objective.weights",
        "objective.weights = previous - self.gradient" + ERROR_MARKER,
        "if self.count:",
        "    self.buffer = objective.weights - previous",
    ]
    assert_error_location(tmp_path, ERROR_MARKER, "old values are read later", step="\n        ".join(lines))


def test_assignments_with_python_semantics_are_accepted(tmp_path):
    lines = [
        "previous, alias = objective.weights.copy(), self.buffer",
        "self.buffer *= 0",
        "alias += self.rate * self.gradient",
        "self.buffer = alias",
        "for _ in range(2):",
        "    weights = objective.weights",
        "    objective.weights = weights - alias / 2",
        "self.gradient = objective.weights - previous",
        "self.rate, self.count = self.rate, self.count > 0",
    ]
    model = fit_custom_solver(tmp_path, step="\n        ".join(lines))
    assert model.loss_ == pytest.approx(make_regressor(solver="gd:learning_rate=0.1").fit(X, y).loss_)


def test_step_that_returns_a_value_is_rejected(tmp_path):
    assert_error_location(tmp_path, "def step", "must not return a value", step="return 1.0")


def test_population_solver_that_never_calls_fitness_is_rejected(tmp_path):
    preamble = "class Swarm(PopulationSolver):\n    needs = Needs.GRADIENT"
    assert_error_location(
        tmp_path, "def step", "No member has a finite value from objective.fitness", preamble=preamble, base="Swarm"
    )


def test_step_decorated_with_numba_njit_is_bounds_checked(tmp_path):
    header = "@numba.njit\n    def step(self, objective):"
    assert_error_location(
        tmp_path,
        ERROR_MARKER,
        "out of bounds",
        preamble="import numba",
        header=header,
        step="self.buffer[99] = 1" + ERROR_MARKER,
    )


def test_class_without_step_is_rejected(tmp_path):
    assert_error_location(
        tmp_path, "class Custom", r"must define step\(self, objective\)", header="def stpe(self, objective):"
    )


def test_class_without_solver_base_is_rejected(tmp_path):
    assert_error_location(tmp_path, "class Custom", "must inherit from Solver", base="")


def test_solver_passed_as_instance_is_validated():
    class SolverWithoutStep(Solver):
        pass

    with pytest.raises(CustomSolverError, match=r"test_errors.py, line \d+: SolverWithoutStep must define step"):
        make_regressor(solver=SolverWithoutStep()).fit(X, y)


@pytest.mark.parametrize(
    ("spec", "message_pattern"),
    [
        ("missing.py:Custom", "no file 'missing.py'"),
        ("solver.py:Custon", "'Custon'.*Custom"),
        ("solver.py", "Expected a class name after the file path"),
        ("solver.py:Custom:rat=1", "Did you mean 'rate'"),
        ("solver.py:Custom:rate=fast", "rate must be a number"),
    ],
)
def test_invalid_spec_for_valid_solver_file_is_rejected(spec, message_pattern, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "solver.py").write_text(SOLVER_TEMPLATE.format(**VALID_PARTS))
    with pytest.raises(ValueError, match=message_pattern):
        make_regressor(solver=spec).fit(X, y)
