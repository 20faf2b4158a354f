import nibabel
import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage, stats
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from nbperc.fmri import SphereFeatures, fold_maps, images, peaks, sphere_folds
from nbperc.fmri.conditions import EXCLUDED, MINUS, PLUS
from nbperc.fmri.splits import split_single_run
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

AFFINE = AFFINES["flipped"]
FEATURES = SphereFeatures(make_image(make_quadrant_atlas(), AFFINE), contrast="b-a")
RUNS = np.repeat([7, 3, 5], [20, 30, 25])
LABELS = np.resize(["a", "a", "rest", "b", "b", "b"], len(RUNS))


def make_run_scaled_noise():
    """Return noise whose baseline and gain differ for each voxel and run."""
    rng = np.random.default_rng(1)
    return make_noise(len(RUNS)) * rng.uniform(0.5, 2, make_noise(8).shape)[..., RUNS]


def standardise_runs(data, runs):
    return np.concatenate([stats.zscore(data[..., runs == run], axis=3) for run in dict.fromkeys(runs)], axis=3)


def compute_accuracy(dataset):
    model = make_pipeline(StandardScaler(), LogisticRegression())
    return np.concatenate(
        [model.fit(fold.X_train, fold.y_train).predict(fold.X_test) == fold.y_test for fold in dataset.folds]
    ).mean()


@pytest.mark.parametrize(("standardise", "test", "on_disk"), [(True, "student", True), (False, "welch", False)])
def test_each_fold_matches_reference_on_its_training_runs(standardise, test, on_disk, tmp_path, monkeypatch):
    monkeypatch.setattr(images, "BLOCK_BYTES", 30_000)
    monkeypatch.setattr(peaks, "CHUNK_VOXELS", 100)
    monkeypatch.setattr(fold_maps, "_MAX_SPOOL_BYTES", 1000)
    raw_data = make_run_scaled_noise()
    source = save_image(tmp_path, "a.nii.gz", raw_data, AFFINE) if on_disk else make_image(raw_data, AFFINE)
    features = SphereFeatures(FEATURES.regions, contrast="b-a", test=test)
    result = sphere_folds(features, source, LABELS, RUNS, standardise=standardise)
    data = standardise_runs(raw_data, RUNS) if standardise else raw_data
    is_included = LABELS != "rest"
    assert_allclose(result.t_map.get_fdata(), compute_scipy_t(data, LABELS, equal_var=test == "student"), atol=1e-10)
    for fold, run in zip(result.dataset.folds, [7, 3, 5], strict=True):
        is_train, is_test = is_included & (run != RUNS), is_included & (run == RUNS)
        t = compute_scipy_t(data[..., is_train], LABELS[is_train], equal_var=test == "student")
        expected_centres = find_scipy_peaks(t, make_quadrant_atlas(), AFFINE)
        fold_peaks = result.fold_peaks.query(f"held_out == 'run {run}'")
        assert_array_equal(get_centres(fold_peaks), expected_centres)
        assert_allclose(fold_peaks["t"], ndimage.maximum(t, make_quadrant_atlas(), [1, 2, 3, 4]))
        means = compute_nilearn_means(data, AFFINE, expected_centres, 6)
        assert_allclose(fold.X_train, means[is_train], atol=1e-10)
        assert_allclose(fold.X_test, means[is_test], atol=1e-10)
        assert (fold.y_train.tolist(), fold.y_test.tolist()) == (LABELS[is_train].tolist(), LABELS[is_test].tolist())
    assert result.features is None


def test_held_out_run_does_not_affect_training_features():
    data, labels = make_run_scaled_noise(), LABELS.copy()
    data[..., RUNS == 3] = 1e6 * make_noise(30, seed=5)
    labels[RUNS == 3] = np.roll(LABELS[RUNS == 3], 2)
    original = sphere_folds(FEATURES, make_image(make_run_scaled_noise(), AFFINE), LABELS, RUNS)
    perturbed = sphere_folds(FEATURES, make_image(data, AFFINE), labels, RUNS)
    assert_array_equal(original.dataset.folds[1].X_train, perturbed.dataset.folds[1].X_train)
    assert original.fold_peaks.query("fold == 1").equals(perturbed.fold_peaks.query("fold == 1"))


def test_images_default_to_runs_and_run_without_conditions_has_no_fold():
    run_images = [make_image(make_run_scaled_noise()[..., run == RUNS], AFFINE) for run in (7, 3, 5)]
    result = sphere_folds(FEATURES, [make_image(make_noise(9), AFFINE), *run_images], ["rest"] * 9 + [*LABELS])
    expected = sphere_folds(FEATURES, make_image(make_run_scaled_noise(), AFFINE), LABELS, RUNS)
    assert result.fold_peaks["held_out"].unique().tolist() == ["run 2", "run 3", "run 4"]
    assert_array_equal(result.dataset.folds[2].X_test, expected.dataset.folds[2].X_test)


def test_standardised_sphere_mean_handles_constant_and_nan_voxels():
    data = make_run_scaled_noise()
    data[1, 0, 0], data[0, 1, 0, 25] = 5, np.nan
    with pytest.warns(UserWarning, match="excluded from the mean"):
        result = sphere_folds(
            SphereFeatures([AFFINE[:3, 3]], 3, contrast="b-a"), make_image(data, AFFINE), LABELS, RUNS
        )
    z_scores = standardise_runs(make_run_scaled_noise(), RUNS)
    expected = np.where(RUNS == 3, z_scores[0, 0, 0] / 2, (z_scores[0, 0, 0] + z_scores[0, 1, 0]) / 3)
    assert_allclose(result.features[:, 0], expected)


def test_centre_without_signal_warns():
    data = make_run_scaled_noise()
    data[0, 0, 0] = 0
    with pytest.warns(UserWarning, match="no signal at the centre of region 1"):
        sphere_folds(SphereFeatures([AFFINE[:3, 3]], contrast="b-a"), make_image(data, AFFINE), LABELS, RUNS)


@pytest.mark.parametrize("runs", [np.repeat(range(6), 40), None])
def test_pure_noise_scores_at_chance(runs):
    """The noise is autocorrelated, like real fMRI noise. Peaks selected from all frames show the effect of leakage."""
    labels = np.resize(np.repeat(["a", "b"], 5), 240)
    atlas = make_image(np.arange(512, dtype=np.int16).reshape(8, 8, 8) // 16)
    features = SphereFeatures(atlas, radius=0)
    unbiased_scores, leaked_scores = [], []
    for seed in range(6):
        scan = make_image(ndimage.gaussian_filter1d(make_noise(240, (8, 8, 8), seed), 1, axis=3))
        result = sphere_folds(features, scan, labels, runs)
        unbiased_scores.append(compute_accuracy(result.dataset))
        leaked = sphere_folds(SphereFeatures(result.peaks, radius=0), scan, labels, runs)
        leaked_scores.append(compute_accuracy(leaked.dataset))
    assert abs(np.mean(unbiased_scores) - 0.5) < 0.06
    assert np.mean(leaked_scores) > 0.7


@given(st.lists(st.tuples(st.sampled_from([PLUS, MINUS, EXCLUDED]), st.integers(1, 6)), min_size=8), st.integers(0, 4))
def test_segments_partition_run_and_respect_guard_interval(blocks, guard_frames):
    groups = np.repeat(*np.transpose(blocks))
    assume(np.count_nonzero(np.diff(groups[groups != EXCLUDED])) >= 3)
    segments, guarded_groups = split_single_run(groups, 5, guard_frames)
    assert 2 <= len(segments) <= 5
    assert [frame for segment in segments for frame in range(len(groups))[segment.frames]] == list(range(len(groups)))
    assert all({PLUS, MINUS} <= set(groups[segment.frames]) for segment in segments)
    included = np.flatnonzero(guarded_groups != EXCLUDED)
    assert_array_equal(guarded_groups[included], groups[included])
    for boundary in (segment.frames.start for segment in segments[1:]):
        assert groups[boundary - 1] != groups[boundary]
        assert (included[included >= boundary, None] - included[included < boundary] > guard_frames).all()


def test_single_run_is_standardised_once_and_split_into_segments():
    labels = np.resize(np.repeat(["a", "b"], 6), 36)
    result = sphere_folds(FEATURES, make_image(make_noise(36), AFFINE), labels)
    data = stats.zscore(make_noise(36), axis=3)
    train_frames, test_frames = np.r_[0:12, 27:36], np.r_[15:24]
    t = compute_scipy_t(data[..., train_frames], labels[train_frames])
    means = compute_nilearn_means(data, AFFINE, find_scipy_peaks(t, make_quadrant_atlas(), AFFINE), 6)
    assert_allclose(result.dataset.folds[1].X_train, means[train_frames], atol=1e-10)
    assert_allclose(result.dataset.folds[1].X_test, means[test_frames], atol=1e-10)


@pytest.mark.parametrize(
    ("labels", "runs", "message"),
    [
        (15 * "a" + 15 * "b", None, "cannot be split into two time segments"),
        (15 * "a" + 15 * "b", 15 * [1] + 15 * [2], "'a' has 0 outside run 1"),
        (20 * "a" + 10 * "b", np.arange(30) // 5, "Run 0 contains only one condition"),
        (15 * "ab", 15 * [1, 2], "Run 1 recurs at frame 2"),
        (15 * "ab", 29 * [1] + [None], "Frame 29 has no run"),
        (15 * "ab", [1, 2], "2 runs for the 30 frames"),
    ],
)
def test_invalid_cross_validation_design_raises(labels, runs, message):
    with pytest.raises(ValueError, match=message):
        sphere_folds(FEATURES, make_image(make_noise(), AFFINE), list(labels), runs)


@pytest.mark.parametrize(("standardise", "expected"), [(True, 0.977), (False, 0.921)])
def test_haxby_accuracy_matches_reference(standardise, expected, haxby):
    labels, runs = np.loadtxt(haxby.labels, str, unpack=True)
    features = SphereFeatures(nibabel.load(haxby.atlas), contrast="house-face")
    result = sphere_folds(features, haxby.bold, labels, runs, standardise=standardise)
    assert compute_accuracy(result.dataset) == pytest.approx(expected, abs=0.005)
