"""Extension of a stored study by a new plan, and the automatic goals that must not move when it is extended."""

import dataclasses
import itertools
import shlex
from collections.abc import Collection
from pathlib import Path
from typing import Any

from nbperc.comparison.analysis.study_analysis import StudyAnalysis
from nbperc.comparison.records import RunKey, RunRecord
from nbperc.comparison.runner.conflicts import find_changed_learners, find_shared_conflicts
from nbperc.comparison.store import StudyStore
from nbperc.comparison.study import Study, merge_seeds

_MAX_CONFLICTS_SHOWN = 4


def get_kept_learners(stored_study: Study | None, replace: Collection[str]) -> dict[str, Any]:
    """Return the descriptions of the stored learners that are not replaced, by label."""
    if stored_study is None:
        return {}
    replaced_labels = stored_study.resolve_labels(replace) if replace else ()
    return {label: entry for label, entry in stored_study.learners.items() if label not in replaced_labels}


def apply_study_options(
    new_study: Study, stored_study: Study | None, metric: str | None, control: str | None, replace: Collection[str]
) -> Study:
    """Return `new_study` with its metric and control, which default to the stored ones, and the seeds to execute.

    The control can be a stored learner. Replaced learners are run on all the stored seeds too.
    """
    combined_study, seeds = new_study, new_study.seeds
    if replace:
        if stored_study is None:
            raise ValueError("replace needs the directory of an existing study (--out), and no overwrite (--force).")
        replaced_labels = stored_study.resolve_labels(replace)
        known_names = {*new_study.learners, *map(new_study.get_base_label, new_study.learners)}
        if unlisted_labels := [label for label in stored_study.split_labels(replace) if label not in known_names]:
            raise ValueError(f"To replace {unlisted_labels[0]}, also list it among the learners, with that label.")
        removed_labels = set(replaced_labels) - new_study.learners.keys()
        stored_study = dataclasses.replace(
            stored_study,
            learners={label: entry for label, entry in stored_study.learners.items() if label not in removed_labels},
            control=None if stored_study.control in removed_labels else stored_study.control,
        )
        seeds = merge_seeds(stored_study.seeds, seeds)
    if stored_study is not None:
        learners = stored_study.learners | new_study.learners
        combined_study = dataclasses.replace(stored_study, learners=learners, datasets=new_study.datasets)
    analysis = combined_study.with_analysis(metric, control)
    # Trials are selected by the study's first metric, so that choosing another later does not change its runs.
    tuning_metrics = (
        {name: analysis.get_metric(name) for name in new_study.datasets}
        if stored_study is None
        else {name: dataset.get("tuning_metric") for name, dataset in stored_study.datasets.items()}
    )
    datasets = {name: entry | {"tuning_metric": tuning_metrics.get(name)} for name, entry in new_study.datasets.items()}
    return dataclasses.replace(
        new_study, datasets=datasets, seeds=seeds, metric=analysis.metric, control=analysis.control
    )


def merge_stored_study(new_study: Study, store: StudyStore) -> tuple[Study, dict[RunKey, RunRecord]]:
    """Return the stored study, extended with the learners, seeds and goals of `new_study`, and its records.

    Raise ValueError if the two studies conflict.
    """
    stored_study, records = store.read_study()
    check_compatibility(stored_study, new_study, store.path)
    study = dataclasses.replace(
        stored_study,
        datasets={
            name: new_study.datasets[name] | {"rows": dataset["rows"]}
            for name, dataset in stored_study.datasets.items()
        },
        # A learner that is listed without its sweep stays part of it.
        learners=stored_study.learners
        | {label: stored_study.learners.get(label, {}) | entry for label, entry in new_study.learners.items()},
        seeds=merge_seeds(stored_study.seeds, new_study.seeds),
        goals=stored_study.goals | new_study.goals,
        metric=new_study.metric,
        control=new_study.control,
        input_paths=new_study.input_paths,
    )
    # A study can have finished without storing its goals, for example in an earlier release. It need not have every
    # learner on every seed, so a report also counts as evidence that it finished.
    is_extended = len(study.learners) > len(stored_study.learners) or len(study.seeds) > len(stored_study.seeds)
    if is_extended and (store.has_report or _has_all_runs(stored_study, records)):
        study = add_automatic_goals(study, records.values())
    # Retry the runs that ran out of memory, because more may be available now.
    return study, {key: record for key, record in records.items() if record.results["stop_reason"] != "out_of_memory"}


def check_compatibility(stored_study: Study, new_study: Study, directory: Path) -> None:
    """Raise ValueError if the runs of `new_study` are not comparable with those of `stored_study`."""
    conflicts, advice = list(find_shared_conflicts(stored_study, new_study)), "Choose"
    if not conflicts:
        changed_learners = find_changed_learners(stored_study, new_study)
        conflicts = list(itertools.chain.from_iterable(changed_learners.values()))
        labels = dict.fromkeys(map(new_study.get_base_label, changed_learners))
        flags = " ".join(f"--replace {shlex.quote(label)}" for label in labels)
        advice = f"Rerun only the changed learners ({flags}), choose"
    if conflicts:
        raise ValueError(
            f"{directory} contains a different study: {'; '.join(conflicts[:_MAX_CONFLICTS_SHOWN])}. "
            f"{advice} another directory, or discard that study (--force)."
        )


def add_automatic_goals(study: Study, records: Collection[RunRecord]) -> Study:
    """Return `study` with the automatic goal that `records` give on each data set that has no goal yet."""
    names = study.datasets.keys() - study.goals.keys() - study.automatic_goals.keys()
    if not names:
        return study
    goals = {
        name: float(dataset.goal.loss)
        for name, dataset in StudyAnalysis(study, records, {}).datasets.items()
        if name in names and dataset.goal is not None and dataset.goal.source == "automatic"
    }
    return dataclasses.replace(study, automatic_goals=study.automatic_goals | goals)


def _has_all_runs(study: Study, keys: Collection[RunKey]) -> bool:
    skipped = {(entry["learner"], entry["dataset"]) for entry in study.skipped_learners}
    return all(
        RunKey(learner, dataset, seed, fold_index) in keys
        for learner, dataset in set(itertools.product(study.learners, study.datasets)) - skipped
        for seed in study.seeds
        for fold_index in range(study.datasets[dataset]["rows"]["folds"])
    )
