"""Identifiers, codes and free text are excluded, and swept or sorted quantities are retained."""

import itertools

import numpy as np
import pytest

from tests.tables.generated import draw_noise, read_columns

ROW_COUNT = 120
RANDOM = np.random.default_rng(1)
A, B = draw_noise(ROW_COUNT, 2), draw_noise(ROW_COUNT, 3)
SORTED_CLASSES = np.repeat(["healthy", "ill"], ROW_COUNT // 2)
RUNNING_NUMBERS = np.arange(1001, 1001 + ROW_COUNT)
IDENTIFIERS = {
    "consecutive": RUNNING_NUMBERS,
    "descending": RUNNING_NUMBERS[::-1],
    "skipped number": np.delete(np.arange(1, ROW_COUNT + 2), 40),
    "empty cell": np.where(RUNNING_NUMBERS == 1040, np.nan, RUNNING_NUMBERS),
    "uneven steps": 5000 + RANDOM.integers(1, 6, ROW_COUNT).cumsum(),
    "large uneven steps": RANDOM.integers(1, 900, ROW_COUNT).cumsum(),
    "steps of ten": 10 * RUNNING_NUMBERS,
    "range of serial dates": 40_000 + RUNNING_NUMBERS,
    "three rows each": np.repeat(np.arange(101, 141), 3),
}


@pytest.mark.parametrize("name", ["patient", "zq"])
@pytest.mark.parametrize("form", IDENTIFIERS)
def test_identifier_of_rows_sorted_by_class_is_excluded(tmp_path, name, form):
    table = read_columns(tmp_path, {"a": A, name: IDENTIFIERS[form], "b": B, "diagnosis": SORTED_CLASSES})
    assert table.inputs == ["a", "b"]
    assert table.times is None
    assert f"Excluded {name!r}: it is an identifier" in str(table)


def test_identifier_is_excluded_after_rows_are_shuffled(tmp_path):
    order = np.random.default_rng(0).permutation(ROW_COUNT)
    columns = {"zq": RUNNING_NUMBERS[order], "a": A, "diagnosis": SORTED_CLASSES[order]}
    assert read_columns(tmp_path, columns).inputs == ["a"]
    assert read_columns(tmp_path, columns, keep="zq").inputs == ["zq", "a"]


@pytest.mark.parametrize("targets", [np.sort(B), B], ids=["sorted", "unrelated"])
@pytest.mark.parametrize("form", ["consecutive", "uneven steps"])
def test_identifier_is_excluded_in_regression(tmp_path, form, targets):
    assert read_columns(tmp_path, {"zq": IDENTIFIERS[form], "a": A, "y": targets}).inputs == ["a"]


@pytest.mark.parametrize("name", ["temperature", "zq"])
@pytest.mark.parametrize("values", [np.arange(20, 140), np.arange(100, 6100, 50), np.linspace(0.5, 9, ROW_COUNT)])
@pytest.mark.parametrize("response", ["linear", "peak", "noise-free", "class"])
def test_swept_factor_among_other_inputs_is_retained(tmp_path, name, values, response):
    scaled = (values - values.mean()) / values.std()
    targets = {
        "linear": scaled + A + 0.1 * B,
        "peak": 0.2 * A - scaled**2,
        "noise-free": np.exp(scaled),
        "class": np.where(scaled + 0.5 * A > 0, "fail", "pass"),
    }[response]
    assert read_columns(tmp_path, {name: values, "a": A, "y": targets}).inputs == [name, "a"]


def test_swept_factor_is_retained_when_other_inputs_are_constant(tmp_path):
    assert read_columns(tmp_path, {"k": 7, "zq": RUNNING_NUMBERS, "y": SORTED_CLASSES}).inputs == ["k", "zq"]


@pytest.mark.parametrize("levels", [(range(1, 26), range(1, 5)), (range(1, 4), [*range(1, 11), 1000], (-1, 0, 1))])
def test_full_factorial_design_is_read_unchanged(tmp_path, levels):
    design = np.array(list(itertools.product(*levels)), float)
    columns = {f"factor {index}": values for index, values in enumerate(design.T)}
    table = read_columns(tmp_path, columns | {"y": design.sum(axis=1) + draw_noise(len(design))})
    np.testing.assert_array_equal(table.X, design)
    assert table.times is None


@pytest.mark.parametrize("high", [90, 4000, 1_000_000])
@pytest.mark.parametrize("row_count", [15, 60, 400])
def test_table_sorted_by_integer_measurement_retains_it(tmp_path, high, row_count):
    values = np.sort(np.random.default_rng(row_count).integers(20, high, row_count))
    noise = draw_noise(row_count)
    table = read_columns(tmp_path, {"zq": values, "a": noise, "y": 8 * values / high + noise})
    assert table.inputs == ["zq", "a"]
    assert table.times is None


@pytest.mark.parametrize(
    "values",
    [
        [f"pump mark {index % 90} de luxe" for index in range(ROW_COUNT)],
        [f"Person {index % 70}" for index in range(ROW_COUNT)],
        [f"{2001 + index // 12}-{index % 12 + 1:02}" for index in range(ROW_COUNT)],
        [f"{month} {year}" for year in range(1990, 2030) for month in ("Jan", "May", "Sep")],
        [f"{'KX/2 ' * (index % 4 == 0)}{index * 7919 % 100_003}" for index in range(ROW_COUNT)],
        [f"{'C' * (index % 10 == 0)}{536_000 + index * 37 % 500}" for index in range(ROW_COUNT)],
    ],
    ids=["model names", "person names", "year-months", "month names", "tickets", "invoices"],
)
def test_mostly_unique_text_periods_and_codes_are_excluded(tmp_path, values):
    assert read_columns(tmp_path, {"a": A, "extra": values, "y": B}).inputs == ["a"]


def test_repeated_codes_are_categories_and_typo_is_rejected(tmp_path):
    table = read_columns(tmp_path, {"code": ["250", "401", "428", "786", "V57", "E888", "V10", "250"] * 15, "y": B})
    assert len(table.inputs) == 7
    with pytest.raises(ValueError, match="row 121, column 'count': 'O12' is not a number"):
        read_columns(tmp_path, {"count": [*range(500, 619), "O12"], "a": A, "y": B})
