"""The search for each region's peak: its voxel with the largest t."""

import warnings
from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from nbperc.fmri.grid import Grid
from nbperc.fmri.regions import Region
from nbperc.kernels.arrays import Array
from nbperc.utils.formatting import format_list

CHUNK_VOXELS = 2**15
_NO_VOXEL = np.iinfo(np.int64).max


def iter_voxel_chunks(voxel_count: int) -> Iterator[slice]:
    return (slice(start, min(start + CHUNK_VOXELS, voxel_count)) for start in range(0, voxel_count, CHUNK_VOXELS))


def format_region_names(names: Sequence) -> str:
    noun = "regions" if len(names) > 1 else "region"
    return f"{noun} {format_list(names, format_item=str)}"


class PeakSearch:
    """A running argmax per region over several t-maps, updated one chunk of voxels at a time.

    Ties go to the lowest C-order index, so the result does not depend on the image's memory layout.
    """

    def __init__(self, regions: list[Region], grid: Grid, map_count: int, skip_empty: bool) -> None:
        self._regions, self._grid, self._skip_empty = regions, grid, skip_empty
        self._max_t = np.full((len(regions), map_count), -np.inf)
        self._peak_indices = np.full((len(regions), map_count), _NO_VOXEL)  # Flat indices in C order.
        self._drop_regions([not len(region.voxels) for region in regions], "no voxel inside the image and its mask")
        self._candidates = [
            region.voxels if region.fixed_centre is None else grid.find_sphere_voxels(region.fixed_centre, 0)
            for region in self._regions
        ]
        self._index_bounds = np.array(
            [(voxels[0], voxels[-1]) if len(voxels) else (-1, -1) for voxels in self._candidates]
        )

    @property
    def is_searched(self) -> Array:
        """For each region, whether its centre comes from the t-map, and therefore depends on the labels."""
        return np.array([region.fixed_centre is None for region in self._regions])

    def update_peaks(self, t_maps: Array, chunk: slice) -> None:
        """Process `t_maps[map, voxel]`, which covers the flat indices in `chunk`."""
        overlaps_chunk = (self._index_bounds[:, 0] < chunk.stop) & (self._index_bounds[:, 1] >= chunk.start)
        for region_index in np.flatnonzero(overlaps_chunk):
            voxels = self._candidates[region_index]
            voxels = voxels[slice(*voxels.searchsorted([chunk.start, chunk.stop]))]
            t = t_maps[:, voxels - chunk.start]
            max_t = np.fmax(self._max_t[region_index], np.fmax.reduce(t, axis=1, initial=-np.inf))
            self._peak_indices[region_index, max_t > self._max_t[region_index]] = _NO_VOXEL
            self._max_t[region_index] = max_t
            map_indices, voxel_indices = np.nonzero(t == max_t[:, None])
            c_indices = np.ravel_multi_index(tuple(self._grid.to_ijk(voxels[voxel_indices]).T), self._grid.shape)
            np.minimum.at(self._peak_indices[region_index], map_indices, c_indices)

    def build_peak_tables(self) -> list[pd.DataFrame]:
        """Return one table per t-map, with the columns region, x, y, z and t. All tables have the same regions."""
        has_no_peak = self.is_searched & np.isinf(self._max_t).any(axis=1)
        self._drop_regions(has_no_peak, "only voxels that are constant or not finite")
        c_order_grid = Grid(self._grid.shape, self._grid.affine, "C")
        names = [region.name for region in self._regions]
        tables = []
        for t, peak_indices in zip(self._max_t.T, self._peak_indices.T, strict=True):
            positions = c_order_grid.to_world(np.where(np.isinf(t), 0, peak_indices))
            centres = [
                position if region.fixed_centre is None else region.fixed_centre
                for region, position in zip(self._regions, positions, strict=True)
            ]
            x, y, z = np.transpose(centres)
            tables.append(
                pd.DataFrame({"region": names, "x": x, "y": y, "z": z, "t": np.where(np.isinf(t), np.nan, t)})
            )
        return tables

    def _drop_regions(self, is_empty: Sequence[bool] | Array, reason: str) -> None:
        """Remove the empty regions with a warning if `skip_empty` is set and some remain. Otherwise raise."""
        is_retained = ~np.array(is_empty)
        if is_retained.all():
            return
        empty_names = format_region_names([self._regions[index].name for index in np.flatnonzero(is_empty)])
        if not is_retained.any():
            raise ValueError(
                f"Every region is empty, with {reason}: {empty_names}. "
                f"Check that they overlap the image ({self._grid})."
            )
        if not self._skip_empty:
            raise ValueError(
                f"Empty {empty_names}, with {reason}. To skip empty regions, use --skip-empty or skip_empty=True."
            )
        warnings.warn(f"Skipped the empty {empty_names}, with {reason}.", stacklevel=2)
        self._regions = [self._regions[index] for index in np.flatnonzero(is_retained)]
        self._max_t = self._max_t[is_retained]
        self._peak_indices = self._peak_indices[is_retained]
