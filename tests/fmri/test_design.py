import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from nbperc.fmri.design import DesignReader
from nbperc.fmri.images import ImageSeries
from nbperc.fmri.text_files import read_coordinates
from nbperc.fmri.timing import compute_event_mask
from tests.fmri.helpers import make_image, make_noise

LABELS_AND_RUNS = list(zip("face face house house rest face house rest".split(), "11112222", strict=True))  # noqa: SIM905
EVENTS = "onset\tduration\ttrial_type\n0\t4\tface\n8\t6\thouse\n"


def make_scan(frame_count, time_step=2.0, unit="sec"):
    scan = make_image(make_noise(frame_count, (2, 2, 2)))
    scan.header.set_zooms((2, 2, 2, time_step))
    scan.header.set_xyzt_units("mm", unit)
    return scan


@pytest.fixture
def read_design(tmp_path):
    """A function that writes each text to a file, and reads those files as the design of `scans`."""

    def write_and_read(scans, *texts, **options):
        paths = [tmp_path / f"file{number}.txt" for number in range(len(texts))]
        for path, text in zip(paths, texts, strict=True):
            path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return DesignReader(paths, **options).read_design(ImageSeries(scans))

    return write_and_read


def format_rows(template, header=""):
    return header + "".join(
        template.format(label, run, frame) + "\n" for frame, (label, run) in enumerate(LABELS_AND_RUNS)
    )


def to_initials(labels):
    """Return the first letter of each label, and "-" for None."""
    return "".join((label or "-")[0] for label in labels)


@pytest.mark.parametrize(
    "text",
    [
        format_rows("{} {}"),
        format_rows("{}    {}.0 ") + "\n\n",
        format_rows("{} {}", "labels chunks\n"),
        format_rows("{1} {0}"),
        format_rows("{}\t{}", "Condition\tRun\n").replace("\n", "\r\n").encode("utf-16"),
        format_rows('"{}";{}', "\ufeffBedingung;Lauf\n"),
        format_rows("{1},{0}"),
        format_rows("{1},{0}", "run,label\n"),
        format_rows("{2},{0},{1}", ",label,run\n"),
        format_rows("{2} {0} {1}"),
        format_rows("{2},0.{1},{0},{1}", "frame,rt,trial_type,session\n"),
    ],
)
def test_label_file_formats(text, read_design):
    design = read_design(make_scan(8), text, contrast="house-face")
    assert list(zip(design.labels, design.runs, strict=True)) == LABELS_AND_RUNS


@pytest.mark.parametrize("header", ["", "label\n"])
@pytest.mark.parametrize("names", [("a", "b"), ("left hand", "right hand"), ("finger tap", "rest"), ("2", "10")])
def test_single_column_label_file(names, header, read_design):
    labels = [names[index] for index in (0, 0, 1, 1, 0, 1)]
    design = read_design(make_scan(6), header + "\n".join(labels))
    assert (design.labels.tolist(), design.runs, design.contrast) == (labels, None, names[::-1])


@pytest.mark.parametrize(("spelling", "other_spelling"), [("1", "１"), ("1", "01"), ("01", "1.0"), ("run_a", "Run A")])
def test_equivalent_run_spellings_are_merged(spelling, other_spelling, read_design):
    text = f"label,run\na,{spelling}\nb,{spelling}\na,{other_spelling}\na,2\nb,2\n"
    assert read_design(make_scan(5), text).runs.tolist() == [spelling] * 3 + ["2"] * 2


def test_runs_from_several_columns_several_files_or_runs_file(read_design, tmp_path):
    text = "session,run,label\n1,1,a\n1,1,b\n2,1,a\n2,1,b\n"
    assert read_design(make_scan(4), text).runs.tolist() == ["1/1", "1/1", "2/1", "2/1"]
    assert read_design([make_scan(2), make_scan(2)], *2 * ["a 0\nb 0\n"]).runs.tolist() == ["1/0", "1/0", "2/0", "2/0"]
    (tmp_path / "runs.txt").write_text("4\n4\n9\n9\n")
    assert read_design(make_scan(4), "a\nb\na\nb\n", runs_path=tmp_path / "runs.txt").runs.tolist() == [*"4499"]
    with pytest.warns(UserWarning, match="no column named 'run', and its column 'block'"):
        assert read_design(make_scan(4), "label,block\na,1\nb,1\na,2\nb,2\n").runs is None


@pytest.mark.parametrize(("delay", "expected"), [(None, "ffhhrfhr"), (2, "-ffh-rfh"), (3, "--ff--rf"), (20, 8 * "-")])
def test_delay_shifts_labels_within_each_run(delay, expected, read_design):
    design = read_design(make_scan(8), format_rows("{} {}"), contrast="house-face", delay=delay)
    assert to_initials(design.labels) == expected


@pytest.mark.parametrize(
    ("scan", "options", "expected"),
    [
        (make_scan(12), {"delay": 0}, "ffrrhhhrrrrr"),
        (make_scan(12), {}, "rrrffrrhhhrr"),
        (make_scan(12, 2000, "msec"), {"delay": 4}, "rrffrrhhhrrr"),
        (make_scan(12, 1, "unknown"), {"delay": 4, "tr": 2}, "rrffrrhhhrrr"),
    ],
)
def test_events_are_delayed_and_converted_to_frames(scan, options, expected, read_design):
    design = read_design(scan, EVENTS, **options)
    assert (to_initials(design.labels), str(design.contrast)) == (expected, "house-face")
    assert f"delay of {options.get('delay', 5)} s (TR = 2 s)" in design.timing_note


@given(st.integers(-50, 400), st.integers(0, 100), st.integers(0, 80), st.integers(5, 30))
def test_event_mask_matches_integer_arithmetic(onset, duration, delay, tr):
    """The arguments are in tenths of a second, which are not exactly representable in floating point."""
    events = pd.DataFrame({"onset": [onset / 10], "duration": [duration / 10]})
    mask = compute_event_mask(events, 200, float(np.float32(tr / 10)), delay / 10)
    times = tr * np.arange(-20, 200) - onset - delay
    if (expected_mask := (times >= 0) & (times < duration)).any():
        assert_array_equal(mask, expected_mask[20:])
    else:
        assert mask.sum() == 1 or onset + delay < 0
        assert (np.abs(2 * times[20:][mask] - duration) <= tr).all()


def test_overlapping_incomplete_and_short_events(read_design):
    text = EVENTS + "1\t0\tpress\n12\t4\tface\n19.1\tn/a\thouse\nn/a\t1\tface\n4\t2\tn/a\n6\t0.1\tpress\n"
    with pytest.warns(UserWarning, match="are in both conditions: 1"), pytest.warns(UserWarning, match="no onset: 1"):
        assert to_initials(read_design(make_scan(12), text, contrast="house-face", delay=0).labels) == "ffrphh-frrhr"


def test_extra_columns_and_mixed_type_labels_are_accepted(read_design):
    text = "Onset (s),Duration,key,Trial Type\n0,4,1,face\n8,6,2,house\n16,2,too slow,face\n"
    assert to_initials(read_design(make_scan(10), text, delay=0).labels) == "ffrrhhhrfr"
    design = read_design(make_scan(5), "1 7\n2 7\nrest 7\n1 8\n2 8\n", contrast="2-1")
    assert design.labels.tolist() == ["1", "2", "rest", "1", "2"]


def test_frames_outside_events_are_labelled_rest(read_design):
    assert read_design(make_scan(12), "onset,duration\n0,6\n").contrast == ("task", "rest")
    assert read_design(make_scan(12), EVENTS, contrast="face-rest").contrast == ("face", "rest")
    text = EVENTS.replace("trial_type", "event_name").replace("house", "rest")
    design = read_design(make_scan(8), text, delay=0, condition_column="event_name")
    assert to_initials(design.labels) == "ff--rrr-"


def test_bids_events_and_sidecar_are_found_next_to_images(tmp_path):
    images = [tmp_path / f"sub-1_run-{run}_space-MNI_desc-preproc_bold.nii.gz" for run in (1, 2)]
    events = [tmp_path / f"sub-1_run-{run}_events.tsv" for run in (1, 2)]
    for path in images:
        make_scan(8).to_filename(path)
    images[1].with_name(images[1].name.replace(".nii.gz", ".json")).write_text('{"RepetitionTime": 4}')
    with pytest.raises(ValueError, match=r"--labels or --events\. There is no sub-1_run-1_events\.tsv"):
        DesignReader([]).read_design(ImageSeries(images))
    for path in events:
        path.write_text(EVENTS)
    assert to_initials(DesignReader([], delay=0).read_design(ImageSeries(images)).labels) == "ffrrhhhr" + "frhhrrrr"
    with pytest.raises(ValueError, match=r"BIDS entities of .* do not match"):
        DesignReader(events[::-1]).read_design(ImageSeries(images))


@pytest.mark.parametrize(
    ("scans", "texts", "options", "message"),
    [
        (make_scan(9), [format_rows("{} {}")], {}, r"8 labels in .*file0\.txt for the 9 frames"),
        (make_scan(7), [format_rows("{}")], {}, "8 labels in .* for the 7 frames"),
        (make_scan(8), [format_rows("{} {}").replace("rest 2\n", "rest\n", 1)], {}, "row 5"),
        (make_scan(8), [format_rows("{0},{1},{0}", "a,b,c\n")], {}, "Cannot identify the label column"),
        (make_scan(8), [""], {}, "empty"),
        (make_scan(8), 2 * [EVENTS], {}, "2 label or event files"),
        (make_scan(12, 1, "unknown"), [EVENTS], {}, "no valid repetition time.*--tr"),
        (make_scan(12, 2000), [EVENTS], {}, "no valid repetition time"),
        (make_scan(12), [EVENTS], {"tr": 2000}, "--tr, in seconds, must be"),
        (make_scan(12), [EVENTS], {"delay": -1}, "--delay must be"),
        (make_scan(12), [EVENTS], {"contrast": "house-cat"}, "Unknown condition 'cat'"),
        (make_scan(6), [EVENTS], {}, "'house' has 0 within the scans"),
        (make_scan(12), [EVENTS + 2 * "9000\t4\tface\n"], {}, "2 of the 4 events .* after the end"),
        (make_scan(12), [EVENTS.replace("8", "soon")], {}, "row 3.*(onset|soon)"),
        (make_scan(12), [EVENTS.replace("6", "-6")], {}, "row 3.* the duration is negative"),
        (make_scan(12), [EVENTS.replace("duration", "length")], {}, "onset and duration"),
        (make_scan(12), [EVENTS.replace("trial_type", "event_name")], {}, "--column"),
        (
            make_scan(12),
            [EVENTS + "16\t2\tFace.\n"],
            {"contrast": "house-face"},
            "'face' and 'Face.' are nearly identical",
        ),
    ],
)
def test_invalid_design_raises(scans, texts, options, message, read_design):
    with pytest.raises(ValueError, match=message):
        read_design(scans, *texts, **options)


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("-42 -55 -18.5\n28 -44 -10\n", None),
        ("FFA,-42,-55,-18.5\nPPA,28,-44,-10\n", ["FFA", "PPA"]),
        ("z (mm);Area;X (mm);y (mm)\n-18,5;left FFA;-42;-55\n-10;PPA;28;-44\n", ["left FFA", "PPA"]),
        ("roi\tMNI_x\tMNI_y\tMNI_z\tsize\n7\t-42\t-55\t-18.5\t30\n9\t28\t-44\t-10\t12\n", ["7", "9"]),
    ],
)
def test_coordinate_file_formats(text, names, tmp_path):
    (tmp_path / "coordinates.txt").write_text(text, encoding="utf-8")
    table = read_coordinates(tmp_path / "coordinates.txt")
    assert table[["x", "y", "z"]].to_numpy().tolist() == [[-42, -55, -18.5], [28, -44, -10]]
    assert (table["region"].tolist() if "region" in table else None) == names


def test_integer_coordinates_are_not_parsed_as_format_header(tmp_path):
    for coordinates in [[10, 20, 30]], [[10, 20, 30], [8, -4, 1]]:
        np.savetxt(tmp_path / "coordinates.txt", coordinates, "%d")
        assert read_coordinates(tmp_path / "coordinates.txt").to_numpy().tolist() == coordinates


@pytest.mark.parametrize("text", ["i,j,k\n1,2,3\n", "1 -42 -55 -18\n2 28 -44 -10\n", "x,y,z\n1,2,3\n4,,6\n"])
def test_ambiguous_or_incomplete_coordinates_raise(text, tmp_path):
    (tmp_path / "coordinates.txt").write_text(text)
    with pytest.raises(ValueError, match=r"three columns x, y and z|row 3, column 'y'"):
        read_coordinates(tmp_path / "coordinates.txt")


@pytest.mark.parametrize(
    ("sidecars", "events_name"),
    [
        ({"task-faces_bold.json": 4}, "task-faces_events.tsv"),
        ({"task-faces_bold.json": 9, "sub-1/sub-1_task-faces_bold.json": 4}, "sub-1/ses-a/sub-1_task-faces_events.tsv"),
        ({"bold.json": 4, "task-other_bold.json": 9, "sub-1/sub-1_bold.json": None}, "events.tsv"),
    ],
)
def test_bids_metadata_is_inherited(tmp_path, sidecars, events_name):
    image = tmp_path / "data/sub-1/ses-a/func/sub-1_ses-a_task-faces_run-1_bold.nii.gz"
    image.parent.mkdir(parents=True)
    make_scan(8, time_step=2).to_filename(image)
    for name, seconds in sidecars.items():
        (tmp_path / "data" / name).write_text(json.dumps({"RepetitionTime": seconds} if seconds else {}))
    (tmp_path / "data" / events_name).write_text(EVENTS + "16\t4\tface\n")
    (tmp_path / "data/task-other_events.tsv").write_text(EVENTS + "20\t4\tface\n")
    assert to_initials(DesignReader([], delay=0).read_design(ImageSeries(image)).labels) == "frhhfrrr"


def test_bids_metadata_above_the_data_set_is_ignored(tmp_path):
    image = tmp_path / "data/sub-1/func/sub-1_task-faces_bold.nii.gz"
    image.parent.mkdir(parents=True)
    make_scan(8).to_filename(image)
    (tmp_path / "task-faces_events.tsv").write_text(EVENTS)
    with pytest.raises(ValueError, match="--labels or --events"):
        DesignReader([]).read_design(ImageSeries(image))


@pytest.mark.parametrize("condition", ["null", "NA", "nan"])
def test_only_n_a_is_a_missing_trial_type(read_design, condition):
    events = EVENTS.replace("house", condition) + "4\t2\tn/a\n"
    labels = read_design(make_scan(8), events, delay=0).labels
    assert labels.tolist() == ["face", "face", "rest", "rest", condition, condition, condition, "rest"]
