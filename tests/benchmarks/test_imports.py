"""Every benchmark script imports against the current package."""

import importlib
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
MODULES = sorted(".".join(path.relative_to(ROOT).with_suffix("").parts) for path in ROOT.glob("benchmarks/**/*.py"))


@pytest.mark.parametrize("module", MODULES)
def test_benchmark_module_imports(module):
    try:
        importlib.import_module(module)
    except ModuleNotFoundError as error:
        if error.name.startswith(("nbperc", "benchmarks")):
            raise
        pytest.skip(f"{error.name} is not installed")
