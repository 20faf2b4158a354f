"""The mapping between an image's voxels and world coordinates in millimetres."""

import math
from dataclasses import dataclass
from typing import Any, Literal, Self

import numpy as np
from nibabel.affines import apply_affine
from scipy import ndimage

from nbperc.kernels.arrays import Array

_MILLIMETRES_PER_UNIT = {"meter": 1000.0, "micron": 0.001}
# Relative. Headers store the affine in single precision, and rounding must not exclude a voxel at exactly the radius.
_RADIUS_TOLERANCE = 1e-6


def get_units(image: Any) -> tuple[str, str]:
    """Return the header's spatial and temporal units."""
    try:
        return image.header.get_xyzt_units()
    except AttributeError, KeyError:  # Not a NIfTI header, or a unit code that NIfTI does not define.
        return "unknown", "unknown"


@dataclass(frozen=True, eq=False)
class Grid:
    """A 3-D voxel grid. Methods identify a voxel by its flat index in the memory layout `order`."""

    shape: tuple[int, int, int]
    affine: Array
    order: Literal["C", "F"] = "F"

    @classmethod
    def from_image(cls, image: Any, image_name: str) -> Self:
        affine = np.array(image.header.get_best_affine() if image.affine is None else image.affine, np.float64)
        affine[:3] *= _MILLIMETRES_PER_UNIT.get(get_units(image)[0], 1.0)
        if not np.isfinite(affine).all() or np.linalg.matrix_rank(affine[:3, :3]) < 3:
            raise ValueError(f"The affine of {image_name} is singular or not finite, so voxel positions are undefined.")
        x, y, z = map(int, (*image.shape, 1, 1)[:3])
        return cls((x, y, z), affine)

    @property
    def voxel_count(self) -> int:
        return math.prod(self.shape)

    def is_close(self, other: Grid) -> bool:
        return self.shape == other.shape and np.allclose(self.affine, other.affine, rtol=1e-5, atol=1e-4)

    def to_ijk(self, voxels: Array) -> Array:
        """Convert flat indices to an (n, 3) array of voxel indices."""
        return np.stack(np.unravel_index(voxels, self.shape, self.order), axis=-1)

    def to_flat_indices(self, ijk: Array) -> Array:
        return np.ravel_multi_index(tuple(ijk.T), self.shape, order=self.order)

    def to_world(self, voxels: Array) -> Array:
        """Convert flat indices to an (n, 3) array of world coordinates."""
        return apply_affine(self.affine, self.to_ijk(voxels))

    def compute_corners(self) -> Array:
        """Return the world coordinates of the grid's eight outer corners."""
        return apply_affine(self.affine, np.indices((2, 2, 2)).reshape(3, -1).T * self.shape - 0.5)

    def find_sphere_voxels(self, centre: Array, radius: float) -> Array:
        """Return the voxels whose centres are within `radius` of `centre`, and the voxel that contains `centre`."""
        inverse = np.linalg.inv(self.affine)
        centre_ijk = apply_affine(inverse, centre)
        half_widths = radius * np.linalg.norm(inverse[:3, :3], axis=1)
        lower = np.clip(np.floor(centre_ijk - half_widths), 0, self.shape).astype(int)
        upper = np.clip(np.ceil(centre_ijk + half_widths) + 1, 0, self.shape).astype(int)
        candidates = np.indices(upper - lower).reshape(3, -1).T + lower
        distances = np.linalg.norm((candidates - centre_ijk) @ self.affine[:3, :3].T, axis=1)
        is_within_radius = distances <= radius * (1 + _RADIUS_TOLERANCE)
        contains_centre = (candidates == np.round(centre_ijk)).all(axis=1)
        return self.to_flat_indices(candidates[is_within_radius | contains_centre])

    def resample_volume(self, volume: Array, source_grid: Grid, fill_value: float = 0) -> Array:
        """Resample `volume` from `source_grid` to this grid by nearest neighbour."""
        if self.is_close(source_grid):
            return volume
        target_to_source = np.linalg.solve(source_grid.affine, self.affine)
        return ndimage.affine_transform(
            volume, target_to_source, output_shape=self.shape, order=0, mode="grid-constant", cval=fill_value
        )

    def __str__(self) -> str:
        corners = self.compute_corners()
        bounds = zip("xyz", corners.min(axis=0), corners.max(axis=0), strict=True)
        extent = ", ".join(f"{axis} {lower:.4g} to {upper:.4g}" for axis, lower, upper in bounds)
        return f"{' x '.join(map(str, self.shape))} voxels; {extent} mm"
