"""The functions that executors call. A job is one learner on one split of a data set, with one seed."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from nbperc.comparison.records import RunKey, RunRecord
from nbperc.comparison.runner.run_config import ExternalRunConfig, RunConfigs
from nbperc.comparison.runner.splits import DatasetSplits, RunFold
from nbperc.errors import DivergenceError, UnfitLearnerError
from nbperc.solvers.custom import CustomSolverError

_TRIAL_SEED_BIT = 2**31  # Seeds are below this, so a trial never has the initial weights of a reported run.


class Job(NamedTuple):
    """A run or a tuning trial to execute. `options` override those of the learner."""

    key: RunKey
    options: dict[str, Any]


@dataclass(frozen=True)
class PreflightResult:
    """`skip_reason` is empty if the learner can run on the data set. `memory_bytes` is the estimate for one run."""

    key: RunKey
    skip_reason: str = ""
    memory_bytes: int = 0


class JobContext:
    """What the jobs of one batch share. It keeps the latest fold, which the next learner is likely to need."""

    def __init__(self, configs: RunConfigs, thread_count: int) -> None:
        self.configs = configs
        self.thread_count = thread_count
        self._folds: Mapping[tuple, RunFold] = {}

    def get_fold(self, splits: DatasetSplits, seed: int, fold_index: int) -> RunFold:
        key = splits, seed if splits.depends_on_seed else None, fold_index
        if key not in self._folds:
            self._folds = {}  # Free the previous fold first.
            self._folds = {key: splits.get_fold(seed, fold_index)}
        return self._folds[key]


def run_preflight_check(context: JobContext, job: Job) -> PreflightResult:
    """Run for one iteration, to compile the learner and to detect invalid options before any file is written."""
    config = context.configs[job.key.config_key]
    fold = context.get_fold(config.splits, job.key.seed, 0)
    try:
        return PreflightResult(job.key, memory_bytes=config.check_run(RunRecord(job.key, {}), fold, job.key.seed))
    except DivergenceError:
        return PreflightResult(job.key)
    except (ValueError, MemoryError) as error:
        # A built-in learner with default options cannot be misconfigured, so its error means unsupported data.
        is_user_error = isinstance(error, CustomSolverError) or config.fixed_options
        if is_user_error and not isinstance(error, UnfitLearnerError | MemoryError):
            raise
        return PreflightResult(job.key, str(error))


def execute_job(context: JobContext, job: Job) -> RunRecord:
    """Fit and score one model. Divergence, lack of memory and refusals are recorded as failed runs."""
    key, options = job
    config, seed, is_trial = context.configs[key.config_key], key.seed, key.trial is not None
    fold = context.get_fold(config.splits, seed, key.fold)
    if is_trial:
        seed ^= _TRIAL_SEED_BIT
        fold = config.splits.get_tuning_fold(fold, seed, config.settings["validation_fraction"])
    record = RunRecord(key, {"train_rows": len(fold.y_train), "test_rows": len(fold.y_test)}, options)
    try:
        config.execute_run(record, fold, seed, context.thread_count)
    except DivergenceError as error:
        error.__traceback__ = None  # Break the reference cycle, which would keep this run's rows in memory.
        costs = {"passes": error.passes, "seconds": error.seconds, "iterations": error.iterations}
        record.results |= costs | {"stop_reason": "diverged"}
    except MemoryError:
        record.results["stop_reason"] = "out_of_memory"
    except ValueError as error:
        # Sampled options can be incompatible with each other, and a scikit-learn estimator can reject one split.
        is_refusal = (is_trial and options) or isinstance(config, ExternalRunConfig)
        if not is_refusal or isinstance(error, CustomSolverError):
            raise
        record.results["stop_reason"] = "refused"
    return record
