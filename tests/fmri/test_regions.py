import nibabel
import numpy as np
import pytest
from nibabel.affines import from_matvec
from nilearn.image import resample_to_img
from numpy.testing import assert_allclose, assert_array_equal

from nbperc.fmri import SphereFeatures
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
    save_image,
)

SCAN, LABELS = make_image(make_noise()), make_labels()
EXPECTED_T = compute_scipy_t(make_noise(), LABELS)
EXPECTED_PEAKS = find_scipy_peaks(EXPECTED_T, make_quadrant_atlas(), SCAN.affine)
MASKS = [(make_quadrant_atlas() == label).astype(np.uint8) for label in (1, 2, 3, 4)]
DISJOINT_AFFINE = from_matvec(2 * np.eye(3), [500, 0, 0])


def fit_peaks(regions, scan=SCAN, **options):
    return SphereFeatures(regions, **options).fit(scan, LABELS).peaks_


def test_all_region_formats_give_same_peaks(tmp_path):
    scaled_atlas = nibabel.Nifti1Image(
        make_quadrant_atlas() * 1.0, SCAN.affine, dtype=np.int16
    )  # Saved with scale factors.
    scaled_atlas.to_filename(tmp_path / "scaled.nii")
    mask_paths = [save_image(tmp_path, f"{name}.nii.gz", mask) for name, mask in zip("abcd", MASKS, strict=True)]
    cases = [
        (save_image(tmp_path, "atlas.nii.gz", make_quadrant_atlas()), [1, 2, 3, 4]),
        (tmp_path / "scaled.nii", [1, 2, 3, 4]),
        (make_image(1000.0 * make_quadrant_atlas()[..., None]), [1000, 2000, 3000, 4000]),
        (make_image(np.stack(MASKS, 3)), [1, 2, 3, 4]),
        ([make_image(np.where(mask, 1, np.nan)) for mask in MASKS], [1, 2, 3, 4]),
        (mask_paths, [*"abcd"]),
        (dict(zip("wxyz", mask_paths, strict=True)), [*"wxyz"]),
        (
            {"atlas": make_image(make_quadrant_atlas() * (make_quadrant_atlas() < 4)), "mask": mask_paths[3]},
            ["atlas:1", "atlas:2", "atlas:3", "mask"],
        ),
    ]
    for regions, expected_names in cases:
        peaks = fit_peaks(regions)
        assert peaks["region"].tolist() == expected_names
        assert_array_equal(get_centres(peaks), EXPECTED_PEAKS)


def test_masks_may_overlap():
    peaks = fit_peaks([make_image(MASKS[0]), make_image(np.ones(SHAPE, np.uint8))])
    assert_allclose(peaks["t"], [EXPECTED_T[make_quadrant_atlas() == 1].max(), EXPECTED_T.max()])


@pytest.mark.parametrize("affine_name", AFFINES)
def test_atlas_resampling_matches_nilearn(affine_name):
    affine = AFFINES[affine_name].copy()
    affine[:3] *= 0.77
    affine[:3, 3] = 7.13 - affine[:3, :3] @ [20, 20, 20]
    atlas = make_image(np.random.default_rng(0).choice(np.int16([0, 3, 10, 200]), (40, 40, 40)), affine)
    resampled = np.asarray(resample_to_img(atlas, SCAN, interpolation="nearest").dataobj)
    peaks = fit_peaks(atlas)
    assert peaks["region"].tolist() == [3, 10, 200]
    assert_array_equal(get_centres(peaks), find_scipy_peaks(EXPECTED_T, resampled, SCAN.affine))


def test_fixed_coordinates_need_no_labels():
    coordinates = [(3.2, 7.7, 4.4), (10, 2, 6), (-1.5, 0, 0)]
    means = SphereFeatures(coordinates, 5).fit_transform(SCAN)
    assert_allclose(means, compute_nilearn_means(make_noise(), SCAN.affine, coordinates, 5))
    peaks = fit_peaks(np.array(coordinates))
    assert_array_equal(get_centres(peaks), coordinates)
    assert_allclose(peaks["t"], [EXPECTED_T[2, 4, 2], EXPECTED_T[5, 1, 3], np.nan])
    assert_array_equal(SphereFeatures(peaks, 5).fit_transform(SCAN), means)
    assert_array_equal(SphereFeatures(coordinates[1], 5).fit_transform(SCAN), means[:, [1]])


def test_search_finds_peak_within_search_radius():
    search_mask = np.linalg.norm(2 * np.moveaxis(np.indices(SHAPE), 0, 3) - (8, 8, 6), axis=3) <= 5
    assert_array_equal(
        get_centres(fit_peaks([(8, 8, 6)], search=5)),
        find_scipy_peaks(EXPECTED_T, search_mask.astype(int), SCAN.affine),
    )


@pytest.mark.parametrize(
    ("regions", "message"),
    [
        (make_image(make_quadrant_atlas(), DISJOINT_AFFINE), "the atlas .* does not overlap the image"),
        ([make_image(mask, DISJOINT_AFFINE) for mask in MASKS], "Every region is empty.* overlap"),
        (make_image(0 * make_quadrant_atlas()), "the atlas is empty"),
        ({"valid": make_image(MASKS[0]), "zeros": make_image(0 * MASKS[0])}, "Empty region zeros"),
        ([(0, 0, 0), (500, 0, 0)], "Empty region 2, with no voxel inside the image"),
        (make_image(np.random.default_rng(0).random(SHAPE)), "non-integer values"),
        (make_image(np.stack(2 * [make_quadrant_atlas()], 3)), "4-D but not a stack of masks"),
        (make_quadrant_atlas(), "needs an affine"),
        ([], "regions is empty"),
        (None, "got None"),
        ([(1, 2)], "coordinates x, y, z"),
        ({1: (0, 0, 0), "1": (2, 2, 2)}, "Duplicate region name '1'"),
    ],
)
def test_invalid_regions_raise(regions, message):
    with pytest.raises(ValueError, match=message):
        fit_peaks(regions)


def test_empty_regions_are_skipped_only_with_skip_empty():
    atlas = make_image(np.pad(make_quadrant_atlas(), [(0, 2), (0, 0), (0, 0)], constant_values=9))
    scan_with_constant_region = make_image(np.where(make_quadrant_atlas()[..., None] == 2, 0, make_noise()))
    with pytest.raises(ValueError, match="Empty region 9, with no voxel"):
        fit_peaks(atlas)
    with pytest.raises(ValueError, match="Empty region 2, with only voxels that are constant"):
        fit_peaks(make_image(make_quadrant_atlas()), scan_with_constant_region)
    with pytest.warns(UserWarning, match="Skipped the empty region [92]"):
        assert_array_equal(
            get_centres(fit_peaks(atlas, scan_with_constant_region, skip_empty=True)), EXPECTED_PEAKS[[0, 2, 3]]
        )
