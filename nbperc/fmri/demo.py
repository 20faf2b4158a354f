"""A small synthetic scan with known activations."""

from typing import Any, NamedTuple

import nibabel
import numpy as np
from scipy import ndimage, stats

from nbperc.fmri.grid import Grid
from nbperc.kernels.arrays import Array

_SHAPE = 24, 28, 18
_VOXEL_SIZE_MM = 3.0
_TR_SECONDS = 2.0
_RUN_COUNT = 6
_BLOCK_FRAMES, _REST_FRAMES, _DELAY_FRAMES = 7, 5, 2
_ACTIVATION_SIGMA_MM = 3.5
# (centre in millimetres, house amplitude, face amplitude). Amplitudes are in standard deviations of the noise.
_ACTIVATIONS = [
    ((-15, -18, -6), 2.4, 0.2),
    ((15, -21, 3), 2.0, 0.0),
    ((-12, 15, 9), 1.8, 0.3),
    ((18, 12, -3), 1.4, 0.0),
]


class DemoScan(NamedTuple):
    """The result of `make_demo`.

    Attributes
    ----------
    image : nibabel image
        The 4-D scan.
    labels : ndarray of shape (n_frames,)
        "face", "house" or "rest", already shifted by the haemodynamic delay.
    runs : ndarray of shape (n_frames,)
        The run number of each frame, from 1.
    atlas : nibabel image
        Four regions, labelled 1 to 4.
    planted : ndarray of shape (4, 3)
        The true centre of each region's activation, in millimetres.
    """

    image: Any
    labels: Array
    runs: Array
    atlas: Any
    planted: Array


def make_demo(seed: int = 0) -> DemoScan:
    """Simulate six runs of a block design with face and house stimuli.

    The brain is an ellipsoid. Each of its four quadrants has one Gaussian activation that responds more to houses.

    Parameters
    ----------
    seed : int, default=0
        The seed for the block order and the noise.

    Returns
    -------
    DemoScan
        A named tuple of `image`, `labels`, `runs`, `atlas` and `planted`.
    """
    rng = np.random.default_rng(seed)
    affine = nibabel.affines.from_matvec(_VOXEL_SIZE_MM * np.eye(3), -_VOXEL_SIZE_MM * (np.array(_SHAPE) // 2))
    grid = Grid(_SHAPE, affine, "C")
    positions = grid.to_world(np.arange(grid.voxel_count)).reshape(*_SHAPE, 3)
    brain_mask = np.linalg.norm(positions / (_VOXEL_SIZE_MM * (np.array(_SHAPE) / 2 - 1)), axis=-1) < 1
    atlas = brain_mask * (1 + (positions[..., 0] > 0) + 2 * (positions[..., 1] > 0))
    run_data, run_labels = zip(*(_simulate_run(rng, positions, brain_mask) for _ in range(_RUN_COUNT)), strict=True)
    image = nibabel.Nifti1Image(np.concatenate(run_data, axis=3).round().astype(np.int16), affine)
    image.header.set_zooms((_VOXEL_SIZE_MM, _VOXEL_SIZE_MM, _VOXEL_SIZE_MM, _TR_SECONDS))
    image.header.set_xyzt_units("mm", "sec")
    return DemoScan(
        image=image,
        labels=np.concatenate(run_labels),
        runs=np.repeat(np.arange(1, _RUN_COUNT + 1), len(run_labels[0])),
        atlas=nibabel.Nifti1Image(atlas.astype(np.uint8), affine),
        planted=np.array([centre for centre, _, _ in _ACTIVATIONS], float),
    )


def _simulate_run(rng: np.random.Generator, positions: Array, brain_mask: Array) -> tuple[Array, Array]:
    """Return one run's 4-D data and delayed labels."""
    blocks = rng.permutation(["face", "house"] * 2)
    stimuli = np.concatenate([[condition] * _BLOCK_FRAMES + ["rest"] * _REST_FRAMES for condition in blocks])
    hrf = stats.gamma.pdf(_TR_SECONDS * np.arange(12), 5)  # The haemodynamic response function.
    house_response, face_response = (
        np.convolve(stimuli == condition, hrf / hrf.sum())[: len(stimuli)] for condition in ("house", "face")
    )
    signal = ndimage.gaussian_filter(rng.standard_normal((*_SHAPE, len(stimuli))), (0.6, 0.6, 0.6, 0.4))
    signal /= signal.std()
    for centre, house_amplitude, face_amplitude in _ACTIVATIONS:
        profile = np.exp(-0.5 * (np.linalg.norm(positions - centre, axis=-1) / _ACTIVATION_SIGMA_MM) ** 2)
        signal += profile[..., None] * (house_amplitude * house_response + face_amplitude * face_response)
    baseline = rng.uniform(900, 1100)
    return (baseline + 15 * signal) * brain_mask[..., None], np.roll(stimuli, _DELAY_FRAMES)
