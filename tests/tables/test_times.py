"""Time columns, durations and group labels."""

import datetime

import numpy as np
import openpyxl
import pandas as pd
import pytest

from nbperc import read_table
from nbperc.preprocessing.splitting import is_time_ordered
from tests.tables.generated import draw_noise, read_columns, write_columns

ROW_COUNT = 240
A, B, Y = (draw_noise(ROW_COUNT, seed) for seed in range(3))
HOURS = pd.date_range("2024-01-28", periods=ROW_COUNT, freq="7h")
DAYS = pd.date_range("1999-11-28", periods=ROW_COUNT)
MONTHS = pd.date_range("1990-01-01", periods=ROW_COUNT, freq="MS")
QUARTERS = pd.date_range("1950-01-01", periods=ROW_COUNT, freq="QS")


def get_seconds(timestamps):
    return [timestamp.timestamp() for timestamp in timestamps]


@pytest.mark.parametrize(
    ("timestamps", "spelling"),
    [
        *((HOURS, spelling) for spelling in ["%F %T", "%FT%TZ", "%d.%m.%Y %H:%M", "%m/%d/%y %I:%M %p"]),
        (HOURS, "%a, %d %b %Y %T GMT"),
        *((DAYS, spelling) for spelling in ["%F", "%d/%m/%Y", "%m/%d/%Y", "%y/%m/%d", "%d-%b-%y", "%B %d, %Y"]),
        *((MONTHS, spelling) for spelling in ["%Y-%m", "%m/%Y", "%b-%y", "%YM%m", "%d/%m/%Y", "%m/%d/%Y"]),
    ],
)
def test_dates_in_any_spelling_give_times(tmp_path, timestamps, spelling):
    columns = {"when": timestamps.strftime(spelling), "a": A, "y": Y}
    table = read_columns(tmp_path, columns)
    assert table.inputs == ["a"]
    assert table.times.tolist() == get_seconds(timestamps)
    assert "in time order, by 'when'" in str(table)
    assert read_columns(tmp_path, columns, keep="when").X[:, 0].tolist() == get_seconds(timestamps)


def test_quarters_and_time_zones_give_times(tmp_path):
    local_times = pd.date_range("2024-10-25", periods=ROW_COUNT, freq="30min", tz="Europe/Berlin")
    for texts, expected in [(QUARTERS.to_period("Q"), QUARTERS), (local_times.strftime("%d.%m.%Y %T%z"), local_times)]:
        assert read_columns(tmp_path, {"when": texts, "a": A, "y": Y}).times.tolist() == get_seconds(expected)


def test_ordered_column_is_preferred_and_aligned_with_remaining_rows(tmp_path):
    columns = {"born": np.random.default_rng(0).permutation(DAYS), "seen": HOURS, "a": A}
    table = read_columns(tmp_path, columns | {"y": np.where(A > 1, np.nan, Y)}, drop="seen")
    assert table.times.tolist() == get_seconds(HOURS[A <= 1])


def test_date_is_combined_with_time_of_day(tmp_path):
    timestamps = pd.date_range("2024-03-01", periods=ROW_COUNT, freq="20min")
    columns = {"Date": timestamps.strftime("%d/%m/%Y"), "Time": timestamps.strftime("%T"), "a": A, "y": Y}
    table = read_columns(tmp_path, columns)
    assert (table.inputs, table.times.tolist()) == (["a"], get_seconds(timestamps))
    del columns["Date"]
    assert read_columns(tmp_path, columns).times.tolist() == list(range(0, 1200 * ROW_COUNT, 1200))


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("time (s)", np.arange(ROW_COUNT) / 8),
        ("Year", np.repeat(np.arange(1990, 2014), 10)),
        ("logged", get_seconds(HOURS)),
        ("made", np.arange(ROW_COUNT) + 45_000),
        ("logged", DAYS.strftime("%Y%m%d").astype(int)),
    ],
)
def test_ordered_numeric_time_counts_unless_it_is_the_only_input(tmp_path, name, values):
    assert read_columns(tmp_path, {name: values, "a": A, "b": B, "y": Y}).times.tolist() == list(values)
    assert read_columns(tmp_path, {name: values, "y": Y}).times is None


def test_calendar_fields_are_combined(tmp_path):
    table = read_columns(tmp_path, {"year": DAYS.year, "month": DAYS.month, "day": DAYS.day, "y": Y})
    assert is_time_ordered(table.times) and len(set(table.times)) == ROW_COUNT


def test_sorted_measurement_is_not_a_time(tmp_path):
    assert read_columns(tmp_path, {"reaction time": np.sort(A), "b": B, "y": Y}).times is None


def test_kept_timestamp_is_converted_in_later_file_with_training_format(tmp_path):
    table = read_columns(tmp_path, {"when": DAYS.strftime("%d/%m/%Y"), "a": A, "y": Y}, keep="when")
    later_columns = {"when": ["01/02/2001", "2001-02-01", None], "a": A[:3], "y": Y[:3]}
    expected = datetime.datetime(2001, 2, 1, tzinfo=datetime.UTC).timestamp()
    X = table.read_like(write_columns(tmp_path, later_columns, "later.csv")).X
    np.testing.assert_array_equal(X[:, 0], [expected, expected, np.nan])
    with pytest.raises(ValueError, match="row 2, column 'when': '02/13/2001' is not a date"):
        table.read_like(write_columns(tmp_path, {"when": ["02/13/2001"], "a": [1], "y": [2]}, "later.csv"))


@pytest.mark.parametrize(
    ("limit", "format_duration"),
    [
        (300_000, lambda seconds: str(datetime.timedelta(seconds=seconds))),
        (300_000, lambda seconds: str(pd.Timedelta(seconds=seconds))),
        (300_000, lambda seconds: pd.Timedelta(seconds=seconds).isoformat()),
        (900_000, lambda seconds: f"{seconds // 3600}:{seconds // 60 % 60:02}:{seconds % 60:02}"),
        (9000, lambda seconds: str(datetime.timedelta(seconds=seconds))),
        (5000, lambda seconds: str(datetime.timedelta(seconds=seconds)).removeprefix("0:")),
        (900, lambda seconds: f"{seconds // 60}min {seconds % 60}s" if seconds > 60 else f"{seconds}s"),
    ],
)
def test_durations_become_seconds_in_inputs_and_targets(tmp_path, limit, format_duration):
    seconds = np.random.default_rng(0).integers(1, limit, ROW_COUNT).tolist()
    texts = list(map(format_duration, seconds))
    table = read_columns(tmp_path, {"spent": texts, "a": A, "total": texts[::-1]})
    assert (table.X[:, 0].tolist(), table.y.tolist(), table.times) == (seconds, seconds[::-1], None)
    later_table = table.read_like(tmp_path / "table.csv")
    assert (later_table.X[:, 0].tolist(), later_table.y.tolist()) == (seconds, seconds[::-1])


def test_workbook_durations_become_seconds(tmp_path):
    workbook = openpyxl.Workbook()
    workbook.active.append(["spent", "a", "y"])
    for index in range(30):
        workbook.active.append([datetime.timedelta(hours=3 * index), A[index], Y[index]])
    workbook.save(tmp_path / "table.xlsx")
    assert read_table(tmp_path / "table.xlsx").X[:, 0].tolist() == list(range(0, 324_000, 10_800))


def test_group_columns_form_one_label_and_are_not_inputs(tmp_path):
    columns = {"a": A[:4], "y": [1.5, None, 2.5, 3.5], "site": ["x", None, "x", "z"], "plot": [1, 1, 2, 1]}
    table = read_columns(tmp_path, columns, groups="site,plot")
    assert (table.inputs, table.targets) == (["a"], ["y"])
    assert table.groups.tolist() == [("x", 1), ("x", 2), ("z", 1)]
    with pytest.raises(ValueError, match="row 3, column 'site': the label is missing"):
        read_columns(tmp_path, columns, target="a", groups="site")
    with pytest.raises(ValueError, match=r"both a target and in --groups"):
        read_columns(tmp_path, columns, target="plot", groups="plot")
