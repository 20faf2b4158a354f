"""The optional import of nibabel. Each test uses a subprocess, because it is already imported in this one."""

import subprocess
import sys


def test_missing_nibabel_gives_install_hint():
    program = """
import sys
sys.modules["nibabel"] = None
import nbperc.cli
try:
    nbperc.fmri
except ImportError as error:
    print(error)
nbperc.cli.main(["fmri", "--demo"])
"""
    process = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert 'pip install ".[fmri]"' in process.stdout
    assert (process.returncode, process.stderr) == (2, f"nbperc: {process.stdout}")


def test_help_imports_no_heavy_dependency():
    program = """
import atexit, sys
import nbperc.cli
heavy_modules = {"asv", "matplotlib", "nibabel", "numba", "numpy", "pandas", "scipy", "sklearn"}
atexit.register(lambda: print(sorted(heavy_modules & sys.modules.keys()), file=sys.stderr))
nbperc.cli.main(["fmri", "--help"])
"""
    process = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (process.returncode, process.stderr) == (0, "[]\n")
