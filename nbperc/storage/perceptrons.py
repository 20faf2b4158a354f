"""Store and restore the complete state of a fitted perceptron, so that `partial_fit` resumes exactly."""

from typing import Any

import numpy as np
from scipy import sparse

from nbperc.perceptrons.averaged import AveragedPerceptron
from nbperc.perceptrons.confidence import GaussianPerceptron
from nbperc.perceptrons.gram import Kernel
from nbperc.perceptrons.kernel import KernelMachine
from nbperc.perceptrons.loop import HISTORY_COLUMNS
from nbperc.perceptrons.voted import VotedPerceptron
from nbperc.storage.archive import Archive, CorruptArchiveError
from nbperc.storage.shared import restore_scaling, store_scaling

ATTRIBUTES = "n_iter_", "n_updates_", "n_passes_", "seconds_", "stop_reason_"


def store_state(model: Any, archive: Archive) -> None:
    arrays = archive.arrays
    is_scaled = model._scaling is not None
    archive.settings["perceptron"] = {"is_scaled": is_scaled, "seed": model._seed, "rows_shown": int(model._step_count)}
    if is_scaled:
        store_scaling(model._scaling, "inputs", archive)
    if isinstance(model, KernelMachine):
        return _store_kernel(model, archive)
    arrays["running_weights"] = model._weights
    if isinstance(model, VotedPerceptron):
        return _store_votes(model, archive)
    arrays |= {"coef": model.coef_, "intercept": model.intercept_}
    if isinstance(model, AveragedPerceptron):
        arrays["weighted_updates"] = model._weighted_updates
    if isinstance(model, GaussianPerceptron):
        arrays["covariance"] = model._covariance


def restore_state(model: Any, archive: Archive) -> None:
    settings = archive.settings["perceptron"]
    input_count = model.n_features_in_
    unit_count = model._unit_count = 1 if len(model.classes_) == 2 else len(model.classes_)
    model._seed, model._step_count = int(settings["seed"]), int(settings["rows_shown"])
    model._scaling = restore_scaling("inputs", input_count, archive) if settings["is_scaled"] else None
    history = [archive.get_array(f"history.{name}", None, dtype_kinds="fi") for name in HISTORY_COLUMNS]
    model._history = np.column_stack(history).astype(np.float64)
    if isinstance(model, KernelMachine):
        return _restore_kernel(model, archive)
    model._weights = archive.get_array("running_weights", unit_count, input_count + 1)
    if isinstance(model, VotedPerceptron):
        return _restore_votes(model, archive)
    model.coef_ = archive.get_array("coef", unit_count, input_count)
    model.intercept_ = archive.get_array("intercept", unit_count)
    if isinstance(model, AveragedPerceptron):
        model._weighted_updates = archive.get_array("weighted_updates", unit_count, input_count + 1)
    if isinstance(model, GaussianPerceptron):
        is_full = archive.arrays["covariance"].ndim == 3
        shape = (input_count + 1, input_count + 1) if is_full else (input_count + 1,)
        model._covariance = archive.get_array("covariance", unit_count, *shape)


def _store_kernel(model: Any, archive: Archive) -> None:
    kernel = model._kernel
    archive.settings["kernel"] = {
        "gaussian": bool(kernel.is_gaussian),
        "gamma": float(kernel.gamma),
        "coef0": float(kernel.coef0),
        "degree": int(kernel.degree),
        "rows_seen": int(model._rows_seen),
    }
    archive.arrays |= {
        "support": model.support_,
        "support_rows": model._support_rows,
        "dual_coef": model.dual_coef_,
        "intercept": model.intercept_,
    }


def _restore_kernel(model: Any, archive: Archive) -> None:
    kernel = archive.settings["kernel"]
    model.gamma_, model._rows_seen = float(kernel["gamma"]), int(kernel["rows_seen"])
    model._kernel = Kernel(bool(kernel["gaussian"]), model.gamma_, float(kernel["coef0"]), int(kernel["degree"]))
    model.support_ = archive.get_array("support", None, dtype_kinds="i")
    model._support_rows = np.ascontiguousarray(
        archive.get_array("support_rows", len(model.support_), model.n_features_in_)
    )
    model.dual_coef_ = archive.get_array("dual_coef", model._unit_count, len(model.support_))
    model.intercept_ = archive.get_array("intercept", model._unit_count)


def _store_votes(model: Any, archive: Archive) -> None:
    rows, arrays = model._get_stored_rows(), archive.arrays
    arrays["first_weights"] = model._initial_weights
    if sparse.issparse(rows):
        arrays |= {"wrong_rows.data": rows.data, "wrong_rows.indices": rows.indices, "wrong_rows.indptr": rows.indptr}
    else:
        arrays["wrong_rows"] = rows
    for name, by_unit in (
        ("row", model._mistake_row_indices),
        ("factor", model._mistake_factors),
        ("step", model._mistake_steps),
    ):
        arrays[f"mistakes.{name}"] = np.concatenate(by_unit)
    arrays["mistakes.count"] = np.array(list(map(len, model._mistake_row_indices)))


def _restore_votes(model: Any, archive: Archive) -> None:
    model._initial_weights = archive.get_array("first_weights", *model._weights.shape)
    if "wrong_rows" in archive.arrays:
        model._stored_row_arrays = [archive.get_array("wrong_rows", None, model.n_features_in_)]
    else:
        csr_arrays = ("data", "f"), ("indices", "i"), ("indptr", "i")
        model._stored_row_arrays = [
            archive.get_array(f"wrong_rows.{name}", None, dtype_kinds=dtype_kind) for name, dtype_kind in csr_arrays
        ]
        model._get_stored_rows().check_format()
    counts = archive.get_array("mistakes.count", model._unit_count, dtype_kinds="i")
    rows, factors, steps = (
        archive.get_array(f"mistakes.{name}", int(counts.sum()), dtype_kinds=dtype_kind)
        for name, dtype_kind in (("row", "i"), ("factor", "f"), ("step", "i"))
    )
    if counts.min() < 0 or ((rows < 0) | (rows >= model._get_stored_rows().shape[0])).any():
        raise CorruptArchiveError("a mistake refers to a row that is not stored")
    model._mistake_row_indices, model._mistake_factors, model._mistake_steps = (
        np.split(array, counts.cumsum()[:-1]) for array in (rows, factors, steps)
    )
