"""The named values that a solver logs during an iteration, and the diversity of a population."""

import math
import sys

import numpy as np

from nbperc.jit.compiler import njit
from nbperc.jit.struct import Struct
from nbperc.jit.text import get_code_point
from nbperc.kernels.arrays import Array

MAX_SERIES = 16
DIVERSITY = "diversity"
_MAX_NAME_LENGTH = 40
_DIVERSITY_CODE_POINTS = np.array(list(map(ord, DIVERSITY)))
_NEVER = sys.maxsize


class SeriesLog(Struct):
    """Each series' name, as code points padded with zeros, and its value in the current iteration or else NaN."""

    count: int
    next_diversity_iteration: int

    def __init__(self) -> None:
        names = np.zeros((MAX_SERIES, _MAX_NAME_LENGTH + 1), np.uint32)
        super().__init__(count=0, next_diversity_iteration=_NEVER, names=names, values=np.full(MAX_SERIES, np.nan))

    def track_diversity(self) -> None:
        """Make the diversity the first series."""
        self.names[0, : len(DIVERSITY)] = _DIVERSITY_CODE_POINTS
        self.count, self.next_diversity_iteration = 1, 0

    @njit
    def observe_population(self, members: Array, iteration: int) -> None:
        """Record the diversity of `members`, at geometrically spaced iterations."""
        if iteration < self.next_diversity_iteration or len(members) < 2:
            return
        self.next_diversity_iteration = iteration + 1 + iteration // 4
        self.values[0] = _compute_diversity(members)

    def get_names(self) -> list[str]:
        return self.names[: self.count].view(f"U{self.names.shape[1]}").ravel().tolist()

    @njit
    def set_value(self, name: str, value: float) -> None:
        length = len(name)
        if not 0 < length <= _MAX_NAME_LENGTH:
            raise ValueError("the name of a series must have between 1 and 40 characters")
        for index in range(self.count):
            is_match = self.names[index, length] == 0
            for i in range(length):
                is_match &= self.names[index, i] == get_code_point(name, i)
            if is_match:
                self.values[index] = value
                if index == 0:  # The solver's own measure of diversity replaces the automatic one.
                    self.next_diversity_iteration = _NEVER
                return
        if self.count == MAX_SERIES:
            raise ValueError("a solver can record at most 16 series")
        for i in range(length):
            self.names[self.count, i] = get_code_point(name, i)
        self.values[self.count] = value
        self.count += 1


@njit
def _compute_diversity(members: Array) -> float:
    """Return the root mean square distance of the members from their centroid."""
    squared_distance_sum = 0.0
    for j in range(members.shape[1]):
        total = squared_total = 0.0
        for i in range(len(members)):
            offset = members[i, j] - members[0, j]
            total += offset
            squared_total += offset * offset
        squared_distance_sum += squared_total - total * total / len(members)
    return math.sqrt(max(0.0, squared_distance_sum) / len(members))
