"""The asv suite in benchmarks/suite."""

import json
import math
import shutil
import subprocess
import sys
import time
from types import SimpleNamespace

import pandas as pd
import pytest

import nbperc
from benchmarks.measurement import PROJECT_ROOT
from benchmarks.suite import clock, kernels, learners, models, networks, package, process
from benchmarks.suite.batch import Batch, BenchmarkFailed
from nbperc import catalog

DISCOVERY_SCRIPT = """
import sys
from asv_runner.discovery import list_benchmarks
list_benchmarks(sys.argv[1], sys.stdout)
assert "numba" not in sys.modules  # asv forks this process.
"""


def test_every_learner_and_variant_is_tracked():
    names = [variant for name in catalog.expand("all") for variant in catalog.variants(name)]
    assert sorted(learners.Networks.params[0] + learners.Perceptrons.params[0]) == sorted([*names, "auto"])


def test_every_goal_key_is_a_learner_or_a_family():
    assert set(networks.GOALS) <= {*learners.Networks.params[0], *catalog.FAMILIES}


def test_perceptron_lookup_agrees_with_the_catalog():
    for learner in learners.Perceptrons.params[0]:
        model = models.create_perceptron(learner)
        expected = catalog.create_learner(learner).set_params(random_state=0)
        assert (type(model), model.get_params()) == (type(expected), expected.get_params())


def test_benchmarks_are_skipped_if_the_commit_lacks_the_learner(tmp_path, monkeypatch):
    (tmp_path / "nbperc").mkdir()
    (tmp_path / "nbperc/__init__.py").touch()
    monkeypatch.setattr(models, "find_installed_package", lambda: tmp_path / "nbperc")
    for benchmark_class in learners.Networks, learners.Perceptrons, learners.Selection, kernels.Kernels, process.Start:
        batch = benchmark_class().setup_cache()
        assert (batch.samples, batch.failures, bool(batch.skipped)) == ({}, {}, True)
    assert math.isnan(batch.get_result("track_import"))


def test_passes_to_target_match_the_history_of_a_direct_fit(monkeypatch):
    monkeypatch.setenv("NBPERC_BENCH", r"passes_to_target\('rprop', 'iris'")
    batch = learners.Networks().setup_cache()
    model = nbperc.MLPClassifier(
        (4,), "tanh", loss="log_loss", alpha=0, solver="rprop", init="glorot", max_iter=300, random_state=3
    )
    history = model.set_params(tol=None, early_stopping=False).fit(*nbperc.load_dataset("iris")).history_
    ((key, samples),) = batch.samples.items()
    assert (key, len(samples)) == (("track_passes_to_target", "rprop", "iris"), learners.DEFAULT_SEED_COUNT)
    assert samples[3] == history["passes"][history["loss"] <= networks.GOALS["rprop"].target_losses[1]].min()


@pytest.mark.parametrize(("target_loss", "expected_passes"), [(0, networks.MAX_PASSES), (100, 1)])
def test_passes_to_target_are_clamped_between_one_and_max_passes(monkeypatch, target_loss, expected_passes):
    monkeypatch.setitem(networks.GOALS, "gd", networks.Goal((target_loss,) * 3, 10))
    assert networks.measure_to_target("gd", "backpropagation", "iris", 0)[0] == expected_passes


def test_selection_benchmark_reports_the_validation_loss(monkeypatch):
    monkeypatch.setenv("NBPERC_BENCH", "concrete")
    monkeypatch.setenv("NBPERC_SEEDS", "2")
    samples = learners.Selection().setup_cache().samples["track_validation_error", "pso-topology", "concrete"]
    model, _ = networks._fit_model("pso-topology", "concrete", 1, max_passes=networks.GOALS["pso-topology"].pass_budget)
    assert samples[1] == model.validation_loss_ != model.loss_


def test_perceptron_passes_are_counted_until_the_first_epoch_that_meets_the_target(monkeypatch):
    monkeypatch.setenv("NBPERC_BENCH", r"\('pla', '(sonar|noisy)'")
    batch = learners.Perceptrons().setup_cache()
    assert all(10 < passes < 1000 for passes in batch.samples["track_passes_to_target", "pla", "sonar"])
    assert all(0.1 < error < 0.5 for error in batch.samples["track_error_at_budget", "pla", "noisy"])
    assert math.isnan(batch.get_result("track_passes_to_target", "pla", "noisy"))


@pytest.mark.parametrize("invalid_value", [math.nan, math.inf, -1])
def test_invalid_sample_fails_only_its_benchmark(invalid_value):
    batch = Batch(kernels.Kernels())
    for case, value in ("valid", 1), ("invalid", 1), ("invalid", invalid_value), ("valid", 2):
        batch.add_sample(["track_x"], (case,), dict, {"track_x": value})
    assert batch.get_result("track_x", "valid") == {"samples": [1, 2], "number": 1}
    with pytest.raises(BenchmarkFailed, match=r"kernels.Kernels.track_x\('invalid'\): FloatingPointError"):
        batch.get_result("track_x", "invalid")


def test_adjusted_clock_includes_sleep():
    start_time = clock.read_adjusted_clock()
    time.sleep(0.05)
    assert clock.read_adjusted_clock() - start_time > 0.04


def test_history_seconds_are_scaled_to_the_call_duration():
    model = SimpleNamespace(fit=lambda: None, history_=pd.DataFrame({"seconds": [1e6, 4e6]}))
    first, last = clock.fit_with_adjusted_history(model)["seconds"]
    assert last == pytest.approx(4 * first)
    assert last < 1e5


def test_process_with_warm_cache_compiles_nothing(monkeypatch):
    monkeypatch.setenv("NBPERC_BENCH", "compiled_again")
    monkeypatch.setattr(process, "_WARM_REPEATS", 1)
    assert process.Start().setup_cache().samples == {("track_compiled_again",): [0]}


def test_source_hash_depends_on_contents_and_not_on_location(tmp_path):
    original = package.find_installed_package() / "jit"
    copy = shutil.copytree(original, tmp_path / "jit")
    assert package.hash_sources(copy) == package.hash_sources(original)
    (copy / "cache.py").write_text("")
    assert package.hash_sources(copy) != package.hash_sources(original)


@pytest.mark.parametrize("subpackage", ["jit", "kernels"])
def test_cache_key_hashes_the_subpackage_that_contains_cache_py(tmp_path, subpackage):
    for name in "jit", "kernels":
        (tmp_path / name).mkdir()
        (tmp_path / name / "__init__.py").touch()
    (tmp_path / subpackage / "cache.py").touch()
    assert package.compute_cache_key(tmp_path) == package.hash_sources(tmp_path / subpackage)


def test_cache_key_of_the_current_package_hashes_jit():
    directory = package.find_installed_package()
    assert package.compute_cache_key(directory) == package.hash_sources(directory / "jit")


def test_asv_discovers_versioned_benchmarks_without_importing_numba(tmp_path):
    suite_directory = PROJECT_ROOT / json.loads((PROJECT_ROOT / "asv.conf.json").read_text())["benchmark_dir"]
    output = subprocess.check_output([sys.executable, "-c", DISCOVERY_SCRIPT, suite_directory], cwd=tmp_path)
    benchmarks = json.loads(output)
    assert {benchmark["name"].partition(".")[0] for benchmark in benchmarks} >= {"learners", "kernels", "process"}
    assert all(benchmark["version"].isdigit() for benchmark in benchmarks)
    assert all(benchmark["per_seed"] for benchmark in benchmarks if benchmark["name"].startswith("learners."))
