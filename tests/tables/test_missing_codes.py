"""Numbers that mean a missing value."""

import json

import numpy as np
import pytest

from nbperc.tables.schema import Schema
from tests.tables.generated import draw_noise, read_columns, write_columns

ROW_COUNT = 200
FLOW, HEAT = np.random.default_rng(0).uniform(1, 9, (2, ROW_COUNT)).round(2)
IS_MISSING = np.arange(ROW_COUNT) % 10 == 3


def test_code_is_missing_in_inputs_and_targets(tmp_path):
    has_target = np.arange(ROW_COUNT) % 6 != 0
    columns = {"flow": np.where(IS_MISSING, -200, FLOW), "heat": HEAT, "output": np.where(has_target, HEAT, -200)}
    table = read_columns(tmp_path, columns)
    np.testing.assert_array_equal(table.X[:, 0], np.where(IS_MISSING, np.nan, FLOW)[has_target])
    np.testing.assert_array_equal(table.y, HEAT[has_target])
    assert "Read -200 as a missing value in 'flow', 'output' (54 cells)" in str(table)
    assert read_columns(tmp_path, columns, missing="none").X.min() == -200

    later_columns = {"flow": [-200, 2, 3], "heat": [4, -200, 5], "output": [1.5, 2.5, -200]}
    later_table = table.read_like(write_columns(tmp_path, later_columns, "later.csv"))
    np.testing.assert_array_equal(later_table.X, [[np.nan, 4], [2, np.nan]])
    assert Schema.from_json(json.loads(json.dumps(table.schema.to_json()))) == table.schema


@pytest.mark.parametrize(
    ("values", "codes"),
    [
        (FLOW, [9999]),
        (FLOW, [99.9]),
        (FLOW, [5000]),
        (FLOW, [9.97e36]),
        (FLOW, [-999, -888, 999]),
        (FLOW - 5, [-99]),
        (FLOW + 50, [-1]),
        (FLOW * 10_000, [-9999]),
        ((FLOW * 10).round(), [999]),
        (FLOW // 2, [99]),
    ],
)
def test_repeated_code_far_from_other_values_is_missing(tmp_path, values, codes):
    table = read_columns(tmp_path, {"a": np.where(IS_MISSING, np.resize(codes, ROW_COUNT), values), "y": HEAT})
    np.testing.assert_allclose(table.X[:, 0], np.where(IS_MISSING, np.nan, values))
    assert table.schema.inputs[0].missing_codes == tuple(codes)


def draw_valid_columns(seed, row_count):
    random = np.random.default_rng(seed)
    is_special = random.random(row_count) < 0.3
    normal = random.normal(size=row_count)
    return {
        "true zeros": np.where(is_special, 0, 500 + 10 * normal),
        "mostly zeros": np.where(is_special, random.exponential(50, row_count).round(), 0),
        "log-normal": np.exp(4 + 2 * normal).round(),
        "Pareto": (10 * random.pareto(0.8, row_count)).round(),
        "Cauchy": random.standard_cauchy(row_count).round(),
        "bimodal": normal + 1000 * is_special,
        "bimodal integers": (normal - 200 * is_special).round(),
        "saturated": (900 + 100 * normal).round().clip(max=1023),
        "capped at 999": np.exp(6 + normal).round().clip(max=999),
        "clipped below": (30 * normal - 80).round().clip(min=-100),
        "0, 100 and 255": random.choice([0, 100, 255], row_count),
        "dark or white": np.where(is_special, 255, random.integers(0, 12, row_count)),
        "low or 100": np.where(is_special, 100, random.random(row_count)),
        "signs": random.choice([-1, 0, 1], row_count),
        "decades": random.choice([0.01, 0.1, 1, 10, 1000], row_count),
        "integers": random.integers(0, 100_000, row_count),
    }


@pytest.mark.parametrize("row_count", [30, 300])
def test_extreme_valid_values_are_read_unchanged(tmp_path, row_count):
    for seed in range(10):
        columns = draw_valid_columns(seed, row_count)
        table = read_columns(tmp_path, columns | {"y": draw_noise(row_count, 99)})
        assert table.notes == []
        np.testing.assert_allclose(table.X, np.column_stack(list(columns.values())))


def test_distant_class_label_is_retained(tmp_path):
    assert set(read_columns(tmp_path, {"a": FLOW, "class": [1, 2, 3, 99] * 50}).y) == {1, 2, 3, 99}


def test_declared_values_are_missing_in_every_column(tmp_path):
    columns = {"a": [1.5, 0, "n.d.", 4, 5], "site": ["x", "0", "y", "n.d.", "x"], "y": [1.5, 2, 3, 4, 0]}
    table = read_columns(tmp_path, columns, missing=[0, "n.d."])
    expected = [[1.5, 1, 0], [np.nan] * 3, [np.nan, 0, 1], [4, np.nan, np.nan]]
    np.testing.assert_array_equal(table.X, expected)
    np.testing.assert_array_equal(table.read_like(tmp_path / "table.csv").X, expected)


def test_schema_without_optional_keys_loads():
    record = {"inputs": [{"name": "a", "categories": None, "unit": ""}], "targets": ["y"], "columns": ["a", "y"]}
    assert Schema.from_json(record | {"has_header": True}) == Schema.from_numeric_columns(["a"], ["y"], True)
