import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from nibabel.affines import apply_affine, from_matvec
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.transform import Rotation
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import make_pipeline

from nbperc.fmri import SphereFeatures, make_demo, peaks
from tests.fmri.helpers import (
    AFFINES,
    SHAPE,
    compute_nilearn_means,
    compute_scipy_t,
    find_scipy_peaks,
    get_centres,
    make_image,
    make_labels,
    make_noise,
    make_quadrant_atlas,
)

ATLAS, LABELS = make_image(make_quadrant_atlas()), make_labels()


@pytest.mark.parametrize("test", ["student", "welch"])
@pytest.mark.parametrize("affine_name", AFFINES)
def test_t_map_peaks_and_means_match_scipy_and_nilearn(affine_name, test):
    data, affine = make_noise(), AFFINES[affine_name]
    fitted = SphereFeatures(make_image(make_quadrant_atlas(), affine), 6, test=test).fit(
        make_image(data, affine), LABELS
    )
    t = compute_scipy_t(data, LABELS, equal_var=test == "student")
    expected_centres = find_scipy_peaks(t, make_quadrant_atlas(), affine)
    assert_allclose(fitted.t_map_.get_fdata(), t, atol=1e-11)
    assert_array_equal(fitted.t_map_.affine, affine)
    assert list(fitted.peaks_) == ["region", "x", "y", "z", "t"]
    assert_array_equal(get_centres(fitted.peaks_), expected_centres)
    assert_allclose(fitted.peaks_["t"], [t[make_quadrant_atlas() == label].max() for label in fitted.peaks_["region"]])
    assert_allclose(
        fitted.transform(make_image(data, affine)), compute_nilearn_means(data, affine, expected_centres, 6), rtol=1e-13
    )


@given(st.integers(0, 10**6), st.floats(0, 12), st.tuples(*3 * [st.integers(1, 6)]))
def test_sphere_contains_voxels_within_radius_for_any_affine(seed, radius, shape):
    rng = np.random.default_rng(seed)
    scale = np.diag(rng.uniform(1, 4, 3) * rng.choice([-1, 1], 3))
    shear = np.triu(rng.uniform(-1, 1, (3, 3)), 1)
    rotation = Rotation.from_rotvec(rng.normal(size=3)).as_matrix()
    affine = from_matvec(rotation @ (scale + shear), rng.normal(size=3))
    data, index = make_noise(3, shape, seed), rng.uniform(-0.49, np.array(shape) - 0.51)
    centre = apply_affine(affine, index)
    positions = apply_affine(affine, np.moveaxis(np.indices(shape), 0, 3))
    is_in_sphere = np.linalg.norm(positions - centre, axis=3) <= radius
    is_in_sphere[tuple(index.round().astype(int))] = True
    assert_allclose(
        SphereFeatures([centre], radius).fit_transform(make_image(data, affine))[:, 0], data[is_in_sphere].mean(0)
    )


@pytest.mark.parametrize(("radius_in_voxels", "expected_voxel_count"), [(1, 7), (2, 33), (3, 123)])
@pytest.mark.parametrize("voxel_size", [2.0, 2.4])
def test_voxel_at_exactly_the_radius_is_included(voxel_size, radius_in_voxels, expected_voxel_count):
    data, affine = np.zeros((7, 7, 7, 1)), np.diag([voxel_size, voxel_size, voxel_size, 1]).astype(np.float32)
    data[3, 3, 3] = 1
    features = SphereFeatures([3 * [3 * affine[0, 0].item()]], radius_in_voxels * voxel_size)
    assert features.fit_transform(make_image(data, affine)) == pytest.approx(1 / expected_voxel_count)


def test_demo_peaks_match_true_activation_centres():
    demo = make_demo()
    fitted = SphereFeatures(demo.atlas, contrast="house-face").fit(demo.image, demo.labels)
    assert np.linalg.norm(get_centres(fitted.peaks_) - demo.planted, axis=1).max() <= 3


def test_peak_maximises_signed_t():
    data = make_noise()
    data[1, 1, 1, LABELS == "b"] += 5
    data[2, 2, 2, LABELS == "a"] += 50
    assert_array_equal(get_centres(SphereFeatures(ATLAS).fit(make_image(data), LABELS).peaks_)[0], [2, 2, 2])
    assert_array_equal(
        get_centres(SphereFeatures(ATLAS, contrast="a-b").fit(make_image(data), LABELS).peaks_)[0], [4, 4, 4]
    )


@pytest.mark.parametrize("chunk_size", [7, 10**6])
@pytest.mark.parametrize("order", "CF")
def test_tie_goes_to_lowest_c_order_index(order, chunk_size, monkeypatch):
    monkeypatch.setattr(peaks, "CHUNK_VOXELS", chunk_size)
    data = make_noise()
    data[3, 0, 0] = data[0, 2, 6] = data[0, 3, 1] = data[0, 0, 0] + 9 * (LABELS == "b")
    fitted = SphereFeatures(ATLAS).fit(make_image(np.asarray(data, order=order)), LABELS)
    assert_array_equal(get_centres(fitted.peaks_)[0], [0, 4, 12])


def test_constant_and_nonfinite_voxels_are_never_peaks():
    data = make_noise()
    data[0, 0, 0], data[0, 0, 1] = 0.1, np.where(LABELS == "b", 0.7, 0.1)
    data[0, 0, 2, 0], data[0, 0, 3, 0] = np.inf, np.nan
    fitted = SphereFeatures(ATLAS).fit(make_image(data), LABELS)
    assert np.isnan(fitted.t_map_.get_fdata()[0, 0, :4]).all()
    assert_array_equal(
        get_centres(fitted.peaks_), get_centres(SphereFeatures(ATLAS).fit(make_image(make_noise()), LABELS).peaks_)
    )


def test_large_baseline_causes_no_cancellation():
    t = SphereFeatures(ATLAS).fit(make_image(make_noise() + 1e9), LABELS).t_map_.get_fdata()
    assert_allclose(t, compute_scipy_t(make_noise(), LABELS), atol=1e-5)


def test_radius_below_voxel_size_selects_only_peak_voxel():
    data, affine = make_noise(), np.diag([3.0, 3, 3, 1])
    features = SphereFeatures(make_image(make_quadrant_atlas(), affine), radius=1)
    means = features.fit_transform(make_image(data, affine), LABELS)
    assert_array_equal(means.T, data[tuple((get_centres(features.peaks_) / 3).astype(int).T)])


@pytest.mark.parametrize("nonfinite_value", [np.nan, np.inf])
def test_nonfinite_voxel_is_excluded_from_mean_with_warning(nonfinite_value):
    data = make_noise()
    data[5, 4, 3, 7] = nonfinite_value
    with pytest.warns(UserWarning, match="NaN or infinite voxels were excluded from the mean of region affected.$"):
        means = SphereFeatures({"affected": (8, 8, 6), "unaffected": (0, 0, 0)}, 2).fit_transform(make_image(data))
    sphere_values = data[[4, 3, 4, 4, 4, 4, 5], [4, 4, 3, 5, 4, 4, 4], [3, 3, 3, 3, 2, 4, 3]]
    assert_allclose(means[:, 0], np.where(np.arange(30) == 7, sphere_values[:6].mean(0), sphere_values.mean(0)))


def test_mask_restricts_peaks_and_spheres():
    data, mask = make_noise(), np.random.default_rng(1).random(SHAPE) < 0.6
    features = SphereFeatures(ATLAS, 4, mask=make_image(mask.astype(np.uint8)))
    means = features.fit_transform(make_image(data), LABELS)
    expected_centres = find_scipy_peaks(compute_scipy_t(data, LABELS), make_quadrant_atlas() * mask, ATLAS.affine)
    assert_allclose(means, compute_nilearn_means(data, ATLAS.affine, expected_centres, 4, features.mask))
    assert_array_equal(np.isfinite(features.t_map_.get_fdata()), mask)


def test_transform_uses_world_coordinates_on_another_grid():
    fitted = SphereFeatures(ATLAS).fit(make_image(make_noise()), LABELS)
    flipped_affine = np.diag([-2.0, 2, 2, 1])
    flipped_affine[0, 3] = 2 * (SHAPE[0] - 1)
    assert_allclose(
        fitted.transform(make_image(make_noise()[::-1], flipped_affine)), fitted.transform(make_image(make_noise()))
    )
    with pytest.raises(ValueError, match="no voxel in the sphere of regions 1, 2, 3, 4"):
        fitted.transform(make_image(make_noise(), from_matvec(np.eye(3), [500, 0, 0])))


@pytest.mark.parametrize(
    ("minus_label", "plus_label", "contrast"),
    [
        (0, 1, None),
        (False, True, None),
        (2, 10, None),
        (1.0, 2.0, "2-1"),
        (1, -1, "-1-1"),
        (5, 3, (3, 5)),
        ("no-go", "go", "go-no-go"),
        ("b", "a", "a - b"),
    ],
)
def test_contrast_determines_sign_of_t(minus_label, plus_label, contrast):
    labels = pd.Series(np.where(LABELS == "a", minus_label, plus_label))
    fitted = SphereFeatures(ATLAS, contrast=contrast).fit(make_image(make_noise()), labels)
    assert fitted.contrast_ == (plus_label, minus_label)
    assert_allclose(fitted.t_map_.get_fdata(), compute_scipy_t(make_noise(), LABELS), atol=1e-11)


def test_frames_outside_contrast_do_not_affect_t():
    labels, data = np.array([*LABELS[:26], "rest", "rest", None, np.nan], object), make_noise()
    data[..., 26:] = np.nan
    fitted = SphereFeatures(ATLAS, contrast="b-a").fit(make_image(data), labels)
    assert_allclose(fitted.t_map_.get_fdata(), compute_scipy_t(data, labels), atol=1e-11)


@pytest.mark.parametrize(
    ("options", "labels", "message"),
    [
        ({}, LABELS[:29], "29 labels for the 30 frames"),
        ({}, None, "needs one label per frame"),
        ({}, "labels.txt", "labels must be a list"),
        ({}, 30 * ["a"], "only a"),
        ({}, 29 * ["a"] + ["b"], "'b' has 1"),
        ({}, 10 * ["a", "b", "c"], r"3 conditions \(a, b, c\)"),
        ({"contrast": "hose-face"}, 15 * ["face", "house"], "Unknown condition 'hose'. Did you mean 'house'"),
        ({"contrast": "b-z"}, LABELS, "Unknown condition 'z'. Choose from: a, b"),
        ({"contrast": "b"}, LABELS, "two conditions joined by a minus sign"),
        ({"contrast": "b-b"}, LABELS, "two different"),
        ({"contrast": "a-b-c"}, 6 * ["a", "a-b", "b-c", "c", "c"], "is ambiguous"),
        ({"radius": -1}, LABELS, "radius must be"),
        ({"radius": np.nan}, LABELS, "radius must be"),
        ({"test": "welsh"}, LABELS, "Did you mean 'welch'"),
    ],
)
def test_invalid_parameters_or_labels_raise(options, labels, message):
    with pytest.raises(ValueError, match=message):
        SphereFeatures(ATLAS, **options).fit(make_image(make_noise()), labels)


def test_scikit_learn_transformer_api():
    data = make_noise()
    data[1:4, 1:4, 1:4, LABELS == "b"] += 3
    features = clone(SphereFeatures(ATLAS, 4))
    with pytest.raises(NotFittedError):
        features.transform(make_image(data))
    table = features.set_output(transform="pandas").fit_transform(make_image(data), LABELS)
    assert list(table) == ["1", "2", "3", "4"]
    assert_array_equal(pickle.loads(pickle.dumps(features)).transform(make_image(data)), table)
    frames = [make_image(data[..., frame]) for frame in range(30)]
    pipeline = make_pipeline(features, LogisticRegression())
    assert GridSearchCV(pipeline, {"spherefeatures__radius": [0, 2]}, cv=KFold(2)).fit(frames, LABELS).best_score_ > 0.9
