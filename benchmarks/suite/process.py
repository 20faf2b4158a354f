"""Process-level costs: start-up, compilation, the fixed overhead of `fit`, and peak memory."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from .batch import Batch, declare_metric
from .clock import read_adjusted_clock
from .kernels import SHAPES, network_for, random_rows
from .models import require_learner

_WARM_REPEATS = 2
_HELP_REPEATS = 3

# Each script runs after the prelude, and prints its metrics as JSON on the last line of its output.
_SCRIPT_PRELUDE = f"""
import json, runpy
clock = runpy.run_path({str(Path(__file__).with_name("clock.py"))!r})["read_adjusted_clock"]
start_time = clock()
"""
_HELP_SCRIPT = """
import contextlib
from nbperc.cli import main
with contextlib.suppress(SystemExit):
    main(["--help"])
print(json.dumps({"track_help": clock() - start_time}))
"""
_FIRST_FIT_SCRIPT = """
from nbperc import MLPClassifier
import_end_time = clock()
from numba.core.event import install_recorder
with install_recorder("numba:compile") as events:
    MLPClassifier(
        (8,), "logistic", output_activation="logistic", loss="squared_error", alpha=0.0, solver="gd", max_iter=2,
        early_stopping=False, n_init=1, n_jobs=1, random_state=0,
    ).fit([[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0])
fit_seconds = clock() - import_end_time
print(json.dumps({
    "track_import": import_end_time - start_time,
    "track_cold_compile": fit_seconds,
    "track_warm_start": fit_seconds,
    "track_compiled_again": sum(event.is_start for _, event in events.buffer),
}))
"""


def _run_script(script: str, **environment: str) -> dict[str, float]:
    require_learner("gd")
    command = [sys.executable, "-c", _SCRIPT_PRELUDE + script]
    process = subprocess.run(command, capture_output=True, text=True, env=os.environ | environment)
    if process.returncode:
        raise RuntimeError(process.stderr.strip().rpartition("\n")[2] or f"exit status {process.returncode}")
    return json.loads(process.stdout.splitlines()[-1])


def _measure_cold_fit() -> dict[str, float]:
    with tempfile.TemporaryDirectory() as cache_directory:
        return _run_script(_FIRST_FIT_SCRIPT, NUMBA_CACHE_DIR=cache_directory)


class Start:
    version = "1"

    def setup_cache(self):
        batch = Batch(self)
        batch.add_sample(["track_cold_compile"], (), _measure_cold_fit)
        warm_methods = ["track_import", "track_warm_start", "track_compiled_again"]
        # Populate the caches first. This sample is discarded.
        Batch(self).add_sample(warm_methods, (), _run_script, _FIRST_FIT_SCRIPT)
        for _ in range(_WARM_REPEATS):
            batch.add_sample(warm_methods, (), _run_script, _FIRST_FIT_SCRIPT)
        for _ in range(_HELP_REPEATS):
            batch.add_sample(["track_help"], (), _run_script, _HELP_SCRIPT)
        return batch

    @declare_metric("seconds")
    def track_help(self, batch):
        """Time `nbperc --help`, which also detects eager imports in `import nbperc`."""
        return batch.get_result("track_help")

    @declare_metric("seconds")
    def track_import(self, batch):
        """Time the import of an estimator."""
        return batch.get_result("track_import")

    @declare_metric("seconds")
    def track_cold_compile(self, batch):
        """Time the first fit of a process with an empty Numba cache."""
        return batch.get_result("track_cold_compile")

    @declare_metric("seconds")
    def track_warm_start(self, batch):
        """Time the first fit of a process with a populated Numba cache."""
        return batch.get_result("track_warm_start")

    @declare_metric("functions")
    def track_compiled_again(self, batch):
        """Count the functions that are compiled despite a populated cache. The expected count is zero."""
        return batch.get_result("track_compiled_again")


class Overhead:
    """Input validation, scaling and set-up in `fit`, which the learners' training time excludes."""

    version = "1"
    timer = staticmethod(read_adjusted_clock)
    rounds = 1
    repeat = 30

    def setup(self):
        self.model = network_for("gd", SHAPES["small"], max_iter=1).set_params(scale=True)
        self.X, self.y = random_rows(SHAPES["small"])
        self.model.fit(self.X, self.y)

    def time_shortest_fit(self):
        self.model.fit(self.X, self.y)


class Memory:
    """Peak memory of a process that fits 100 MB of data."""

    version = "1"

    def setup_cache(self):
        """Compile in a separate process, because compilation uses more memory than the fit."""
        Batch(self).add_sample(["peakmem_large_fit"], (), self._fit_model, 100)

    def setup(self):
        require_learner("gd")

    def peakmem_large_fit(self):
        self._fit_model(200_000)

    def _fit_model(self, row_count):
        shape = SHAPES["large"]._replace(row_count=row_count)
        network_for("gd", shape, max_iter=2).set_params(scale=True).fit(*random_rows(shape))
