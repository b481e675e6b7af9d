"""Padding, for compilers that need few shapes. Padding is zero and has weight zero."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from dc_compile.data.columns import Column
from dc_compile.data.sparse import lengths_of, offsets_of

Room = Mapping[str, int]  # the length of each axis
_ALIGNMENT = 16  # elements


class Slot(NamedTuple):
    """Where one input lies in a bucketed batch's two buffers: 0 for int32, 1 for float32."""

    buffer: int
    start: int
    shape: tuple[int, ...]


Layout = tuple[Slot, ...]


def padded(column: Column, lengths: np.ndarray) -> Column:
    """The column with each batch's axis lengthened to the given length."""
    bounds = offsets_of(lengths + column.delimits)
    if bounds[-1] == column.bounds[-1]:
        return column
    if column.delimits:
        values = column.values[column.bounds[1:] - 1].repeat(lengths_of(bounds))
    else:
        values = np.zeros((bounds[-1], *column.values.shape[1:]), column.values.dtype)
    shifts = (bounds - column.bounds)[:-1].repeat(lengths_of(column.bounds))
    values[np.arange(len(shifts)) + shifts] = column.values
    return column._replace(values=values, bounds=bounds)


def blank(columns: Sequence[Column], room: Room) -> list[np.ndarray]:
    """One batch that is all padding."""
    return [
        np.zeros((room[c.axis] + c.delimits, *c.values.shape[1:]), c.values.dtype) for c in columns
    ]


def capacities(
    columns: Sequence[Column], room: Callable[[int], Room], smallest: int, growth: int
) -> np.ndarray:
    """A bucket for each batch. All but the outliers share one, since each costs a compilation."""
    lengths = {column.axis: column.lengths for column in columns}
    chosen = np.full(len(columns[0].bounds) - 1, smallest)
    capacity = smallest
    while True:
        limits = room(capacity)
        too_large = np.any([lengths[axis] > limits[axis] for axis in lengths], axis=0)
        if not too_large.any():
            return np.maximum(chosen, np.quantile(chosen, 0.9, method="nearest"))
        capacity *= growth
        chosen[too_large] = capacity


def layout_for(columns: Sequence[Column], room: Room) -> tuple[Layout, list[int]]:
    """A slot for each column, and the lengths of the two buffers."""
    slots, ends = [], [0, 0]
    for column in columns:
        buffer = int(column.values.dtype == np.float32)
        shape = (room[column.axis] + column.delimits, *column.values.shape[1:])
        slots.append(Slot(buffer, ends[buffer], shape))
        ends[buffer] += math.ceil(math.prod(shape) / _ALIGNMENT) * _ALIGNMENT
    return tuple(slots), ends
