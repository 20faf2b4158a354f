"""Export of the networks' convergence curves in IOHprofiler's format.

A learner is an algorithm, a data set a function, a split an instance, and a pass an evaluation.
"""

import itertools
import json
import math
import sys
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

import nbperc
from nbperc.comparison.analysis.dataset_runs import DatasetRuns
from nbperc.comparison.analysis.study_analysis import StudyAnalysis
from nbperc.comparison.report.formatting import create_slugs
from nbperc.comparison.report.method import get_layer_sizes
from nbperc.kernels.arrays import Array

_FORMAT_VERSION = "0.3.18"  # Of IOHexperimenter, whose layout this is.
_ATTRIBUTES = "evaluations", "raw_y"
_MAX_IDENTIFIER = 2**16 - 1  # Readers store dimensions and instances in 16 bits.
_NO_LOSS = sys.float_info.max  # JSON has no infinity.


def render_ioh_files(analysis: StudyAnalysis) -> dict[str, bytes]:
    """Return the file contents by relative path, with one directory per network learner.

    Raises
    ------
    ValueError
        If the study has no run of a network.
    """
    study, files = analysis.study, {}
    learner_slugs, dataset_slugs = create_slugs(study.learners), create_slugs(study.datasets)
    for function_id, name in enumerate(study.datasets, 1):
        if (dataset := analysis.datasets.get(name)) is None:
            continue
        function, splits = f"f{function_id}_{dataset_slugs[name]}", dataset.runs.groupby(["seed", "fold"]).ngroup()
        for learner in dataset.network_learners:
            sizes = get_layer_sizes(study.get_network(learner, name), dataset.description["rows"])
            dimension = min(sum((inputs + 1) * units for inputs, units in itertools.pairwise(sizes)), _MAX_IDENTIFIER)
            data_path = f"data_{function}/IOHprofiler_f{function_id}_DIM{dimension}.dat"
            runs, content = _encode_runs(dataset.runs_by_learner[learner].assign(instance=splits % _MAX_IDENTIFIER + 1))
            scenario = {"dimension": dimension, "path": data_path, "runs": runs}
            document = _describe_experiment(dataset, function_id, learner, scenario)
            files[f"{learner_slugs[learner]}/{data_path}"] = content
            files[f"{learner_slugs[learner]}/IOHprofiler_{function}.json"] = json.dumps(document).encode() + b"\n"
    if not files:
        raise ValueError("The study has no run of a network, so it has no loss curve to export for IOHprofiler.")
    return files


def _describe_experiment(
    dataset: DatasetRuns, function_id: int, learner: str, scenario: Mapping[str, Any]
) -> dict[str, Any]:
    description = dataset.study.learners[learner]["spec"]
    if learner in dataset.scheduled_learners:
        description += " (adapts to its budget: its curve is not its result at a smaller budget)"
    return {
        "version": _FORMAT_VERSION,
        "suite": "nbperc",
        "generator": f"nbperc {nbperc.__version__}",
        "function_id": function_id,
        "function_name": dataset.name,
        "maximization": False,
        "algorithm": {"name": learner, "info": description},
        "run_attributes": ["seed", "fold"],
        "attributes": _ATTRIBUTES,
        "scenarios": [scenario],
    }


def _encode_runs(runs: pd.DataFrame) -> tuple[list[dict[str, Any]], bytes]:
    """Return each run's entry in the JSON file, and the contents of the .dat file."""
    entries, lines = [], []
    for seed, fold, instance, passes, curve in runs[["seed", "fold", "instance", "passes", "curve"]].to_numpy(object):
        losses = _index_by_evaluations(curve, passes)
        best_count = min(losses, key=losses.__getitem__)
        best = {"evals": best_count, "y": losses[best_count], "x": []}
        entries.append({"instance": instance, "evals": max(losses), "best": best, "seed": seed, "fold": fold})
        lines += [" ".join(_ATTRIBUTES), *(f"{count} {loss!r}" for count, loss in losses.items())]
    return entries, "\n".join([*lines, ""]).encode()


def _index_by_evaluations(curve: Array, total_passes: float) -> dict[int, float]:
    """Return the lowest loss by ascending number of evaluations, which is the passes rounded up.

    A reader starts a run at the count 1, so every run has it, even one that failed before it had a loss.
    """
    counts = np.ceil(curve[:, 0]).clip(1).astype(np.int64).tolist()
    losses = {1: _NO_LOSS} | dict(zip(counts, np.fmin(curve[:, 2], _NO_LOSS).tolist(), strict=True))
    if total_passes > max(losses):
        losses[math.ceil(total_passes)] = min(losses.values())
    return losses
