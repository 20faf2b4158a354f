"""Export a model as the source of one Python function.

User-supplied text enters the source only through `repr`, and never in a comment.
"""

import textwrap
from typing import Any

import numpy as np
from sklearn.base import is_classifier

import nbperc
from nbperc.kernels.arrays import Array
from nbperc.storage.export_inputs import render_input_encoding
from nbperc.storage.export_literals import INDENT, render_list, render_matrix
from nbperc.tables.model_inputs import get_schema

_ACTIVATION_LINES = {
    "logistic": ["a = 0.5 + 0.5 * np.tanh(a / 2)  # The logistic function, without overflow."],
    "tanh": ["a = np.tanh(a)"],
    "relu": ["a = np.maximum(a, 0)"],
    "softsign": ["a = a / (1 + np.abs(a))"],
    "step": ["a = np.where(a > 0, 1.0, 0.0)"],
    "identity": [],
    "softmax": ["a = np.exp(a - a.max(axis=1, keepdims=True))  # Softmax.", "a /= a.sum(axis=1, keepdims=True)"],
}
_REJECT_MISSING_SOURCE = """\
if np.isnan(X).any():
    raise ValueError("X has a missing value or an unknown category.")"""
_BINARY_PROBA_SOURCE = """\
if proba:
    return np.column_stack([1 - a.clip(0, 1), a.clip(0, 1)])"""
_MULTICLASS_PROBA_SOURCE = """\
if proba:
    a = a.clip(0, 1)
    a[~a.any(axis=1)] = 1
    return a / a.sum(axis=1, keepdims=True)"""


def as_python(model: Any) -> str:
    """Return the source of a module that defines `predict(X)` and needs only NumPy and the standard library.

    Parameters
    ----------
    model : estimator
        A fitted network or linear perceptron.

    Returns
    -------
    str
        The source that `nbperc export` writes.

    Raises
    ------
    ValueError
        If `model` is a kernel or voted perceptron.
    """
    if hasattr(model, "coefs_"):
        architecture = model._architecture
        activations = [architecture.activation] * (len(model.coefs_) - 1) + [architecture.output_activation]
        layers = list(zip(model.coefs_, model.intercepts_, activations, strict=True))
        scaling = model._scaler.inputs if model._scaler.fills_missing else None
        description = f"a {architecture} network"
    elif hasattr(model, "coef_"):
        layers = [(model.coef_.T, model.intercept_, "identity")]
        scaling = model._scaling
        description = f"a linear classifier ({model.name})"
    else:
        raise ValueError(
            f"{model.name} is neither a network nor a linear perceptron, so it cannot be exported. "
            "Use `nbperc predict`, or nbperc.load."
        )
    input_blocks, modules = render_input_encoding(get_schema(model))
    has_proba = hasattr(model, "predict_proba")
    blocks = [_render_docstring(model, has_proba), *input_blocks]
    blocks.append(_render_imputation(scaling.fill) if scaling else _REJECT_MISSING_SOURCE)
    if scaling and scaling.centre.any():
        weights, biases, activation = layers[0]
        layers[0] = weights, scaling.unfold_from_layer(weights, biases)[1], activation
        centres = render_list("centres = np.array(", scaling.centre.tolist(), ")")
        blocks.append(f"# Centre the inputs, to avoid cancellation in the weighted sums.\n{centres}\nX = X - centres")
    for layer_number, (weights, biases, activation) in enumerate(layers, 1):
        lines = [
            f"# Layer {layer_number}: one row of weights per unit, with the data scaling folded in.",
            render_matrix("weights", weights.T),
            render_list("biases = np.array(", biases.tolist(), ")"),
            f"a = {'X' if layer_number == 1 else 'a'} @ weights.T + biases",
        ]
        blocks.append("\n".join(lines + _ACTIVATION_LINES[activation]))
    blocks.append(_render_return(model, len(layers[-1][1]), has_proba))

    docstring = f'"""The predictions of {description}, written by nbperc {nbperc.__version__}."""'
    imports = ("".join(f"import {module}\n" for module in sorted(modules)) + "\nimport numpy as np").lstrip()
    signature = "def predict(X, proba=False):" if has_proba else "def predict(X):"
    body = textwrap.indent("\n\n".join(blocks), INDENT)
    return f"{docstring}\n\n{imports}\n\n\n{signature}\n{body}\n"


def _render_docstring(model: Any, has_proba: bool) -> str:
    result = "a label" if is_classifier(model) else "the targets, in their original units,"
    lines = [
        f'"""Return {result} for each row of X.',
        "",
        "X holds rows in the order of `columns`, or is a DataFrame or dict with those names.",
    ]
    if has_proba:
        lines.append("With proba=True, return each row's probabilities, in the order of `classes`.")
    return "\n".join([*lines, '"""'])


def _render_imputation(means: Array) -> str:
    assignment = render_list("means = np.array(", means.tolist(), ")")
    return f"# Impute missing values with the training mean.\n{assignment}\nX = np.where(np.isnan(X), means, X)"


def _render_return(model: Any, output_count: int, has_proba: bool) -> str:
    if not is_classifier(model):
        return "return a[:, 0]" if model._has_1d_target else "return a"
    labels = model.classes_.astype(str) if model.classes_.dtype.kind in "mM" else model.classes_
    lines = [render_list("classes = np.array(", np.array(labels.tolist()).tolist(), ")")]
    if has_proba:
        lines.append(_BINARY_PROBA_SOURCE if output_count == 1 else _MULTICLASS_PROBA_SOURCE)
    threshold = 0.5 if has_proba else 0
    class_index = f"(a[:, 0] > {threshold}).astype(int)" if output_count == 1 else "a.argmax(axis=1)"
    return "\n".join([*lines, f"return classes[{class_index}]"])
