"""The registry of the metrics that a study computes on each run's test rows."""

from typing import NamedTuple


class Metric(NamedTuple):
    """`name` is the value of `--metric`. `task` is "classification" or "regression", or None for both."""

    name: str
    title: str
    task: str | None
    is_higher_better: bool

    @property
    def column(self) -> str:
        return f"test_{self.name}"


METRICS_BY_NAME = {
    metric.name: metric
    for metric in (
        Metric("error", "error", "classification", is_higher_better=False),
        Metric("mse", "MSE", None, is_higher_better=False),
        Metric("f1", "F1", "classification", is_higher_better=True),
        Metric("mcc", "MCC", "classification", is_higher_better=True),
        Metric("auc", "AUC", "classification", is_higher_better=True),
        Metric("balanced_accuracy", "balanced accuracy", "classification", is_higher_better=True),
        Metric("sensitivity", "sensitivity", "classification", is_higher_better=True),
        Metric("specificity", "specificity", "classification", is_higher_better=True),
        Metric("rmse", "RMSE", "regression", is_higher_better=False),
        Metric("mae", "MAE", "regression", is_higher_better=False),
        Metric("r2", "R²", "regression", is_higher_better=True),
    )
}
METRICS_BY_COLUMN = {metric.column: metric for metric in METRICS_BY_NAME.values()}
