"""The `nbperc fit` command."""

import io
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib.text import Text
from sklearn import metrics

import nbperc
from nbperc import catalog
from nbperc.evaluation import fitting, holdout, plots
from nbperc.preprocessing.splitting import Splitter
from nbperc.utils.plotting import render_png
from tests.tables.test_formats import PROBEN1

FAST_FLAGS = "--hidden 3 --max-iter 15"


def parse_report_row(report, subset_name):
    """Return the numbers in the first report row that starts with `subset_name`."""
    cells = re.search(rf"^{subset_name} (.*)", report, re.MULTILINE)[1].split()
    return [float(cell.rstrip("%-") or "nan") for cell in cells]


def parse_subset_sizes(report):
    return [parse_report_row(report, name)[0] for name in ("training", "validation", "test")]


def read_split(path, target=None, seed=0):
    return holdout.split_table(nbperc.read_table(path, target), None, None, None, seed)


def test_fit_then_predict_on_concrete(run_cli):
    fit_output = run_cli("fit lm --data concrete.csv --out model.npz")
    assert "1,030 rows, 8 inputs, target 'compressive_strength' (regression)" in fit_output.stderr
    assert parse_subset_sizes(fit_output.stdout) == [722, 154, 154]
    assert parse_report_row(fit_output.stdout, "test")[1] < 6
    predicted = pd.read_csv(io.StringIO(run_cli("predict model.npz concrete.csv").stdout))
    residuals = predicted["compressive_strength"] - pd.read_csv("concrete.csv")["compressive_strength"]
    assert np.sqrt(np.mean(residuals**2)) < 6


@pytest.mark.filterwarnings("ignore:X does not have valid feature names")
class TestMetricsAgainstScikitLearn:
    def test_regression_metrics_match(self, run_cli):
        report = run_cli(f"fit lm --data concrete.csv --target 9 --target water {FAST_FLAGS} --out m.npz").stdout
        for subset_name, (X, y) in read_split("concrete.csv", [9, "water"]).subsets.items():
            for target_index, table in enumerate(report.split("\n\n")[1:]):
                true_and_predicted = y[:, target_index], nbperc.load("m.npz").predict(X)[:, target_index]
                metric_functions = metrics.root_mean_squared_error, metrics.mean_absolute_error, metrics.r2_score
                expected = [len(y), *(metric(*true_and_predicted) for metric in metric_functions)]
                assert parse_report_row(table, subset_name) == pytest.approx(expected, rel=1e-3)

    def test_binary_classification_metrics_match(self, run_cli):
        report = run_cli("fit pocket --data cancer --test-size 300 --out m.npz").stdout
        X, y = nbperc.load_dataset("cancer")
        test_indices = Splitter.from_data(X, y).split_rows(300, 0)[1]
        predicted = nbperc.load("m.npz").predict(X[test_indices])
        (tn, fp), (fn, tp) = matrix = metrics.confusion_matrix(y[test_indices], predicted)
        rates = (tn + tp) / 3, 100 * tp / (tp + fn), 100 * tn / (tn + fp)
        rates += (100 * metrics.balanced_accuracy_score(y[test_indices], predicted),)
        assert parse_report_row(report, "test") == pytest.approx([300, *rates], abs=0.051)
        matrix_text = report.split("test rows")[1]
        assert [parse_report_row(matrix_text, label)[:2] for label in ("benign", "malignant")] == matrix.tolist()

    def test_multiclass_metrics_match(self, run_cli):
        report = run_cli(f"fit scg --data flowers.csv {FAST_FLAGS} --out m.npz").stdout
        X, y = read_split("flowers.csv").subsets["training"]
        predicted = nbperc.load("m.npz").predict(X)
        specificity = np.mean([metrics.recall_score(y != label, predicted != label) for label in set(y)])
        rates = metrics.accuracy_score(y, predicted), metrics.recall_score(y, predicted, average="macro"), specificity
        rates += (metrics.balanced_accuracy_score(y, predicted),)
        assert parse_report_row(report, "training")[1:] == pytest.approx(100 * np.array(rates), abs=0.051)


@pytest.mark.parametrize("learner", [*catalog.expand("perceptron"), "auto", "bayesian-lm", "pso:population=9"])
def test_fitted_model_is_saved_and_predicts(run_cli, learner):
    report = run_cli(f"fit {learner} --data flowers.csv --max-iter 20 --out m.npz").stdout
    assert parse_report_row(report, "training")[1] > 40
    assert len(run_cli("predict m.npz flowers.csv").stdout.splitlines()) == 201


def test_test_rows_do_not_affect_model(run_cli):
    """Changing the test rows' values must not alter the scaling, the imputed means or the known categories."""
    frame = pd.read_csv("flowers.csv")
    run_cli(f"fit lm --data flowers.csv --target Width --split random {FAST_FLAGS} --out first.npz")
    test_indices = Splitter(200).split_rows(30, 0)[1]
    frame.loc[test_indices, ["soil", "height", "Width"]] = "chalk", 1e6, -1e3
    frame.loc[test_indices, ["height", "Width"]] += np.arange(30)[:, None] / 7  # Not a repeated missing-value code.
    frame.to_csv("flowers.csv", index=False)
    run_cli(f"fit lm --data flowers.csv --target Width --split random {FAST_FLAGS} --out second.npz")
    original_archive, modified_archive = np.load("first.npz"), np.load("second.npz")
    for name in set(original_archive) - {"nbperc", "history.seconds"}:
        np.testing.assert_array_equal(original_archive[name], modified_archive[name])
    assert "chalk" not in str(modified_archive["nbperc"])


def test_subsets_are_disjoint_and_determined_by_seed(run_cli):
    widths = [
        [tuple(subset.X[:, -1]) for subset in read_split("flowers.csv", seed=seed).subsets.values()]
        for seed in (0, 0, 1)
    ]
    assert widths[0] == widths[1] != widths[2]
    assert sorted(np.concatenate(widths[0])) == sorted(pd.read_csv("flowers.csv")["Width"])


def test_test_file_provides_test_subset(run_cli):
    pd.read_csv("flowers.csv").iloc[:33, ::-1].to_excel("test.xlsx")
    report = run_cli(f"fit lm --data flowers.csv --test test.xlsx {FAST_FLAGS}").stdout
    assert parse_subset_sizes(report) == [170, 30, 33]


def test_test_sheet_selects_worksheet_of_same_file(run_cli):
    with pd.ExcelWriter("both.xlsx") as workbook:
        for name, rows in ("training", slice(100)), ("test", slice(100, 140)):
            pd.read_csv("flowers.csv")[rows].to_excel(workbook, sheet_name=name)
    fit_command = f"fit lm --data both.xlsx --test both.xlsx {FAST_FLAGS}"
    assert "The test rows are the training rows" in run_cli(fit_command).stderr
    assert parse_report_row(run_cli(f"{fit_command} --test-sheet test").stdout, "test")[0] == 40


def test_proben1_file_defines_subsets(run_cli):
    Path("a.dt").write_text(PROBEN1)
    assert parse_subset_sizes(run_cli(f"fit lm --data a.dt {FAST_FLAGS}").stdout) == [2, 1, 1]


def test_zero_holdout_sizes_train_on_all_rows(run_cli):
    output = run_cli(f"fit lm --data flowers.csv --test-size 0 --validation-fraction 0 {FAST_FLAGS}")
    assert parse_report_row(output.stdout, "training")[0] == 200
    assert "No rows are held out" in output.stderr


def test_class_only_in_test_file_counts_as_error(run_cli):
    Path("test.csv").write_text("soil,height,width,grade\nclay,50,5,odd\n")
    report = run_cli(f"fit lm --data flowers.csv --test test.csv {FAST_FLAGS} --plots p").stdout
    assert parse_report_row(report, "test")[:2] == [1, 0]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("trainlm --data flowers.csv", "The nbperc equivalent is 'lm'"),
        ("all --data flowers.csv", "expands to several"),
        ("lm --data absent.csv", "There is no file absent.csv"),
        ("lm --data flowers", "Did you mean the file flowers.csv"),
        ("lm --data concret", "Did you mean 'concrete'"),
        ("lm --data cancer --target id", "--target applies to a file"),
        ("lm --data flowers.csv --target grad", "Did you mean 'grade'"),
        ("lm --data flowers.csv --test-size 190", "too few rows"),
        ("lm --data flowers.csv --test-size -1", "a fraction in [0, 1) or an integer row count"),
        ("lm --data flowers.csv --test flowers.csv --test-size 0.5", "cannot be used"),
        ("lm --data flowers.csv --scale false", "missing values in 'height'"),
        ("lm --data flowers.csv --out flowers.csv --force", "would overwrite an input"),
        ("lm --data flowers.csv --plots flowers.csv", "is not a directory"),
        ("lm --data flowers.csv --split tim", "Did you mean 'time'"),
        ("lm --data flowers.csv --positive high", "must be one of the classes"),
        ("lm --data concrete.csv --positive 1", "is a regression target"),
        ("lm --data concrete.csv --out m.onnx", "Use m.npz"),
        ("pla --data concrete.csv", "pla is a classifier"),
        ("pla --data flowers.csv --hidden 3", "pla has no parameter hidden_layer_sizes"),
        ("gd:learning_rate=1e6 --data concrete.csv --out m.npz", "lower learning_rate"),
    ],
)
def test_invalid_arguments_print_one_line_error(run_cli, arguments, message):
    result = run_cli(f"fit {arguments}", expected_status=2)
    assert message in result.stderr.splitlines()[-1] and not result.stdout and not Path("m.npz").exists()


def test_output_is_overwritten_only_with_force(run_cli):
    fit_command = f"fit lm --data concrete.csv {FAST_FLAGS}"
    run_cli(f"{fit_command} --out m.npz")
    Path("p").mkdir()
    for name, arguments in {
        "old": f"{fit_command} --out old",
        "p/errors.png": f"{fit_command} --plots p",
        "old.csv": "predict m.npz concrete.csv --out old.csv",
        "old.py": "export m.npz --out old.py",
    }.items():
        Path(name).write_bytes(b"original")
        assert "--force" in run_cli(arguments, expected_status=2).stderr and Path(name).read_bytes() == b"original"
        run_cli(f"{arguments} --force")
        assert Path(name).stat().st_size > 500
    assert sorted(path.name for path in Path("p").iterdir()) == ["errors.png", "predicted.png", "training.png"]


@pytest.mark.parametrize(("learner", "target"), [("lm", "$x^$"), ("lm", "grade"), ("averaged", "grade")])
def test_plot_labels_are_not_parsed_as_mathtext(run_cli, learner, target):
    """$x^$ is invalid mathtext, so rendering fails unless it is escaped."""
    pd.read_csv("flowers.csv").rename(columns={"Width": "$x^$"}).to_csv("flowers.csv", index=False)
    split = read_split("flowers.csv", target)
    result = fitting.fit_and_evaluate(fitting.resolve_learner(learner), split, {"max_iter": 5}, {"random_state": 0})
    figures = [plot(result) for plot in plots.get_plot_functions(split.is_classification).values()]
    texts = " ".join(text.get_text() for figure in figures for text in figure.findobj(Text))
    assert all(name in texts for name in ([r"\$low\$", "<b>mid", "=1+1"] if split.is_classification else [r"\$x^\$"]))
    assert render_png(figures[1], 50).startswith(b"\x89PNG")


@pytest.mark.parametrize(("loss", "expected_label"), [("squared_error", "MSE"), ("log_loss", "Log loss")])
@pytest.mark.usefixtures("run_cli")
def test_loss_axis_label(loss, expected_label):
    parameters = {"loss": loss, "hidden_layer_sizes": (2,), "max_iter": 2}
    result = fitting.fit_and_evaluate(
        fitting.resolve_learner("scg"), read_split("flowers.csv"), parameters, {"random_state": 0}
    )
    assert plots.plot_training_history(result).axes[0].get_ylabel() == expected_label


def test_compare_reads_data_file(run_cli):
    run_cli("compare lm --data flowers.csv --target grade --drop Width --seeds 2 --passes 50 --out study --quiet")
    assert pd.read_csv("study/runs.csv")["dataset"].tolist() == ["flowers"] * 2
