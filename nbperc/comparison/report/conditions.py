"""The sentences on a data set's split and tuning, which every output of a study repeats."""

from collections.abc import Iterable

from nbperc.comparison.analysis import split_design
from nbperc.comparison.analysis.dataset_runs import DatasetRuns
from nbperc.comparison.analysis.pairwise import PairwiseComparison
from nbperc.comparison.report.formatting import format_learners, format_number
from nbperc.comparison.study import SplitType, Study
from nbperc.utils.formatting import format_count


def describe_split(dataset: DatasetRuns) -> str:
    rows = dataset.description["rows"]
    if rows["split"] == SplitType.NO_TEST_ROWS:
        return "There are no test rows."
    if rows["split"] == SplitType.PREDEFINED:
        return "The split is predefined."
    return f"The split is {rows['split_description']}."


def describe_baseline(dataset: DatasetRuns) -> str:
    """Return a phrase that names the constant predictor and its score on all rows."""
    scores = dataset.description["constant"]
    if "error" in scores:
        return f"always predicting one class (an error of {scores['error']:.1%} on all rows)"
    return f"always predicting the mean (an MSE of {format_number(scores['mse'])} on all rows)"


def describe_scope(comparison: PairwiseComparison, dataset: DatasetRuns) -> list[str]:
    """Return the limits that the split puts on the conclusions of `comparison`, as sentences."""
    rows = dataset.description["rows"]
    if comparison.subset != "test":
        return []
    if comparison.test_train_ratio is None:
        test_rows = format_count(rows["test_rows"], "test row")
        return [f"All seeds use the same {test_rows}, so this result applies only to those rows."]
    if split_design.is_split_by_time(rows):
        return ["All seeds use the same forward folds and are averaged, so this result applies only to those periods."]
    if comparison.group_count and comparison.group_count < comparison.sample_size:
        groups = format_count(round(comparison.group_count), "group")
        return [f"The test has the power of only {groups} of equal size; more seeds add none."]
    return []


def find_untuned_learners(study: Study) -> list[str]:
    """Return the labels without a search space, if the study has trials."""
    return [label for label, learner in study.learners.items() if study.trial_count and not learner["tuning"]]


def describe_tuning(datasets: Iterable[DatasetRuns]) -> list[str]:
    """Return sentences that name the tuned and the untuned learners. A study without trials has none."""
    datasets = list(datasets)
    if not datasets or not (study := datasets[0].study).trial_count:
        return []
    if study.trial_count == 1:
        return ["No learner was tuned, because a single trial uses only the initial options."]
    trials = f"{format_count(study.trial_count, 'trial')} on each split"
    if not (all_untuned := find_untuned_learners(study)):
        return [f"Learners were tuned with {trials}."]
    learners = dict.fromkeys(learner for dataset in datasets for learner in dataset.runs_by_learner)
    untuned = [learner for learner in learners if learner in all_untuned]
    tuned = [learner for learner in learners if learner not in untuned]
    sentences = [f"Tuned with {trials}: {format_learners(tuned)}."] if tuned else []
    if untuned:
        sentences.append(f"Not tuned, for lack of options to search: {format_learners(untuned, len(untuned))}.")
    return sentences


def describe_omitted_learners(study: Study) -> list[str]:
    if not study.omitted_learners:
        return []
    return [f"Omitted from the tables and from Holm’s correction: {format_learners(study.omitted_learners)}."]


def describe_scheduled_learners(dataset: DatasetRuns, consequence: str) -> list[str]:
    """Return a sentence that names the solvers that read `objective.progress`, if there are any."""
    if not (learners := dataset.scheduled_learners):
        return []
    return [f"Adapted to the budget: {format_learners(learners, len(learners))}. {consequence}"]
