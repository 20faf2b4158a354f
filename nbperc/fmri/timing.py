"""Conversion from seconds to frames: the repetition time (TR), the haemodynamic delay, and event intervals."""

import json
import math
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from nbperc.fmri.bids import find_inherited_files
from nbperc.fmri.grid import get_units
from nbperc.fmri.images import get_image_stem
from nbperc.kernels.arrays import Array
from nbperc.tables.formats.text import read_text

MIN_TR_SECONDS, MAX_TR_SECONDS = 0.01, 30.0
_SECONDS_PER_UNIT = {"sec": 1.0, "unknown": 1.0, "msec": 1e-3, "usec": 1e-6}
# In frames. Rounding of a single-precision TR must not move a frame across an event boundary.
_BOUNDARY_TOLERANCE = 1e-3


def read_repetition_time(image: Any) -> float | None:
    """Return the TR in seconds from the BIDS sidecars, else from the header. Return None if it is unset or invalid."""
    filename = image.get_filename()
    for sidecar in _find_sidecars(filename) if filename else ():
        try:
            seconds = json.loads(read_text(sidecar)).get("RepetitionTime")
            if seconds is not None:
                return _discard_out_of_range(float(seconds))
        except (ValueError, AttributeError, TypeError) as error:
            raise ValueError(f"Cannot read RepetitionTime from {sidecar}: {error}") from error
    time_step = (*image.header.get_zooms(), 0, 0, 0)[3]
    _, time_unit = get_units(image)
    if time_unit == "unknown" and time_step == 1:  # The header's default values.
        return None
    return _discard_out_of_range(float(f"{time_step:.7g}") * _SECONDS_PER_UNIT.get(time_unit, 0))


def _find_sidecars(image_name: str) -> list[Path]:
    """Return the image's own JSON sidecar and those that it inherits, in order of precedence."""
    own_sidecar = Path(image_name).with_name(f"{get_image_stem(image_name)}.json")
    return [path for path in (own_sidecar, *find_inherited_files(image_name, "bold.json")) if path.is_file()]


def _discard_out_of_range(tr: float) -> float | None:
    return tr if MIN_TR_SECONDS <= tr <= MAX_TR_SECONDS else None


def shift_labels(labels: Array, delay_frames: float) -> Array:
    """Delay one run's labels by `delay_frames`, rounded to the nearest integer. Pad the start with None."""
    padding = np.full(min(math.floor(delay_frames + 0.5), len(labels)), None)
    return np.concatenate([padding, labels])[: len(labels)]


def compute_event_mask(events: pd.DataFrame, frame_count: int, tr: float, delay: float) -> Array:
    """Return a mask of the frames that start during an event, with the events delayed by `delay` seconds.

    An event during which no frame starts selects the frame nearest to its midpoint.
    """
    mask = np.zeros(frame_count, bool)
    for onset, duration in zip((events["onset"] + delay) / tr, events["duration"] / tr, strict=True):
        start = math.ceil(onset - _BOUNDARY_TOLERANCE)
        stop = math.ceil(onset + duration - _BOUNDARY_TOLERANCE)
        if start == stop:
            start = math.floor(onset + duration / 2 + 0.5)
            stop = start + 1
        mask[max(start, 0) : max(stop, 0)] = True
    return mask
