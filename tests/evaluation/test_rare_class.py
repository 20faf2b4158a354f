"""The classification report and the ROC plot for classes of unequal size."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import nbperc
from nbperc.evaluation import fitting, holdout, metrics, plots
from tests.evaluation.test_fit import parse_report_row


def write_rare_class(rare_label, common_label, shift):
    X = np.random.default_rng(0).normal(size=(400, 2))
    X[:20] += shift
    labels = [rare_label] * 20 + [common_label] * 380
    pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "status": labels}).to_csv("data.csv", index=False)


@pytest.mark.parametrize(("rare_label", "common_label"), [("fault", "ok"), (0, 1), ("yes", "no")])
def test_constant_model_has_zero_sensitivity_for_rare_class(run_cli, rare_label, common_label):
    write_rare_class(rare_label, common_label, shift=0)
    command = "fit lm --data data.csv --hidden 0 --max-iter 20"
    report = run_cli(command).stdout
    assert parse_report_row(report, "test") == [60, 95, 0, 100, 50]
    assert f"take '{rare_label}' as positive" in report and f"predicts only one class, '{common_label}'" in report
    assert parse_report_row(run_cli(f"{command} --positive {common_label}").stdout, "test") == [60, 95, 100, 0, 50]


@pytest.mark.parametrize("learner", ["lm", "averaged"])
@pytest.mark.usefixtures("run_cli")
def test_roc_curve_is_for_rare_class(learner):
    write_rare_class("fault", "ok", shift=2)
    table = nbperc.read_table("data.csv")
    split, positive_label = holdout.split_table(table, None, 0, 0, 0), metrics.resolve_positive_label(table, None)
    result = fitting.fit_and_evaluate(
        fitting.resolve_learner(learner), split, {"max_iter": 20}, {"random_state": 0}, positive_label
    )
    (axes,) = plots.plot_roc_curves(result).axes
    y_true, _, scores = result.predictions["training"]
    assert axes.get_title() == "ROC: fault" and "only one class" not in str(result)
    assert f"AUC {roc_auc_score(y_true == 'ok', scores[:, 0]):.3f}" in axes.lines[1].get_label()
