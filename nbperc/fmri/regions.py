"""Regions of interest on an image's grid, loaded from an atlas, masks or coordinates."""

import numbers
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from nbperc.fmri.grid import Grid
from nbperc.fmri.images import get_image_stem, is_image, open_image, read_volumes
from nbperc.fmri.text_files import read_coordinates
from nbperc.kernels.arrays import Array

_LABEL_TOLERANCE = 0.05  # An atlas saved with scale factors has labels that are only approximately integers.


@dataclass(frozen=True)
class Region:
    """`voxels` holds the sorted flat indices to search for the peak.

    A region with a `fixed_centre` is not searched, and `voxels` is then its sphere.
    """

    name: Any
    voxels: Array
    fixed_centre: Array | None = None


def load_brain_mask(source: Any, grid: Grid) -> Array | None:
    """Return a flat boolean mask on `grid`, or None if `source` is None."""
    if source is None:
        return None
    image, image_name = open_image(source, "the mask")
    volumes = read_volumes(image, image_name)
    if volumes.shape[3] > 1:
        raise ValueError(f"{image_name} has {volumes.shape[3]} volumes; a mask must have one.")
    mask = (volumes[..., 0] != 0).view(np.uint8)
    return _resample_nonempty_volume(mask, Grid.from_image(image, image_name), grid, image_name) != 0


def load_regions(
    source: Any, grid: Grid, brain_mask: Array | None, radius: float, search_radius: float
) -> list[Region]:
    """Return the regions of `source`, which is the `regions` parameter of SphereFeatures, within `brain_mask`."""
    regions = []
    for name, item, is_only_item in _iter_region_sources(source):
        if is_image(item):
            regions += _load_image_regions(item, name, is_only_item, grid)
        else:
            centre = _to_coordinates(item)
            voxels = np.sort(grid.find_sphere_voxels(centre, search_radius or radius))
            regions.append(Region(name, voxels, None if search_radius else centre))
    if not regions:
        raise ValueError("regions is empty. Expected an atlas, masks or coordinates.")
    names = pd.Index([str(region.name) for region in regions])
    if names.has_duplicates:
        raise ValueError(f"Duplicate region name {names[names.duplicated()][0]!r}. Region names must be unique.")
    if brain_mask is None:
        return regions
    return [Region(region.name, region.voxels[brain_mask[region.voxels]], region.fixed_centre) for region in regions]


def _is_coordinate_file(source: Any) -> bool:
    return isinstance(source, str | os.PathLike) and not is_image(source)


def _iter_region_sources(source: Any) -> Iterator[tuple[Any, Any, bool]]:
    """Yield (name, item, is_only_item) for each image or coordinate triple in `source`."""
    if isinstance(source, pd.DataFrame):
        if not {"x", "y", "z"} <= set(source.columns):
            raise ValueError(f"A coordinate table must have the columns x, y and z; got {list(source.columns)}.")
        names = source["region"] if "region" in source else range(1, len(source) + 1)
        for name, centre in zip(names, source[["x", "y", "z"]].to_numpy(), strict=True):
            yield name, centre, False
    elif isinstance(source, Mapping):
        for name, item in source.items():
            yield name, item, False
    elif _is_coordinate_file(source):
        yield from _iter_region_sources(read_coordinates(Path(source)))
    else:
        if isinstance(source, np.ndarray) and source.ndim > 2:
            raise ValueError("An atlas array needs an affine: nibabel.Nifti1Image(array, affine).")
        is_item_list = isinstance(source, list | tuple | np.ndarray) and not any(
            isinstance(element, numbers.Real) for element in source
        )
        items = list(source) if is_item_list else [source]
        for number, item in enumerate(items, 1):
            if _is_coordinate_file(item):
                yield from _iter_region_sources(item)
            else:
                path = item.get_filename() if hasattr(item, "get_filename") else item
                name = get_image_stem(str(path)) if isinstance(path, str | os.PathLike) else number
                yield name, item, len(items) == 1


def _to_coordinates(item: Any) -> Array:
    try:
        coordinates = np.array(item, np.float64)
    except TypeError, ValueError:
        coordinates = np.empty(0)
    if coordinates.shape != (3,) or not np.isfinite(coordinates).all():
        raise ValueError(f"A region must be an atlas, a mask, or coordinates x, y, z in millimetres; got {item!r}.")
    return coordinates


def _load_image_regions(source: Any, source_name: Any, is_only_item: bool, grid: Grid) -> list[Region]:
    """Return one region per nonzero label in each volume. A mask is treated as an atlas with one label."""
    image, image_name = open_image(source, "the atlas" if is_only_item else f"region {source_name!r}")
    volumes = read_volumes(image, image_name)
    source_grid = Grid.from_image(image, image_name)
    is_stack = volumes.shape[3] > 1
    regions = []
    for volume_number, volume in enumerate(np.moveaxis(volumes, 3, 0), 1):
        label_volume = _to_integer_labels(volume, image_name)
        labels = np.unique(label_volume[label_volume != 0]).tolist()
        if is_stack and len(labels) > 1:
            raise ValueError(f"{image_name} is 4-D but not a stack of masks. An atlas must be one volume of labels.")
        if is_stack or not is_only_item:  # An empty region among several is reported by name, in PeakSearch.
            flat_labels = grid.resample_volume(label_volume, source_grid).ravel(grid.order)
        else:
            flat_labels = _resample_nonempty_volume(label_volume, source_grid, grid, image_name)
        voxels = np.flatnonzero(flat_labels)
        voxels = voxels[np.argsort(flat_labels[voxels], kind="stable")]
        voxels_by_label = np.split(voxels, np.searchsorted(flat_labels[voxels], labels[1:]))
        for label, label_voxels in zip(labels or [1], voxels_by_label, strict=True):
            region_name = volume_number if is_stack else label
            if not is_only_item:
                region_name = f"{source_name}:{region_name}" if is_stack or len(labels) > 1 else source_name
            regions.append(Region(region_name, label_voxels))
    return regions


def _to_integer_labels(volume: Array, image_name: str) -> Array:
    if volume.dtype.kind != "f":
        return volume
    rounded = np.rint(volume).astype(np.int64)
    if np.abs(volume - rounded).max() > _LABEL_TOLERANCE:
        raise ValueError(
            f"{image_name} has non-integer values, so it is not an atlas or a mask. "
            "Threshold a probability map first, and resample an atlas by nearest neighbour only."
        )
    return rounded


def _resample_nonempty_volume(volume: Array, source_grid: Grid, grid: Grid, image_name: str) -> Array:
    """Return `volume` resampled to `grid` and flattened. Raise ValueError if the result is all zero."""
    if not volume.any():
        raise ValueError(f"{image_name} is empty: all its voxels are zero.")
    flat_volume = grid.resample_volume(volume, source_grid).ravel(grid.order)
    if not flat_volume.any():
        raise ValueError(
            f"{image_name} ({source_grid}) does not overlap the image ({grid}). Register them to the same space."
        )
    return flat_volume
