"""Repeating one run of a study, for `Result.refit_model`. study.json locates the data and the learner."""

import math
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from nbperc import catalog
from nbperc.comparison.records import RunRecord
from nbperc.comparison.runner.conflicts import find_dataset_conflicts, find_learner_conflicts
from nbperc.comparison.runner.data_sources import read_dataset
from nbperc.comparison.runner.external_estimator import ExternalEstimator, import_estimator_class
from nbperc.comparison.runner.learners import StudyLearner, adopt_stored_behaviour, find_fixed_names
from nbperc.comparison.runner.plan import create_run_config
from nbperc.comparison.runner.run_config import RunConfig, RunConfigs
from nbperc.comparison.runner.splits import DatasetSplits
from nbperc.comparison.study import SplitType, Study, to_json_value
from nbperc.solvers.custom import load_custom_solver

_ADVICE = "Repeat the study's call of compare with the same out, which trains nothing, and refit from its result."
_LOSS_RELATIVE_TOLERANCE = 1e-9


def refit_run(study: Study, record: RunRecord, configs: RunConfigs, directory: Path | None) -> Any:
    """Return the fitted estimator of a run. `configs` are those of this process's call of `compare`, if any."""
    key = record.key
    config = configs.get(key.config_key) or _restore_config(study, key.learner, key.dataset, configs, directory)
    model = config.refit_model(key.seed, key.fold, record.options)
    stored_loss = record.results.get("train_loss")
    if stored_loss is not None and not math.isclose(model.loss_, stored_loss, rel_tol=_LOSS_RELATIVE_TOLERANCE):
        warnings.warn(
            f"The refitted model has a training loss of {model.loss_:.10g}, but the stored run has {stored_loss:.10g}. "
            "A run repeats exactly only with the same nbperc version and processor, and without max_time.",
            stacklevel=3,
        )
    return model


def _restore_config(
    study: Study, label: str, dataset_name: str, configs: RunConfigs, directory: Path | None
) -> RunConfig:
    description = study.datasets[dataset_name]
    splits = next((config.splits for (_, name), config in configs.items() if name == dataset_name), None)
    try:
        splits = splits or _restore_splits(dataset_name, description, directory)
    except (ValueError, OSError) as error:
        raise ValueError(f"Cannot restore the data set {dataset_name}: {str(error).rstrip('.')}. {_ADVICE}") from error
    try:
        entry = _restore_learner(label, study.learners[label], directory)
    except (ValueError, OSError, TypeError) as error:
        raise ValueError(f"Cannot restore the learner {label}: {str(error).rstrip('.')}. {_ADVICE}") from error
    settings = study.get_network(label, dataset_name)
    settings["hidden_layer_sizes"] = tuple(settings["hidden_layer_sizes"])
    return create_run_config(entry, splits, settings, description["constant"])


def _restore_splits(name: str, description: Mapping[str, Any], directory: Path | None) -> DatasetSplits:
    rows = description["rows"]
    # Format version 1 has no origin, so only a named data set can be found.
    default_split = "random" if rows["split_sha256"] is None else "auto"
    origin = description.get("origin", {"paths": [], "split": default_split, "test_size": rows["test_rows"]})
    paths = [_locate_file(path, directory) for path in origin["paths"]]
    try:
        dataset = read_dataset(name, paths, origin.get("read_options", {}), origin.get("test_options", {}))
    except ValueError as error:
        if paths:
            raise
        raise ValueError("it is not a named data set, and study.json has no file for it") from error
    test_size = origin["test_size"] if rows["split"] in (SplitType.HOLD_OUT, SplitType.NO_TEST_ROWS) else None
    fold_count = rows["folds"] if rows["split"] == SplitType.CROSS_VALIDATION else None
    splits = DatasetSplits(dataset, test_size, fold_count, origin["split"])
    _reject_conflicts(find_dataset_conflicts(name, description, {**description, "rows": splits.describe_rows()}))
    return splits


def _restore_learner(label: str, description: Mapping[str, Any], directory: Path | None) -> StudyLearner:
    origin = description.get("origin") or {}
    options = {name: value for name, value in description["options"].items() if "__" not in name}
    if description["family"] == ExternalEstimator.family:
        estimator_class = import_estimator_class(origin["module"], origin["class"])
        learner: Any = ExternalEstimator(estimator_class(**_select_changed(options, estimator_class)))
    elif origin and "path" not in origin:
        raise ValueError(f"its class, {origin['class']}, was defined in a script or a notebook")
    elif origin:
        solver_class = load_custom_solver(_locate_file(origin["path"], directory), origin["class"])
        learner = catalog.create_learner(solver_class(**_select_changed(options, solver_class)))
    elif description["source"]:
        raise ValueError("study.json does not have the file of its custom solver")
    else:
        learner_class = catalog.get_learner_class(description["spec"].partition(":")[0])
        learner = catalog.create_learner(learner_class(**_select_changed(options, learner_class)))
    entry = StudyLearner(label, learner, frozenset(description.get("fixed", find_fixed_names(learner, label))))
    entry = adopt_stored_behaviour(entry, description)
    restored = to_json_value(entry.to_dict({})) | {name: description.get(name, {}) for name in ("tuning", "network")}
    _reject_conflicts(find_learner_conflicts(label, description, restored))
    return entry


def _select_changed(options: Mapping[str, Any], learner_class: type) -> dict[str, Any]:
    """Return the stored options that differ from the class's defaults, with JSON's lists as tuples."""
    defaults = to_json_value(learner_class().get_params(deep=False))
    changed = {name: value for name, value in options.items() if name not in defaults or value != defaults[name]}
    if object_names := [name for name in changed if _is_object_text(changed[name])]:
        raise ValueError(f"its option {object_names[0]} is a Python object")
    return {name: tuple(value) if isinstance(value, list) else value for name, value in changed.items()}


def _is_object_text(value: Any) -> bool:
    """Return whether `value` has the text that `to_json_value` stores for a function or an estimator."""
    if isinstance(value, list):
        return any(map(_is_object_text, value))
    return isinstance(value, str) and value.endswith((")", ">"))


def _reject_conflicts(conflicts: Iterator[str]) -> None:
    if conflict := next(conflicts, None):
        raise ValueError(conflict)


def _locate_file(stored_path: str, directory: Path | None) -> Path:
    """Return the stored path or, if the project has moved, the longest tail of it that exists near the study."""
    parts = Path(stored_path).parts
    roots = [] if directory is None else directory.resolve().parents[:3]
    moved_paths = (root.joinpath(*parts[start:]) for start in range(1, len(parts)) for root in roots)
    for path in Path(stored_path), *moved_paths:
        if path.is_file():
            return path
    raise FileNotFoundError(f"there is no file {stored_path}")
