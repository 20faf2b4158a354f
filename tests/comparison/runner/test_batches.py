"""A run in a batch equals the same run alone, and batches are sized by time."""

import dataclasses
import time

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from nbperc import catalog, compare
from nbperc.comparison.records import RunKey, RunRecord
from nbperc.comparison.runner import executors, run_config
from nbperc.comparison.runner.batches import BatchFunction, BatchQueue, BatchResult
from nbperc.comparison.runner.jobs import Job
from nbperc.comparison.runner.splits import DatasetSplits
from nbperc.solvers import Solver


@pytest.fixture
def trained_weights(monkeypatch):
    """Return a list of the weights of each network that a study trains in this process, for its scaled rows."""
    weights, original_train_network = [], run_config.train_network

    def record_weights(*arguments, **options):
        trainers = original_train_network(*arguments, **options)
        weights.append(trainers[0].weights.tobytes())
        return trainers

    monkeypatch.setattr(run_config, "train_network", record_weights)
    return weights


def assert_runs_equal_fits(result, trained_weights):
    for record in result.records:
        if record.key.trial is None:
            model, results = result.refit_model(*record.key[:4]), record.results
            costs = results["passes"], results["iterations"], results["stop_reason"]
            assert (model.n_passes_, model.n_iter_, model.stop_reason_) == costs, record.key
            if "train_loss" in results:
                assert model.loss_ == results["train_loss"], record.key
                assert model._trainers[0].weights.tobytes() in trained_weights, record.key


def remove_timings(result):
    return [
        (record.key, record.results | {"seconds": 0}, record.curve[:, ::2].tolist(), str(record.series))
        for record in result.records
    ]


@pytest.mark.parametrize("family", catalog.FAMILIES)
def test_every_learner_equals_its_fit_for_any_number_of_jobs(family, blobs, trained_weights, monkeypatch):
    arguments = {"learners": family, "data": blobs, "seeds": 3, "max_passes": 1500}
    serial = compare(**arguments, n_jobs=1)
    assert not serial.skipped
    assert_runs_equal_fits(serial, trained_weights)
    monkeypatch.setattr(executors, "_MIN_THREAD_JOB_SECONDS", 0)
    assert remove_timings(compare(**arguments, n_jobs=2)) == remove_timings(serial)
    monkeypatch.setattr(executors, "_MIN_JOBS_TO_FORK", 0)
    assert remove_timings(compare(**arguments, n_jobs=2)) == remove_timings(serial)


@pytest.mark.parametrize(
    "settings",
    [
        {"early_stopping": True, "folds": 2, "tune": 3},
        {"early_stopping": True, "split": "time"},
        {"n_init": 3, "alpha": 0.1, "init": "nguyen-widrow", "scale": "minmax"},
        {"dtype": "float32", "loss": "log_loss", "scale": False},
        {"init": ([np.full((3, 3), 0.1).tolist(), [[0.1], [0.2], [0.3]]], [[0, 0.5, 1], [0]])},
        {"sweep": {"alpha": [0, 1], "init_scale": [0.5, 2], "scale": [True, False], "hidden": [2, 3]}},
    ],
)
@pytest.mark.parametrize("has_groups", [False, True])
def test_learners_that_share_rows_equal_their_fits(settings, has_groups, blobs, trained_weights):
    dataset = dataclasses.replace(blobs, groups=np.arange(80) // 3 if has_groups else None)
    result = compare(["gd", "rprop"], dataset, seeds=3, max_passes=30, n_jobs=1, **settings)
    assert not result.skipped
    assert_runs_equal_fits(result, trained_weights)


def test_learners_share_the_preparation_of_a_split(blobs, monkeypatch):
    seeds, original_get_fold = [], DatasetSplits.get_fold
    monkeypatch.setattr(executors, "_BATCH_SECONDS", 1000)
    monkeypatch.setattr(DatasetSplits, "get_fold", lambda *args: seeds.append(args[1]) or original_get_fold(*args))
    compare(["gd", "rprop", "pa"], blobs, seeds=10, max_passes=9, n_jobs=1)
    assert [seeds.count(seed) for seed in range(2, 9)] == [1] * 7


class ScheduledDescent(Solver):
    def start(self, objective):
        self.gradient = np.zeros(objective.size)

    def step(self, objective):
        objective.record("rate", 1 - objective.progress)
        objective.gradient(objective.weights, self.gradient)
        for j in range(objective.size):
            objective.weights[j] -= (1 - objective.progress) * self.gradient[j]


def test_record_has_the_series_of_its_fit(blobs):
    settings = {"max_passes": 900, "early_stopping": True, "n_iter_no_change": 1000}
    result = compare([ScheduledDescent(), "pso", "gd"], blobs, seeds=1, **settings)
    assert [record.results["uses_progress"] for record in result.records][::2] == [True, False]
    assert [record.series.keys() - {"validation_loss"} for record in result.records] == [{"rate"}, {"diversity"}, set()]
    record = result.records[0]
    history, restored = result.refit_model(*record.key[:4]).history_, RunRecord.from_json_line(record.to_json_line())
    for name in "rate", "validation_loss":
        passes, values = record.series[name].T
        assert 30 < len(passes) < 100 and passes[-1] == history["passes"].iloc[-1]
        assert values == pytest.approx(history.set_index("passes")[name][passes].to_numpy(), rel=1e-5)
        assert_array_equal(restored.series[name], record.series[name])


def create_jobs(labels):
    return [Job(RunKey(label, "data", seed, 0), {}) for seed, label in enumerate(labels)]


@given(st.lists(st.sampled_from(["short", "medium", "long"]), max_size=300), st.integers(1, 4), st.randoms())
def test_queue_yields_each_job_once_and_long_jobs_alone(labels, worker_count, random):
    seconds, jobs, executed = {"short": 0.001, "medium": 0.02, "long": 9.0}, create_jobs(labels), []
    queue = BatchQueue(iter(jobs), len(jobs), 0.05)
    while queue:
        batch = queue.take_batch(worker_count)
        assert len(batch) == 1 or sum(seconds[job.key.learner] for job in batch) < 0.0501
        finished = batch[: random.randint(1, len(batch))]
        durations = {job.key.config_key: seconds[job.key.learner] for job in finished}
        queue.record_result(batch, BatchResult(finished, None, durations))
        executed += finished
    assert executed == jobs


def test_short_jobs_fill_their_batches():
    queue = BatchQueue(iter(create_jobs(["short"] * 5000)), 5000, 0.05)
    sizes = []
    for _ in range(3):
        sizes.append(len(batch := queue.take_batch(2)))
        queue.record_result(batch, BatchResult(batch, None, {("short", "data"): 2**-10}))
    assert sizes == [1, 32, 51]


def test_batch_returns_early_after_an_unexpectedly_long_job():
    function = BatchFunction(lambda context, job: time.sleep(0.003), len)
    assert function({}, create_jobs("abc"), 0.001)[:2] == ([None], 1)
