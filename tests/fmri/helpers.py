"""Synthetic images, and a reference implementation of the features based on SciPy and nilearn."""

import warnings

import nibabel
import numpy as np
from nibabel.affines import apply_affine
from nilearn.maskers import NiftiSpheresMasker
from scipy import ndimage, stats

SHAPE = 9, 8, 7
# The entries are integers, because nilearn also includes any voxel whose truncated coordinates equal the centre's.
AFFINES = {
    "isotropic": np.diag([2.0, 2, 2, 1]),
    "anisotropic": np.array([[2.0, 0, 0, -8], [0, 3, 0, 5], [0, 0, 5, -20], [0, 0, 0, 1]]),
    "flipped": np.array([[-3.0, 0, 0, 12], [0, 2, 0, -7], [0, 0, -4, 9], [0, 0, 0, 1]]),
    "permuted": np.array([[0.0, 0, -3, 4], [2, 0, 0, -6], [0, 4, 0, 1], [0, 0, 0, 1]]),
    "oblique": np.array([[3.0, -1, 0, 0], [1, 3, 1, -4], [0, -1, 2, 3], [0, 0, 0, 1]]),
}


def make_image(data, affine=AFFINES["isotropic"]):
    return nibabel.Nifti1Image(data, affine, dtype=data.dtype)


def save_image(directory, name, data, affine=AFFINES["isotropic"]):
    make_image(data, affine).to_filename(directory / name)
    return directory / name


def make_noise(frame_count=30, shape=SHAPE, seed=0):
    return 100 + np.random.default_rng(seed).standard_normal((*shape, frame_count))


def make_labels(frame_count=30):
    """Return two conditions with unequal frame counts, so that Student's and Welch's tests differ."""
    return np.resize(["b", "b", "b", "a", "a"], frame_count)


def make_quadrant_atlas(shape=SHAPE):
    x, y, _ = np.indices(shape)
    return (1 + (x >= shape[0] // 2) + 2 * (y >= shape[1] // 2)).astype(np.int16)


def compute_scipy_t(data, labels, plus="b", minus="a", equal_var=True):
    with warnings.catch_warnings(action="ignore"):
        return stats.ttest_ind(data[..., labels == plus], data[..., labels == minus], axis=-1, equal_var=equal_var)[0]


def find_scipy_peaks(t, atlas, affine):
    finite_t = np.where(np.isfinite(t), t, -np.inf)
    return apply_affine(affine, ndimage.maximum_position(finite_t, atlas, np.unique(atlas[atlas > 0])))


def compute_nilearn_means(data, affine, centres, radius, mask=None):
    masker = NiftiSpheresMasker(list(map(tuple, centres)), radius, mask_img=mask, allow_overlap=True, standardize=None)
    return masker.fit_transform(make_image(np.asarray(data, np.float64), affine))


def get_centres(peaks):
    return peaks[["x", "y", "z"]].to_numpy()
