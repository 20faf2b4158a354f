"""Cui and Han's sphere features as a scikit-learn transformer."""

from typing import Any, Self

import nibabel
import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from nbperc.fmri.conditions import MINUS, PLUS, Contrast, resolve_contrast, to_frame_array
from nbperc.fmri.images import ImageSeries
from nbperc.fmri.peaks import PeakSearch, iter_voxel_chunks
from nbperc.fmri.regions import load_brain_mask, load_regions
from nbperc.fmri.spheres import SphereAverager
from nbperc.fmri.ttest import MomentAccumulator, TTestVariant, compute_t_values
from nbperc.kernels.arrays import Array
from nbperc.utils.options import Option

_OPTIONS = {
    "radius": Option(6.0, least=0, value_type=float),
    "search": Option(0.0, least=0, value_type=float),
    "test": Option("student", value_type=TTestVariant),
    "skip_empty": Option(False, value_type=bool),
}


class SphereFeatures(TransformerMixin, BaseEstimator):
    """Extract one feature per region: the mean signal of a sphere around the region's voxel with the largest t.

    The input `X` is a 4-D nibabel image, its path, or a list of these on one grid. It may also be a list of 3-D images,
    one per frame, which scikit-learn's splitters can index. `fit` uses the labels, so pass it training frames only.

    Parameters
    ----------
    regions : image, path, list, dict or DataFrame
        An atlas of integer labels; masks; or (x, y, z) coordinates in millimetres, which may be in a text file or in a
        table such as `peaks_`. A dict's keys are the region names. An atlas or mask on another grid is resampled by
        nearest neighbour.
    radius : float, default=6.0
        Sphere radius in millimetres. A sphere always contains its central voxel, and is not clipped to its region.
    contrast : str or pair, optional
        "house-face" tests house minus face. The default is the second of two sorted conditions minus the first.
        Frames with any other label, or with None, are excluded from the test.
    test : {"student", "welch"}, default="student"
        The variant of the two-sample t-test.
    mask : image or path, optional
        Peaks and spheres are restricted to its nonzero voxels.
    search : float, default=0.0
        Radius in millimetres of the peak search around each coordinate in `regions`. With 0, spheres are centred on
        the coordinates and `fit` needs no labels.
    skip_empty : bool, default=False
        Skip regions that have no valid voxel with a warning, instead of raising ValueError.

    Attributes
    ----------
    peaks_ : DataFrame
        One row per feature: `region`, the centre `x`, `y`, `z` in millimetres, and `t` at the centre.
    t_map_ : nibabel image or None
        NaN where a voxel is constant, not finite or outside the mask. None after a fit without labels.
    contrast_ : pair or None
        The positive condition and the subtracted condition. None after a fit without labels.

    Examples
    --------
    >>> from nbperc.fmri import make_demo
    >>> demo = make_demo()
    >>> features = SphereFeatures(demo.atlas, radius=6, contrast="house-face").fit(demo.image, demo.labels)
    >>> features.transform(demo.image).shape
    (288, 4)

    References
    ----------
    Cui Zhaoshun and Han Shuangwang, 2009.
    """

    def __init__(
        self,
        regions: Any,
        radius: float = 6.0,
        *,
        contrast: Any = None,
        test: TTestVariant = "student",
        mask: Any = None,
        search: float = 0.0,
        skip_empty: bool = False,
    ) -> None:
        self.regions = regions
        self.radius = radius
        self.contrast = contrast
        self.test = test
        self.mask = mask
        self.search = search
        self.skip_empty = skip_empty

    def fit(self, X: Any, y: Any = None) -> Self:
        """Find each region's peak.

        Parameters
        ----------
        X : image, path or list
            The training frames.
        y : array-like of shape (n_frames,), optional
            A condition label per frame, or one list of labels per image. Required unless all centres are fixed.

        Returns
        -------
        self

        Raises
        ------
        ValueError
            If a parameter, an image or the labels are invalid, or a region is empty and `skip_empty` is False.
        """
        self._fit_series(ImageSeries(X), y)
        return self

    def transform(self, X: Any) -> Array:
        """Compute the mean of each sphere in each frame.

        Parameters
        ----------
        X : image, path or list
            Frames in the same world space as the training frames. The grid may differ.

        Returns
        -------
        ndarray of shape (n_frames, n_regions)
            Non-finite voxels are excluded from the means, with a warning.
        """
        check_is_fitted(self)
        return self._transform_series(ImageSeries(X))

    def fit_transform(self, X: Any, y: Any = None) -> Array:
        """Fit to `X` and transform it. A compressed image of up to 550 MB is decompressed only once.

        Parameters
        ----------
        X, y
            As for `fit`.

        Returns
        -------
        ndarray of shape (n_frames, n_regions)
        """
        series = ImageSeries(X, multi_pass=True)
        self._fit_series(series, y)
        return self._transform_series(series)

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """Return the region name of each output column.

        Parameters
        ----------
        input_features : ignored
            Accepted for compatibility with scikit-learn.

        Returns
        -------
        ndarray of str objects, of shape (n_regions,)
        """
        check_is_fitted(self)
        return np.array([str(name) for name in self.peaks_["region"]], object)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array = False
        return tags

    def _fit_series(self, series: ImageSeries, y: Any) -> None:
        peak_search, brain_mask = create_peak_search(self, series, map_count=1)
        contrast, t_map = None, None
        if y is not None:
            labels = to_frame_array(y, series, "labels")
            contrast = resolve_contrast(labels, self.contrast)
            t = _run_t_test(series, contrast, labels, self.test)
            for chunk in iter_voxel_chunks(len(t)):
                peak_search.update_peaks(t[None, chunk], chunk)
            t_map = build_t_map_image(t, series, brain_mask)
        elif peak_search.is_searched.any():
            raise ValueError("The peak search needs one label per frame; got y=None. Call fit(image, labels).")
        self.peaks_: pd.DataFrame = peak_search.build_peak_tables()[0]
        self.contrast_, self.t_map_ = contrast, t_map

    def _transform_series(self, series: ImageSeries) -> Array:
        radius = _OPTIONS["radius"].validate("radius", self.radius)
        averager = SphereAverager(self.peaks_, radius, series.grid, load_brain_mask(self.mask, series.grid))
        means = np.concatenate([averager.compute_means(block) for block in series.iter_blocks()])
        averager.warn_if_nonfinite()
        return means


def create_peak_search(
    features: SphereFeatures, series: ImageSeries, map_count: int
) -> tuple[PeakSearch, Array | None]:
    """Validate the parameters of `features`. Return a search over its regions, and its brain mask, on `series.grid`."""
    for name, option in _OPTIONS.items():
        option.validate(name, getattr(features, name))
    brain_mask = load_brain_mask(features.mask, series.grid)
    regions = load_regions(features.regions, series.grid, brain_mask, features.radius, features.search)
    return PeakSearch(regions, series.grid, map_count, features.skip_empty), brain_mask


def _run_t_test(series: ImageSeries, contrast: Contrast, labels: Array, variant: TTestVariant) -> Array:
    groups = contrast.assign_groups(labels)
    contrast.validate_group_sizes(groups)
    accumulator = MomentAccumulator(2, series.grid.voxel_count)
    for block in series.iter_blocks():
        accumulator.add_block(block, groups[block.frames])
    return compute_t_values(accumulator.get_moments(PLUS), accumulator.get_moments(MINUS), variant)


def build_t_map_image(t: Array, series: ImageSeries, brain_mask: Array | None) -> Any:
    """Return the flat array `t` as a NIfTI image in the series' space, with NaN outside `brain_mask`."""
    grid, header = series.grid, series.images[0].header
    values = t if brain_mask is None else np.where(brain_mask, t, np.nan)
    image = nibabel.Nifti1Image(values.reshape(grid.shape, order=grid.order), grid.affine)
    image.header.set_xyzt_units("mm")
    if isinstance(header, nibabel.Nifti1Header) and (space_code := int(header["sform_code"] or header["qform_code"])):
        image.set_sform(grid.affine, space_code)
    return image
