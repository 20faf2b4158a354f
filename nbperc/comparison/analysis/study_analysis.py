"""The analysis of a study. It uses only the stored settings and records, so it needs neither data nor learners."""

import dataclasses
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Self

import numpy as np
lazy import pandas as pd

from nbperc.comparison.curves import CURVE_COLUMNS, EMPTY_CURVE
from nbperc.comparison.records import (
    EXTRA_METRICS,
    KEY_COLUMNS,
    METRICS,
    RESULT_COLUMNS,
    RUN_COLUMNS,
    RunKey,
    RunRecord,
    select_best_trial,
)
from nbperc.comparison.study import Study, validate_goals
from nbperc.utils.options import Option
lazy from nbperc.comparison.analysis.control import CONTROL_COLUMNS, select_control_pairs
lazy from nbperc.comparison.analysis.dataset_runs import DatasetRuns
lazy from nbperc.comparison.analysis.pairwise import PAIR_COLUMNS, PairwiseComparison, build_comparisons
lazy from nbperc.comparison.analysis.ranking import RANK_PAIR_COLUMNS, Ranking, rank_across_datasets
lazy from nbperc.comparison.analysis.score_summary import summarise_tested_metrics

_FLOAT_COLUMNS = *METRICS, *EXTRA_METRICS, "train_loss", "passes", "seconds"


class StudyAnalysis:
    """The tables and statistical tests of a study. `Result` extends it with text, figures and storage."""

    def __init__(self, study: Study, records: Iterable[RunRecord], attachments: Mapping[str, bytes]) -> None:
        self.study = study
        self.attachments = dict(attachments)
        self._unsorted_records = list(records)

    @cached_property
    def records(self) -> list[RunRecord]:
        """The runs and trials of the study's learners, ordered by data set, learner, seed, fold and trial."""
        return _sort_records(self.study, self._unsorted_records)

    @cached_property
    def _run_records(self) -> list[RunRecord]:
        return [record for record in self.records if record.key.trial is None]

    @cached_property
    def runs(self) -> pd.DataFrame:
        """One row per run, with the columns of runs.csv."""
        rows = [tuple(map(row.get, RUN_COLUMNS)) for row in map(RunRecord.to_row, self._run_records)]
        columns = zip(
            RUN_COLUMNS, zip(*rows, strict=True) if rows else np.empty((len(RUN_COLUMNS), 0), object), strict=True
        )
        # Converting each column here takes a fifth of the time of `DataFrame.astype`.
        arrays = {name: np.array(values, np.float64) if name in _FLOAT_COLUMNS else values for name, values in columns}
        return self._add_sweep_columns(pd.DataFrame(arrays))

    def _add_sweep_columns(self, table: pd.DataFrame) -> pd.DataFrame:
        for key, values in self.study.sweep_columns.items():
            table[key] = pd.Series([values.get(label) for label in table["learner"].tolist()])
        return table

    @cached_property
    def datasets(self) -> dict[str, DatasetRuns]:
        """The runs by data set name."""
        runs = self.runs[list(RUN_COLUMNS)].assign(
            curve=pd.Series([record.curve for record in self._run_records], dtype=object),
            series=pd.Series([record.series for record in self._run_records], dtype=object),
        )
        return {
            name: DatasetRuns(name, self.study, dataset_runs, self.study.goals.get(name))
            for name, dataset_runs in runs.groupby("dataset", sort=False)
        }

    @cached_property
    def comparisons(self) -> dict[str, list[PairwiseComparison]]:
        """The paired tests by data set name."""
        return {name: build_comparisons(dataset) for name, dataset in self.datasets.items()}

    @cached_property
    def score_summaries(self) -> dict[str, dict[str, pd.DataFrame]]:
        """The descriptive statistics of the tested metrics by data set name, then by subset of rows."""
        return {name: summarise_tested_metrics(dataset) for name, dataset in self.datasets.items()}

    @cached_property
    def rankings(self) -> list[Ranking]:
        return rank_across_datasets(self.comparisons)

    @property
    def skipped(self) -> list[str]:
        """The learners that could not run, as one message per data set and reason."""
        learners: dict[tuple[str, str], list[str]] = {}
        for entry in self.study.skipped_learners:
            learners.setdefault((entry["dataset"], entry["reason"]), []).append(entry["learner"])
        return [f"{', '.join(labels)} on {dataset}: {reason}" for (dataset, reason), labels in learners.items()]

    @property
    def curves(self) -> pd.DataFrame:
        """Each run's lowest training loss so far against its cost. A perceptron's loss is its mistakes per row."""
        points = np.concatenate([EMPTY_CURVE, *(record.curve for record in self._run_records)])
        run_indices = self.runs.index.repeat([len(record.curve) for record in self._run_records])
        keys = self.runs.loc[run_indices, list(KEY_COLUMNS)].reset_index(drop=True)
        return keys.join(pd.DataFrame(points, columns=CURVE_COLUMNS))

    @cached_property
    def trials(self) -> pd.DataFrame:
        """One row per tuning trial. `chosen` is true for the best trial of each learner and split."""
        trials_by_run: dict[RunKey, list[RunRecord]] = {}
        for record in self.records:
            if record.key.trial is not None:
                trials_by_run.setdefault(record.key._replace(trial=None), []).append(record)
        rows = []
        for key, trials in trials_by_run.items():
            best_key = select_best_trial(trials, self.study.datasets[key.dataset]).key
            rows += [trial.to_row() | {"chosen": trial.key == best_key} for trial in trials]
        table = pd.DataFrame(rows, columns=[*KEY_COLUMNS, "trial", *RESULT_COLUMNS, "chosen"])
        return self._add_sweep_columns(table.rename(columns=lambda name: name.replace("test_", "validation_")))

    def summary(self) -> pd.DataFrame:
        """Return the mean and standard deviation of each metric and cost over the runs.

        Returns
        -------
        DataFrame
            Indexed by data set and learner. Failed runs are counted in `failed` and excluded from the metrics.
        """
        return _concatenate_by_dataset({name: dataset.summary for name, dataset in self.datasets.items()})

    def fixed_target(self, goal: float | Mapping[str, float] | None = None) -> pd.DataFrame:
        """Return each network learner's success rate and expected running time (ERT) to a training loss.

        Parameters
        ----------
        goal : float, or dict keyed by data set name, optional
            The training loss. By default, the goal of the study.

        Returns
        -------
        DataFrame
            Indexed by data set and learner. The `_low` and `_high` columns bound a 95% confidence interval.
        """
        analysis = self if goal is None else self.with_goal(goal)
        return _concatenate_by_dataset({name: dataset.fixed_target for name, dataset in analysis.datasets.items()})

    def fixed_budget(self, *, passes: float | None = None, seconds: float | None = None) -> pd.DataFrame:
        """Return the median and quartiles of each network learner's lowest training loss within a budget.

        Parameters
        ----------
        passes, seconds : float
            The budget. Specify exactly one.

        Returns
        -------
        DataFrame
            Indexed by data set and learner, with the median in `loss` and the quartiles in `loss_q25` and `loss_q75`.
            They are NaN if the solver read `objective.progress` and ran with a larger budget.
        """
        if (passes is None) == (seconds is None):
            raise ValueError(f"Specify exactly one of passes and seconds; got passes={passes}, seconds={seconds}.")
        cost, budget = ("seconds", seconds) if passes is None else ("passes", passes)
        budget = Option(None, least=0, value_type=float).validate(cost, budget)
        tables = {name: dataset.compute_fixed_budget(cost, [budget]) for name, dataset in self.datasets.items()}
        return _concatenate_by_dataset(tables)

    def pairs(self) -> pd.DataFrame:
        """Return the paired test of every two learners.

        Returns
        -------
        DataFrame
            One row per data set, metric (`measure`) and pair. `better` names a learner only if the difference is
            significant after Holm's correction.
        """
        tables = [
            comparison.pairs.assign(dataset=name, measure=comparison.metric)
            for name, comparisons in self.comparisons.items()
            for comparison in comparisons
        ]
        columns = ["dataset", "measure", *PAIR_COLUMNS]
        return pd.concat(tables, ignore_index=True)[columns] if tables else pd.DataFrame(columns=columns)

    def control_pairs(self) -> pd.DataFrame:
        """Return the paired test of the control against each other learner.

        Returns
        -------
        DataFrame
            One row per data set, metric (`measure`) and `learner`. `p_holm` is corrected over the control's pairs
            alone, and `control_outcome` is "win", "tie" (not significant) or "loss". Empty without a control.
        """
        tables = [
            select_control_pairs(comparison.pairs, self.study.control).assign(
                dataset=name, rows=comparison.subset, measure=comparison.metric
            )
            for name, comparisons in self.comparisons.items()
            for comparison in comparisons
            if self.study.control is not None and self.study.control in comparison.mean_scores
        ]
        columns = ["dataset", "rows", "measure", *CONTROL_COLUMNS]
        return pd.concat(tables, ignore_index=True)[columns] if tables else pd.DataFrame(columns=columns)

    def ranks(self) -> pd.DataFrame:
        """Return the learners' mean ranks over the data sets.

        Returns
        -------
        DataFrame
            One row per subset of `rows` ("test" or "training") and learner, with Friedman's p-value. Empty if there
            is only one data set. Nemenyi's `critical_difference` is for reference; `rank_pairs` has the pairs' tests.
        """
        rows = [
            (ranking.subset, learner, rank, ranking.dataset_count, ranking.p_value, ranking.critical_difference)
            for ranking in self.rankings
            for learner, rank in ranking.mean_ranks.items()
        ]
        return pd.DataFrame(rows, columns=["rows", "learner", "mean_rank", "datasets", "p", "critical_difference"])

    def rank_pairs(self) -> pd.DataFrame:
        """Return the sign test of every two learners over the data sets.

        Returns
        -------
        DataFrame
            One row per subset of `rows` ("test" or "training") and pair, with the `wins` and `losses` of `first`.
            `better` names a learner only if the difference is significant after Holm's correction.
        """
        tables = [ranking.pairs.assign(rows=ranking.subset) for ranking in self.rankings]
        columns = ["rows", *RANK_PAIR_COLUMNS]
        return pd.concat(tables, ignore_index=True)[columns] if tables else pd.DataFrame(columns=columns)

    def with_goal(self, goal: float | Mapping[str, float]) -> Self:
        """Return a copy whose costs are measured to another training loss.

        Parameters
        ----------
        goal : float, or dict keyed by data set name
            The training loss. Data sets that a dict omits keep their goal.

        Returns
        -------
        Result
        """
        goals = self.study.goals | validate_goals(goal, self.study.datasets)
        return type(self)(dataclasses.replace(self.study, goals=goals), self.records, self.attachments)


def _sort_records(study: Study, records: Iterable[RunRecord]) -> list[RunRecord]:
    dataset_indices = {name: index for index, name in enumerate(study.datasets)}
    learner_indices = {label: index for index, label in enumerate(study.learners)}

    def get_sort_key(record: RunRecord) -> tuple[int, ...]:
        key = record.key
        return dataset_indices[key.dataset], learner_indices[key.learner], key.seed, key.fold, key.trial or 0

    study_records = (
        record for record in records if record.key.dataset in dataset_indices and record.key.learner in learner_indices
    )
    return sorted(study_records, key=get_sort_key)


def _concatenate_by_dataset(tables: Mapping[str, pd.DataFrame]) -> pd.DataFrame:
    indexed_tables = {name: table.set_index("learner") for name, table in tables.items() if len(table)}
    return pd.concat(indexed_tables, names=["dataset"]) if indexed_tables else pd.DataFrame()
