"""The compile cache, tested in subprocesses on a copy of the package with a separate cache."""

import inspect
import json
import os
import pickle
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import grimp
import numpy as np
import pytest

import nbperc
from nbperc.jit import cache
from tests.estimators.cases import compute_reference_outputs, make_regression_data, make_regressor

PACKAGE = Path(nbperc.__file__).parent
X, y = make_regression_data()
NOBODY_UID = 65534

# Unpickles models, fits those that are unfitted, and prints their predictions and the functions that each compiled.
CHILD_SCRIPT = """
import contextlib, importlib, json, logging.handlers, os, pickle, sys

user, standard_modules = pickle.load(sys.stdin.buffer)
if user:
    for name in standard_modules:  # The interpreter may be in root's home, which the other user cannot read.
        with contextlib.suppress(ImportError):
            importlib.import_module(name)
    os.setgroups([]), os.setgid(user), os.setuid(user)
logger, handler = logging.getLogger("nbperc.compile"), logging.handlers.BufferingHandler(10**6)
logger.setLevel("INFO"), logger.addHandler(handler)
models, X, y = pickle.load(sys.stdin.buffer)
assert sys.modules["nbperc"].__file__.startswith(os.getcwd())
report = {"predictions": [], "compiled": []}
for model in models:
    report["predictions"].append((model if hasattr(model, "coefs_") else model.fit(X, y)).predict(X).tolist())
    report["compiled"].append([".".join(record.args) for record in handler.buffer if record.levelname == "INFO"])
    handler.flush()
print(json.dumps(report | {"writable": os.access("nbperc", os.W_OK)}))
"""

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs HOME, and POSIX users")


def run_child_process(site, home, *models, as_nobody=True):
    """Run the script. Root can write anywhere, so under root the child switches to an unprivileged user."""
    user = NOBODY_UID if as_nobody and os.geteuid() == 0 else None
    standard_modules = [name for name in sys.modules if name.partition(".")[0] in sys.stdlib_module_names]
    ignored = "NUMBA_CACHE_DIR", "XDG_CACHE_HOME", "PYTHONPATH", "PYTHONSAFEPATH"
    child = subprocess.run(
        [sys.executable, "-B", "-c", CHILD_SCRIPT],
        input=pickle.dumps((user, standard_modules)) + pickle.dumps((models, X, y)),
        env={name: value for name, value in os.environ.items() if name not in ignored} | {"HOME": str(home)},
        cwd=site,
        capture_output=True,
    )
    assert child.returncode == 0, child.stderr.decode()
    return json.loads(child.stdout)


def make_models():
    return [make_regressor(solver=solver, n_jobs=1) for solver in ("gd", "random-search")]


def copy_package(site):
    shutil.copytree(PACKAGE, site / "nbperc", ignore=shutil.ignore_patterns("__pycache__"))


@pytest.fixture(scope="module")
def installation():
    """Yield a read-only copy of the package, a home directory, and the report of the first run."""
    with tempfile.TemporaryDirectory() as name:  # Not under tmp_path, which only its owner may enter.
        directory = Path(name).resolve()
        site, home = directory / "site", directory / "home"
        copy_package(site)
        home.mkdir()
        for path in [directory, *directory.rglob("*")]:
            path.chmod(0o777 if path == home else 0o555)
        yield site, home, run_child_process(site, home, *make_models())


def test_read_only_installation_works_without_root(installation):
    report = installation[2]
    assert not report["writable"]
    assert report["predictions"] == [model.fit(X, y).predict(X).tolist() for model in make_models()]


def test_unwritable_cache_falls_back_to_compiling(installation):
    site, _, first = installation
    report = run_child_process(site, site, make_models()[0].fit(X, y))
    assert report["compiled"][0] and report["predictions"][0] == first["predictions"][0]


def test_first_fit_compiles_only_required_functions(installation):
    descent, search = installation[2]["compiled"]
    assert [name for name in descent if ".solvers." in name] == ["nbperc.solvers.descent.GradientDescent.step"]
    assert "nbperc.training.loop.run_iterations" in descent
    assert not [name for name in descent for part in ("fitness", "curvature", "online", "minibatch") if part in name]
    assert "nbperc.solvers.random_search.RandomSearch.step" in search
    assert "nbperc.training.loop.run_iterations" not in search


def test_second_process_compiles_nothing(installation):
    site, home, first = installation
    second = run_child_process(site, home, *make_models())
    assert second["compiled"] == [[], []]
    assert second["predictions"] == first["predictions"]


def test_kernel_edit_invalidates_dependent_functions(installation, tmp_path):
    copy_package(tmp_path / "site")
    shutil.copytree(installation[1], tmp_path / "home")
    kernel = tmp_path / "site/nbperc/kernels/activations.py"
    source, before = kernel.read_bytes(), kernel.stat()
    old, new = b"where(z < 0, 0, z)", b"where(z < 0, z, z)"
    assert source.count(old) == 1
    kernel.write_bytes(source.replace(old, new))
    os.utime(kernel, ns=(before.st_atime_ns, before.st_mtime_ns))  # The size and the timestamp are unchanged.

    model = make_regressor(activation="relu").fit(X, y)
    predictions = run_child_process(tmp_path / "site", tmp_path / "home", model, as_nobody=False)["predictions"][0]
    model.chosen_["activation"] = "identity"
    np.testing.assert_allclose(predictions, compute_reference_outputs(model, X)[:, 0])
    assert not np.allclose(predictions, model.predict(X))


@pytest.mark.parametrize(
    "statement",
    [
        "from nbperc.kernels.leaf import VALUE",
        "lazy from nbperc.kernels.leaf import VALUE",
        "lazy import nbperc.kernels.leaf",
        "from nbperc.kernels import (\n    leaf as alias,\n)",
        "from . import leaf",
        "from ..kernels.leaf import VALUE",
        "try:\n    pass\nexcept ImportError:\n    import nbperc.kernels.leaf",
        "def first():\n    pass\n\n\ndef second():\n    from nbperc.kernels import leaf",
    ],
)
def test_source_hash_follows_every_form_of_import(statement, tmp_path, monkeypatch):
    def hash_with_leaf(source):
        (package / "leaf.py").write_text(source)
        for name in "_read_source", "_find_imports", "hash_sources":
            monkeypatch.setattr(cache, name, inspect.unwrap(getattr(cache, name)))  # Bypass memoisation.
        return cache.hash_sources("nbperc.kernels.root")

    package = tmp_path / "nbperc/kernels"
    package.mkdir(parents=True)
    (package / "root.py").write_text("from nbperc.kernels import middle\n")
    (package / "middle.py").write_text(f"{statement}\n\n\ndef last():\n    pass\n")
    monkeypatch.setattr(cache, "_SOURCE_ROOT", tmp_path)
    assert hash_with_leaf("VALUE = 1") == hash_with_leaf("VALUE = 1") != hash_with_leaf("VALUE = 2")


def test_imports_match_import_linters_graph():
    graph = grimp.build_graph("nbperc", cache_dir=None)
    assert "nbperc.training.loop" in graph.modules
    for module in graph.modules:
        assert graph.find_modules_directly_imported_by(module) - {"nbperc"} <= cache._find_imports(module), module


@pytest.mark.parametrize(
    "damage",
    [lambda _: b"", lambda content: content[:100], lambda content: content[:2000] + b"\1" * 64 + content[2064:]],
    ids=["empty", "truncated", "overwritten"],
)
def test_damaged_entry_is_recompiled_once(installation, tmp_path, damage):
    site, home, first = installation
    shutil.copytree(home, tmp_path / "home")
    (path,) = (tmp_path / "home").rglob("*GradientDescent.step-*.nbc")
    path.write_bytes(damage(path.read_bytes()))
    for expected in ["nbperc.solvers.descent.GradientDescent.step"], []:
        report = run_child_process(site, tmp_path / "home", make_models()[0], as_nobody=False)
        assert (report["compiled"][0], report["predictions"][0]) == (expected, first["predictions"][0])


def test_read_only_cache_is_loaded(installation):
    site, home, first = installation
    home.parent.chmod(0o755)
    read_only_home = shutil.copytree(home, home.with_name("read-only-home"))
    for path in [read_only_home, *read_only_home.rglob("*")]:
        path.chmod(0o555)
    report = run_child_process(site, read_only_home, *make_models())
    assert (report["compiled"], report["predictions"]) == ([[], []], first["predictions"])


@pytest.mark.parametrize("learner", ["lm", "pla"])
def test_disabled_jit_gives_one_line_error(learner):
    command = sys.executable, "-m", "nbperc", "fit", learner, "--data", "xor"
    result = subprocess.run(command, env=os.environ | {"NUMBA_DISABLE_JIT": "1"}, capture_output=True, text=True)
    assert result.returncode == 2 and "Unset NUMBA_DISABLE_JIT" in result.stderr and "Traceback" not in result.stderr
