"""The objective that `PythonSolver.minimize` receives. It converts arguments, and `PythonRun` executes the calls."""

from typing import Any, NoReturn, Self

import numpy as np
from numpy.typing import ArrayLike

from nbperc.errors import UnfitLearnerError
from nbperc.kernels.arrays import Array
from nbperc.network.needs import Needs
from nbperc.network.objective import Objective
from nbperc.training.python_run import PythonRun

_NO_POINT = np.empty(0)


class PythonObjective:
    """The documented members of `Objective`, for plain Python. Each evaluation is one iteration of the run.

    Inputs may be any array-like, and are neither modified nor kept. Calls from several threads are serialised.

    Attributes
    ----------
    weights : ndarray of shape (size,)
        The initial weights, which the solver may modify. `fitness` sets them to the best point so far.
    seed : int
        A seed for other libraries, between 1 and 2³¹ − 1, that depends only on the run.
    size, rows, sizes, epsilon, random
        As for `Objective`.
    """

    def __init__(self, run: PythonRun, objective: Objective, needs: Needs, has_step_units: bool) -> None:
        self._run, self._objective = run, objective
        self._enabled_needs, self._has_step_units = frozenset(needs), has_step_units
        self.weights, self.sizes = objective.weights.copy(), objective.sizes.copy()
        self.size, self.rows, self.epsilon = objective.size, objective.rows, objective.epsilon
        self.random, self.seed = objective.random, run.seed

    @property
    def progress(self) -> float:
        """The fraction of the budget spent, from 0 to 1."""
        return self._objective.progress

    @property
    def pass_budget(self) -> float:
        """The number of passes at which the run stops, or infinity if `max_passes` is not set."""
        return self._objective.pass_budget

    def loss(self, weights: ArrayLike) -> float:
        """Return the value at `weights`, for one pass."""
        point = self._to_vector("weights", weights)
        return self._run.evaluate(Objective.loss, point, point)

    __call__ = loss

    def loss_and_gradient(self, weights: ArrayLike) -> tuple[float, Array]:
        """Return the value and a new gradient array, for three passes. This is the form of SciPy's `jac=True`."""
        self._require(Needs.GRADIENT)
        point, gradient = self._to_vector("weights", weights), np.empty(self.size)
        return self._run.evaluate(Objective.gradient, point, point, gradient), gradient

    def gradient(self, weights: ArrayLike, out: Array | None = None) -> Any:
        """Return the gradient, for three passes. With `out`, write it there and return the value."""
        return _select_result(*self.loss_and_gradient(weights), out)

    def fitness(self, members: ArrayLike, out: Array | None = None) -> Array:
        """Return the value of each row of `members`, or infinity if it is not finite, for one pass each."""
        return self.fitness_below(members, _NO_POINT, out)

    def fitness_below(self, members: ArrayLike, bars: ArrayLike, out: Array | None = None) -> Array:
        """Evaluate as `fitness` does, but a member whose value exceeds its threshold in `bars` may get infinity."""
        self._require(Needs.FITNESS)
        matrix = np.ascontiguousarray(members, np.float64)
        if matrix.shape[1:] != (self.size,):
            raise ValueError(f"members must have one row per member and {self.size} columns; got shape {matrix.shape}")
        fitness, thresholds = np.empty(len(matrix)), np.ascontiguousarray(bars, np.float64).ravel()
        self._run.evaluate(Objective.fitness_below, _NO_POINT, matrix, thresholds, fitness)
        self.weights[:] = self._objective.weights
        return _write_output(fitness, out)

    def batch_gradient(self, weights: ArrayLike, rows: ArrayLike, out: Array | None = None) -> Any:
        """Evaluate as `gradient` does, on the row indices `rows`. The point is not a candidate for the result."""
        self._require(Needs.BATCHES)
        point, gradient = self._to_vector("weights", weights), np.empty(self.size)
        indices = np.asarray(rows)
        if indices.ndim != 1 or indices.dtype.kind not in "iu":
            raise ValueError(f"rows must be a 1-D array of integers; got {indices.dtype} with shape {indices.shape}")
        value = self._run.evaluate(Objective.batch_gradient, _NO_POINT, point, indices.astype(np.int64), gradient)
        return _select_result(value, gradient, out)

    def curvature(self, weights: ArrayLike, out: Array | None = None) -> Array:
        """Return the symmetric Gauss–Newton matrix: JᵀJ per row, plus the weight decay."""
        self._require(Needs.CURVATURE)
        matrix = np.zeros((self.size, self.size))
        self._run.evaluate(Objective.curvature, _NO_POINT, self._to_vector("weights", weights), matrix)
        return _write_output(np.tril(matrix) + np.tril(matrix, -1).T, out)

    def draw(self, out: Array | None = None) -> Array:
        """Return a new draw from the network's initialisation method."""
        self._objective.draw(weights := np.empty(self.size))
        return _write_output(weights, out)

    def first_population(self, member_count: int) -> Array:
        """Return `weights` followed by new draws: the initial population of a built-in solver with the same seed."""
        return np.array([self.weights, *(self.draw() for _ in range(member_count - 1))])

    def layer(self, vector: ArrayLike, number: int) -> Array:
        """Return layer `number` of `vector`, with a row per unit and the bias last. It is a view of a float64 array."""
        shapes = np.column_stack([self.sizes[1:], self.sizes[:-1] + 1])
        layers = np.split(self._to_vector("vector", vector), shapes.prod(axis=1).cumsum()[:-1])
        return layers[number].reshape(shapes[number])

    def hold(self, free: ArrayLike) -> None:
        """Multiply all later gradients by `free`: 1 for a trainable weight, 0 for a frozen one."""
        self._objective.hold(self._to_vector("free", free))

    def record(self, name: str, value: float) -> None:
        """Log `value` in the series `name`, at the cost of the latest evaluation."""
        self._run.record_value(str(name), float(value))

    def _to_vector(self, name: str, values: ArrayLike) -> Array:
        vector = np.ascontiguousarray(values, np.float64)
        if vector.shape != (self.size,):
            advice = ". Pass a population to objective.fitness" if vector.ndim == 2 else ""
            raise ValueError(f"{name} must have shape ({self.size},); got {np.shape(values)}{advice}")
        return vector

    def _require(self, need: Needs) -> None:
        if need not in self._enabled_needs:
            raise RuntimeError(f"This call requires {need} in the solver's `needs`")
        if self._has_step_units and need is not Needs.FITNESS:
            raise UnfitLearnerError("step units have no gradient. Choose another activation, or another learner.")

    def __deepcopy__(self, memo: dict) -> Self:
        """Return this object, because some libraries copy their function, and its calls must still be charged."""
        return self

    def __reduce__(self) -> NoReturn:
        raise TypeError(
            "The objective cannot be sent to another process, where its passes would not be charged. Turn off the "
            "library's workers, and pass whole populations to objective.fitness, which uses threads"
        )


def _write_output(values: Array, out: Array | None) -> Array:
    if out is None:
        return values
    if np.shape(out) != values.shape:
        raise ValueError(f"out must have shape {values.shape}; got {np.shape(out)}")
    out[:] = values
    return out


def _select_result(value: float, gradient: Array, out: Array | None) -> float | Array:
    _write_output(gradient, out)
    return gradient if out is None else value
