import gzip
import tracemalloc

import nibabel
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from nbperc.fmri import SphereFeatures, images
from tests.fmri.helpers import (
    AFFINES,
    compute_nilearn_means,
    compute_scipy_t,
    get_centres,
    make_image,
    make_labels,
    make_noise,
    make_quadrant_atlas,
    save_image,
)

ATLAS, LABELS = make_image(make_quadrant_atlas()), make_labels()


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(images, "BLOCK_BYTES", 15_000)
    monkeypatch.setattr(images, "_READ_CHUNK_BYTES", 999)


def assert_matches_array(source, data):
    """Assert that `source` gives the same features and t-map as the array `data`."""
    features = SphereFeatures(ATLAS, 4)
    reference = SphereFeatures(ATLAS, 4)
    means = features.fit_transform(source, LABELS)
    assert_array_equal(means, features.transform(source))
    assert_allclose(
        means, reference.fit_transform(make_image(np.array(data, np.float64, order="C")), LABELS), rtol=1e-13
    )
    assert_allclose(features.t_map_.get_fdata(), compute_scipy_t(np.asarray(data, np.float64), LABELS), atol=1e-9)


@pytest.mark.parametrize("name", ["a.nii", "a.nii.gz", "A.NII.GZ", "a.nii.bz2", "a.img", "a.mgz"])
def test_file_matches_in_memory_array(name, tmp_path):
    data = make_noise().astype(np.float32)
    nibabel.save(make_image(data), tmp_path / name)
    for source in tmp_path / name, str(tmp_path / name), nibabel.load(tmp_path / name):
        assert_matches_array(source, data)


def test_gzip_is_read_without_isal(tmp_path, monkeypatch):
    monkeypatch.setattr(images, "open_gzip", images.ImageOpener)
    assert_matches_array(save_image(tmp_path, "a.nii.gz", make_noise()), make_noise())


def test_fit_transform_decompresses_small_file_once(tmp_path, monkeypatch):
    open_calls = []
    monkeypatch.setattr(
        images, "open_gzip", lambda *arguments: open_calls.append(arguments) or gzip.GzipFile(*arguments)
    )
    SphereFeatures(ATLAS).fit_transform(save_image(tmp_path, "a.nii.gz", make_noise()), LABELS)
    assert len(open_calls) == 1


def test_big_endian_nifti2_and_image_from_bytes(tmp_path):
    data = make_noise().astype(np.float32)
    header = nibabel.Nifti2Header(endianness=">")
    nibabel.Nifti2Image(data, ATLAS.affine, header).to_filename(tmp_path / "a.nii")
    assert_matches_array(tmp_path / "a.nii", data)
    assert_matches_array(nibabel.Nifti1Image.from_bytes(make_image(data).to_bytes()), data)


@pytest.mark.parametrize(
    "change_layout",
    [
        np.asfortranarray,
        lambda data: data[..., np.arange(30)],
        lambda data: np.repeat(data, 2, 1)[:, ::2],
        lambda data: data[..., None],
    ],
)
def test_memory_layout_does_not_affect_features(change_layout):
    assert_matches_array(make_image(change_layout(make_noise())), make_noise())


def test_integers_are_not_truncated_and_do_not_overflow():
    data = (32_000 + 50 * (make_noise() - 100)).astype(np.int16)
    features = SphereFeatures(ATLAS, 4)
    means = features.fit_transform(make_image(data), LABELS)
    assert_allclose(means, compute_nilearn_means(data, ATLAS.affine, get_centres(features.peaks_), 4), rtol=1e-14)
    assert_matches_array(make_image(data), data)


@pytest.mark.parametrize("suffix", [".nii", ".nii.gz"])
def test_scale_factors_are_applied_per_file(suffix, tmp_path):
    raw_values, paths = (20 * make_noise()).astype(np.int16), [tmp_path / f"{name}{suffix}" for name in "ab"]
    for path, file_values, slope_and_intercept in zip(
        paths, np.split(raw_values, [10], 3), [(0.25, 3), (-0.5, 1500)], strict=True
    ):
        scaled = make_image(file_values)
        scaled.header.set_slope_inter(*slope_and_intercept)
        scaled.to_filename(path)
    assert_matches_array(paths, np.concatenate([0.25 * raw_values[..., :10] + 3, 1500 - 0.5 * raw_values[..., 10:]], 3))


def test_labels_may_be_one_list_per_image():
    run_images = [make_image(make_noise()[..., :10]), make_image(np.asfortranarray(make_noise()[..., 10:]))]
    assert_matches_array(run_images, make_noise())
    fitted = SphereFeatures(ATLAS).fit(run_images, [LABELS[:10], LABELS[10:]])
    assert_allclose(fitted.t_map_.get_fdata(), compute_scipy_t(make_noise(), LABELS), atol=1e-11)
    with pytest.raises(ValueError, match="20 labels for the 10 frames of image 1"):
        fitted.fit(run_images, [LABELS[10:], LABELS[:10]])


def test_coordinates_in_metres_are_converted_to_millimetres():
    image_in_metres = make_image(make_noise(), np.diag([0.002, 0.002, 0.002, 1]))
    image_in_metres.header.set_xyzt_units("meter")
    assert_matches_array(image_in_metres, make_noise())


@pytest.mark.parametrize("name", ["long.nii", "long.nii.gz"])
def test_long_file_is_streamed(name, tmp_path, monkeypatch):
    monkeypatch.setattr(images, "MAX_CACHE_BYTES", 0)
    data = np.tile(make_noise(), 100)
    path, features = save_image(tmp_path, name, data), SphereFeatures(ATLAS)
    features.fit_transform(save_image(tmp_path, "short.nii", make_noise()), LABELS)
    tracemalloc.start()
    features.fit_transform(path, make_labels(3000))
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < data.nbytes / 4


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (make_image(make_noise()[..., 0]), "the image is a 3-D image"),
        ([make_image(make_noise()), ATLAS], "image 2 is a 3-D image"),
        (
            [make_image(make_noise()), make_image(make_noise(), AFFINES["flipped"])],
            "image 2 .* is not on the grid of image 1",
        ),
        (make_noise(), "An array needs an affine"),
        ([], "empty"),
        (make_image(make_noise().astype(np.complex64)), "complex"),
        (make_image(np.zeros((2, 2, 2, 3, 2))), "three spatial axes and one time axis"),
    ],
)
def test_invalid_image_raises(source, message):
    with pytest.raises(ValueError, match=message):
        SphereFeatures(ATLAS).fit(source, LABELS)


def test_corrupt_or_missing_file_raises(tmp_path):
    uncompressed = make_image(make_noise()).to_bytes()
    compressed = gzip.compress(uncompressed, 0)
    contents = {
        "truncated.nii": uncompressed[:-9],
        "truncated.nii.gz": compressed[:-900],
        "truncated-payload.nii.gz": gzip.compress(uncompressed[:-9]),
        "bad-checksum.nii.gz": compressed[:50_000] + b"XXXX" + compressed[50_004:],
        "text.nii": 500 * b"text",
        "empty.nii.gz": b"",
    }
    for name, content in contents.items():
        (tmp_path / name).write_bytes(content)
        with pytest.raises(ValueError, match=f"{name} is (corrupt|not a NIfTI image)"):
            SphereFeatures(ATLAS).fit(tmp_path / name, LABELS)
    with pytest.raises(FileNotFoundError, match=r"missing\.nii"):
        SphereFeatures(ATLAS).fit(tmp_path / "missing.nii", LABELS)
