"""The verdict: the results of the statistical tests as sentences."""

import math
from collections.abc import Iterator, Sequence

from nbperc.comparison.analysis import statistics
from nbperc.comparison.analysis.control import OUTCOMES
from nbperc.comparison.analysis.dataset_runs import DatasetRuns, get_score_sign
from nbperc.comparison.analysis.pairwise import (
    PairwiseComparison,
    find_failed_runs,
    find_learners_without_metric,
    find_worse_learners,
)
from nbperc.comparison.analysis.ranking import Ranking
from nbperc.comparison.analysis.study_analysis import StudyAnalysis
from nbperc.comparison.report import conditions
from nbperc.comparison.report.formatting import (
    METRIC_NAMES,
    capitalise_first,
    describe_ranked_metrics,
    format_learners,
    format_number,
    format_p_value,
    format_score,
)
from nbperc.comparison.study import SplitType, Study
from nbperc.utils.formatting import format_count

_MIN_DATASETS_TO_GENERALISE = 5


def build_verdict_sections(analysis: StudyAnalysis) -> list[tuple[str, list[str]]]:
    """Return a (heading, sentences) pair for each non-empty section of the verdict."""
    sections = [
        ("Unfinished", _describe_missing_runs(analysis.study, len(analysis.runs))),
        ("Omitted learners", conditions.describe_omitted_learners(analysis.study)),
        ("Tuning", conditions.describe_tuning(analysis.datasets.values())),
        ("Against the control", list(_describe_control(analysis))),
        ("Across the data sets", [_describe_ranking(ranking) for ranking in analysis.rankings]),
        *((name, _describe_dataset(runs, analysis.comparisons[name])) for name, runs in analysis.datasets.items()),
    ]
    return [(heading, sentences) for heading, sentences in sections if sentences]


def _describe_dataset(dataset: DatasetRuns, comparisons: Sequence[PairwiseComparison]) -> list[str]:
    sentences = [
        f"{capitalise_first(METRIC_NAMES[comparison.metric])}: {_describe_comparison(comparison, dataset)}"
        for comparison in comparisons
    ]
    sentences += _describe_missing_metric(dataset)
    if len(dataset.loss_names) > 1:
        sentences.append(
            "The sweep varies the loss, so curves and costs to the goal are comparable only within one loss."
        )
    if len(dataset.runs_by_learner) == 1:
        sentences.append(f"Only {format_learners(dataset.runs_by_learner)} ran, so there is nothing to compare.")
    sentences = [*_describe_baseline(dataset), *sentences, *_describe_speed(dataset), *_describe_failures(dataset)]
    if dataset.description["rows"]["split"] != SplitType.NO_TEST_ROWS:
        sentences.append(conditions.describe_split(dataset))
    return sentences


def _describe_control(analysis: StudyAnalysis) -> Iterator[str]:
    if (control := analysis.study.control) is None:
        return
    if (pairs := analysis.control_pairs()).empty:
        yield f"{control} has no result that can be tested against another learner’s."
    for subset, subset_pairs in pairs.groupby("rows"):
        win_count, tie_count, loss_count = ((subset_pairs["control_outcome"] == outcome).sum() for outcome in OUTCOMES)
        yield (
            f"By {describe_ranked_metrics(subset_pairs['measure'])}, {control} has {format_count(win_count, 'win')}, "
            f"{format_count(tie_count, 'tie')} and {format_count(loss_count, 'loss', 'losses')} against "
            f"{format_count(subset_pairs['learner'].nunique(), 'learner')} on "
            f"{format_count(subset_pairs['dataset'].nunique(), 'data set')}, with Holm’s correction over its pairs."
        )
        if names := [
            name
            for name, comparisons in analysis.comparisons.items()
            for entry in comparisons
            if entry.subset == subset
            and control in entry.mean_scores
            and entry.sample_size < entry.count_required_units(len(entry.mean_scores) - 1)
        ]:
            yield f"The ties on the {subset} rows of {format_learners(names)} come from too few seeds or folds."


def _describe_missing_metric(dataset: DatasetRuns) -> Iterator[str]:
    if dataset.description["rows"]["split"] == SplitType.NO_TEST_ROWS:
        return
    name = METRIC_NAMES[dataset.test_metric]
    if learners := find_learners_without_metric(dataset):
        yield f"Missing: no run of {format_learners(learners)} has a {name}, so they are not tested or ranked by it."
    runs = dataset.runs[~dataset.runs["learner"].isin(learners)] if learners else dataset.runs
    if count := (runs[dataset.test_metric].isna() & ~find_failed_runs(runs, dataset.test_metric)).sum():
        yield f"Missing: the {name} of {format_count(count, 'run')}. Each test uses the runs that both learners have."


def _describe_baseline(dataset: DatasetRuns) -> Iterator[str]:
    if not (learners := dataset.baseline_learners):
        return
    baseline = conditions.describe_baseline(dataset)
    if len(learners) == len(dataset.runs_by_learner) > 1:
        yield f"Baseline: no learner does better than {baseline}."
    else:
        verb = "does" if len(learners) == 1 else "do"
        yield f"Baseline: {format_learners(learners, len(learners))} {verb} no better than {baseline}."


def _describe_comparison(comparison: PairwiseComparison, dataset: DatasetRuns) -> str:
    mean_scores = comparison.mean_scores.sort_values(kind="stable")
    if math.isinf(mean_scores.min()):
        return "no run reached the target."
    best = comparison.best_learner
    best_score = format_score(comparison.mean_values[best], comparison.metric)
    tied_learners = list(mean_scores.index[mean_scores == mean_scores[best]])
    scope = conditions.describe_scope(comparison, dataset)
    if comparison.metric in ("test_error", "test_mse") and best in dataset.baseline_learners:
        best_score += ", no better than the baseline"
    if not find_worse_learners(comparison.pairs):
        extreme = "lowest" if get_score_sign(comparison.metric) > 0 else "highest"
        text = (
            f"{extreme} for {format_learners(tied_learners)} ({best_score}), but {_describe_null_result(comparison)}."
        )
        return " ".join([text, *scope])
    worse = list(mean_scores.index[mean_scores.index.isin(find_worse_learners(comparison.pairs, best))])
    not_worse = [learner for learner in mean_scores.index if learner != best and learner not in worse]
    text = f"{best} is {'best' if len(tied_learners) == 1 else 'tied for best'} ({best_score})"
    if not not_worse:
        text += f" and significantly better than {worse[0] if len(worse) == 1 else 'all the others'}."
    elif worse:
        text += f", but not significantly better than {format_learners(not_worse)}."
        text += f" It is significantly better than {format_learners(worse, max_count=6)}."
    else:
        text += ", but not significantly better than any other learner, although some of those differ significantly."
    return " ".join([text, *scope])


def _describe_null_result(comparison: PairwiseComparison) -> str:
    sample = format_count(comparison.sample_size, comparison.sampling_unit)
    if comparison.sample_size >= comparison.min_sample_size:
        return f"no difference is significant over {sample}"
    return (
        f"{sample} {'is' if comparison.sample_size == 1 else 'are'} too few for a significant difference: "
        f"{len(comparison.mean_scores)} learners require at least {comparison.min_sample_size}"
    )


def _describe_speed(dataset: DatasetRuns) -> Iterator[str]:
    if dataset.goal is None:
        return
    table = dataset.fixed_target.set_index("learner")
    goal = f"a training {dataset.loss_name} of {dataset.goal.loss:.3g}"
    if not table["reached"].any():
        yield f"Speed: no run reached {goal}."
        return
    best_by_passes, best_by_seconds = table["ert_passes"].idxmin(), table["ert_seconds"].idxmin()
    passes, seconds = format_number(table["ert_passes"].min()), format_number(table["ert_seconds"].min())
    if len(table) == 1:
        yield f"Speed: to reach {goal}, {best_by_passes} is expected to need {passes} passes and {seconds} s."
        return
    text = f"Speed: to reach {goal}, the expected cost is lowest for {best_by_passes} in passes ({passes}) and "
    if best_by_seconds != best_by_passes:
        text += f"for {best_by_seconds} "
    text += f"in time ({seconds} s)."
    if unsuccessful := list(table.index[table["reached"] == 0]):
        text += f" Learners that never reached it: {format_learners(unsuccessful)}."
    yield text


def _describe_failures(dataset: DatasetRuns) -> Iterator[str]:
    for learner, runs in dataset.runs_by_learner.items():
        stop_reasons, total = runs["stop_reason"], format_count(len(runs), "run")
        for stop_reason, phrase in ("diverged", "diverged"), ("out_of_memory", "ran out of memory"):
            if count := (stop_reasons == stop_reason).sum():
                yield f"Failures: {learner} {phrase} in {count} of {total}. Failed runs get the worst score."
        if count := ((runs["iterations"] == 0) & (stop_reasons == "max_passes")).sum():
            yield f"Budget: {learner} finished no iteration in {count} of {total}, because one exceeds max_passes."


def _describe_missing_runs(study: Study, finished_count: int) -> list[str]:
    fold_counts = {name: dataset["rows"]["folds"] for name, dataset in study.datasets.items()}
    skipped_per_seed = sum(fold_counts[entry["dataset"]] for entry in study.skipped_learners)
    expected_count = len(study.seeds) * (len(study.learners) * sum(fold_counts.values()) - skipped_per_seed)
    if finished_count >= expected_count:
        return []
    return [
        f"Only {finished_count:,} of the {expected_count:,} runs for these learners and seeds are finished, "
        "so the means may not be comparable."
    ]


def _describe_ranking(ranking: Ranking) -> str:
    ranks = ranking.mean_ranks
    text = (
        f"On the {ranking.subset} rows, the best mean rank among {len(ranks)} learners is {ranks.min():.1f}, "
        f"for {format_learners(ranks.index[ranks == ranks.min()])}."
    )
    best, p_value = ranking.best_learner, format_p_value(ranking.p_value)
    worse = [learner for learner in ranks.index if learner in find_worse_learners(ranking.pairs, best)]
    required_count = statistics.count_required_pairs(len(ranking.pairs))
    if len(ranks) == 2:
        outcome = f"{best} is significantly better" if worse else "the learners do not differ significantly"
        text += f" By the sign test (p = {format_p_value(ranking.pairs['p'].item())}) {outcome}."
    else:
        text += f" Friedman’s test gives p = {p_value}. By sign tests with Holm’s correction, "
        if worse:
            text += f"{best} is significantly better than {format_learners(worse)}."
        elif find_worse_learners(ranking.pairs):
            text += f"{best} is not significantly better than any other learner, although some of those differ."
        elif ranking.dataset_count < required_count:
            text += f"no pair can differ significantly with fewer than {required_count} data sets."
        else:
            text += "no pair differs significantly."
    if ranking.dataset_count < _MIN_DATASETS_TO_GENERALISE:
        text += f" {ranking.dataset_count} data sets are too few to generalise from."
    return text
