"""Cross-validation folds whose peaks are selected from each fold's training frames only."""

import math
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from nbperc.data.datasets import Dataset, Fold
from nbperc.fmri.conditions import EXCLUDED, PLUS, Contrast, resolve_contrast, to_frame_array
from nbperc.fmri.features import SphereFeatures, build_t_map_image, create_peak_search
from nbperc.fmri.fold_maps import FoldMaps
from nbperc.fmri.images import ImageSeries, get_image_stem
from nbperc.fmri.peaks import format_region_names
from nbperc.fmri.spheres import SphereAverager
from nbperc.fmri.splits import Segment, find_run_segments, split_single_run
from nbperc.fmri.timing import read_repetition_time
from nbperc.kernels.arrays import Array
from nbperc.utils.options import Option

_GUARD_SECONDS = 6.0
_DEFAULT_TR_SECONDS = 2.0
# A hidden layer rarely improves accuracy on a few hundred noisy frames.
_NETWORK_DEFAULTS = {"hidden_layer_sizes": (), "alpha": 0.1}


@dataclass(frozen=True, eq=False)
class SphereFolds:
    """The result of `sphere_folds`.

    Attributes
    ----------
    dataset : Dataset
        The folds, for `nbperc.compare`.
    fold_peaks : DataFrame
        The peaks that each fold used, and the range of frames that it held out.
    peaks : DataFrame
        The peaks computed from all frames. For inspection only: no fold uses them.
    t_map : nibabel image
        The t-map computed from all frames. For inspection only.
    contrast : pair
        The positive condition and the subtracted condition.
    method : str
        A description of the procedure, for the report.
    features : ndarray of shape (n_frames, n_regions) or None
        The features of all frames if every centre is a fixed coordinate. None if any centre depends on the labels.
    """

    dataset: Dataset
    fold_peaks: pd.DataFrame
    peaks: pd.DataFrame
    t_map: Any
    contrast: Contrast
    method: str
    features: Array | None


class _FoldFeatures(NamedTuple):
    """`peak_tables` and `sphere_indices` have one entry per fold, and a last entry computed from all frames."""

    peak_tables: list[pd.DataFrame]
    sphere_indices: Array
    sphere_means: Array  # Shape (frames, distinct spheres of all folds).
    t_map: Any
    depends_on_labels: bool

    def get_features(self, fold_index: int) -> Array:
        return self.sphere_means[:, self.sphere_indices[fold_index]]


def sphere_folds(
    features: SphereFeatures,
    images: Any,
    labels: Any,
    runs: Any = None,
    *,
    standardise: bool = True,
    stretches: int = 5,
    gap: int | None = None,
) -> SphereFolds:
    """Build leave-one-run-out folds, selecting each fold's peaks from its training runs.

    Parameters
    ----------
    features : SphereFeatures
        Supplies the regions, radius, contrast and other parameters. It is not fitted or modified.
    images, labels
        As `X` and `y` of `SphereFeatures.fit`. Frames of other conditions are used only for standardisation.
    runs : array-like of shape (n_frames,), optional
        The run name of each frame. By default each 4-D image is a run.
    standardise : bool, default=True
        Scale each voxel to mean 0 and variance 1 within each run.
    stretches : int, default=5
        If there is only one run, the maximum number of time segments to split it into. Each is held out in turn.
    gap : int, optional
        The number of frames excluded between consecutive time segments. The default corresponds to 6 seconds.

    Returns
    -------
    SphereFolds

    Raises
    ------
    ValueError
        If an input is invalid, or the design does not allow independent training and test sets.
    """
    series = images if isinstance(images, ImageSeries) else ImageSeries(images, multi_pass=True)
    _validate_distinct_files(series)
    labels = to_frame_array(labels, series, "labels")
    contrast = resolve_contrast(labels, features.contrast)
    groups = contrast.assign_groups(labels)
    segments = find_run_segments(series, runs)
    contrast.validate_group_sizes(groups)

    is_single_run = len(segments) == 1
    if is_single_run:
        if gap is None:
            gap = compute_guard_frames(read_repetition_time(series.images[0]))
        guard_frames = Option(None, least=0, value_type=int).validate("gap", gap)
        max_segments = Option(None, least=2, value_type=int).validate("stretches", stretches)
        segments, groups = split_single_run(groups, max_segments, guard_frames)
        split_description = (
            f"The single run is split into time segments at least {guard_frames} frames apart. Each is held out in turn"
        )
    else:
        split_description = "Each run is held out in turn"

    is_included = groups != EXCLUDED
    test_indices = [index for index, segment in enumerate(segments) if is_included[segment.frames].any()]
    test_segments = [segments[index] for index in test_indices]
    # These names are the `held_out` column of fold-peaks.csv, where "stretch" refers to --stretches.
    test_names = [f"{'stretch' if is_single_run else 'run'} {segment.name}" for segment in test_segments]
    for segment, test_name in zip(test_segments, test_names, strict=True):
        contrast.validate_group_sizes(np.delete(groups, segment.frames), f" outside {test_name}")
    if standardise and not is_single_run:
        _validate_standardisable_runs(test_segments, groups)

    maps = FoldMaps(series, groups, segments, is_single_run=is_single_run, standardise=standardise)
    fold_features = _compute_fold_features(features, maps, test_indices)
    y = np.where(groups == PLUS, str(contrast.plus), str(contrast.minus))
    folds = [
        _build_fold(fold_features.get_features(fold_index), y, is_included, segment)
        for fold_index, segment in enumerate(test_segments)
    ]

    # A stored study is resumed by its data set's name, so this format must not change.
    name = f"{get_image_stem(series.image_names[0])}, {contrast}" if len(series.images) == 1 else str(contrast)
    return SphereFolds(
        dataset=Dataset(name, task="classification", network=_NETWORK_DEFAULTS, folds=folds),
        fold_peaks=_concatenate_fold_peaks(fold_features.peak_tables[:-1], test_segments, test_names),
        peaks=fold_features.peak_tables[-1],
        t_map=fold_features.t_map,
        contrast=contrast,
        method=_describe_method(features, contrast, groups, fold_features, standardise, split_description),
        features=None if fold_features.depends_on_labels else fold_features.get_features(-1),
    )


def compute_guard_frames(tr: float | None) -> int:
    """Return the default number of frames to exclude between the time segments of a single run."""
    return math.ceil(_GUARD_SECONDS / (tr or _DEFAULT_TR_SECONDS))


def compute_peaks_and_features(
    features: SphereFeatures, series: ImageSeries, groups: Array, runs: list[Segment], standardise: bool
) -> tuple[pd.DataFrame, Array]:
    """Select the peaks from the frames whose group is not EXCLUDED. Return them and the features of all frames."""
    maps = FoldMaps(series, groups, runs, is_single_run=False, standardise=standardise)
    fold_features = _compute_fold_features(features, maps, test_indices=[])
    return fold_features.peak_tables[-1], fold_features.get_features(-1)


def _validate_distinct_files(series: ImageSeries) -> None:
    paths = pd.Index([Path(filename).resolve() for image in series.images if (filename := image.get_filename())])
    if paths.has_duplicates:
        raise ValueError(
            f"{paths[paths.duplicated()][0]} is listed twice, so its frames would be in both training and test sets."
        )


def _validate_standardisable_runs(runs: list[Segment], groups: Array) -> None:
    for run in runs:
        if len(set(groups[run.frames])) == 1:
            raise ValueError(
                f"Run {run.name} contains only one condition, so standardising it would remove the effect. "
                "Check the runs, or use --no-standardise or standardise=False."
            )


def _compute_fold_features(features: SphereFeatures, maps: FoldMaps, test_indices: list[int]) -> _FoldFeatures:
    series = maps.series
    peak_search, brain_mask = create_peak_search(features, series, len(test_indices) + 1)
    t = np.empty(series.grid.voxel_count)
    sphere_key = ["region", "x", "y", "z"]  # Folds often select the same peak, whose sphere is averaged only once.
    with maps:
        for t_maps, chunk in maps.iter_t_maps(features.test, test_indices):
            peak_search.update_peaks(t_maps, chunk)
            t[chunk] = t_maps[-1]
        peak_tables = peak_search.build_peak_tables()
        all_peaks = pd.concat(peak_tables, ignore_index=True)
        averager = SphereAverager(all_peaks.drop_duplicates(sphere_key), features.radius, series.grid, brain_mask)
        sphere_means = maps.compute_sphere_means(averager)
    averager.warn_if_nonfinite()
    if regions_without_t := peak_tables[-1]["region"][peak_tables[-1]["t"].isna()].tolist():
        warnings.warn(
            f"There is no signal at the centre of {format_region_names(regions_without_t)}. "
            "Check that the coordinates are inside the brain.",
            stacklevel=3,
        )
    sphere_indices = all_peaks.groupby(sphere_key, sort=False).ngroup().to_numpy().reshape(len(peak_tables), -1)
    t_map = build_t_map_image(t, series, brain_mask)
    return _FoldFeatures(peak_tables, sphere_indices, sphere_means, t_map, bool(peak_search.is_searched.any()))


def _build_fold(X: Array, y: Array, is_included: Array, test_segment: Segment) -> Fold:
    is_held_out = np.zeros(len(X), bool)
    is_held_out[test_segment.frames] = True
    is_train, is_test = is_included & ~is_held_out, is_included & is_held_out
    return Fold(X[is_train], y[is_train], X[is_test], y[is_test])


def _concatenate_fold_peaks(
    peak_tables: list[pd.DataFrame], test_segments: list[Segment], test_names: list[str]
) -> pd.DataFrame:
    tables = []
    for fold_index, (peaks, segment, name) in enumerate(zip(peak_tables, test_segments, test_names, strict=True)):
        fold_columns = {
            "fold": fold_index,
            "held_out": name,
            "first_frame": segment.frames.start,
            "last_frame": segment.frames.stop - 1,
        }
        tables.append(peaks.assign(**fold_columns)[[*fold_columns, *peaks]])
    return pd.concat(tables, ignore_index=True)


def _describe_method(
    features: SphereFeatures,
    contrast: Contrast,
    groups: Array,
    fold_features: _FoldFeatures,
    standardise: bool,
    split_description: str,
) -> str:
    plus, minus = (f"{np.count_nonzero(groups == group)} frames of {name}" for group, name in enumerate(contrast))
    sphere_count, fold_count = len(fold_features.peak_tables[0]), len(fold_features.peak_tables) - 1
    sentences = [f"{plus} against {minus}, in {sphere_count} spheres of radius {features.radius:g} mm."]
    if standardise:
        sentences.append("Every voxel is standardised within its run.")
    sentences.append(f"{split_description}, in {fold_count} folds.")
    if fold_features.depends_on_labels:
        sentences.append(f"{features.test.capitalize()}'s t-test selects the peaks from each fold's training frames.")
    return " ".join(sentences)
