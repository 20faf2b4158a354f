"""Targets, inputs, categories, and excluded columns."""

import numpy as np
import pandas as pd
import pytest

from nbperc import read_table

NAN = np.nan
NOISE = np.random.default_rng(0).normal(size=(30, 2)).round(2)


@pytest.fixture
def read_with_column(write_file):
    """Return a function that reads a table of two random columns plus the specified column."""

    def read_generated_table(name, values, is_first=True, **options):
        frame = pd.DataFrame(NOISE, columns=["a", "y"])
        frame.insert(0 if is_first else 2, name, list(values))
        return read_table(write_file(frame.to_csv(index=False)), **options)

    return read_generated_table


def test_targets_and_dropped_columns_are_selected_by_name_or_number(write_file):
    path = write_file('a, Water ,"b,c",d\n1.5,2.5,3.5,4.5\n5,6,7,8\n')
    assert read_table(path).targets == ["d"]
    assert read_table(path, "WATER").inputs == ["a", "b,c", "d"]
    assert read_table(path, drop="d").targets == ["b,c"]
    assert read_table(path, "b,c", drop=[1]).inputs == ["Water", "d"]
    for selector in ["d", "a"], "d, a", [4, "1"]:
        X, y = read_table(path, selector)
        assert (X.tolist(), y.tolist()) == ([[2.5, 3.5], [6, 7]], [[4.5, 1.5], [8, 5]])
    with pytest.raises(ValueError, match=r"no column 'watr'. Did you mean 'Water'"):
        read_table(path, "watr")
    with pytest.raises(ValueError, match="both a target and dropped"):
        read_table(path, "a", drop="A")


def test_exact_name_takes_precedence_over_case_insensitive_match(write_file):
    path = write_file("Temp,temp,b\n1.5,2.5,3\n4,5,6\n")
    assert read_table(path).inputs == ["Temp", "temp"]
    assert read_table(path, "temp").y[0] == 2.5
    assert read_table(path, "Temp").y[0] == 1.5
    with pytest.raises(ValueError, match="could be any of 'Temp', 'temp'"):
        read_table(path, "TEMP")


def test_text_column_is_one_hot_encoded(write_file):
    table = read_table(write_file("c,n,y\nred,1,1.5\n None ,2,2\n?,,3\nRed,4,4\nred,5,\n"))
    assert table.inputs == ["c=None", "c=Red", "c=red", "n"]
    np.testing.assert_array_equal(table.X, [[0, 0, 1, 1], [1, 0, 0, 2], [NAN] * 4, [0, 1, 0, 4]])
    for fragment in "4 rows, 4 inputs from 2 columns", "'y' (regression)", "2 missing cells", "1 row without a target":
        assert fragment in str(table)
    assert "near-duplicate values, treated as distinct: 'Red', 'red'" in str(table)


@pytest.mark.parametrize(
    ("values", "categories"),
    [
        (["EU", "NA", "AS"], ["AS", "EU", "NA"]),
        (["Europe", "NA", "Asia"], ["Asia", "Europe"]),
        (["TRUE", "FALSE", "TRUE"], ["FALSE", "TRUE"]),
        (["1st", "2nd", "3rd"], ["1st", "2nd", "3rd"]),
        (["2WD", "4WD", "4WD"], ["2WD", "4WD"]),
        (["18-25", "26-40", "41+"], ["18-25", "26-40", "41+"]),
        (["+", "-", "+"], ["+", "-"]),
        (["A", "B", "1"], ["1", "A", "B"]),
    ],
)
def test_text_resembling_numbers_or_missing_markers_is_categorical(read_with_column, values, categories):
    assert read_with_column("c", values * 10).schema.inputs[0].categories == tuple(categories)


def test_header_is_detected_in_text_only_table(write_file):
    body = "x,s,edible\nb,s,poisonous\nx,y,edible\nb,y,edible\n"
    assert read_table(write_file("cap,skin,class\n" + body)).inputs == ["cap=b", "cap=x", "skin=s", "skin=y"]
    assert len(read_table(write_file(body)).y) == 4


def test_categories_option_reads_numbers_as_categories(read_with_column):
    doors = ["2", "4", "5more"] * 10
    with pytest.raises(ValueError, match="--categories"):
        read_with_column("doors", doors)
    assert read_with_column("doors", doors, categories="doors").inputs == ["doors=2", "doors=4", "doors=5more", "a"]
    assert read_with_column("doors", doors, drop="doors").inputs == ["a"]


@pytest.mark.parametrize(
    ("name", "values", "reason"),
    [
        ("run", range(1, 31), "row counter"),
        ("No.", [*range(1, 20), *range(22, 33)], "row counter"),
        ("PatientID", range(1000, 1900, 30), "identifier"),
        ("name", [f"plant {index}" for index in range(30)], "text is unique"),
        ("when", pd.date_range("2024-01-01", periods=30, freq="7h"), "dates"),
        ("Date", range(45400, 45460, 2), "dates"),
        ("OrderDate", range(45400, 45460, 2), "dates"),
        ("created_at", np.arange(30) / 4 + 45400, "dates"),
        ("remark", [None] * 30, "empty"),
    ],
)
def test_identifier_date_and_empty_columns_are_excluded(read_with_column, name, values, reason):
    table = read_with_column(name, values)
    assert table.inputs == ["a"]
    assert f"Excluded {name!r}" in str(table) and reason in str(table)
    assert read_with_column(name, values, keep=name).X.shape[1] > 1


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("day", range(1, 31)),
        ("year", range(1990, 2020)),
        ("acid", range(5, 95, 3)),
        ("ID", NOISE[:, 0]),
        ("sales to date", range(45400, 45460, 2)),
        ("k", [7] * 30),
    ],
)
def test_measurements_resembling_identifiers_are_retained(read_with_column, name, values):
    assert read_with_column(name, values).inputs == [name, "a"]


def test_counter_is_retained_as_only_input(write_file):
    assert read_table(write_file("n,y\n" + "".join(f"{index},{index * index}\n" for index in range(30)))).inputs == [
        "n"
    ]


@pytest.mark.parametrize(
    ("values", "task", "first_target"),
    [
        (["no", "yes", "no"], "classification", "no"),
        ([2, 4, 2], "classification", 2),
        ([-1.0, 1.0, 1.0], "classification", -1),
        ([0, 1, 2], "classification", 0),
        (["01", "02", "03"], "classification", "01"),
        (["１", "1", "2"], "classification", 1),
        ([0.5, 1.5, 2.5], "regression", 0.5),
        ([100, 250, 700], "regression", 100.0),
    ],
)
def test_task_is_inferred_from_target_values(read_with_column, values, task, first_target):
    table = read_with_column("t", values * 10, is_first=False)
    assert (table.task, repr(table.y.tolist()[0])) == (task, repr(first_target))


def test_task_option_overrides_inference(read_with_column):
    assert read_with_column("t", [0, 1, 2] * 10, is_first=False, task="regression").y.dtype == float
    assert read_with_column("t", [0.5, 1, 2.5] * 10, is_first=False, task="classification").y[:2].tolist() == [
        "0.5",
        "1",
    ]
    with pytest.raises(ValueError, match="row 2, column 't': 'no' is not a number"):
        read_with_column("t", ["no", "yes"] * 15, is_first=False, task="regression")
    with pytest.raises(ValueError, match="Did you mean 'regression'"):
        read_with_column("t", range(30), task="regresion")


def test_one_hot_targets_become_class_labels(write_file):
    path = write_file("a,cat,dog\n1.5,1,0\n2,0,1\n3,1,0\n")
    assert read_table(path, "cat,dog").y.tolist() == ["cat", "dog", "cat"]
    assert read_table(path, "cat,dog", task="regression").y.shape == (3, 2)


def test_category_limit_is_enforced(write_file):
    path = write_file("town,a,y\n" + "".join(f"t{index % 1001},{index % 7},{index}.5\n" for index in range(3000)))
    with pytest.raises(ValueError, match=r"'town' .* 1,001 different values, and the limit for categories is 1,000"):
        read_table(path)
    with pytest.raises(ValueError, match=r"3,000 different values.* --task regression"):
        read_table(path, drop="town", task="classification")


def test_read_like_applies_training_columns_and_categories(write_file):
    training_table = read_table(write_file("c,n,y\nred,1,Yes\nblue,2,No\n", "first.csv"))
    test_table = training_table.read_like(write_file("Y;extra;N;C\nyes;?;3,5;BLUE\n;x;1;red\nMaybe;x;4;green\n"))
    np.testing.assert_array_equal(test_table.X, [[1, 0, 3.5], [NAN, NAN, 4]])
    assert test_table.y.tolist() == ["Yes", "Maybe"]
    assert "unseen in training, treated as missing: 'green' (1 row, first row 4)" in str(test_table)
    assert "No training row has the class 'Maybe'" in str(test_table)


def test_restrict_categories_removes_categories_absent_from_rows(write_file):
    table = read_table(write_file("c,n,y\nred,1,1.5\nblue,2,2\ngreen,3,3\n")).restrict_categories(np.array([0, 1]))
    assert table.inputs == ["c=blue", "c=red", "n"]
    np.testing.assert_array_equal(table.X, [[0, 1, 1], [1, 0, 2], [NAN, NAN, 3]])


@pytest.mark.parametrize("values", [[f"seen on day {index}" for index in range(30)], ["odd", "wet"] + [None] * 28])
def test_free_text_column_is_rejected_as_default_target(read_with_column, values):
    with pytest.raises(ValueError, match=r"'note' in .* holds free text or names rather than classes"):
        read_with_column("note", values, is_first=False)


def test_read_like_rejects_incompatible_label_type(write_file):
    with pytest.raises(ValueError, match="are integers, but those in"):
        read_table(write_file("a,y\n1.5,0\n2,1\n", "first.csv")).read_like(write_file("a,y\n1.5,0.5\n"))


def test_possible_serial_dates_are_reported(read_with_column):
    days = range(45400, 45460, 2)
    assert "'made' may hold dates" in str(read_with_column("made", days))
    assert "may hold dates" not in str(read_with_column("made", days, keep="made"))
    assert read_with_column("made", range(30000, 60000, 1000)).notes == []


@pytest.mark.parametrize("variant", ["Good", "good.", "ｇｏｏｄ"])
def test_near_duplicate_labels_are_reported(read_with_column, variant):
    assert "near-duplicate values" in str(
        read_with_column("t", [variant, "bad"] + ["good", "bad"] * 14, is_first=False)
    )
