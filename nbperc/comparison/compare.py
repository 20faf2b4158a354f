"""`compare`: plan a study, execute its runs and write the report."""

import contextlib
import dataclasses
import os
import warnings
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from nbperc.comparison.result import Result
from nbperc.comparison.runner.data_sources import resolve_datasets
from nbperc.comparison.runner.executors import open_executor
from nbperc.comparison.runner.plan import create_plan
from nbperc.comparison.runner.precompilation import compile_in_parallel
from nbperc.comparison.runner.replacement import ReplacementStore
from nbperc.comparison.runner.resumption import apply_study_options, get_kept_learners
from nbperc.comparison.runner.session import StudySession
from nbperc.comparison.runner.splits import DatasetSplits
from nbperc.comparison.store import StudyStore
from nbperc.errors import ExtrapolationWarning
from nbperc.parallel.prange_scheduler import get_thread_count
from nbperc.utils.options import Option

# Cui and Han's learners. The paper specifies the options of quickprop and BP; the others use nbperc's defaults.
PAPER_LEARNERS = {
    "pso": "pso",
    "ga": "ga",
    "gd": "gd",
    "quickprop": "quickprop:learning_rate=0.1",
    "bp": "bp",
}
_JOB_COUNT_OPTION = Option(None, value_type=int | None)


def compare(
    learners: Any = None,
    data: Any = "cancer",
    *,
    seeds: int | Iterable[int] = 30,
    test_size: float | None = None,
    folds: int | None = None,
    split: str = "auto",
    tune: int = 0,
    goal: float | Mapping[str, float] | None = None,
    metric: str | None = None,
    control: str | None = None,
    sweep: Mapping[str, Iterable[Any]] | None = None,
    replace: str | Iterable[str] = (),
    out: str | os.PathLike | None = None,
    overwrite: bool = False,
    write_report: bool = True,
    n_jobs: int | None = None,
    scheduler: Any = None,
    verbose: bool = False,
    command: str | None = None,
    **network: Any,
) -> Result:
    """Train each learner on each data set, once per seed. The defaults reproduce Cui and Han's experiment.

    Parameters
    ----------
    learners : str, learner, list, or dict keyed by label
        Names with options, solver or perceptron objects, family names, or "all". A scikit-learn estimator, or its
        import path, is scored on the same rows. A list can contain dicts, to label only some learners.
    data : str, path, Table or Dataset, or a list of them
        The data sets. A string is the name of a bundled data set or the path of a file.
    seeds : int or iterable of int
        The number of seeds, counted from 0, or the seeds themselves. For a given seed, every learner gets the same
        split and every network the same initial weights.
    test_size : float or int, optional
        The fraction or the number of test rows. Overrides each data set's default.
    folds : int, optional
        The number of cross-validation folds, instead of `test_size`. Each seed reshuffles the folds, unless the split
        is by time.
    split : {"auto", "random", "time"}
        How test rows, folds and validation rows are chosen. "auto" keeps rows with identical inputs or the same group
        together, and is "time" if a data set's times are in order. "time" holds out the latest rows, or without times
        the last. "random" splits by row.
    tune : int
        The number of trials per learner and split, sampled from the learner's `tuning` space and scored on
        validation rows.
    goal : float, or dict keyed by data set name, optional
        The training loss to which costs are measured. Unlike `target_loss`, it does not stop a run.
    metric : str, optional
        The test metric that is tested and ranked: "error", "f1", "mcc", "auc", "balanced_accuracy", "sensitivity",
        "specificity", "mse", "rmse", "mae" or "r2". A data set of the other task uses its default, the error or MSE.
    control : str, optional
        The label of the learner that all others are tested against. Like `metric`, it is stored with the study.
    sweep : dict of lists, optional
        The values of learner options or network parameters. Each learner is run with every combination of the keys
        that it has, and `runs` gets a column for each key.
    replace : str or list of str
        The labels whose runs in `out` are replaced with new ones. The other learners' runs are kept.
    out : path, optional
        The output directory. Each run is stored as it finishes, and the report at the end. If the directory contains
        the same study, only the missing runs are executed.
    overwrite : bool
        Write to `out` even if it contains other files, and discard any study in it. An input is never replaced.
    write_report : bool
        If false, only the runs are stored in `out`, and `nbperc report` can write the report later.
    n_jobs : int, optional
        The number of cores to use; all by default.
    scheduler : str or distributed.Client, optional
        The Dask cluster on which to execute the runs.
    verbose : bool
        Show a progress bar.
    command : str, optional
        The command that reproduces this call, which the report quotes.
    **network
        Parameters of `MLPClassifier` and `MLPRegressor`, such as `hidden_layer_sizes` or `max_passes`.

    Returns
    -------
    Result
        The runs, with their tables, statistical tests and figures. Print it for the summary and the verdict.

    Raises
    ------
    ValueError
        If an argument is invalid, no learner can run, `out` contains an incompatible or damaged study, or the output
        would replace an input file.
    FileExistsError
        If `out` contains files but no study, and `overwrite` is false.
    BlockingIOError
        If another comparison is writing to `out`.
    """
    if _JOB_COUNT_OPTION.validate("n_jobs", n_jobs) == 0:
        raise ValueError("n_jobs cannot be 0. Pass a number of cores, or None for all.")
    core_count = get_thread_count(n_jobs)
    store = None if out is None else StudyStore(Path(out))
    stored_study = store.read_settings() if store and store.has_study and not overwrite else None
    resumes_legacy_split = split == "auto" and stored_study is not None and stored_study.is_legacy
    splits_by_dataset = {
        # A legacy study has no groups, so a data set with groups keeps its split and is reported as a conflict.
        dataset: DatasetSplits(
            dataset, test_size, folds, "random" if resumes_legacy_split and dataset.groups is None else split
        )
        for dataset in resolve_datasets(data)
    }
    if learners is None:
        learners = list(PAPER_LEARNERS) if tune else PAPER_LEARNERS  # An explicit option is excluded from tuning.
    replaced_labels = [replace] if isinstance(replace, str) else list(replace or ())
    kept_learners = get_kept_learners(stored_study, replaced_labels)
    plan = create_plan(learners, splits_by_dataset, seeds, tune, goal, network, sweep, kept_learners)
    plan = dataclasses.replace(
        plan, study=apply_study_options(plan.study, stored_study, metric, control, replaced_labels)
    )
    if store:
        store.check_inputs_preserved(plan.study.input_paths, plan.attachments)
    with contextlib.nullcontext() if store is None else store.acquire_lock(overwrite):
        replacement = ReplacementStore(store, plan.study, replaced_labels) if store and replaced_labels else None
        session = StudySession(plan, replacement or store, overwrite, verbose)
        with (
            open_executor(plan.configs, core_count, scheduler) as executor,
            compile_in_parallel(plan.configs, core_count if scheduler is None else 1),
            warnings.catch_warnings(),
        ):
            warnings.filterwarnings("ignore", "max_passes.* does not cover")  # The verdict reports these runs.
            warnings.filterwarnings("ignore", category=ExtrapolationWarning)  # The test metrics include such rows.
            session.execute_plan(executor, {"command": command, "jobs": core_count if scheduler is None else None})
        if replacement:
            replacement.commit(session.study, session.records.values(), plan.attachments)
        result = Result(session.study, session.records.values(), plan.attachments)
        result.run_configs = plan.configs
        if store and write_report:
            result.write_report(store, core_count)
    return result
