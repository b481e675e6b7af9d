"""One input of a run of batches, stored end to end."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np


class Column(NamedTuple):
    values: np.ndarray  # int32 or float32
    bounds: np.ndarray  # batch i is values[bounds[i]:bounds[i + 1]]
    axis: str  # columns on one axis are equally long in every batch
    delimits: bool = False  # offsets: one longer than the axis, and padded with the last value

    @property
    def lengths(self) -> np.ndarray:
        """The length of the axis in each batch."""
        return self.bounds[1:] - self.bounds[:-1] - self.delimits
