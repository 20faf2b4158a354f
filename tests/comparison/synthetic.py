"""Studies built from given values, without training."""

import numpy as np

from nbperc.comparison.protocol import DEFAULT_SETTINGS
from nbperc.comparison.records import RunKey, RunRecord
from nbperc.comparison.result import Result
from nbperc.comparison.study import Study, to_json_value

TRAIN_ROW_COUNT, TEST_ROW_COUNT, MAX_PASSES = 80, 20, 100
_DATASET_DESCRIPTION = {
    "rows": {
        "task": "classification",
        "inputs": 3,
        "outputs": 2,
        "split": "given",
        "split_method": "random",
        "split_description": "random by row",
        "folds": 1,
        "train_rows": TRAIN_ROW_COUNT,
        "test_rows": TEST_ROW_COUNT,
        "validation_rows": 0,
    },
    "network": to_json_value(DEFAULT_SETTINGS) | {"output_activation": "logistic", "max_passes": MAX_PASSES},
    "constant": {"error": 0.5, "mse": 0.25},
    "notes": [],
    "attachments": {},
}


def make_record(key, values):
    """Return a finished run whose results, `curve` and `series` are overridden by `values`. None means divergence."""
    results = {"train_rows": TRAIN_ROW_COUNT, "test_rows": TEST_ROW_COUNT, "passes": MAX_PASSES, "seconds": 1.0}
    if values is None:
        return RunRecord(key, results | {"stop_reason": "diverged"})
    results |= {"stop_reason": "max_passes", "train_error": 0.1, "test_error": 0.1, "train_mse": 0.1, "test_mse": 0.1}
    results |= values
    curve = results.pop("curve", [[0, 0, 0.3], [10, 0.1, 0.2], [MAX_PASSES, 1, results["train_mse"]]])
    series = {name: np.array(points, float) for name, points in results.pop("series", {}).items()}
    return RunRecord(key, results, {}, np.array(curve, float).reshape(-1, 3), series)


def make_result(runs_by_dataset, learner_entries=None, **study_fields):
    """Return a result from `{data set: {learner: [values of each seed's run]}}`. The test rows are fixed."""
    labels = dict.fromkeys(label for runs_by_learner in runs_by_dataset.values() for label in runs_by_learner)
    default_entry = {"family": "population", "options": {"size": 4}, "tuning": {}}
    learners = {label: default_entry | {"spec": label} | (learner_entries or {}).get(label, {}) for label in labels}
    records = [
        make_record(RunKey(label, name, seed, 0), values)
        for name, runs_by_learner in runs_by_dataset.items()
        for label, runs in runs_by_learner.items()
        for seed, values in enumerate(runs)
    ]
    seeds = sorted({record.key.seed for record in records})
    study = Study(dict.fromkeys(runs_by_dataset, _DATASET_DESCRIPTION), learners, seeds, **study_fields)
    return Result(study, records, {})


def make_scored_result(column, scores_by_dataset, **study_fields):
    """Return a result from `{data set: {learner: [each seed's value of `column`]}}`."""
    runs_by_dataset = {
        name: {label: [{column: score} for score in scores] for label, scores in scores_by_learner.items()}
        for name, scores_by_learner in scores_by_dataset.items()
    }
    return make_result(runs_by_dataset, **study_fields)
