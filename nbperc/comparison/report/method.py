"""The description of a study's method, generated from its stored settings."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from nbperc.comparison.analysis import split_design
from nbperc.comparison.analysis.dataset_runs import DatasetRuns
from nbperc.comparison.analysis.pairwise import PairwiseComparison
from nbperc.comparison.analysis.study_analysis import StudyAnalysis
from nbperc.comparison.metrics import METRICS_BY_COLUMN
from nbperc.comparison.protocol import DEFAULT_SETTINGS
from nbperc.comparison.records import EXTRA_METRICS
from nbperc.comparison.report import conditions
from nbperc.comparison.study import SplitType, Study
from nbperc.utils.formatting import format_count

_SCALING_DESCRIPTIONS = {True: "standardised inputs", "minmax": "inputs scaled to ±1", False: "unscaled inputs"}
_BUDGET_UNITS = {"max_passes": "passes", "max_iter": "iterations", "max_time": "seconds"}
_SHOWN_IF_CHANGED = "alpha", "tol", "early_stopping", "validation_fraction", "n_iter_no_change", "n_init", "dtype"


def describe_settings(dataset: DatasetRuns) -> str:
    """Return one sentence that states the network, the split and the budget."""
    settings, rows = dataset.description["network"], dataset.description["rows"]
    limits = [f"{settings[name]:,.10g} {unit}" for name, unit in _BUDGET_UNITS.items() if settings[name]]
    if settings["target_loss"] is not None and dataset.network_learners:
        limits.append(f"a loss of {settings['target_loss']:.3g}")
    clauses = [
        *(_describe_network(settings, rows) if dataset.network_learners else [format_count(rows["inputs"], "input")]),
        _SCALING_DESCRIPTIONS[settings["scale"]],
        _describe_split(rows),
        f"up to {' or '.join(limits)}",
        *(f"{name}={settings[name]}" for name in _SHOWN_IF_CHANGED if settings[name] != DEFAULT_SETTINGS[name]),
    ]
    if swept_keys := list(dataset.study.sweep_columns):
        return f"{', '.join(clauses)}; a sweep varies {', '.join(swept_keys)}."
    return ", ".join(clauses) + "."


def get_layer_sizes(settings: Mapping[str, Any], rows: Mapping[str, Any]) -> list[int]:
    """Return the number of inputs, then of the units in each layer. `rows` is the data set's entry in study.json."""
    is_binary = rows["task"] == "classification" and rows["outputs"] == 2
    output_count = 1 if is_binary and settings["output_activation"] != "softmax" else rows["outputs"]
    return [rows["inputs"], *settings["hidden_layer_sizes"], output_count]


def _describe_network(settings: Mapping[str, Any], rows: Mapping[str, Any]) -> list[str]:
    output_activation = settings["output_activation"]
    hidden_activation = settings["activation"] if settings["hidden_layer_sizes"] else output_activation
    layer_sizes = "-".join(map(str, get_layer_sizes(settings, rows)))
    architecture = f"{layer_sizes} network of {hidden_activation} units"
    if output_activation != hidden_activation:
        architecture += f" with {output_activation} outputs"
    return [architecture, settings["loss"].replace("_", " "), _describe_initial_weights(settings)]


def _describe_initial_weights(settings: Mapping[str, Any]) -> str:
    init, init_scale = settings["init"], settings["init_scale"]
    if not isinstance(init, str):
        return "user-specified initial weights"
    if init == "uniform":
        return f"initial weights within ±{init_scale:g}"
    return f"initial weights {init} × {init_scale:g}"


def _describe_split(rows: Mapping[str, Any]) -> str:
    validation_size = f", {rows['validation_rows']:,} validation" if rows["validation_rows"] else ""
    test_size = f"{rows['test_rows']:,}" if rows["test_rows"] else "no"
    sizes = f"{rows['train_rows']:,} training{validation_size} and {test_size} test rows"
    is_predefined = rows["split"] == SplitType.PREDEFINED
    if rows["folds"] > 1 and split_design.is_split_by_time(rows):  # The number of training rows grows with the fold.
        return f"{rows['folds']} forward folds of about {test_size} test rows"
    if rows["folds"] > 1:
        return f"{rows['folds']} {'fixed folds' if is_predefined else 'folds'} of about {sizes}"
    return f"a fixed split of {sizes}" if is_predefined else sizes


def describe_method(analysis: StudyAnalysis) -> Iterator[str]:
    """Yield the paragraphs of the report's Method section."""
    study = analysis.study
    min_seed, max_seed, seed_count = min(study.seeds), max(study.seeds), len(study.seeds)
    is_range = seed_count > 1 and max_seed - min_seed + 1 == seed_count
    seeds = format_count(seed_count, "seed") + (f" ({min_seed} to {max_seed})" if is_range else "")
    yield (
        f"The study has {seeds}. For a given seed, every learner gets the same rows and every network the same initial "
        "weights, which are also a member of each initial population. Random splits are stratified by class. Missing "
        "values are imputed, and inputs scaled, with statistics of the training rows only. "
        + _describe_tuning(analysis)
    )
    yield " ".join(f"{name}: {conditions.describe_split(dataset)}" for name, dataset in analysis.datasets.items())
    yield (
        "A pass is one forward evaluation of the model on the training rows. Gradients, Jacobians, line searches, "
        "rejected steps and population evaluations are all charged in passes. Seconds exclude compilation and "
        "scoring, and include work that passes do not count, such as solving a linear system. Training metrics "
        "evaluate the optimiser, and test metrics the model. The expected running time (ERT) is the total cost of all "
        "runs, each until it reaches the goal or stops, divided by the number that reach the goal; its 95% interval "
        "is a percentile bootstrap over the runs, or its normal limit if more than 1,000 reach the goal."
    )
    if any(len(dataset.network_learners) < len(dataset.native_learners) for dataset in analysis.datasets.values()):
        yield (
            "A perceptron has no loss, so it is excluded from the tables and tests that need one. It may stop before "
            "the budget is exhausted: when it separates the rows or, if it averages or votes, after its number of "
            "epochs."
        )
    if any(len(dataset.native_learners) < len(dataset.runs_by_learner) for dataset in analysis.datasets.values()):
        yield (
            "A scikit-learn estimator gets the same rows, but has no budget, passes or curve, so only its test metrics "
            "are tested and ranked."
        )
    if comparisons := [comparison for group in analysis.comparisons.values() for comparison in group]:
        yield _describe_tests(comparisons, len(analysis.datasets))
    if study_machines := describe_machines(study):
        yield study_machines


def _describe_tuning(analysis: StudyAnalysis) -> str:
    if not analysis.study.trial_count:
        return "No learner was tuned: each ran with its defaults, or with the options shown for it."
    text = " ".join(conditions.describe_tuning(analysis.datasets.values()))
    if analysis.trials.empty:
        return text
    columns = dict.fromkeys(dataset.get("tuning_metric") for dataset in analysis.study.datasets.values())
    criteria = "".join(f"{METRICS_BY_COLUMN[column].title}, " for column in columns if column in EXTRA_METRICS)
    return text + (
        " A learner’s first trial has its initial options, and the others come from a Latin hypercube sample of its "
        f"search space. Trials were ranked by {criteria}error and then MSE "
        "on validation rows, without access to that split’s test rows; a problem without test rows uses its training "
        "rows. The best options were retrained from different initial weights. The costs in the tables exclude the "
        "trials."
    )


def _describe_tests(comparisons: Sequence[PairwiseComparison], dataset_count: int) -> str:
    text = (
        "All tests are paired and two-sided, at the 5% level after Holm’s correction over all pairs of learners, for "
        "each metric and data set. Wilcoxon’s signed-rank test, with an exact p-value for up to 300 pairs, "
        "compares results over the seeds"
    )
    if any(comparison.test_train_ratio is not None for comparison in comparisons):
        text += ", except that test metrics from overlapping splits use Nadeau and Bengio’s corrected t-test"
    if any(comparison.sampling_unit.endswith("fold") for comparison in comparisons):
        text += ". Where all seeds have the same folds, the seeds are averaged and the test is over the folds"
    if any(comparison.group_count for comparison in comparisons):
        text += ". For a split by groups, the number of groups among the test rows limits the degrees of freedom"
    text += (
        ". A failed run gets the worst score of the pair’s finished runs, or that of a constant predictor if it is "
        "worse. A run whose metric is missing is excluded. "
        "A₁₂ is the probability that a run of the first learner is better than a run of the second. A difference "
        "that is not significant does not show that two learners are equal."
    )
    if dataset_count > 1:
        text += (
            " Across data sets, learners are ranked by their mean scores. Friedman’s test uses its permutation "
            "distribution, and each pair gets a sign test with Holm’s correction."
        )
    return text


def describe_machines(study: Study) -> str:
    descriptions = dict.fromkeys(
        _format_machine(machine, session["jobs"]) for session in study.sessions for machine in session["machines"]
    )
    if not descriptions:
        return ""
    text = f"Run on {'; and on '.join(descriptions)}."
    if len(descriptions) > 1:
        text += " Seconds from different machines or settings are not strictly comparable."
    return text


def _format_machine(machine: Mapping[str, Any], job_count: int | None) -> str:
    usage = "a Dask worker" if job_count is None else f"{job_count} of {format_count(machine['cores'], 'core')}"
    versions = ", ".join(f"{name} {version}" for name, version in machine["versions"].items())
    return f"{machine['processor']} ({machine['system']}, {usage}) with {versions}"
