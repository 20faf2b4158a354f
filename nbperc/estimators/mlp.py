"""Feed-forward networks as scikit-learn estimators."""

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils import Tags

from nbperc.estimators.base import NetworkEstimator
from nbperc.kernels.arrays import Array
from nbperc.preprocessing.labels import encode_labels, find_classes
from nbperc.preprocessing.validation import has_finite_norm

_SHARED_DOCSTRING = """

Parameters
----------
hidden_layer_sizes : tuple of int or "auto"
    The width of each hidden layer; `()` is a single-layer network.
activation, output_activation : str
    "logistic", "tanh", "relu", "softsign", "identity", "step" or "auto". The output may also be "softmax".
loss : "squared_error", "log_loss" or "auto"
alpha : float or "auto"
    Weight decay: alpha·‖W‖²/(2·rows) is added to the objective. Biases are not decayed.
    "auto" is cross-validated on the training rows. With a named solver it is 0, unless "lm" overfits in a trial.
solver : str or Solver
    "auto", a name with options such as "pso:population=40", or an object from `nbperc.solvers`.
init : "auto", "glorot", "uniform", "nguyen-widrow" or (coefs, intercepts)
    The initialisation method, or initial weights in the layout and units of `coefs_` and `intercepts_`.
    "auto" is "glorot", unless the `alpha` search selects "nguyen-widrow" for a rapidly varying target.
init_scale : float
    The factor on random initial weights; "uniform" draws from ±init_scale.
scale : bool or "minmax"
    Impute missing inputs with the mean, and standardise inputs and regression targets or map them to [−1, 1].
max_iter, max_passes, max_time, target_loss : number or None
    Limits for each call of `fit`. If the first three are None, `chosen_["max_iter"]` applies.
tol : float or None
    Stop after `n_iter_no_change` iterations that improve the loss by less than this fraction. None disables the test.
early_stopping : bool or "auto"
    Stop when the validation loss stops improving, and keep the best weights. "auto" is True if `X_val` is given.
    Otherwise, if `alpha` is not searched, "auto" cross-validates the number of iterations, except with `warm_start`,
    initial weights, or a named solver that is given a limit.
validation_fraction : float
    The fraction of rows held out when validation rows are needed and not given.
split : "auto", "random" or "time"
    How validation rows and the folds of the `alpha` search are chosen. "auto" keeps identical inputs and `groups`
    together, and is "time" for a DataFrame with an ordered time index. "time" holds out the last rows. "random"
    splits by row.
n_iter_no_change : int or None
    None is the solver's `patience`.
n_init : int
    The number of restarts, run in parallel. They share `max_passes` and `max_time`, and the best is kept.
warm_start : bool
    Resume from the solver's state, so that two fits of 50 iterations equal one of 100.
dtype : "float64" or "float32"
    The precision of training.
n_jobs : int or None
    The number of threads; None is all cores. The result does not depend on it.
random_state : int, Generator, RandomState or None
verbose : bool
    Show a progress bar.

Attributes
----------
coefs_, intercepts_ : list of ndarray
    The weights in scikit-learn's layout, for raw inputs and targets.
loss_ : float
    The training loss without weight decay: the mean squared error in the targets' units, or the log loss.
validation_loss_ : float or None
    The same loss on the validation rows.
n_iter_, n_passes_, seconds_ : number
    The iterations of the best restart, and the cost of all restarts.
history_ : DataFrame
    `iteration` (from 0), `passes`, `seconds`, `loss` and, with validation rows, `validation_loss`; then each
    series that the solver recorded.
stop_reason_ : str
    "target", "converged", "stalled", "validation", "max_iter", "max_passes", "max_time" or "interrupted".
loss_curve_ : list of float
    The loss after each iteration, without weight decay. As in scikit-learn, a regressor's is half the MSE.
n_layers_, n_outputs_
    As in scikit-learn.
solver_ : Solver
chosen_ : dict
    The resolved value of each parameter that may be "auto"; `init` is omitted if it is "glorot".
layer_sizes_ : tuple of int
    The numbers of inputs and units in use, which pruning solvers reduce.
"""


class MLPClassifier(ClassifierMixin, NetworkEstimator):
    __doc__ = "A neural network classifier, with one output for two classes and otherwise one per class."
    __doc__ += _SHARED_DOCSTRING
    _is_classifier = True

    def _convert_y(self, y: Array, reset: bool) -> Array:
        if reset:
            self.classes_ = find_classes(y)
        return encode_labels(y, self.classes_)

    def predict(self, X: ArrayLike) -> Array:
        """Predict the class of the largest output, or the second class if a single output exceeds 0.5.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)

        Returns
        -------
        ndarray of shape (n_samples,)
        """
        outputs = self.outputs(X)
        return self.classes_.take(outputs[:, 0] > 0.5 if outputs.shape[1] == 1 else outputs.argmax(axis=1))

    def predict_proba(self, X: ArrayLike) -> Array:
        """Return class probabilities: the outputs, clipped to [0, 1] and normalised to sum to 1.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            The columns are in the order of `classes_`.
        """
        outputs = self.outputs(X)
        if self._architecture.output_activation == "softmax":
            return outputs
        outputs = outputs.clip(0, 1)
        if outputs.shape[1] == 1:
            return np.c_[1 - outputs, outputs]
        outputs[~outputs.any(axis=1)] = 1
        return outputs / outputs.sum(axis=1, keepdims=True)

    def predict_log_proba(self, X: ArrayLike) -> Array:
        """Return the natural logarithm of `predict_proba`.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
        """
        with np.errstate(divide="ignore"):
            return np.log(self.predict_proba(X))


class MLPRegressor(RegressorMixin, NetworkEstimator):
    __doc__ = "A neural network regressor for any number of targets." + _SHARED_DOCSTRING

    def _convert_y(self, y: Array, reset: bool) -> Array:
        if reset:
            self._has_1d_target = y.ndim == 1
        y = np.ascontiguousarray(y.reshape(len(y), -1), np.float64)
        if not has_finite_norm(y) and not np.isfinite(y).all():
            raise ValueError("y contains NaN or infinity. Drop the rows that have no target.")
        return y

    def predict(self, X: ArrayLike) -> Array:
        """Predict the targets, in the units of the training targets.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)

        Returns
        -------
        ndarray of shape (n_samples,) or (n_samples, n_targets)
            One-dimensional if the training targets were.
        """
        outputs = self.outputs(X)
        return outputs[:, 0] if self._has_1d_target else outputs

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags
