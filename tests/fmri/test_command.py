import doctest
import shlex
from pathlib import Path

import nibabel
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from nbperc.cli import fmri as fmri_command
from nbperc.cli import main
from nbperc.fmri import SphereFeatures, features, make_demo
from nbperc.fmri.conditions import Contrast
from nbperc.fmri.plots import MAX_SLICES, draw_spheres
from nbperc.utils.plotting import render_png
from tests.fmri.helpers import (
    AFFINES,
    compute_nilearn_means,
    compute_scipy_t,
    find_scipy_peaks,
    get_centres,
    make_image,
    make_noise,
    make_quadrant_atlas,
    save_image,
)

LABELS, RUNS = np.resize(["a", "a", "a", "b", "b", "b"], 36), np.repeat([1, 2, 3], 12)
BASE_COMMAND = "fmri bold.nii --labels labels.txt --regions atlas.nii"
STANDARDISED = np.concatenate([stats.zscore(run, axis=3) for run in np.split(make_noise(36), 3, 3)], axis=3)


def run_cli(command_line):
    with pytest.raises(SystemExit) as exit_info:
        main(shlex.split(command_line))
    return exit_info.value.code


@pytest.fixture(autouse=True)
def input_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_image(tmp_path, "bold.nii", make_noise(36))
    save_image(tmp_path, "atlas.nii", make_quadrant_atlas())
    np.savetxt("labels.txt", np.c_[LABELS, RUNS], "%s")


@pytest.fixture
def captured_datasets(monkeypatch):
    """The data sets passed to the study, which is stubbed because rendering its report would dominate the run time."""
    datasets = []
    monkeypatch.setattr(fmri_command, "run_comparison", lambda _, study_datasets, __: datasets.extend(study_datasets))
    return datasets


def write_and_read_attachments(dataset):
    """Write all attachments to the working directory, and return the CSV files as DataFrames by name."""
    for attachment in dataset.attachments:
        Path(attachment.name).write_bytes(attachment.content)
    return {
        attachment.name: pd.read_csv(attachment.name)
        for attachment in dataset.attachments
        if attachment.name.endswith(".csv")
    }


def test_demo_recovers_true_activations(capsys):
    assert run_cli("fmri --demo -l lbfgs -l pocket --seeds 1 --passes 200 --out out") == 0
    assert "haemodynamic delay" in capsys.readouterr().err
    runs, peaks = pd.read_csv("out/runs.csv"), pd.read_csv("out/peaks.csv")
    t_map = nibabel.load("out/tmap.nii.gz")
    assert runs.groupby("learner")["fold"].nunique().to_dict() == {"lbfgs": 6, "pocket": 6}
    assert runs["test_error"].mean() < 0.15
    assert_array_equal(get_centres(peaks), make_demo().planted)
    assert np.nanmax(t_map.get_fdata()) == pytest.approx(peaks["t"].max())
    html = Path("out/report.html").read_text(encoding="utf-8")
    assert all(text in html for text in ("tmap.nii.gz", "The t-map and the spheres", "Each run is held out"))
    assert Path("out/spheres.png").read_bytes().startswith(b"\x89PNG")
    assert not list(Path("out").glob("features*"))


def test_haxby_accuracy_reaches_95_percent_for_default_learners(haxby):
    flags = f"--labels '{haxby.labels}' --regions '{haxby.atlas}' --contrast house-face --seeds 1 --out out"
    assert run_cli(f"fmri '{haxby.bold}' {flags}") == 0
    assert pd.read_csv("out/runs.csv").groupby("learner")["test_error"].mean().max() <= 0.05


def test_event_files_and_label_file_give_same_folds(captured_datasets, tmp_path):
    for run, frames in enumerate(np.split(make_noise(36), 3, 3)):
        save_image(tmp_path, f"{run}.nii.gz", frames)
        Path(f"{run}.tsv").write_text("onset\tduration\ttrial_type\n-4\t6\ta\n2\t6\tb\n8\t6\ta\n14\t6\tb\n")
    run_cli(BASE_COMMAND)
    run_cli("fmri 0.nii.gz 1.nii.gz 2.nii.gz --events 0.tsv 1.tsv 2.tsv --tr 2 --delay 4 --regions atlas.nii")
    for label_fold, event_fold in zip(*(dataset.folds for dataset in captured_datasets), strict=True):
        assert_array_equal(label_fold.X_train, event_fold.X_train)
        assert_array_equal(label_fold.y_test, event_fold.y_test)
    assert "delay of 4 s" in captured_datasets[1].notes[0]
    assert set(write_and_read_attachments(captured_datasets[0])) == {"peaks.csv", "fold-peaks.csv"}
    assert_allclose(nibabel.load("tmap.nii.gz").get_fdata(), compute_scipy_t(STANDARDISED, LABELS), atol=1e-5)


def test_single_run_is_split_into_time_segments(captured_datasets):
    np.savetxt("labels.txt", LABELS, "%s")
    run_cli(f"{BASE_COMMAND} --stretches 3 --tr 3")
    assert [len(fold.y_test) for fold in captured_datasets[0].folds] == [12, 10, 10]


@pytest.mark.parametrize("flag", ["--peak-frames 0-11,12-23", "--peak-runs 1-2"])
def test_exported_features_use_peaks_from_selected_frames_only(flag, captured_datasets):
    run_cli(f"{BASE_COMMAND} {flag}")
    tables, affine = write_and_read_attachments(captured_datasets[0]), AFFINES["isotropic"]
    expected_centres = find_scipy_peaks(
        compute_scipy_t(STANDARDISED[..., :24], LABELS[:24]), make_quadrant_atlas(), affine
    )
    assert_array_equal(get_centres(tables["features-peaks.csv"]), expected_centres)
    for name, frames in ("features-training.csv", np.r_[:24]), ("features.csv", np.r_[24:36]):
        assert_allclose(
            tables[name].filter(like="region"), compute_nilearn_means(STANDARDISED, affine, expected_centres, 6)[frames]
        )
        assert_array_equal(
            tables[name][["frame", "run", "condition"]].astype(str), np.c_[np.r_[:36], RUNS, LABELS][frames]
        )


def test_feature_table_is_overwritten_only_with_force():
    command_line = f"{BASE_COMMAND} -l pocket --seeds 1 --passes 10 --out out"
    assert run_cli(f"{command_line} --peak-runs 1") == 0
    assert [run_cli(f"{command_line} {flags}") for flags in ("--peak-runs 1-2", "", "--peak-runs 1")] == [2, 2, 0]
    assert len(pd.read_csv("out/features.csv")) == 24
    assert run_cli(f"{command_line} --force") == 0
    assert not list(Path("out").glob("features*"))


def test_fixed_coordinates_export_features_of_all_frames(captured_datasets):
    Path("points.csv").write_text("name,x,y,z\n=1+1,4,4,4\n$\\bad$,8,8,8\n")
    run_cli("fmri bold.nii --labels labels.txt --regions -1,3.5,2 --regions points.csv --radius 4 --no-standardise")
    tables = write_and_read_attachments(captured_datasets[0])
    expected = compute_nilearn_means(make_noise(36), AFFINES["isotropic"], [(-1, 3.5, 2), (4, 4, 4), (8, 8, 8)], 4)
    assert_allclose(tables["features.csv"].filter(like="region"), expected)
    assert tables["peaks.csv"]["region"].tolist() == ["1", "'=1+1", "$\\bad$"]


def test_reusing_peaks_as_coordinates_warns(captured_datasets, capsys):
    run_cli(BASE_COMMAND)
    write_and_read_attachments(captured_datasets[0])
    run_cli("fmri bold.nii --labels labels.txt --regions peaks.csv")
    assert "appear to come from a t-test" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("command_line", "message"),
    [
        ("fmri", "--demo"),
        (BASE_COMMAND.replace("bold.nii", "atlas.nii"), "atlas.nii is a 3-D image"),
        (BASE_COMMAND.replace("bold.nii", "missing.nii"), "missing.nii"),
        (f"{BASE_COMMAND} bold.nii", "36 labels in labels.txt for the 72 frames"),
        (f"{BASE_COMMAND} bold.nii --labels labels.txt", "listed twice"),
        (f"{BASE_COMMAND} --contrast b-cat", "Unknown condition 'cat'"),
        (f"{BASE_COMMAND} --regions 900,0,0", "Empty region 2"),
        (f"{BASE_COMMAND} --regions 1,2", "coordinates x, y, z"),
        (f"{BASE_COMMAND} --peak-frames 0-35", "would leak"),
        (f"{BASE_COMMAND} --peak-frames 0-36", "within 0-35"),
        (f"{BASE_COMMAND} --peak-runs 4", "Unknown run '4'"),
        (f"{BASE_COMMAND} --events labels.txt", "not both"),
        (f"{BASE_COMMAND} --demo", "--demo cannot be combined"),
        (f"{BASE_COMMAND} -l lbgfs", "Did you mean 'lbfgs'"),
        (f"{BASE_COMMAND} --out .", "--force"),
    ],
)
def test_invalid_argument_prints_one_line_error_and_writes_nothing(command_line, message, capsys, tmp_path):
    assert run_cli(command_line) == 2
    [error_line] = capsys.readouterr().err.splitlines()
    assert message in error_line
    assert len(list(tmp_path.iterdir())) == 3


@pytest.mark.parametrize("affine_name", ["flipped", "oblique"])
def test_plotted_circles_are_centred_on_peaks(affine_name):
    atlas = make_image(np.arange(504, dtype=np.int16).reshape(9, 8, 7) // 30, AFFINES[affine_name])
    fitted = SphereFeatures(atlas).fit(make_image(make_noise(36), AFFINES[affine_name]), LABELS)
    figure = draw_spheres(fitted.t_map_, fitted.peaks_, 6, Contrast("$b", "a$"))
    t_at_centres = []
    for axes in figure.subfigs[1].axes:
        [circle], [plane] = axes.patches, axes.images
        (left, right, bottom, top), values = plane.get_extent(), plane.get_array()
        x, y = (np.array(circle.center) - (left, bottom)) / (right - left, top - bottom) * values.shape[::-1]
        t_at_centres.append(values[int(y), int(x)])
        assert circle.radius == 6
    assert_allclose(sorted(t_at_centres), sorted(fitted.peaks_["t"])[-MAX_SLICES:])
    assert render_png(figure, 50)


def test_docstring_example():
    assert doctest.testmod(features) == (0, 4)
