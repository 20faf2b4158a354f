"""FANN, through ctypes. The training loop runs in C."""

import ctypes
import ctypes.util
import weakref
from ctypes import c_float, c_int, c_uint, c_void_p

import numpy as np

from .problem import Problem, TrainingResult, Variants, split_layers
from .workloads import LEARNING_RATE, ONLINE_MOMENTUM, Workload

# From the enumerations in fann_data.h.
ALGORITHMS = {Workload.ONLINE: 0, Workload.BATCH: 1, Workload.RPROP: 2}
ERRORFUNC_LINEAR = 0
LINEAR, SIGMOID = 0, 3

LOGISTIC_STEEPNESS = 0.5  # FANN's sigmoid is 1 / (1 + exp(−2·steepness·x)).

RowCallback = ctypes.CFUNCTYPE(None, c_uint, c_uint, c_uint, c_void_p, c_void_p)


def load_library(dtype: str) -> ctypes.CDLL:
    name, real_type = ("doublefann", ctypes.c_double) if dtype == "float64" else ("floatfann", c_float)
    path = ctypes.util.find_library(name)
    if path is None:
        raise ImportError(f"shared library {name!r} not found")
    fann = ctypes.CDLL(path)
    signatures = {
        "create_standard_array": (c_void_p, c_uint, c_void_p),
        "create_train_from_callback": (c_void_p, c_uint, c_uint, c_uint, RowCallback),
        "copy": (c_void_p, c_void_p),
        "destroy": (None, c_void_p),
        "destroy_train": (None, c_void_p),
        "set_activation_function_hidden": (None, c_void_p, c_int),
        "set_activation_function_output": (None, c_void_p, c_int),
        "set_activation_steepness_hidden": (None, c_void_p, real_type),
        "set_activation_steepness_output": (None, c_void_p, real_type),
        "set_train_error_function": (None, c_void_p, c_int),
        "set_training_algorithm": (None, c_void_p, c_int),
        "set_learning_rate": (None, c_void_p, c_float),
        "set_learning_momentum": (None, c_void_p, c_float),
        "train_on_data": (None, c_void_p, c_void_p, c_uint, c_uint, c_float),
        "train_epoch": (c_float, c_void_p, c_void_p),
        "test_data": (c_float, c_void_p, c_void_p),
    }
    for function_name, (result_type, *argument_types) in signatures.items():
        function = getattr(fann, f"fann_{function_name}")
        function.restype, function.argtypes = result_type, argument_types
    return fann


class NetworkHeader(ctypes.Structure):
    """The leading fields of `struct fann`, for direct access to the weights. FANN's setter takes quadratic time."""

    _fields_ = (
        ("errno", c_int),
        ("error_log_and_text", c_void_p * 2),
        ("rates", c_float * 3),
        ("network_type", c_int),
        ("first_and_last_layer", c_void_p * 2),
        ("neurons_inputs_outputs", c_uint * 3),
        ("weights", c_void_p),
    )


def get_weight_view(network: int, problem: Problem) -> np.ndarray:
    header = NetworkHeader.from_address(network)
    if header.neurons_inputs_outputs[1:] != [problem.layer_sizes[0], problem.layer_sizes[-1]]:
        raise RuntimeError("the layout of `struct fann` in this version of FANN does not match NetworkHeader")
    return np.frombuffer((ctypes.c_byte * problem.weights.nbytes).from_address(header.weights), problem.case.dtype)


def create_network(fann: ctypes.CDLL, problem: Problem) -> int:
    network = fann.fann_create_standard_array(
        len(problem.layer_sizes), (c_uint * len(problem.layer_sizes))(*problem.layer_sizes)
    )
    fann.fann_set_activation_function_hidden(network, SIGMOID)
    fann.fann_set_activation_function_output(network, LINEAR if problem.linear_output else SIGMOID)
    fann.fann_set_activation_steepness_hidden(network, LOGISTIC_STEEPNESS)
    fann.fann_set_activation_steepness_output(network, 1.0 if problem.linear_output else LOGISTIC_STEEPNESS)
    return network


def configure_training(fann: ctypes.CDLL, network: int, problem: Problem) -> None:
    is_online = problem.case.workload is Workload.ONLINE
    fann.fann_set_train_error_function(network, ERRORFUNC_LINEAR)
    fann.fann_set_training_algorithm(network, ALGORITHMS[problem.case.workload])
    fann.fann_set_learning_rate(network, LEARNING_RATE)
    fann.fann_set_learning_momentum(network, ONLINE_MOMENTUM if is_online else 0.0)


def create_training_data(fann: ctypes.CDLL, problem: Problem) -> int:
    """Copy the data into FANN. Its arrays are contiguous, so the callback for row 0 copies all rows."""

    def copy_rows(row: int, _input_count: int, _output_count: int, input_address: int, target_address: int) -> None:
        if row == 0:
            for address, values in ((input_address, problem.inputs), (target_address, problem.targets)):
                ctypes.memmove(address, values.ctypes.data, values.nbytes)

    return fann.fann_create_train_from_callback(*problem.inputs.shape, problem.layer_sizes[-1], RowCallback(copy_rows))


def run_epochs(fann: ctypes.CDLL, network: int, data: int, epochs: int, target_mse: float | None) -> int:
    """Train until `target_mse` or for `epochs` epochs, and return the number of epochs run."""
    if target_mse is None:
        fann.fann_train_on_data(network, data, epochs, 0, -1.0)  # No progress reports, and an unreachable target.
        return epochs
    for epoch in range(1, epochs + 1):
        # `fann_train_epoch` returns the MSE from before its update, so confirm it with the updated weights.
        if fann.fann_train_epoch(network, data) <= target_mse and fann.fann_test_data(network, data) <= target_mse:
            return epoch
    return epochs


def create_variants(problem: Problem) -> Variants:
    fann = load_library(problem.case.dtype)
    # FANN stores each unit's bias directly after its weights.
    layer_indices = split_layers(np.arange(len(problem.weights)), problem.layer_sizes)
    fann_order = np.concatenate([np.hstack(layer).ravel() for layer in layer_indices])
    template, data = create_network(fann, problem), create_training_data(fann, problem)

    def train_network(epochs: int) -> TrainingResult:
        network, weights = fann.fann_copy(template), np.empty_like(problem.weights)
        configure_training(fann, network, problem)  # A copy does not inherit all of these settings.
        fann_weights = get_weight_view(network, problem)
        fann_weights[:] = problem.weights[fann_order]
        epoch_count = run_epochs(fann, network, data, epochs, problem.target_mse)
        weights[fann_order] = fann_weights
        fann.fann_destroy(network)
        # FANN's RPROP differs from the reference implementation in some details.
        return TrainingResult(epoch_count, weights, matches_reference=problem.case.workload is not Workload.RPROP)

    weakref.finalize(train_network, lambda: (fann.fann_destroy(template), fann.fann_destroy_train(data)))
    return {"train_on_data": train_network}
