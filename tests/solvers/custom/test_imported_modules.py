"""A custom solver's code includes the user's modules that it imports."""

import hashlib
import importlib
import pickle
import sys

import pytest

from nbperc import compare
from nbperc.catalog import create_solver
from nbperc.comparison.report import page
from nbperc.comparison.runner.custom_code import hash_custom_code, hash_source_text
from tests.solvers.custom.test_custom_solvers import DESCENT_SOURCE


@pytest.fixture(autouse=True)
def isolate_imports(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield
    for name in [name for name in sys.modules if name.startswith("user_")]:
        del sys.modules[name]


def write_files(directory, sources):
    for name, source in sources.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(source, encoding="utf-8")
    importlib.invalidate_caches()
    return f"{directory / 'solver.py'}:Descent"


def get_rate(solver):
    return type(solver).start.__globals__["RATE"]


def test_edit_of_imported_module_prevents_resuming(tmp_path, monkeypatch):
    monkeypatch.setattr(page, "render_figures", lambda plot_functions, core_count: [{} for _ in plot_functions])
    sources = {"solver.py": "from user_rates import RATE\n" + DESCENT_SOURCE, "user_rates.py": "RATE = 0.1"}
    spec, options = write_files(tmp_path, sources), {"max_passes": 30, "out": tmp_path / "study"}
    compare(spec, "iris", seeds=1, **options)
    write_files(tmp_path, {"user_unrelated.py": "RATE = 1"})
    assert len(compare(spec, "iris", seeds=2, **options).runs) == 2
    write_files(tmp_path, {"user_rates.py": "RATE = 0.2"})
    with pytest.raises(ValueError, match=r"source code of .* has changed"):
        compare(spec, "iris", seeds=3, **options)


@pytest.mark.parametrize(
    ("statement", "other_sources"),
    [
        ("from user_package import RATE", {"user_package/__init__.py": "from .inner.rates import RATE"}),
        ("import user_package.inner.rates as rates; RATE = rates.RATE", {}),
        ("from user_a import RATE", {"user_a.py": "from user_package.inner.rates import *\nimport user_a"}),
        ("import importlib; RATE = importlib.import_module('user_package.inner.rates').RATE", {}),
    ],
)
def test_edit_of_indirect_import_changes_hash_and_takes_effect(tmp_path, statement, other_sources):
    sources = {"solver.py": f"{statement}\n{DESCENT_SOURCE}", "user_package/inner/rates.py": "RATE = 0.1"}
    spec = write_files(tmp_path, sources | other_sources)
    old_solver = create_solver(spec)
    old_hash = hash_custom_code(old_solver)
    write_files(tmp_path, {"user_package/inner/rates.py": "RATE = 0.2"})
    new_solver, restored_solver = create_solver(spec), pickle.loads(pickle.dumps(old_solver))
    assert (get_rate(new_solver), get_rate(restored_solver)) == (0.2, 0.1)
    assert hash_custom_code(new_solver) != old_hash == hash_custom_code(restored_solver)


def test_solvers_in_two_directories_import_their_own_modules(tmp_path):
    for rate in 1, 2:
        sources = {"solver.py": "from user_rates import RATE\n" + DESCENT_SOURCE, "user_rates.py": f"RATE = {rate}"}
        assert get_rate(create_solver(write_files(tmp_path / str(rate), sources))) == rate


@pytest.mark.parametrize("module_name", ["__main__", "user_solver"])
@pytest.mark.parametrize("expression", ["RATE", "user_rates.RATE"])
def test_hash_of_solver_object_covers_imported_module(tmp_path, module_name, expression):
    source = "import user_rates\nfrom user_rates import RATE\n" + DESCENT_SOURCE.replace("RATE", expression)
    write_files(tmp_path, {"user_solver.py": source, "user_rates.py": "RATE = 0.1"})
    sys.path.append(str(tmp_path))
    if module_name == "__main__":
        exec(compile(source, tmp_path / "user_solver.py", "exec"), namespace := {"__name__": "__main__"})
    else:
        namespace = vars(importlib.import_module(module_name))
    old_hash = hash_custom_code(namespace["Descent"]())
    write_files(tmp_path, {"user_rates.py": "RATE = 0.2"})
    assert hash_custom_code(namespace["Descent"]()) != old_hash


def test_hash_of_single_file_solver_matches_stored_studies(tmp_path):
    source = "import math, scipy.special\nRATE = 0.1\n" + DESCENT_SOURCE
    expected = hashlib.sha256("\0".join(source.splitlines()).encode()).hexdigest()
    assert hash_source_text(create_solver(write_files(tmp_path, {"solver.py": source}))) == expected
