"""64-bit keys that tell equal feature rows and equal neighbourhoods apart from the rest."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from dc_compile.data.sparse import distinct, lengths_of, offsets_by_length
from dc_compile.errors import BadRow

# Beside a larger feature, a difference in a small one could be lost in the projection's rounding.
_LARGEST_PROJECTION = 1e4


def scramble(keys: np.ndarray, salt: int) -> np.ndarray:
    """Unrelated keys for related ones, so that sums of keys can stand for multisets."""
    keys = keys + np.uint64(salt)
    for multiplier in (0xBF58476D1CE4E5B9, 0x94D049BB133111EB):
        keys ^= keys >> np.uint64(31)
        keys *= np.uint64(multiplier)
    keys ^= keys >> np.uint64(31)
    return keys


def sum_runs(keys: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """The sum of each run of keys, modulo 2**64."""
    totals = np.zeros(len(keys) + 1, np.uint64)
    keys.cumsum(out=totals[1:])
    return lengths_of(totals[offsets])


@lru_cache(maxsize=16)
def _multipliers(width: int) -> tuple[np.ndarray, np.ndarray]:
    integers = scramble(np.arange(width, dtype=np.uint64), 1) | np.uint64(1)
    return integers, 1 + integers / 2.0**64


def row_keys(rows: np.ndarray) -> np.ndarray:
    """A key for each float32 row that depends on its bits alone."""
    words = rows.view(np.uint32).astype(np.uint64)
    # Round floats such as 1.0 have their low bits clear, which would waste most of the product.
    words ^= words >> np.uint64(16)
    return scramble(words @ _multipliers(rows.shape[1])[0], 2)


class FeatureTable(NamedTuple):
    """Distinct float32 feature rows, with their keys."""

    rows: np.ndarray
    keys: np.ndarray

    @classmethod
    def of(cls, rows: np.ndarray) -> tuple[FeatureTable, np.ndarray]:
        """The table, and the place in it of each of the given rows."""
        rows = np.ascontiguousarray(rows, np.float32)
        keys = row_keys(rows)
        kept, places = distinct(keys)
        return cls(rows[kept], keys[kept]), places


def tabulate(blocks: Sequence[np.ndarray], width: int) -> tuple[FeatureTable, np.ndarray]:
    """`FeatureTable.of` for rows that lie in one array per molecule, without copying them all.

    A float64 projection groups the rows in one read. Its rounding may split a group, which the
    exact keys then join again.
    """
    direction = _multipliers(width)[1]
    projections = np.concatenate([block.dot(direction) for block in blocks])
    offsets = offsets_by_length(blocks)
    samples, groups = distinct(projections)
    values = projections[samples]
    if not np.isfinite(values).all():
        first = np.isfinite(projections).argmin()
        raise BadRow(
            int(offsets.searchsorted(first, "right")) - 1,
            "has a NaN or infinite feature. Remove the row or mend its features.",
        )
    if np.abs(values).max(initial=0) > _LARGEST_PROJECTION:
        return FeatureTable.of(np.concatenate(blocks))
    owners = offsets.searchsorted(samples, "right") - 1
    within = samples - offsets[owners]
    rows = [blocks[b][row] for b, row in zip(owners.tolist(), within.tolist(), strict=True)]
    table, places = FeatureTable.of(np.array(rows, np.float32).reshape(len(rows), width))
    return table, places[groups]
