"""Compilation on spare cores."""

import contextlib
import logging

import pytest

from nbperc import compare
from nbperc.comparison.runner import precompilation
from nbperc.comparison.runner.run_config import NetworkRunConfig
from nbperc.jit.compiler import cache_miss_callback


@pytest.mark.parametrize(
    ("core_count", "expected_names"), [(1, []), (2, [["rprop", "pso", "gd"]]), (3, [["rprop", "gd"], ["pso"]])]
)
def test_first_cache_miss_shares_out_the_built_in_learners(
    blobs, solver_file, monkeypatch, caplog, core_count, expected_names
):
    learners = ["gd", "gd:learning_rate=1", f"{solver_file}:SignDescent", "pso", "rprop"]
    configs = compare(learners, blobs, seeds=1, max_passes=100).run_configs
    names_by_process, check_run = [], NetworkRunConfig.check_run

    def record_check(config, *arguments):
        check_run(config, *arguments)
        names_by_process[-1].append(config.learner.name)

    def call_in_this_process(function):
        names_by_process.append([])
        function()
        return contextlib.nullcontext()

    monkeypatch.setattr(NetworkRunConfig, "check_run", record_check)
    monkeypatch.setattr(precompilation, "can_fork", lambda: True)
    monkeypatch.setattr(precompilation, "open_background_process", call_in_this_process)
    monkeypatch.setattr(precompilation.memory, "has_memory_for", lambda _: True)
    with caplog.at_level(logging.WARNING, "nbperc.compile"), precompilation.compile_in_parallel(configs, core_count):
        assert names_by_process == []
        for _ in range(2):
            cache_miss_callback.get()()
    assert names_by_process == expected_names
    assert cache_miss_callback.get() is None
