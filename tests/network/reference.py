"""An unoptimised NumPy implementation of the network, used as a test oracle. It shares no code with nbperc."""

import itertools
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit, log_expit, log_softmax, softmax

ACTIVATIONS = {
    "logistic": expit,
    "tanh": np.tanh,
    "relu": lambda z: np.maximum(z, 0),
    "softsign": lambda z: z / (1 + abs(z)),
    "identity": lambda z: z,
    "step": lambda z: (z > 0).astype(float),
    "softmax": lambda z: softmax(z, axis=1),
}
# Functions of the net input, whereas nbperc computes the derivatives from the output.
DERIVATIVES = {
    "logistic": lambda z: expit(z) * expit(-z),
    "tanh": lambda z: 1 - np.tanh(z) ** 2,
    "relu": lambda z: (z > 0).astype(float),
    "softsign": lambda z: (1 + abs(z)) ** -2,
    "identity": np.ones_like,
}


@dataclass
class ReferenceNetwork:
    """A network and its data. The flat weights are ordered by layer and by unit, with each unit's bias last.

    `outputs`, `errors`, `value`, `gradient` and `jacobian` are the mathematical functions of the weights.
    """

    X: np.ndarray
    Y: np.ndarray
    hidden: tuple = (3,)
    activation: str = "logistic"
    output: str = "identity"
    loss: str = "squared_error"
    alpha: float = 0.0

    @property
    def sizes(self):
        return self.X.shape[1], *self.hidden, self.Y.shape[1]

    @property
    def size(self):
        return sum((input_count + 1) * unit_count for input_count, unit_count in itertools.pairwise(self.sizes))

    @property
    def decay(self):
        decay = np.full(self.size, self.alpha / len(self.X))
        for layer in self.get_layers(decay):
            layer[:, -1] = 0
        return decay

    def get_layers(self, weights):
        """Return a view of each layer of `weights`, with shape (units, inputs + 1)."""
        layers = []
        for input_count, unit_count in itertools.pairwise(self.sizes):
            weight_count = (input_count + 1) * unit_count
            layers.append(weights[:weight_count].reshape(unit_count, input_count + 1))
            weights = weights[weight_count:]
        return layers

    def split_weights(self, weights):
        """Return copies of the coefficients and the intercepts, in scikit-learn's layout."""
        layers = self.get_layers(weights.copy())
        return [layer[:, :-1].T for layer in layers], [layer[:, -1] for layer in layers]

    def select_rows(self, rows):
        """Return this network on a subset of the rows, with `alpha` rescaled so that `decay` is unchanged."""
        return replace(self, X=self.X[rows], Y=self.Y[rows], alpha=self.alpha * len(rows) / len(self.X))

    def run_forward(self, weights):
        """Return the net inputs of each layer, and the list [X, *the outputs of each layer]."""
        activations = [self.activation] * len(self.hidden) + [self.output]
        net_inputs, values = [], [self.X]
        for layer, activation in zip(self.get_layers(weights), activations, strict=True):
            net_inputs.append(values[-1] @ layer[:, :-1].T + layer[:, -1])
            values.append(ACTIVATIONS[activation](net_inputs[-1]))
        return net_inputs, values

    def run_backward(self, weights, errors, slope_offset=0.0):
        """Return each row's gradient of errors·outputs, or for the log loss of errors·(the last layer's net inputs)."""
        net_inputs, values = self.run_forward(weights)
        if self.loss == "log_loss":
            delta = errors
        elif self.output == "softmax":
            delta = np.array([(np.diag(p) - np.outer(p, p)) @ row for p, row in zip(values[-1], errors, strict=True)])
        else:
            delta = errors * (DERIVATIVES[self.output](net_inputs[-1]) + slope_offset)
        gradients = []
        for index, layer in reversed(list(enumerate(self.get_layers(weights)))):
            inputs = np.c_[values[index], np.ones(len(errors))]
            gradients.insert(0, (delta[:, :, None] * inputs[:, None, :]).reshape(len(errors), layer.size))
            if index:
                delta = delta @ layer[:, :-1] * (DERIVATIVES[self.activation](net_inputs[index - 1]) + slope_offset)
        return np.hstack(gradients)

    def outputs(self, weights):
        return self.run_forward(weights)[1][-1]

    def errors(self, weights):
        return self.outputs(weights) - self.Y

    def compute_reported_loss(self, weights):
        if self.loss == "squared_error":
            return np.mean(self.errors(weights) ** 2)
        z = self.run_forward(weights)[0][-1]
        if self.output == "softmax":
            return -np.sum(self.Y * log_softmax(z, axis=1)) / len(z)
        return -np.sum(self.Y * log_expit(z) + (1 - self.Y) * log_expit(-z)) / len(z)

    def value(self, weights):
        """Return what solvers minimise: ‖errors‖²/(2·rows) or the log loss, plus the weight decay penalty."""
        factor = self.Y.shape[1] / 2 if self.loss == "squared_error" else 1
        return factor * self.compute_reported_loss(weights) + self.decay @ weights**2 / 2

    def gradient(self, weights, slope_offset=0.0, dead_zone=0.0, use_arctanh=False):
        """Return the gradient of `value`, or the result of backpropagation with Fahlman's modifications."""
        errors = self.errors(weights)
        errors[abs(errors) < dead_zone] = 0
        if use_arctanh:
            with np.errstate(divide="ignore"):
                errors = np.clip(2 * np.arctanh(errors.clip(-1, 1)), -17, 17)
        return self.run_backward(weights, errors, slope_offset).mean(axis=0) + self.decay * weights

    def jacobian(self, weights):
        """Return the Jacobian of `errors(weights).ravel()`."""
        one_hot_errors = [np.tile(one_hot, (len(self.X), 1)) for one_hot in np.eye(self.Y.shape[1])]
        gradients = [self.run_backward(weights, errors) for errors in one_hot_errors]
        return np.stack(gradients, axis=1).reshape(-1, self.size)

    def run_online_epoch(self, weights, changes, order, rate, momentum, dead_zone=0.0):
        for row in order:
            changes = momentum * changes - rate * self.select_rows([row]).gradient(weights, dead_zone=dead_zone)
            weights = weights + changes
        return weights, changes


def flatten_weights(coefs, intercepts):
    return np.concatenate([np.c_[matrix.T, biases].ravel() for matrix, biases in zip(coefs, intercepts, strict=True)])


def compute_central_differences(function, point, step=1e-6):
    """Return the numerical partial derivatives of `function` at `point`, stacked along the last axis."""
    offsets = step * np.eye(len(point))
    derivatives = [(function(point + offset) - function(point - offset)) / (2 * step) for offset in offsets]
    return np.stack(derivatives, axis=-1)
