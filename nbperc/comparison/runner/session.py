"""Execution of a plan's missing runs. Runs are stored as soon as their batch finishes.

Jobs are counted arithmetically and generated on demand, so memory grows only with the runs that have finished.
"""

import contextlib
import dataclasses
import datetime
import functools
import itertools
import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from nbperc.comparison.records import ConfigKey, RunKey, RunRecord, select_best_trial
from nbperc.comparison.runner import tuning
from nbperc.comparison.runner.batches import BatchFunction, JobGenerator
from nbperc.comparison.runner.executors import Executor
from nbperc.comparison.runner.jobs import Job, execute_job, run_preflight_check
from nbperc.comparison.runner.plan import Plan
from nbperc.comparison.runner.resumption import add_automatic_goals, merge_stored_study
from nbperc.comparison.store import StudyStore, encode_records
from nbperc.utils.progress import open_progress_bar

_MAX_UNANNOUNCED_JOBS = 5_000
# The seeds are executed in blocks that double in size. An interrupted study then has some runs on every data set, and a
# long one stays on one data set long enough to reuse its engines.
_MAX_BLOCK_SEEDS = 128


class StudySession:
    """One invocation that starts or resumes a study. `execute_plan` updates `study` and `records`."""

    def __init__(self, plan: Plan, store: StudyStore | None, overwrite: bool, verbose: bool) -> None:
        self.plan = plan
        self.store = store
        self.verbose = verbose
        self.study = plan.study
        self.records: dict[RunKey, RunRecord] = {}
        self.is_resuming = store is not None and store.has_study and not overwrite
        if store and self.is_resuming:
            self.study, self.records = merge_stored_study(plan.study, store)
        seeds = plan.study.seeds
        self._planned_seeds = seeds if isinstance(seeds, range) else frozenset(seeds)

    def execute_plan(self, executor: Executor, session_metadata: Mapping[str, Any]) -> None:
        """Execute the missing trials, then the missing runs. `session_metadata` is stored in `study.sessions`."""
        pending_counts = self._count_pending_runs()
        runnable = self._filter_runnable(executor, (config_key for config_key, _ in pending_counts))
        pending_counts = {key: count for key, count in pending_counts.items() if key[0] in runnable}
        if pending_counts:
            self._start_session(executor, session_metadata)
            self._execute_jobs(
                executor, self._generate_trial_jobs, self._count_pending_trials(pending_counts), "trials"
            )
            self._execute_jobs(executor, self._generate_run_jobs, _sum_over_folds(pending_counts), "runs")
        elif not self.records:
            skipped = self.study.skipped_learners[0]
            raise ValueError(f"No learner can run. {skipped['learner']} on {skipped['dataset']}: {skipped['reason']}")
        if self.store:
            self.study = add_automatic_goals(self.study, self.records.values())
            self.store.write_study_file(self.study)

    def _start_session(self, executor: Executor, session_metadata: Mapping[str, Any]) -> None:
        start_time = datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds")
        # `executor.machines` is not copied, because the executor appends to it when workers join.
        session = {"started": start_time, **session_metadata, "machines": executor.machines}
        self.study = dataclasses.replace(self.study, sessions=[*self.study.sessions, session])
        if self.store:
            self.store.write_snapshot(
                self.study, self.records.values(), self.plan.attachments, discard_existing=not self.is_resuming
            )

    def _count_pending_runs(self) -> dict[tuple[ConfigKey, int], int]:
        """Return the number of seeds without a record by configuration and fold index, omitting zeros."""
        finished_counts = Counter(
            (key.config_key, key.fold) for key in self.records if key.trial is None and key.seed in self._planned_seeds
        )
        return {
            (config_key, fold_index): count
            for config_key, config in self.plan.configs.items()
            for fold_index in range(config.splits.fold_count)
            if (count := len(self._planned_seeds) - finished_counts[config_key, fold_index])
        }

    def _count_pending_trials(self, pending_counts: Mapping[tuple[ConfigKey, int], int]) -> Counter[ConfigKey]:
        """Return the number of jobs that `_generate_trial_jobs` yields for each configuration, omitting zeros."""
        configs = self.plan.configs
        trial_counts = {
            (config_key, fold_index): self.study.trial_count
            * (count if configs[config_key].splits.depends_on_seed else 1)
            for (config_key, fold_index), count in pending_counts.items()
            if self.plan.search_spaces[config_key[0]]
        }
        finished_counts = Counter(
            key.config_key
            for key in self.records
            if key.trial is not None and (key.config_key, key.fold) in trial_counts
            if not configs[key.config_key].splits.depends_on_seed
            or (key.seed in self._planned_seeds and key._replace(trial=None) not in self.records)
        )
        return _sum_over_folds(trial_counts) - finished_counts

    def _filter_runnable(self, executor: Executor, config_keys: Iterable[ConfigKey]) -> list[ConfigKey]:
        """Return the keys that pass the preflight check, and update the skipped learners and memory estimates."""

        def generate_jobs(config_keys: list[ConfigKey]) -> Iterator[Job]:
            return (Job(RunKey(*config_key, self.plan.study.seeds[-1], 0), {}) for config_key in config_keys)

        job_counts = dict.fromkeys(config_keys, 1)
        with contextlib.closing(
            executor.map_jobs(BatchFunction(run_preflight_check), generate_jobs, job_counts)
        ) as results:
            checks = {check.key.config_key: check for result in results for check in result.outputs}
        executor.memory_estimates |= {config_key: check.memory_bytes for config_key, check in checks.items()}
        skipped = [entry for entry in self.study.skipped_learners if (entry["learner"], entry["dataset"]) not in checks]
        for learner, dataset in self.plan.configs:
            if (check := checks.get((learner, dataset))) and check.skip_reason:
                skipped.append({"learner": learner, "dataset": dataset, "reason": check.skip_reason})
        self.study = dataclasses.replace(self.study, skipped_learners=skipped)
        return [config_key for config_key in job_counts if not checks[config_key].skip_reason]

    def _generate_pending_keys(self, config_keys: list[ConfigKey]) -> Iterator[RunKey]:
        """Yield the keys of the missing runs. The learners of one split are adjacent, so that they can share it."""
        labels_by_dataset: dict[str, list[str]] = {}
        for label, dataset in config_keys:
            labels_by_dataset.setdefault(dataset, []).append(label)
        seeds, start = self.plan.study.seeds, 0
        while block := seeds[start : start + min(start + 1, _MAX_BLOCK_SEEDS)]:
            start += len(block)
            for dataset, labels in labels_by_dataset.items():
                fold_indices = range(self.plan.configs[labels[0], dataset].splits.fold_count)
                for fold_index, seed, label in itertools.product(fold_indices, block, labels):
                    if (key := RunKey(label, dataset, seed, fold_index)) not in self.records:
                        yield key

    def _generate_run_jobs(self, config_keys: list[ConfigKey]) -> Iterator[Job]:
        return (Job(key, self._select_best_options(key)) for key in self._generate_pending_keys(config_keys))

    def _get_tuning_key(self, key: RunKey) -> RunKey:
        """Return the key under which a run is tuned. Runs with identical rows share the trials of seed 0."""
        return key if self.plan.configs[key.config_key].splits.depends_on_seed else key._replace(seed=0)

    def _generate_trial_jobs(self, config_keys: list[ConfigKey]) -> Iterator[Job]:
        shared_keys = set()
        for key in map(self._get_tuning_key, self._generate_pending_keys(config_keys)):
            if key in shared_keys:
                continue
            if key.seed == 0:
                shared_keys.add(key)
            learner, search_space = self.plan.configs[key.config_key].learner, self.plan.search_spaces[key.learner]
            candidates = tuning.sample_candidates(learner, search_space, self.study.trial_count, key.seed, key.fold)
            for trial_index, options in enumerate(candidates):
                if (trial_key := key._replace(trial=trial_index)) not in self.records:
                    yield Job(trial_key, options)

    def _select_best_options(self, key: RunKey) -> dict[str, Any]:
        if not self.plan.search_spaces[key.learner]:
            return {}
        tuning_key = self._get_tuning_key(key)
        trials = [self.records[tuning_key._replace(trial=index)] for index in range(self.study.trial_count)]
        return select_best_trial(trials, self.study.datasets[key.dataset]).options

    def _execute_jobs(
        self, executor: Executor, generate_jobs: JobGenerator, job_counts: Counter[ConfigKey], progress_label: str
    ) -> None:
        """Execute and store the jobs that `generate_jobs` yields. `job_counts` has their numbers."""
        if not (job_count := job_counts.total()):
            return
        description = f"{job_count:,} {progress_label}"
        if self.verbose and job_count > _MAX_UNANNOUNCED_JOBS and not sys.stderr.isatty():
            print(f"Executing {description}.", file=sys.stderr, flush=True)  # A redirected bar appears only at its end.
        encode = functools.partial(encode_records, self.study.sweep_columns) if self.store else None
        function = BatchFunction(execute_job, encode)
        machine_count, completed_count = len(executor.machines), 0
        with (
            open_progress_bar(description, job_count) if self.verbose else contextlib.nullcontext() as update_bar,
            contextlib.closing(executor.map_jobs(function, generate_jobs, job_counts)) as results,
        ):
            for records, encoded_records, _ in results:
                self.records.update({record.key: record for record in records})
                if self.store:
                    self.store.append_encoded(*encoded_records)
                    if len(executor.machines) > machine_count:  # A worker of a new machine type returned a run.
                        machine_count = len(executor.machines)
                        self.store.write_study_file(self.study)
                completed_count += len(records)
                if update_bar:
                    update_bar(completed_count)


def _sum_over_folds(counts: Mapping[tuple[ConfigKey, int], int]) -> Counter[ConfigKey]:
    totals: Counter[ConfigKey] = Counter()
    for (config_key, _), count in counts.items():
        totals[config_key] += count
    return totals
