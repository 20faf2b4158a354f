"""Validation of the arguments of `compare`, and their conversion to a plan."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from nbperc.comparison import curves
from nbperc.comparison.analysis.split_design import measure_group_sampling
from nbperc.comparison.protocol import DEFAULT_SETTINGS
from nbperc.comparison.records import ConfigKey
from nbperc.comparison.runner import tuning
from nbperc.comparison.runner.data_sources import describe_data_origin
from nbperc.comparison.runner.learners import StudyLearner, adopt_stored_behaviour, index_by_label, resolve_learners
from nbperc.comparison.runner.run_config import RunConfig, RunConfigs, select_config_class
from nbperc.comparison.runner.splits import DatasetSplits
from nbperc.comparison.runner.sweeps import expand_sweep
from nbperc.comparison.store import RESERVED_NAMES
from nbperc.comparison.study import Study, normalise_seeds, to_json_value, validate_goals
from nbperc.data.datasets import Dataset
from nbperc.errors import format_unknown_name
from nbperc.estimators.config import DEFAULT_PARAMETERS, validate_parameters
from nbperc.network.losses import LOSSES
from nbperc.utils.options import Option

MAX_RUN_COUNT = 10**7

_TRIAL_COUNT_OPTION = Option(None, least=0, value_type=int)
_SEED_COUNT_OPTION = Option(None, least=1, value_type=int)
_SEED_OPTION = Option(None, least=0, below=2**31, value_type=int)


@dataclass(frozen=True)
class Plan:
    """The validated settings of a study, with the objects needed to execute its runs."""

    study: Study
    configs: RunConfigs
    search_spaces: Mapping[str, dict[str, Any]]  # By learner label. Empty for a learner that is not tuned.
    attachments: dict[str, bytes]


def create_plan(
    learners: Any,
    splits_by_dataset: Mapping[Dataset, DatasetSplits],
    seeds: Any,
    trial_count: int,
    goal: Any,
    user_settings: Mapping[str, Any],
    sweep: Any = None,
    stored_learners: Mapping[str, Mapping[str, Any]] | None = None,
) -> Plan:
    """Return the plan for the arguments of `compare`. Raise ValueError if one is invalid.

    `stored_learners` describes the learners whose stored runs the plan extends.
    """
    trial_count = _TRIAL_COUNT_OPTION.validate("tune", trial_count)
    seeds = _resolve_seeds(seeds)
    entries = index_by_label(expand_sweep(resolve_learners(learners), sweep))
    if stored_learners:
        entries = {label: adopt_stored_behaviour(entry, stored_learners.get(label)) for label, entry in entries.items()}
    fold_count = sum(splits.fold_count for splits in splits_by_dataset.values())
    run_count = len(entries) * len(seeds) * fold_count * (1 + trial_count)
    if run_count > MAX_RUN_COUNT:
        raise ValueError(f"The study has {run_count:,} runs and trials, but at most {MAX_RUN_COUNT:,} are supported.")
    search_spaces = {
        label: tuning.get_search_space(entry.learner, entry.fixed_names) if trial_count else {}
        for label, entry in entries.items()
    }
    learner_descriptions = {label: entry.to_dict(search_spaces[label]) for label, entry in entries.items()}
    configs: dict[ConfigKey, RunConfig] = {}
    dataset_descriptions = {}
    for dataset, splits in splits_by_dataset.items():
        shared_settings = _resolve_settings(dataset, splits, user_settings)
        description = dataset_descriptions[dataset.name] = _describe_dataset(dataset, splits, shared_settings)
        for label, entry in entries.items():
            settings = shared_settings
            if entry.settings:
                settings = _resolve_settings(dataset, splits, {**user_settings, **entry.settings})
                learner_descriptions[label].setdefault("network", {})[dataset.name] = {
                    name: value
                    for name, value in settings.items()
                    if name in entry.settings or to_json_value(value) != to_json_value(shared_settings[name])
                }
            configs[label, dataset.name] = create_run_config(entry, splits, settings, description["constant"])
    input_paths = (
        *(path for dataset in splits_by_dataset for path in dataset.source_paths),
        *(path for entry in entries.values() for path in entry.find_source_paths()),
    )
    goals = validate_goals(goal, dataset_descriptions)
    descriptions = to_json_value(dataset_descriptions), to_json_value(learner_descriptions)
    study = Study(*descriptions, seeds, trial_count, goals, input_paths=input_paths)
    return Plan(study, configs, search_spaces, _collect_attachments(splits_by_dataset))


def create_run_config(
    entry: StudyLearner, splits: DatasetSplits, settings: Mapping[str, Any], constant_scores: Mapping[str, float]
) -> RunConfig:
    config_class = select_config_class(entry.learner)
    return config_class(entry.learner, splits, settings, curves.get_loss_scale(constant_scores), entry.fixed_options)


def _describe_dataset(dataset: Dataset, splits: DatasetSplits, settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return the data set's entry in study.json."""
    return {
        "rows": splits.describe_rows(),
        "network": settings,
        "positive": splits.positive_label,
        "constant": splits.score_constant_predictor(),
        "group_sampling": measure_group_sampling(
            splits.splitter, splits.test_row_count, 1 if dataset.folds else splits.fold_count
        ),
        "notes": [*dataset.notes, *splits.describe_test_copies()],
        "attachments": {attachment.name: attachment.caption for attachment in dataset.attachments},
        "origin": describe_data_origin(dataset) | {"split": splits.split_option, "test_size": splits.test_row_count},
    }


def _resolve_seeds(seeds: Any) -> Sequence[int]:
    if not isinstance(seeds, Iterable):
        seeds = range(_SEED_COUNT_OPTION.validate("seeds", seeds))
    if isinstance(seeds, range) and seeds[MAX_RUN_COUNT:]:
        raise ValueError(f"seeds is too large: a comparison supports at most {MAX_RUN_COUNT:,} runs.")
    if isinstance(seeds, range) and seeds:
        for seed in seeds[0], seeds[-1]:
            _SEED_OPTION.validate("each seed", seed)
        return normalise_seeds(seeds)
    seed_list = [_SEED_OPTION.validate("each seed", seed) for seed in seeds]
    if not seed_list or len(set(seed_list)) < len(seed_list):
        raise ValueError("seeds must contain at least one seed, and no duplicates.")
    return seed_list


def _resolve_settings(dataset: Dataset, splits: DatasetSplits, user_settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return the validated settings. The user's override the data set's, which override the defaults."""
    if unknown_names := [name for name in (*user_settings, *dataset.network) if name not in DEFAULT_SETTINGS]:
        raise ValueError(format_unknown_name("setting of a comparison", unknown_names[0], DEFAULT_SETTINGS))
    settings = DEFAULT_SETTINGS | dict(dataset.network) | dict(user_settings)
    if "max_passes" not in user_settings and (user_settings.get("max_iter") or user_settings.get("max_time")):
        settings["max_passes"] = None
    validated = validate_parameters(DEFAULT_PARAMETERS | settings)
    settings = {name: validated[name] for name in DEFAULT_SETTINGS}
    if not any(settings[name] for name in ("max_passes", "max_iter", "max_time")):
        raise ValueError("A comparison needs a budget: max_passes, max_iter or max_time.")
    for name in "hidden_layer_sizes", "activation", "loss", "alpha", "early_stopping":
        if settings[name] == "auto":
            raise ValueError(f"{name} cannot be 'auto' in a comparison, because all learners must use the same value.")
    if settings["output_activation"] == "auto":
        class_count = None if splits.classes is None else len(splits.classes)
        settings["output_activation"] = LOSSES[settings["loss"]].select_output_activation(class_count)
    return settings


def _collect_attachments(datasets: Iterable[Dataset]) -> dict[str, bytes]:
    files: dict[str, bytes] = {}
    for dataset in datasets:
        for attachment in dataset.attachments:
            if attachment.name in files or attachment.name in RESERVED_NAMES:
                raise ValueError(f"The attachment name {attachment.name!r} is reserved or already in use.")
            files[attachment.name] = attachment.content
    return files
