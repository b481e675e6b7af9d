"""Sparse rows, and the few operations on them that packing needs.

SciPy offers the same operations, but its checks cost more per call than packing a molecule does.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np


def offsets_of(counts: np.ndarray) -> np.ndarray:
    """Where each run starts, given the runs' lengths, with the total as last element."""
    offsets = np.zeros(len(counts) + 1, np.int64)
    counts.cumsum(out=offsets[1:])
    return offsets


def offsets_by_length(arrays: Sequence[np.ndarray]) -> np.ndarray:
    return offsets_of(np.fromiter(map(len, arrays), np.int64, len(arrays)))


def lengths_of(offsets: np.ndarray) -> np.ndarray:
    return offsets[1:] - offsets[:-1]


def owners_of(offsets: np.ndarray) -> np.ndarray:
    """For each element, the number of the run that holds it."""
    return np.arange(len(offsets) - 1).repeat(lengths_of(offsets))


def spans(offsets: np.ndarray, runs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The positions of the chosen runs' elements, end to end, and the offsets that delimit them."""
    starts = offsets[runs]
    counts = offsets[1:][runs] - starts
    chosen = offsets_of(counts)
    return (starts - chosen[:-1]).repeat(counts) + np.arange(chosen[-1]), chosen


def stable_sort(keys: np.ndarray, bound: int) -> tuple[np.ndarray, np.ndarray]:
    """Sort integers in `range(bound)`. Returns the sorted keys and where each came from."""
    shift = len(keys).bit_length()
    bits = int(bound).bit_length() + shift
    if bits > 63:
        order = keys.argsort(kind="stable")
        return keys[order], order
    # NumPy sorts values several times faster than it argsorts, so carry the position in low bits.
    dtype = np.int32 if bits <= 31 else np.int64
    tagged: np.ndarray = keys.astype(dtype)
    tagged <<= shift
    tagged |= np.arange(len(keys), dtype=dtype)
    tagged.sort()
    return tagged >> shift, (tagged & ((1 << shift) - 1)).astype(np.int64, copy=False)


def run_starts(ordered: np.ndarray) -> np.ndarray:
    """True where a sorted array takes a new value."""
    starts = np.empty(len(ordered), bool)
    starts[:1] = True
    np.not_equal(ordered[1:], ordered[:-1], out=starts[1:])
    return starts


def distinct(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """One position for each group of equal 64-bit keys, and for each key the number of its group.

    Unequal keys never share a group. Very rarely, equal keys make two.
    """
    keys = keys.view(np.uint64)
    # As in `stable_sort`. The product moves what distinguishes the keys into the bits that stay.
    positions = np.uint64((1 << len(keys).bit_length()) - 1)
    tagged = keys ^ (keys >> np.uint64(32))
    tagged *= np.uint64(0x9E3779B97F4A7C15)
    tagged &= ~positions
    tagged |= np.arange(len(keys), dtype=np.uint64)
    tagged.sort()
    order = (tagged & positions).view(np.int64)
    starts = run_starts(keys[order])
    groups = np.empty(len(keys), np.int64)
    groups[order] = starts.cumsum() - 1
    return order[starts], groups


class SparseRows(NamedTuple):
    """A matrix in compressed sparse row form."""

    offsets: np.ndarray
    columns: np.ndarray
    weights: np.ndarray

    @classmethod
    def summed(
        cls,
        rows: np.ndarray,
        columns: np.ndarray,
        shape: tuple[int, int],
        weights: np.ndarray | None = None,
    ) -> SparseRows:
        """From entries in any order, adding up repeats. An entry weighs 1 by default."""
        shift = int(shape[1]).bit_length()
        keys, order = stable_sort((rows << shift) | columns, shape[0] << shift)
        firsts = run_starts(keys).nonzero()[0]
        if weights is None:
            sums = lengths_of(np.append(firsts, len(keys)))
        else:
            sums = np.add.reduceat(weights[order], firsts)
        keys = keys[firsts]
        offsets = offsets_of(np.bincount(keys >> shift, minlength=shape[0]))
        return cls(offsets, (keys & ((1 << shift) - 1)).astype(np.int32), sums.astype(np.float32))

    @classmethod
    def stacked(cls, parts: Sequence[SparseRows]) -> SparseRows:
        return cls(
            offsets_of(np.concatenate([lengths_of(part.offsets) for part in parts])),
            np.concatenate([part.columns for part in parts]),
            np.concatenate([part.weights for part in parts]),
        )

    @property
    def height(self) -> int:
        return len(self.offsets) - 1

    def take(self, rows: np.ndarray) -> SparseRows:
        positions, offsets = spans(self.offsets, rows)
        return SparseRows(offsets, self.columns[positions], self.weights[positions])

    def renumbered(self, new_columns: np.ndarray) -> SparseRows:
        return self._replace(columns=new_columns[self.columns].astype(np.int32))
