"""The files that `nbperc fmri` writes next to its report: the t-map, the peaks, and tables of features."""

import dataclasses
import gzip
import re
from pathlib import Path
from typing import Any

import nibabel
import numpy as np
import pandas as pd

from nbperc.data.datasets import Attachment, Dataset
from nbperc.errors import format_unknown_name
from nbperc.fmri.conditions import EXCLUDED
from nbperc.fmri.demo import DemoScan
from nbperc.fmri.design import Design
from nbperc.fmri.features import SphereFeatures
from nbperc.fmri.folds import SphereFolds, compute_peaks_and_features
from nbperc.fmri.images import ImageSeries
from nbperc.fmri.plots import draw_spheres
from nbperc.fmri.splits import Segment, find_run_segments
from nbperc.kernels.arrays import Array
from nbperc.tables import as_csv
from nbperc.utils.plotting import render_png

_INSPECTION_ONLY = "computed from all frames for inspection, and not used by any fold"


def build_study_dataset(
    folds: SphereFolds, design: Design, radius: float, extra_attachments: list[Attachment]
) -> Dataset:
    """Return `folds.dataset` with the report's note and attachments."""
    png = render_png(draw_spheres(folds.t_map, folds.peaks, radius, folds.contrast), dpi=110)
    t_map = _encode_nifti(folds.t_map, np.float32)
    depends_on_labels = folds.features is None
    provenance = _INSPECTION_ONLY if depends_on_labels else "at the specified coordinates"
    attachments = [
        Attachment("spheres.png", png, f"The t-map and the spheres, {provenance}."),
        Attachment("tmap.nii.gz", t_map, f"The t-map for {folds.contrast}, {_INSPECTION_ONLY}."),
        Attachment("peaks.csv", as_csv(folds.peaks), f"The centres of the spheres, {provenance}."),
    ]
    if depends_on_labels:
        attachments.append(Attachment("fold-peaks.csv", as_csv(folds.fold_peaks), "The peaks that each fold used."))
    note = f"{folds.method} {design.timing_note}"
    return dataclasses.replace(folds.dataset, notes=[note], attachments=attachments + extra_attachments)


def parse_training_frames(
    series: ImageSeries, design: Design, frame_ranges: str | None, run_ranges: str | None
) -> Array | None:
    """Return the mask of the frames selected by --peak-frames and --peak-runs, or None if neither is set."""
    if frame_ranges is None and run_ranges is None:
        return None
    is_training = np.zeros(series.frame_count, bool)
    runs = find_run_segments(series, design.runs)
    if frame_ranges is not None:
        for text in frame_ranges.split(","):
            is_training[_parse_frame_range(text, series.frame_count)] = True
    if run_ranges is not None:
        for text in run_ranges.split(","):
            is_training[_parse_run_range(text.strip(), runs)] = True
    groups = design.contrast.assign_groups(design.labels)
    design.contrast.validate_group_sizes(groups[is_training], " in --peak-frames and --peak-runs")
    if (groups[~is_training] == EXCLUDED).all():
        raise ValueError(
            "Peaks selected from all frames would leak their labels into any test of the features. "
            "Omit some frames of the contrast from --peak-frames and --peak-runs."
        )
    return is_training


def _parse_frame_range(text: str, frame_count: int) -> slice:
    """Parse a frame index, or an inclusive range such as "0-99"."""
    bounds = [int(bound) for bound in text.split("-")] if re.fullmatch(r"\s*\d+\s*(-\s*\d+\s*)?", text) else []
    if not bounds or not bounds[0] <= bounds[-1] < frame_count:
        raise ValueError(f"--peak-frames must be ranges such as 0-99,200-299 within 0-{frame_count - 1}; got {text!r}.")
    return slice(bounds[0], bounds[-1] + 1)


def _parse_run_range(text: str, runs: list[Segment]) -> slice:
    """Return the frames of a run, or of an inclusive range of runs such as "1-3"."""
    frames_by_run = {str(run.name): run.frames for run in runs}
    names = [text] if text in frames_by_run else text.split("-", 1)
    for name in names:
        if name not in frames_by_run:
            raise ValueError(format_unknown_name("run", name, frames_by_run))
    return slice(min(frames_by_run[name].start for name in names), max(frames_by_run[name].stop for name in names))


def export_fixed_features(folds: SphereFolds, series: ImageSeries, design: Design) -> list[Attachment]:
    """Return a table of all frames' features if the centres are fixed, and therefore independent of the labels."""
    if folds.features is None:
        return []
    table = _build_feature_table(folds.features, folds.peaks, series, design)
    return [Attachment("features.csv", as_csv(table), "The mean of each sphere in each frame.")]


def export_split_features(
    features: SphereFeatures, series: ImageSeries, design: Design, is_training: Array, standardise: bool
) -> list[Attachment]:
    """Select peaks from the frames in `is_training`, and return the feature tables and the peak table.

    The training frames go in a separate file, so that a later random split cannot put them in a test set.
    """
    groups = np.where(is_training, design.contrast.assign_groups(design.labels), EXCLUDED)
    runs = find_run_segments(series, design.runs)
    peaks, means = compute_peaks_and_features(features, series, groups, runs, standardise)
    table = _build_feature_table(means, peaks, series, design)
    return [
        Attachment("features.csv", as_csv(table[~is_training]), "Features of the frames not used to select the peaks."),
        Attachment(
            "features-training.csv",
            as_csv(table[is_training]),
            "Features of the frames used to select the peaks. Do not test on these.",
        ),
        Attachment("features-peaks.csv", as_csv(peaks), "The peaks used for both feature tables."),
    ]


def _build_feature_table(means: Array, peaks: pd.DataFrame, series: ImageSeries, design: Design) -> pd.DataFrame:
    runs = find_run_segments(series, design.runs)
    run_names = [run.name for run in runs for _ in range(run.frames.start, run.frames.stop)]
    table = pd.DataFrame(means, columns=[f"region {name}" for name in peaks["region"]])
    index_columns = pd.DataFrame({"frame": table.index, "run": run_names})
    return pd.concat([index_columns, table.assign(condition=design.labels)], axis=1)


def validate_existing_features(output_directory: Path, dataset: Dataset) -> None:
    """Raise FileExistsError if the study would replace or delete a feature table in `output_directory`.

    --peak-frames and --peak-runs do not affect the folds, so the study store would accept a change as a resumption.
    """
    new_contents = {attachment.name: attachment.content for attachment in dataset.attachments}
    for name in "features.csv", "features-training.csv":
        path = output_directory / name
        if path.is_file() and path.read_bytes() != new_contents.get(name):
            raise FileExistsError(f"{path} contains different features. Choose another --out, or use --force.")


def export_demo_inputs(demo: DemoScan) -> list[Attachment]:
    labels = pd.DataFrame({"label": demo.labels, "run": demo.runs})
    return [
        Attachment("demo-bold.nii.gz", _encode_nifti(demo.image, np.int16), "The synthetic scan."),
        Attachment("demo-labels.csv", as_csv(labels), "The labels and runs of the synthetic scan."),
        Attachment("demo-atlas.nii.gz", _encode_nifti(demo.atlas, np.uint8), "The atlas of the synthetic scan."),
    ]


def _encode_nifti(image: Any, dtype: type) -> bytes:
    """Return the image as the content of a .nii.gz file."""
    converted = nibabel.Nifti1Image(np.asarray(image.dataobj).astype(dtype), image.affine, image.header, dtype=dtype)
    return gzip.compress(converted.to_bytes(), compresslevel=1, mtime=0)
