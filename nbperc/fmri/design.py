"""The experimental design: a label and a run for each frame, from label files or BIDS event files."""

import itertools
import re
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from nbperc.fmri import text_files
from nbperc.fmri.bids import find_inherited_files
from nbperc.fmri.conditions import Contrast, resolve_contrast, validate_value_count
from nbperc.fmri.images import ImageSeries, get_image_stem
from nbperc.fmri.splits import find_run_segments
from nbperc.fmri.timing import MAX_TR_SECONDS, MIN_TR_SECONDS, compute_event_mask, read_repetition_time, shift_labels
from nbperc.kernels.arrays import Array
from nbperc.tables.names import normalise_name
from nbperc.tables.sheet import Sheet
from nbperc.utils.options import Option

_DEFAULT_EVENT_DELAY_SECONDS = 5.0  # The approximate time to peak of the haemodynamic response.
_REST_LABEL = "rest"
# A scan that was stopped early misses some events. A larger fraction indicates wrong time units.
_MAX_LATE_EVENT_FRACTION = 1 / 3
_BIDS_ENTITY_PATTERN = re.compile(r"(?:^|_)(sub|ses|task|acq|dir|run)-0*([^_.]+)")


@dataclass(frozen=True)
class Design:
    """Per-frame labels and run names. If `runs` is None, each image is a run.

    `timing_note` is a sentence for the report that states the delay applied to the labels.
    """

    labels: Array
    runs: Array | None
    contrast: Contrast
    timing_note: str


@dataclass(frozen=True)
class DesignReader:
    """Builds a `Design` from the label or event files in `paths`. `delay` and `tr` are in seconds."""

    paths: Sequence[Path]
    runs_path: Path | None = None
    condition_column: str | None = None
    contrast: str | None = None
    delay: float | None = None
    tr: float | None = None

    def read_design(self, series: ImageSeries) -> Design:
        """Read `paths`, or if it is empty the BIDS event file next to each image."""
        Option(None, least=0, most=60, value_type=float | None).validate("--delay", self.delay)
        tr_option = Option(None, least=MIN_TR_SECONDS, most=MAX_TR_SECONDS, value_type=float | None)
        tr_option.validate("--tr, in seconds,", self.tr)
        paths = self.paths or [_find_bids_events(image_name) for image_name in series.image_names]
        if len(paths) not in (1, len(series.images)):
            raise ValueError(
                f"Got {len(paths)} label or event files for {series}. Expected one per image, or one for all images."
            )
        for path, image_name in zip(paths, series.image_names, strict=False):
            _validate_bids_entities(path, image_name)
        sheets = [text_files.read_design_file(path) for path in paths]
        if any(map(text_files.is_event_table, sheets)) or self.condition_column:
            return self._build_from_events(series, paths, sheets)
        labels_and_runs = [text_files.extract_labels_and_runs(sheet) for sheet in sheets]
        if len(paths) == 1:
            lengths, image_names = [series.frame_count], [str(series)]
        else:
            lengths, image_names = series.image_lengths, series.image_names
        for path, (labels, _), length, image_name in zip(paths, labels_and_runs, lengths, image_names, strict=True):
            validate_value_count(len(labels), f"labels in {path}", length, image_name)
        runs = labels_and_runs[0][1] if len(paths) == 1 else _concatenate_runs(labels_and_runs)
        return self.build_from_labels(series, np.concatenate([labels for labels, _ in labels_and_runs]), runs)

    def build_from_labels(self, series: ImageSeries, labels: Array, runs: Array | None) -> Design:
        """Apply `delay` to per-frame labels. The file at `runs_path`, if any, overrides `runs`."""
        if self.runs_path:
            runs = text_files.read_runs(self.runs_path)
        labels = labels.astype(object)
        contrast = self._resolve_contrast(set(labels))
        if not self.delay:
            return Design(labels, runs, contrast, "No haemodynamic delay is applied to the labels.")
        run_segments = find_run_segments(series, runs)
        frame_trs = np.repeat(self._read_repetition_times(series), series.image_lengths)
        labels = np.concatenate(
            [shift_labels(labels[run.frames], self.delay / frame_trs[run.frames.start]) for run in run_segments]
        )
        timing_note = (
            f"Labels are shifted by a haemodynamic delay of {self.delay:g} s, "
            f"rounded to the nearest frame ({_format_repetition_times(frame_trs)})."
        )
        return Design(labels, runs, contrast, timing_note)

    def _build_from_events(self, series: ImageSeries, paths: Sequence[Path], sheets: list[Sheet]) -> Design:
        if max(series.image_lengths) == 1:
            raise ValueError("Event files need one 4-D image per run. Concatenate the 3-D images, or use --labels.")
        delay = _DEFAULT_EVENT_DELAY_SECONDS if self.delay is None else self.delay
        trs = self._read_repetition_times(series)
        event_tables = [text_files.extract_events(sheet, self.condition_column) for sheet in sheets]
        conditions = {condition for events in event_tables for condition in events["condition"]}
        # Frames outside all events are labelled "rest", unless an event has that name.
        default_label = None if _REST_LABEL in conditions else _REST_LABEL
        if self.contrast or len(conditions) == 1:
            conditions.add(_REST_LABEL)
        contrast = self._resolve_contrast(conditions)
        labels_by_image = []
        for index, (name, length, tr) in enumerate(zip(series.image_names, series.image_lengths, trs, strict=True)):
            events, path = event_tables[index % len(paths)], paths[index % len(paths)]
            _validate_onsets(events, length * tr, f"{name} ({length} frames of {tr:g} s)", path)
            masks = {
                str(condition): compute_event_mask(condition_events, length, tr, delay)
                for condition, condition_events in events.groupby("condition")
            }
            labels_by_image.append(_merge_event_masks(masks, length, contrast, default_label, name))
        labels = np.concatenate(labels_by_image)
        contrast.validate_group_sizes(contrast.assign_groups(labels), " within the scans")
        runs = text_files.read_runs(self.runs_path) if self.runs_path else None
        timing_note = f"Events are shifted by a haemodynamic delay of {delay:g} s ({_format_repetition_times(trs)})."
        return Design(labels, runs, contrast, timing_note)

    def _resolve_contrast(self, conditions: set) -> Contrast:
        """Resolve the contrast, and reject near-duplicate labels: misspelt frames would be silently excluded."""
        contrast = resolve_contrast(conditions, self.contrast)
        for name, other_name in itertools.product(contrast, conditions - {None, *contrast}):
            if normalise_name(name) == normalise_name(other_name):
                raise ValueError(
                    f"The labels {name!r} and {other_name!r} are nearly identical. "
                    "Use one spelling for one condition, or distinct names for two."
                )
        return contrast

    def _read_repetition_times(self, series: ImageSeries) -> Array:
        trs = [self.tr or read_repetition_time(image) for image in series.images]
        if None in trs:
            image_name = series.image_names[trs.index(None)]
            raise ValueError(f"{image_name} has no valid repetition time. Specify it in seconds with --tr.")
        return np.array(trs)


def _format_repetition_times(trs: Array) -> str:
    return "TR = " + " or ".join(f"{tr:g}" for tr in np.unique(trs)) + " s"


def _find_bids_events(image_name: str) -> Path:
    """Return the image's events.tsv, its own or inherited. The name lacks the entities that preprocessing adds."""
    run_stem = re.sub(r"_(space|cohort|res|desc|echo|part)-[^_]+|_bold$", "", get_image_stem(image_name))
    path = Path(image_name).with_name(f"{run_stem}_events.tsv")
    for candidate in path, *find_inherited_files(image_name, "events.tsv"):
        if candidate.is_file():
            return candidate
    raise ValueError(
        f"Specify the conditions with --labels or --events. There is no {path.name} next to {image_name}, "
        "and no events.tsv in a parent directory applies to it."
    )


def _validate_bids_entities(path: Path, image_name: str) -> None:
    file_entities = dict(_BIDS_ENTITY_PATTERN.findall(path.name))
    image_entities = dict(_BIDS_ENTITY_PATTERN.findall(Path(image_name).name))
    if any(file_entities[key] != image_entities[key] for key in file_entities.keys() & image_entities.keys()):
        raise ValueError(
            f"The BIDS entities of {path} do not match those of {image_name}. "
            "List the label or event files in the same order as the images."
        )


def _concatenate_runs(labels_and_runs: list[tuple[Array, Array | None]]) -> Array | None:
    """Prefix each run name with its file's number, because each file may restart its run numbering."""
    if all(runs is None for _, runs in labels_and_runs):
        return None
    runs_by_file = (
        [str(number)] * len(labels) if runs is None else [run and f"{number}/{run}" for run in runs]
        for number, (labels, runs) in enumerate(labels_and_runs, 1)
    )
    return np.array(list(itertools.chain.from_iterable(runs_by_file)), object)


def _validate_onsets(events: pd.DataFrame, scan_seconds: float, image_description: str, path: Path) -> None:
    if late_count := int((events["onset"] >= scan_seconds).sum()):
        message = f"{late_count} of the {len(events)} events in {path} start after the end of {image_description}."
        if late_count > max(1, _MAX_LATE_EVENT_FRACTION * len(events)):
            raise ValueError(f"{message} Onsets must be in seconds from the start of the image. Check them and --tr.")
        warnings.warn(message, stacklevel=2)


def _merge_event_masks(
    masks: dict[str, Array], frame_count: int, contrast: Contrast, default_label: str | None, image_name: str
) -> Array:
    """Return a label per frame from a mask per condition.

    Where events overlap, the contrast's conditions take precedence over others, such as a button press.
    """
    labels = np.full(frame_count, default_label, object)
    for condition in sorted(masks, key=lambda condition: condition in contrast):
        labels[masks[condition]] = condition
    if set(contrast) <= masks.keys() and (overlap := masks[contrast.plus] & masks[contrast.minus]).any():
        warnings.warn(
            f"Excluded the frames of {image_name} that are in both conditions: {overlap.sum()}.", stacklevel=2
        )
        labels[overlap] = None
    return labels
