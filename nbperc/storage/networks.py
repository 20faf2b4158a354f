"""Store and restore the fitted state of `MLPClassifier` and `MLPRegressor`."""

import itertools
from typing import Any

import pandas as pd

from nbperc.estimators.network_scaler import NetworkScaler
from nbperc.network.architecture import HIDDEN_ACTIVATIONS, OUTPUT_ACTIVATIONS, Architecture
from nbperc.network.losses import LOSSES
from nbperc.storage.archive import Archive, CorruptArchiveError
from nbperc.storage.shared import restore_scaling, store_scaling

ATTRIBUTES = (
    "loss_",
    "validation_loss_",
    "n_iter_",
    "n_passes_",
    "seconds_",
    "stop_reason_",
    "solver_",
    "chosen_",
    "layer_sizes_",
)


def store_state(model: Any, archive: Archive) -> None:
    architecture, scaler = model._architecture, model._scaler
    archive.settings["network"] = {
        "sizes": list(map(int, architecture.sizes)),
        "activation": architecture.activation,
        "output_activation": architecture.output_activation,
        "loss": architecture.loss,
        "fills_gaps": scaler.fills_missing,
        "flat_target": getattr(model, "_has_1d_target", None),
        "seed": model._seed,
    }
    for layer, (weights, biases) in enumerate(zip(model.coefs_, model.intercepts_, strict=True)):
        archive.arrays |= {f"coefs.{layer}": weights, f"intercepts.{layer}": biases}
    store_scaling(scaler.inputs, "inputs", archive)
    store_scaling(scaler.targets, "targets", archive)


def restore_state(model: Any, archive: Archive) -> None:
    network = archive.settings["network"]
    sizes = tuple(map(int, network["sizes"]))
    activation, output_activation, loss = network["activation"], network["output_activation"], network["loss"]
    if activation not in HIDDEN_ACTIVATIONS or output_activation not in OUTPUT_ACTIVATIONS or loss not in LOSSES:
        raise CorruptArchiveError(
            f"it has an unknown activation or loss: {activation!r}, {output_activation!r}, {loss!r}"
        )
    class_count = len(getattr(model, "classes_", ()))
    if class_count:
        valid_output_counts = {class_count, 1 if class_count == 2 else class_count}
    else:
        valid_output_counts = {1 if network["flat_target"] else sizes[-1]}
    if len(sizes) < 2 or min(sizes) < 1 or sizes[0] != model.n_features_in_ or sizes[-1] not in valid_output_counts:
        raise CorruptArchiveError(f"its layer sizes {sizes} do not match its inputs and outputs")
    layers = list(enumerate(itertools.pairwise(sizes)))
    coefs = [archive.get_array(f"coefs.{layer}", *shape) for layer, shape in layers]
    intercepts = [archive.get_array(f"intercepts.{layer}", unit_count) for layer, (_, unit_count) in layers]
    model.history_ = pd.DataFrame({name: archive.arrays[f"history.{name}"] for name in archive.settings["history"]})
    model._architecture = Architecture(sizes, activation, output_activation, loss)
    model._set_weights(model._architecture.join_weights(coefs, intercepts))
    scalings = restore_scaling("inputs", sizes[0], archive), restore_scaling("targets", sizes[-1], archive)
    model._scaler = NetworkScaler(*scalings, bool(network["fills_gaps"]))
    model._seed = int(network["seed"])
    model._trainers = []  # The solver's state, such as momentum, is not stored.
    if not class_count:
        model._has_1d_target = bool(network["flat_target"])
