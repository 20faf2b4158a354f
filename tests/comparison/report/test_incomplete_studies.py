"""Reports of random studies with failed runs, missing metrics, absent learners and mixed kinds of learners."""

import re

import numpy as np
import pytest

from nbperc.comparison.report import rendering
from nbperc.comparison.report.page import render_report_files
from tests.comparison.synthetic import make_result

VALUES_BY_FAMILY = {
    "population": {},
    "perceptron": {"train_mse": None, "test_mse": None, "curve": [[0, 0, 0.5], [9, 1, 0]]},
    "scikit-learn": {"train_mse": None, "test_mse": None, "passes": None, "curve": [], "stop_reason": "fitted"},
}


def make_random_result(seed):
    rng = np.random.default_rng(seed)
    families = rng.choice([*VALUES_BY_FAMILY, "population"], rng.integers(1, 5)).tolist()
    entries = {f"learner {index}": {"family": family} for index, family in enumerate(families)}
    for index, entry in enumerate(list(entries.values())[: rng.integers(4)]):
        entry |= {"base": "base", "sweep": {"size": index}}

    def make_runs(family):
        failure_rate, missing_rate = rng.choice([0, 0, 0.5, 1], 2)
        scale = 10.0 ** rng.choice([-40, -1, -1, 30])
        runs = [
            {"test_mcc": None if rng.random() < missing_rate else rng.uniform(-1, 1), "train_mse": scale * rng.random()}
            | {"series": {"diversity": [[rng.integers(3), scale * rng.integers(2)]]}, "uses_progress": scale > 1}
            | VALUES_BY_FAMILY[family]
            for _ in range(rng.integers(1, 4))
        ]
        return [None if rng.random() < failure_rate else run for run in runs]

    runs = {
        f"set {index}": {
            label: make_runs(entry["family"]) for label, entry in entries.items() if index == 0 or rng.random() < 0.8
        }
        for index in range(rng.integers(1, 3))
    }
    return make_result(runs, entries, metric="mcc", control=rng.choice([None, *entries]))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("seed", range(8))
def test_report_has_no_undefined_text_or_axis(seed, monkeypatch):
    charts = []
    monkeypatch.setattr(rendering, "encode_charts", lambda items, _: (charts.extend(items) or [{}] * len(items), []))
    result = make_random_result(seed)
    files = render_report_files(result, 1)
    texts = [str(result), re.sub(r"<[^>]*>", " ", files["report.html"].decode())]
    texts += [content.decode() for name, content in files.items() if name.endswith(".tex")]
    assert not re.search(r"\b(nan|None|inf)\b(?!\")", " ".join(texts))
    scales = [scale for chart in charts for row in chart.rows for panel in row.panels for scale in (panel.x, panel.y)]
    assert all(np.isfinite([scale.low, scale.high]).all() and scale.low != scale.high for scale in scales)
