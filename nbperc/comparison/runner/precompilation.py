"""Compilation on spare cores, for the first study after an install.

A study compiles its learners in order, in one thread. At its first cache miss, forked processes start to compile them
in reverse order, by training on a few rows. They share the results with the study only through the on-disk cache.
"""

import contextlib
import dataclasses
import functools
import logging
import warnings
from collections.abc import Iterator, Sequence

import numpy as np

from nbperc.comparison import curves
from nbperc.comparison.records import RunKey, RunRecord
from nbperc.comparison.runner import scoring
from nbperc.comparison.runner.custom_code import find_custom_classes
from nbperc.comparison.runner.external_estimator import ExternalEstimator
from nbperc.comparison.runner.run_config import RunConfig, RunConfigs
from nbperc.comparison.runner.splits import DatasetSplits
from nbperc.data.datasets import Dataset
from nbperc.jit import compiler
from nbperc.training.loop import HISTORY_COLUMNS
from nbperc.utils import memory
lazy from nbperc.parallel.process_pool import can_fork, open_background_process

_MAX_PROCESS_COUNT = 7
_PROCESS_BYTES = 500 * 2**20
_ROW_COUNT = 40


@contextlib.contextmanager
def compile_in_parallel(configs: RunConfigs, core_count: int) -> Iterator[None]:
    """Within the block, let the first cache miss start processes that compile the built-in learners of `configs`."""
    is_started = False

    def start_processes() -> None:
        nonlocal is_started
        if is_started:
            return
        is_started = True
        pending = _select_distinct_configs(configs)[::-1]
        process_count = min(core_count - 1, len(pending), _MAX_PROCESS_COUNT)
        if process_count and memory.has_memory_for(process_count * _PROCESS_BYTES) and can_fork():
            for index in range(process_count):
                compile_share = functools.partial(_compile_learners, pending[index::process_count], index == 0)
                with contextlib.suppress(OSError):  # The study compiles whatever is missing.
                    stack.enter_context(open_background_process(compile_share))

    with contextlib.ExitStack() as stack, compiler.cache_miss_callback.set(start_processes):
        yield


def _select_distinct_configs(configs: RunConfigs) -> list[RunConfig]:
    """Return one configuration per built-in learner class. Other learners have no cached code."""
    configs_by_class: dict[type, RunConfig] = {}
    for config in configs.values():
        if not isinstance(config.learner, ExternalEstimator) and not find_custom_classes(config.learner):
            configs_by_class.setdefault(type(config.learner), config)
    return list(configs_by_class.values())


def _compile_learners(configs: Sequence[RunConfig], includes_scoring: bool) -> None:
    compiler.logger.setLevel(logging.ERROR)
    warnings.simplefilter("ignore")
    X = np.random.default_rng(0).normal(size=(_ROW_COUNT, 2))
    splits = DatasetSplits(Dataset("", X, X[:, 0] > 0, "classification"), split="random")
    fold = splits.get_fold(0, 0)
    if includes_scoring and any(config.splits.is_classification for config in configs):
        # The study needs these last. Meanwhile it compiles the kernels that all learners share.
        scoring.score_classifier(np.zeros((_ROW_COUNT, 1)), fold.labels, "network")
        curves.downsample_history(np.ones((2, len(HISTORY_COLUMNS))), 1.0)
    for config in configs:
        settings = {**config.settings, "hidden_layer_sizes": (2,), "init": "uniform"}
        with contextlib.suppress(Exception):  # The study's own check of the learner reports any error.
            small_config = dataclasses.replace(config, splits=splits, settings=settings)
            small_config.check_run(RunRecord(RunKey("", "", 0, 0), {}), fold, 0)
