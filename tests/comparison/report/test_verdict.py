"""The verdict, on synthetic runs whose true differences are known."""

import dataclasses

import numpy as np
import pytest
from scipy import stats

from nbperc import Dataset, Fold, compare
from nbperc.comparison.records import RunKey, RunRecord
from nbperc.comparison.result import Result


@pytest.fixture(scope="module")
def base_result():
    return compare("rprop", seeds=200, max_passes=30, n_jobs=1, split="random")


def make_synthetic_result(base_result, errors_by_learner, dataset_names=("cancer",)):
    """Return a result with one run per error, which is both its test error and training MSE. None means divergence."""
    study = dataclasses.replace(
        base_result.study,
        datasets=dict.fromkeys(dataset_names, base_result.study.datasets["cancer"]),
        learners=dict.fromkeys(errors_by_learner, base_result.study.learners["rprop"]),
    )

    def make_run_results(error):
        results = {"train_rows": 600, "test_rows": 99, "passes": 1, "seconds": 1}
        if error is None:
            return results | {"stop_reason": "diverged"}
        return results | {"stop_reason": "max_passes", "test_error": error, "train_mse": error}

    records = [
        RunRecord(RunKey(learner, dataset_name, seed, 0), make_run_results(error))
        for dataset_name in dataset_names
        for learner, errors in errors_by_learner.items()
        for seed, error in enumerate(errors)
    ]
    return Result(study, records, {})


def test_false_positive_rate_is_within_significance_level(base_result):
    rng = np.random.default_rng(0)
    study = dataclasses.replace(base_result.study, learners=dict.fromkeys("ab", base_result.study.learners["rprop"]))
    false_positive_count = 0
    for _ in range(200):
        records = [
            dataclasses.replace(record, key=RunKey("ab"[index % 2], "cancer", index // 2, 0))
            for index, record in enumerate(rng.choice(base_result.records, 40, replace=False))
        ]
        false_positive_count += Result(study, records, {}).pairs()["better"].notna().any()
    assert false_positive_count <= stats.binom.ppf(0.95, 200, 0.05)


def test_significantly_best_learner_is_reported(base_result):
    noise = np.random.default_rng(0).random((3, 12)) / 100
    errors = {"high": noise[0] + 0.2, "low": noise[1], "medium": noise[2] + 0.1}
    verdict = make_synthetic_result(base_result, errors).verdict()
    assert verdict.count("low is best") == verdict.count("significantly better than all the others") == 2


def test_equivalent_learners_do_not_differ_significantly(base_result):
    errors = np.random.default_rng(0).random(12) / 100
    result = make_synthetic_result(base_result, {"a": errors, "b": errors[::-1] + 1e-5, "c": errors + 0.1})
    assert result.verdict().count("but not significantly better than b. It is significantly better than c.") == 2
    result = make_synthetic_result(base_result, {"a": errors, "b": errors})
    assert "no difference is significant over 12 seeds" in result.verdict()


@pytest.mark.parametrize("seed_count", [1, 2, 5])
def test_too_few_seeds_give_no_significant_difference(base_result, seed_count):
    errors = np.linspace(0.01, 0.011, seed_count)
    result = make_synthetic_result(base_result, {"low": errors, "high": 0.3 + 2 * errors})
    assert result.verdict().count("too few") == 2
    assert result.pairs()["better"].isna().all()


def test_overlapping_splits_use_corrected_t_test_for_test_error(base_result):
    differences = 0.004 + np.random.default_rng(3).normal(0, 0.006, 30)
    result = make_synthetic_result(base_result, {"a": np.full(30, 0.05), "b": 0.05 + differences})
    pairs = result.pairs().set_index("measure")
    t = differences.mean() / np.sqrt((1 / 30 + 99 / 600) * differences.var(ddof=1))
    assert stats.ttest_1samp(differences, 0).pvalue < 0.05 < pairs.loc["test_error", "p"]
    assert pairs.loc["test_error", "p"] == pytest.approx(2 * stats.t.sf(t, 29))
    assert pairs.loc["train_mse", ["p", "better"]].tolist() == [pytest.approx(stats.wilcoxon(differences).pvalue), "a"]


def test_losses_at_rounding_error_level_tie(base_result):
    result = make_synthetic_result(base_result, {"a": np.full(12, 1e-34), "b": np.full(12, 1e-32)})
    assert result.pairs().set_index("measure").loc["train_mse", "p"] == 1


def test_diverged_runs_are_penalised(base_result):
    errors = {"unstable": [0.001, *[None] * 11], "stable": np.linspace(0.04, 0.05, 12)}
    result = make_synthetic_result(base_result, errors)
    assert result.pairs()["better"].tolist() == ["stable", "stable"]
    assert "unstable diverged in 11 of 12 runs" in result.verdict()


def test_learners_are_ranked_across_datasets(base_result):
    errors = {"first": [0.1], "second": [0.2], "third": [0.3]}
    result = make_synthetic_result(base_result, errors, list("abcdefgh"))
    ranks = result.ranks().query("rows == 'test'")
    assert ranks["mean_rank"].tolist() == [1, 2, 3]
    assert ranks["p"].iloc[0] == pytest.approx(6 / 6**8)  # All 8 data sets agree on one of the 6 orders.
    assert list(ranks) == ["rows", "learner", "mean_rank", "datasets", "p", "critical_difference"]
    assert "first is significantly better than second, third." in result.verdict()
    assert "2 data sets are too few" in make_synthetic_result(base_result, errors, list("ab")).verdict()


def test_pair_across_datasets_does_not_depend_on_other_learners(base_result):
    errors = {"a": [0.1], "b": [0.2]}
    for others in {}, {"c": [0.3], "d": [0.4], "e": [0.5]}:
        result = make_synthetic_result(base_result, errors | others, list("abcdefghijkl"))
        pair = result.rank_pairs().iloc[0]
        assert pair[["second", "wins", "losses", "p", "better"]].tolist() == ["b", 12, 0, 2 / 2**12, "a"]
    assert pair["p_holm"] == 10 * pair["p"]
    assert "a is significantly better than b, c, d, e." in result.verdict()
    p_value_labels = result.plot_ranks().axes[0].texts
    assert [label.get_text() for label in p_value_labels] == ["best", *["p = 0.005 *"] * 4]


def test_penalty_of_failed_runs_does_not_depend_on_other_learners(base_result):
    errors = {"a": [None, *np.linspace(0.01, 0.02, 7)], "b": np.linspace(0.08, 0.1, 8)}
    results = [
        make_synthetic_result(base_result, errors | others, list("uvwxyz")) for others in ({}, {"c": np.full(8, 0.99)})
    ]
    for get_pairs in Result.pairs, Result.rank_pairs:
        alone, with_other = (get_pairs(result).query("'c' != first and 'c' != second") for result in results)
        assert alone["p"].tolist() == with_other["p"].tolist()
    assert with_other["first"].tolist() == ["b", "b"]  # By mean rank, which includes the penalty from c.
    assert with_other["losses"].tolist() == [6, 6]


def test_seeds_on_predefined_folds_do_not_increase_test_sample_size(blobs):
    test_masks = [np.arange(80) // 20 == fold_index for fold_index in range(4)]
    folds = [Fold(blobs.X[~mask], blobs.y[~mask], blobs.X[mask], blobs.y[mask]) for mask in test_masks]
    result = compare(["gd", "rprop"], Dataset("fixed", task="classification", folds=folds), seeds=7, max_passes=30)
    assert result.pairs().set_index("measure")["pairs"].to_dict() == {"test_error": 4, "train_mse": 7}
    assert "4 folds are too few" in result.verdict()


def test_runs_with_target_loss_are_compared_by_passes():
    result = compare(["gd", "lm"], "sine", seeds=8, max_passes=2000)
    assert result.pairs()[["measure", "better"]].to_numpy().tolist() == [["passes_to_target", "lm"]]
