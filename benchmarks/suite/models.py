"""Estimators with every parameter set explicitly, so that a change of the defaults does not change a workload."""

from typing import Any

lazy import nbperc
lazy import nbperc.perceptrons

from .package import find_installed_package, read_catalog

_NETWORK_PARAMS = {
    "alpha": 0.0,
    "init": "glorot",
    "init_scale": 1.0,
    "scale": True,
    "tol": None,
    "early_stopping": False,
    "validation_fraction": 0.15,
    "n_init": 1,
    "dtype": "float64",
    "n_jobs": 1,
    "random_state": 0,
}
_PERCEPTRON_PARAMS = {"shuffle": True, "scale": True, "random_state": 0}


def require_learner(learner: str) -> None:
    """Raise NotImplementedError, which makes asv skip the benchmark, if the commit under test lacks `learner`."""
    catalog = read_catalog(find_installed_package())
    if not (learner in catalog or (learner == "auto" and catalog)):
        raise NotImplementedError(f"The commit under test has no learner {learner!r}.")


def create_network(
    learner: str, hidden_sizes: tuple[int, ...], activation: str, output_activation: str, **params: Any
) -> Any:
    """Return a regressor if `output_activation` is "identity", and otherwise a classifier."""
    require_learner(learner)
    estimator_class = nbperc.MLPRegressor if output_activation == "identity" else nbperc.MLPClassifier
    loss = "log_loss" if output_activation == "softmax" else "squared_error"
    params = _NETWORK_PARAMS | params
    return estimator_class(
        hidden_sizes, activation, output_activation=output_activation, loss=loss, solver=learner, **params
    )


def create_perceptron(learner: str, **params: Any) -> Any:
    """Return the perceptron for a catalog entry such as "pa" or "pa:variant=pa2".

    The catalog's factory function has different names in different commits, so the class is looked up by its `name`.
    """
    require_learner(learner)
    name, _, variant = learner.partition(":variant=")
    classes = [getattr(nbperc.perceptrons, class_name) for class_name in nbperc.perceptrons.__all__]
    estimator_class = next(cls for cls in classes if getattr(cls, "name", None) == name)
    if variant:
        params["variant"] = variant
    return estimator_class(**_PERCEPTRON_PARAMS | params)
