"""Run each page's examples in order, in a temporary directory that holds the input files that they name.

`python` blocks and the lines of `console` blocks are executed. A block whose first line is a comment with a file name
is saved as that file. `sh` blocks are not executed: they hold commands that are slow or need other programs.
"""

import re
import runpy
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.io import savemat

import nbperc
from nbperc.fmri import make_demo
from tests.comparison.conftest import command, no_figures  # noqa: F401
from tests.manual.pages import PAGES, README, ROOT, find_code_blocks, parse_commands, read_text

SHORT_STUDY_FLAGS = "--seeds", 2, "--passes", 300, "--jobs", 1


def write_table_files():
    concrete = pd.read_csv(shutil.copy(ROOT / "nbperc/data/bundle/concrete.csv", "concrete.csv"))
    concrete.rename(columns={"compressive_strength": "strength"}).to_csv("mine.csv", index=False)
    concrete.head().to_csv("new.csv", index=False)
    X, y = nbperc.load_dataset("concrete")
    savemat("data.mat", {"x": X.T, "t": y[None]})
    savemat("new.mat", {"xnew": X[:4].T})


def write_scan_files():
    demo = make_demo()
    demo.image.to_filename("bold.nii.gz")
    demo.atlas.to_filename("atlas.nii.gz")
    np.savetxt("labels.txt", np.c_[demo.labels, demo.runs], "%s")
    for run in 1, 2:
        demo.image.slicer[..., 48 * run : 48 * run + 48].to_filename(f"sub-01_run-{run}_bold.nii.gz")
        Path(f"sub-01_run-{run}_events.tsv").write_text("onset\tduration\ttrial_type\n0\t14\tface\n24\t14\thouse\n")


@pytest.fixture
def run_examples(command, no_figures):  # noqa: F811
    """Return a function that runs a page, and returns each command's output and the Python namespace."""

    def run_page(page, **namespace):
        outputs = []
        for language, block in find_code_blocks(read_text(page)):
            if file_header := re.match(r"# (\w+\.\w+)\n", block):
                Path(file_header[1]).write_text(block[file_header.end() :], encoding="utf-8")
            elif language == "python":
                exec(compile(block, str(page), "exec"), namespace)
            elif language == "console":
                for program, subcommand, *arguments in parse_commands(block):
                    if subcommand in ("compare", "fmri"):
                        arguments += SHORT_STUDY_FLAGS
                    status, stdout, stderr = command(subcommand, *arguments)
                    assert (program, status) == ("nbperc", 0), stderr
                    outputs.append(stderr + stdout)
        return outputs, namespace

    return run_page


def load_default_directory_runs():
    """Return the `runs` table of each study that ran without --out, oldest first."""
    return [nbperc.load_result(directory).runs for directory in sorted(Path("reports/runs").iterdir())]


def extract_words(text):
    """Return the alphabetic words. Numbers are omitted because they depend on the processor."""
    return " ".join(re.findall(r"[A-Za-z]{3,}", text))


def test_every_page_with_examples_has_a_test():
    for page in PAGES:
        if {"python", "console"} & {language for language, _ in find_code_blocks(read_text(page))}:
            assert f"test_{page.stem.lower().replace('-', '_')}_examples" in globals()


def test_readme_examples(run_examples):
    write_table_files()
    outputs, namespace = run_examples(README)
    assert outputs[-1].split()[-6] == "strength"
    assert namespace["model"].score(namespace["X"], namespace["y"]) > 0.95
    for name in "model", "swarm":
        assert namespace[name].score(namespace["X_test"], namespace["y_test"]) > 0.9
    assert len(namespace["result"].runs) == 30


def test_learners_examples(run_examples):
    _, namespace = run_examples("learners.md")
    assert namespace["model"].score(namespace["X"], namespace["y"]) > 0.9


def test_perceptrons_examples(run_examples):
    _, namespace = run_examples("perceptrons.md")
    assert namespace["model"].score(namespace["X"][1500:], namespace["y"][1500:]) > 0.8
    (runs,) = load_default_directory_runs()
    assert len(runs) == 10 and runs["passes"].max() <= 300
    assert runs["test_mse"].isna().tolist() == (runs["learner"] != "lm").tolist()
    assert runs.query("learner != 'lm'")["test_error"].mean() < 0.4


def test_your_data_examples(run_examples):
    write_table_files()
    outputs, namespace = run_examples("your-data.md")
    exported_predictions = runpy.run_path("model.py")["predict"](pd.read_csv("new.csv"))
    np.testing.assert_allclose(exported_predictions, pd.read_csv("strengths.csv").iloc[:, 0], rtol=1e-12)
    assert namespace["strengths"].shape == (5,) and len(list(Path("plots").iterdir())) == 3
    quoted_output = dict(find_code_blocks(read_text("your-data.md")))["text"]
    assert extract_words(quoted_output) in extract_words(outputs[0])


def test_matlab_examples(run_examples):
    write_table_files()
    (fit_output, predict_output), namespace = run_examples("matlab.md")
    assert re.findall(r"^\w+ +(\d+) ", fit_output, re.MULTILINE) == ["722", "154", "154"]
    assert len(re.findall(r"^[\d.]+$", predict_output, re.MULTILINE)) == 4 and namespace["r_squared"] > 0.8
    for net in nbperc.load("net.npz"), namespace["net"]:
        assert (net.layer_sizes_, net.init, net.scale, net.n_init) == ((8, 10, 1), "nguyen-widrow", "minmax", 1)
        assert (net.chosen_["activation"], net.chosen_["output_activation"]) == ("tanh", "identity")
        assert (net.solver_.name, net.chosen_["max_iter"]) == ("lm", 1000)
        assert net.solver_.get_params() == {"damping": 1e-3, "increase": 10, "decrease": 0.1, "max_damping": 1e10}
        best_iteration = net.history_["validation_loss"].idxmin()
        assert (net.stop_reason_, net.n_iter_) == ("validation", best_iteration + 6)
        np.testing.assert_allclose(net.validation_loss_, net.history_["validation_loss"][best_iteration])


def test_comparisons_examples(run_examples):
    write_table_files()
    _, namespace = run_examples("comparisons.md")
    default_runs, _ = load_default_directory_runs()
    assert list(default_runs["learner"].unique()) == ["pso", "ga", "gd", "quickprop", "bp"]
    assert list(nbperc.load_result("study").study.learners) == ["rprop", "lm", "pso:topology=ring", "pocket", "scg"]
    assert list(nbperc.load_result("second-study").study.datasets) == ["cancer", "mine"]
    assert nbperc.load_result("sweep").runs["learner"].nunique() == 10 and list(Path("ioh").rglob("*.dat"))
    assert len(namespace["runs"]) == 60 and Path("curves.pdf").exists()


def test_own_learner_examples(run_examples):
    outputs, namespace = run_examples("own-learner.md")
    assert namespace["model"].score(namespace["X"], namespace["y"]) > 0.95
    for name in "qpso.py", "signum.py", "scipy_de.py", "study.toml":
        assert read_text(ROOT / "examples" / name).endswith(read_text(Path.cwd() / name))
    assert "Signum" in outputs[0] and outputs[1].count(": passed.") == 3
    assert "QPSO:final_beta=0.5" in read_text(Path.cwd() / "paper/report.html")


def test_tracking_examples(run_examples):
    _, namespace = run_examples("tracking.md", __package__="benchmarks.suite")
    benchmark = namespace["Probabilities"]()
    benchmark.setup()
    benchmark.time_predict_proba()
    assert benchmark.model.layer_sizes_ == namespace["SHAPES"]["large"].sizes


def test_fmri_examples(run_examples):
    write_scan_files()
    _, namespace = run_examples("fmri.md")
    assert len(load_default_directory_runs()) == 5 and len(list(Path().rglob("features.csv"))) == 2
    assert namespace["X"].shape == (48, 4)
    assert (namespace["result"].summary()["test_error"] < 0.15).all()
