"""The network and budget settings that all learners share, unless the data set or the user overrides them.

Every setting is explicit, because the estimators' defaults aim at a single good model and can depend on the learner.
"""

from typing import Any

from nbperc.network.losses import SQUARED_ERROR

DEFAULT_SETTINGS: dict[str, Any] = {
    "hidden_layer_sizes": (8,),
    "activation": "logistic",
    "output_activation": "auto",  # Resolved from the task and the loss.
    "loss": SQUARED_ERROR.name,
    "alpha": 0.0,
    "init": "uniform",
    "init_scale": 1.0,
    "scale": True,
    "max_passes": 10_000,
    "max_iter": None,
    "max_time": None,
    "target_loss": None,
    "tol": None,
    "early_stopping": False,
    "validation_fraction": 0.15,
    "n_iter_no_change": None,
    "n_init": 1,
    "dtype": "float64",
}

PERCEPTRON_SETTINGS = "scale", "max_passes", "max_iter", "max_time"  # The others apply only to networks.
