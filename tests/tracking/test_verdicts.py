import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from nbperc.tracking.results import Benchmark, Measurement
from nbperc.tracking.verdicts import Verdict, compare_measurements, compute_p_value

PASSES_BENCHMARK = Benchmark("track_passes", unit="passes", per_seed=True)
COUNT_BENCHMARK = Benchmark("track_count", unit="functions")
TIME_BENCHMARK = Benchmark("time_kernel")
THREADED_BENCHMARK = Benchmark("time_threads", threaded=True)
PER_SEED_TIME_BENCHMARK = Benchmark("track_seconds", per_seed=True)
FAILURE = Measurement(failure_reason="diverged")


def make_measurement(*samples):
    return Measurement(tuple(np.ravel(samples).tolist()))


def make_rounds(*pairs):
    return [(make_measurement(base), make_measurement(head)) for base, head in pairs]


def sample_passes(seed, seed_count=16):
    return np.random.default_rng(seed).lognormal(5, 0.5, seed_count)


@given(st.lists(st.integers(-100, 100), min_size=3, max_size=30, unique=True))
def test_p_value_matches_scipy_t_test(differences):
    expected = stats.ttest_1samp(differences, 0, alternative="greater").pvalue
    assert compute_p_value(np.array(differences, float)) == pytest.approx(expected)


@given(
    st.lists(st.floats(0, 1e9), min_size=1, max_size=20),
    st.sampled_from([PASSES_BENCHMARK, COUNT_BENCHMARK, TIME_BENCHMARK, PER_SEED_TIME_BENCHMARK]),
)
def test_identical_samples_are_reported_as_unchanged(samples, benchmark):
    comparison = compare_measurements(benchmark, [(make_measurement(samples), make_measurement(samples))], strict=True)
    assert (comparison.verdict, comparison.needs_rerun) == (Verdict.SAME, False)


@pytest.mark.parametrize(("factor", "expected"), [(1.05, "worse"), (1.02, "same"), (0.9, "better")])
def test_uniform_change_is_detected_despite_variance_between_seeds(factor, expected):
    comparison = compare_measurements(PASSES_BENCHMARK, make_rounds((sample_passes(0), factor * sample_passes(0))))
    assert (comparison.verdict.value, comparison.ratio) == (expected, pytest.approx(factor))


def test_different_random_stream_is_not_a_regression():
    for seed in range(300):
        base, head = sample_passes(seed, 96), sample_passes(1000 + seed, 96)
        rounds = make_rounds((base[:16], head[:16]), (base, head))
        cases = (PASSES_BENCHMARK, rounds[:1]), (PASSES_BENCHMARK, rounds), (PER_SEED_TIME_BENCHMARK, rounds[:1])
        for benchmark, completed_rounds in cases:
            assert not compare_measurements(benchmark, completed_rounds).verdict.is_regression


def test_rerun_confirms_regression_on_a_quarter_of_seeds():
    base = sample_passes(0, 96)
    head = np.where(np.arange(96) % 4, base, 30_000)
    rounds = make_rounds((base[:16], head[:16]), (base, head))
    first = compare_measurements(PASSES_BENCHMARK, rounds[:1])
    second = compare_measurements(PASSES_BENCHMARK, rounds)
    assert (first.verdict, first.needs_rerun) == (Verdict.SAME, True)
    assert (second.verdict, second.needs_rerun) == (Verdict.WORSE, False)


def test_increase_from_zero_is_a_regression():
    assert compare_measurements(COUNT_BENCHMARK, make_rounds((0, 1))).verdict == Verdict.WORSE


@pytest.mark.parametrize(
    ("ratio", "expected_default", "expected_strict"),
    [(1.2, "same", "same"), (1.26, "alert", "worse"), (1.9, "alert", "worse"), (2.01, "worse", "worse")],
)
@pytest.mark.parametrize(
    "benchmark", [TIME_BENCHMARK, THREADED_BENCHMARK, PER_SEED_TIME_BENCHMARK, Benchmark("peakmem_fit", unit="bytes")]
)
def test_time_and_memory_thresholds(benchmark, ratio, expected_default, expected_strict):
    rounds = make_rounds(*[(sample_passes(0), ratio * sample_passes(0))] * 4)
    verdicts = [compare_measurements(benchmark, rounds, strict).verdict.value for strict in (False, True)]
    assert verdicts == [expected_default, expected_strict]


@pytest.mark.parametrize(
    ("benchmark", "pairs", "expected_rerun"),
    [
        (TIME_BENCHMARK, [(1, 3)], True),
        (TIME_BENCHMARK, [(1, [9, 1, 9])], False),
        (TIME_BENCHMARK, [(1, 3), (1, 1.1)], False),
        (TIME_BENCHMARK, [(1, 3), (3, 3), (3, 3)], False),  # One fast outlier at the base.
        (TIME_BENCHMARK, [(1, 3), (3, 3), (1, 3), (1, 3)], True),  # One slow outlier at the base.
        (THREADED_BENCHMARK, [(1, 3), (3, 3), (1, 3), (1, 3)], False),
    ],
)
def test_transient_slowdown_is_not_reported(benchmark, pairs, expected_rerun):
    comparison = compare_measurements(benchmark, make_rounds(*pairs))
    assert (comparison.needs_rerun, comparison.verdict.is_regression) == (expected_rerun, expected_rerun)


@pytest.mark.parametrize(
    ("base", "head", "expected"),
    [
        (make_measurement(1), FAILURE, Verdict.FAILED),
        (None, FAILURE, Verdict.FAILED),
        (make_measurement(1), None, Verdict.DISAPPEARED),
        (FAILURE, None, Verdict.DISAPPEARED),
        (None, make_measurement(1), Verdict.NEW),
        (FAILURE, make_measurement(1), Verdict.FIXED),
        (FAILURE, FAILURE, Verdict.FAILED_AT_BOTH),
    ],
)
def test_verdict_for_failed_or_absent_measurement(base, head, expected):
    assert compare_measurements(COUNT_BENCHMARK, [(base, head)]).verdict == expected


def test_failure_is_reported_only_if_it_recurs():
    failed_round, successful_round = (make_measurement(1), FAILURE), (make_measurement(1), make_measurement(1))
    assert compare_measurements(TIME_BENCHMARK, [failed_round]).needs_rerun
    assert compare_measurements(TIME_BENCHMARK, [failed_round, successful_round]).verdict == Verdict.SAME
    assert compare_measurements(TIME_BENCHMARK, [failed_round, failed_round]).verdict == Verdict.FAILED


def test_failure_on_additional_seeds_is_reported_unless_base_also_fails():
    first_round = make_measurement(sample_passes(0)), make_measurement(sample_passes(1))
    rerun = make_measurement(sample_passes(0, 96)), FAILURE
    assert compare_measurements(PASSES_BENCHMARK, [first_round, rerun]).verdict == Verdict.FAILED
    assert compare_measurements(PASSES_BENCHMARK, [first_round, (FAILURE, FAILURE)]).verdict == Verdict.SAME
