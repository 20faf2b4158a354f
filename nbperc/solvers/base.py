"""The interface between a solver and the training loop."""

import copy
import inspect
from typing import Any, ClassVar, Self

import numpy as np

from nbperc.errors import format_unknown_name
from nbperc.jit.compiler import njit
from nbperc.jit.struct import Struct
from nbperc.network.architecture import Architecture
from nbperc.network.losses import SQUARED_ERROR
from nbperc.network.needs import Needs
from nbperc.network.objective import Objective
from nbperc.network.tile import ErrorSignal
from nbperc.utils.learner import Learner
from nbperc.utils.options import collect_options, format_parameters_section

# The upper bound of an option that counts rows, members or iterations, so that its products fit in 64 bits.
MAX_COUNT = 10**9

_NUMERIC_TYPES = int, float, np.number, np.bool_, np.ndarray


class Stalled(Exception):
    """Raised by `Solver.step` when it cannot make progress. Training ends with the stop reason `stalled`."""


class State(Struct):
    """The type of `self` in a compiled `step`: the solver's numeric options and the attributes that `start` set."""


class Solver(Learner):
    """Base class of the algorithms that train a network.

    A subclass declares its options as annotated class attributes, allocates its state in `start`, and performs one
    iteration in `step`. The training loop handles stop conditions, history, timing and pass counting.

    Attributes
    ----------
    needs : Needs
        The operations of the objective that `step` calls.
    patience : int
        The default of `n_iter_no_change`: the number of iterations without improvement that counts as convergence.
    has_adaptive_objective : bool
        Whether the solver minimises the loss plus terms of its own. Any change of the loss then counts as progress.
    squared_error_only : bool
        Whether the solver rejects every loss but the squared error.
    vectors : int
        The number of weight-sized vectors in the state (per member, for a population), for the memory check.
    """

    name: ClassVar[str] = "solver"
    family: ClassVar[str] = "backpropagation"
    needs: ClassVar[Needs] = Needs.GRADIENT
    patience: ClassVar[int] = 50
    has_adaptive_objective: ClassVar[bool] = False
    squared_error_only: ClassVar[bool] = False
    vectors: ClassVar[int] = 6
    # Whether `start` reads only the options and the problem's shape, so that runs can share its result.
    has_reusable_start: ClassVar[bool] = True

    def __init_subclass__(cls) -> None:
        """Collect the subclass's options, generate its signature and Parameters section, and JIT-wrap `step`."""
        cls.name = vars(cls).get("name", cls.__name__)
        cls.has_reusable_start = cls.has_reusable_start and cls.__module__.startswith("nbperc.")
        cls.options = cls.options | collect_options(cls)
        parameters = [
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=option.default)
            for name, option in cls.options.items()
        ]
        cls.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        if cls.__doc__ and cls.options:
            cls.__doc__ = inspect.cleandoc(cls.__doc__) + format_parameters_section(cls.options)
        if "step" in vars(cls) and not hasattr(cls.step, "get_compiled"):
            cls.step = njit(getattr(cls.step, "py_func", cls.step))  # type: ignore[method-assign]

    def __init__(self, **options: Any) -> None:
        self.set_params(**options)

    def start(self, objective: Objective) -> None:
        """Set the attributes that `step` uses, which must be numbers or NumPy arrays.

        This method is not compiled. It runs once, on a copy of the solver, and is timed like `step`.

        Parameters
        ----------
        objective : Objective
            The function to minimise, with the initial weights in `objective.weights`.
        """

    def step(self, objective: Objective) -> None:
        """Perform one iteration. Numba compiles this method, with a `State` as `self`.

        Parameters
        ----------
        objective : Objective
            The function to minimise. The iteration updates `objective.weights` in place.

        Raises
        ------
        Stalled
            If the solver cannot make progress.
        """
        raise NotImplementedError

    def estimate_state_size(self, weight_count: int) -> int:
        """Return the number of float64 elements in the state for a network of `weight_count` weights."""
        return self.vectors * weight_count

    def get_error_signal(self) -> ErrorSignal:
        """Return the modifications that backpropagation applies to errors and derivatives; by default none."""
        return ErrorSignal()

    def get_incompatibility(self, architecture: Architecture) -> str | None:
        """Return the reason why this solver cannot train `architecture`, or None if it can."""
        needs_gradient = self.needs & (Needs.GRADIENT | Needs.ONLINE | Needs.BATCHES)
        if needs_gradient and architecture.has_step_units:
            return "step units have no gradient. Choose another activation, or a population learner such as pso"
        if self.squared_error_only and architecture.loss_function is not SQUARED_ERROR:
            return "it minimises squared error only. Set loss to squared_error, or choose a learner such as lbfgs"
        return None

    def get_phases(self) -> list[Solver]:
        """Return the solvers that run in sequence: this one, then its refiner if it has one."""
        return [self]

    def get_handover_limits(self) -> tuple[int, int]:
        """Return the limits that end this phase: (iterations in total, iterations without improvement)."""
        raise NotImplementedError

    def validate(self) -> Self:
        """Return a copy whose options have their declared types. Raise ValueError if one is invalid."""
        validated = copy.deepcopy(self)
        for name, option in self.options.items():
            value = getattr(self, name)
            if value is not option.default or type(value) is not option.value_type:
                setattr(validated, name, option.validate(f"{self.name}'s {name}", value))
        return validated

    def __copy__(self) -> Self:
        """Return a copy that shares no nested solver."""
        solver = object.__new__(type(self))
        for name, value in vars(self).items():
            setattr(solver, name, copy.copy(value) if isinstance(value, Solver) else value)
        return solver

    def configure_objective(self, objective: Objective) -> None:
        """Apply the options that the objective enforces. It is called before `start`."""

    def create_state(self, objective: Objective) -> State:
        """Run `start` on a copy of the solver, and return that copy's numeric attributes as a `State`."""
        solver = copy.copy(self)
        solver.configure_objective(objective)
        solver.start(objective)
        return solver.collect_state(objective)

    def collect_state(self, objective: Objective) -> State:
        """Return the numeric options, and the attributes that `start` has set, as a `State`."""
        fields = {name: getattr(self, name) for name in [*self.options, *vars(self)]}
        seen_arrays = [objective.weights, objective.free_mask]
        for name, value in fields.items():
            if isinstance(value, np.ndarray):
                # Fields must not alias each other or the objective's arrays, so copy an array that overlaps one.
                is_aliased = any(np.may_share_memory(value, array) for array in seen_arrays)
                fields[name] = np.array(value, order="C", copy=True if is_aliased else None)
                seen_arrays.append(value)
            elif name not in self.options and not isinstance(value, _NUMERIC_TYPES):
                # custom/diagnosis.py parses the attribute name out of this message.
                raise TypeError(f"start may set numbers and NumPy arrays only; {name} is a {type(value).__name__}")
        return State(**{name: value for name, value in fields.items() if isinstance(value, _NUMERIC_TYPES)})

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the options, following scikit-learn's protocol.

        Parameters
        ----------
        deep : bool
            Also return the options of a nested solver, under keys such as `refine__damping`.

        Returns
        -------
        dict
            The value of each option, by name.
        """
        params = {name: getattr(self, name) for name in self.options}
        nested_params = {
            f"{name}__{nested_name}": nested_value
            for name, value in params.items()
            if deep and isinstance(value, Solver)
            for nested_name, nested_value in value.get_params().items()
        }
        return params | nested_params

    def set_params(self, **options: Any) -> Self:
        """Set options, following scikit-learn's protocol. Their values are validated when training starts.

        Parameters
        ----------
        **options
            The new values. A key such as `refine__damping` sets an option of a nested solver.

        Returns
        -------
        Solver
            This solver.

        Raises
        ------
        ValueError
            If an option does not exist, or a nested key refers to an option that is not a `Solver` instance.
        """
        for key, value in sorted(options.items()):
            name, _, nested_key = key.partition("__")
            if name not in self.options:
                raise ValueError(format_unknown_name(f"option of {self.name}", name, self.options))
            if not nested_key:
                setattr(self, name, value)
            elif isinstance(nested_solver := getattr(self, name), Solver):
                nested_solver.set_params(**{nested_key: value})
            else:
                raise ValueError(f"To set {key}, {name} must be an object from nbperc.solvers; got {nested_solver!r}.")
        return self

    def __repr__(self) -> str:
        arguments = ", ".join(f"{name}={value!r}" for name, value in self.get_changed_options().items())
        return f"{type(self).__name__}({arguments})"

    def __str__(self) -> str:
        return self.format_spec()
