"""The registry of learners: the names that the Python API, the command line, the tests and the benchmarks share."""

import functools
import inspect
import re
from pathlib import Path
from typing import Any

from nbperc import solvers
from nbperc.errors import format_unknown_name
from nbperc.solvers.base import Solver
from nbperc.solvers.custom import load_custom_solver
from nbperc.utils.learner import Learner
from nbperc.utils.options import parse_value
lazy from nbperc import perceptrons

FAMILIES = "perceptron", "backpropagation", "second-order", "population"

# Unlike `vars`, `getmembers` resolves lazy imports, so this also works under `python -X lazy_imports=all`.
_solver_classes = [cls for _, cls in inspect.getmembers(solvers, inspect.isclass) if issubclass(cls, Solver)]
_solver_classes = [cls for cls in _solver_classes if cls.step is not Solver.step]
SOLVERS: dict[str, type[Solver]] = {
    cls.name: cls for cls in sorted(_solver_classes, key=lambda cls: (FAMILIES.index(cls.family), cls.name))
}

MATLAB_NAMES = {
    "learnp": "pla",
    "traingd": "gd",
    "traingdm": "momentum:variant=matlab",
    "traingda": "adaptive-rate",
    "traingdx": "momentum-adaptive",
    "trainrp": "rprop:variant=rprop-",
    "traincgf": "cg:variant=fletcher-reeves",
    "traincgp": "cg:variant=polak-ribiere",
    "traincgb": "cg:variant=powell-beale",
    "trainscg": "scg",
    "trainbfg": "bfgs",
    "trainoss": "oss",
    "trainlm": "lm",
    "trainbr": "bayesian-lm",
}

# A spec is [FILE.py:]NAME[:OPTIONS]. The lookahead keeps "pso:refine=solver.py:Custom" from being parsed as a path.
_SPEC_PATTERN = re.compile(
    r"(?:(?![\w-]+\s*:[\w\s]+=)(?P<file>.+?\.py):)?(?P<name>[^:]*)(?::(?P<options>.*))?", re.DOTALL
)


@functools.cache
def get_perceptron_classes() -> dict[str, type[perceptrons.BasePerceptron]]:
    """Return the perceptron classes by name. They load on first use, as scikit-learn takes over a second to load."""
    classes = (getattr(perceptrons, name) for name in perceptrons.__all__)
    return {cls.name: cls for cls in classes if cls is not perceptrons.BasePerceptron}


def get_learner_class(name: str) -> type[Learner]:
    """Return the built-in class registered under `name`. Raise ValueError, with the closest match, if there is none."""
    if name.endswith(".py"):
        raise ValueError(f"Expected a class name after the file path, as in {name}:MySolver.")
    if name.lower() in MATLAB_NAMES:
        raise ValueError(f"{name!r} is a MATLAB function. The nbperc equivalent is {MATLAB_NAMES[name.lower()]!r}.")
    if name in SOLVERS:
        return SOLVERS[name]
    if name not in get_perceptron_classes():
        raise ValueError(format_unknown_name("learner", name, expand("all")))
    return get_perceptron_classes()[name]


def variants(name: str) -> list[str]:
    """Return `name`, followed by a spec for each non-default value of the learner's `variant` option."""
    variant = get_learner_class(name).options.get("variant")
    choices = [] if variant is None else [choice for choice in variant.choices if choice != variant.default]
    return [name, *(f"{name}:variant={choice}" for choice in choices)]


def expand(spec: Any) -> list:
    """Return the learner names in a family, or in every family for "all". Return `[spec]` for any other value."""
    if not isinstance(spec, str) or spec not in ("all", *FAMILIES):
        return [spec]
    perceptron_names = list(get_perceptron_classes()) if spec in ("all", "perceptron") else []
    return perceptron_names + [name for name, cls in SOLVERS.items() if spec in ("all", cls.family)]


def create_learner(spec: Any) -> Learner:
    """Return a validated solver or unfitted perceptron from an instance, a class or a string such as "pa:C=2"."""
    learner = _instantiate_learner(spec).validate()
    if isinstance(learner, solvers.PopulationSolver) and learner.refine is not None:
        learner.set_refiner(create_solver(learner.refine))
    return learner


def create_solver(spec: Any) -> Solver:
    """Return a validated solver from an instance, a class or a string such as "grey_wolf.py:GreyWolf:population=9"."""
    learner = create_learner(spec)
    if not isinstance(learner, Solver):
        raise ValueError(
            f"{learner.name} is a perceptron, which is a standalone estimator, and cannot train a network. "
            f"Use nbperc.{type(learner).__name__}, or a solver such as lm."
        )
    return learner


def get_label(spec: Any, learner: Learner) -> str:
    """Return the label for result tables: a string `spec` verbatim without its file path, else the learner's spec."""
    if isinstance(spec, str):
        return spec.strip()[_match_spec(spec).start("name") :]
    return learner.format_spec()


def _match_spec(spec: str) -> re.Match:
    match = _SPEC_PATTERN.fullmatch(spec.strip())
    assert match is not None
    return match


def _instantiate_learner(spec: Any) -> Learner:
    if isinstance(spec, str):
        return _parse_spec(spec)
    cls = spec if isinstance(spec, type) else type(spec)
    if not issubclass(cls, Learner):
        raise ValueError(f"A learner must be a name, a perceptron or a solver from nbperc.solvers; got {spec!r}.")
    return spec() if isinstance(spec, type) else spec


def _parse_spec(spec: str) -> Learner:
    match = _match_spec(spec)
    name = match["name"].strip()
    cls = load_custom_solver(Path(match["file"]).expanduser(), name) if match["file"] else get_learner_class(name)
    options = parse_options(match["options"] or "", name)
    for option_name in options:
        if option_name.partition("__")[0] not in cls.options:
            raise ValueError(_format_unknown_option(cls, option_name))
    return cls(**options)


def parse_options(text: str, learner_name: str) -> dict[str, Any]:
    options = {}
    for assignment in filter(str.strip, text.split(",")):
        name, separator, value = (token.strip() for token in assignment.partition("="))
        if not separator:
            raise ValueError(
                f"{learner_name}'s options must be comma-separated name=value pairs; {name!r} has no value."
            )
        if name in options:
            raise ValueError(f"{learner_name}'s option {name!r} is specified more than once.")
        options[name] = parse_value(value)
    return options


def _format_unknown_option(cls: type[Learner], option_name: str) -> str:
    # `format_unknown_name` lowercases the name before matching, so it cannot suggest an uppercase option such as C.
    for candidate in cls.options:
        if candidate.lower() == option_name.lower():
            return f"Unknown option of {cls.name} {option_name!r}. Did you mean {candidate!r}?"
    return format_unknown_name(f"option of {cls.name}", option_name, cls.options)
