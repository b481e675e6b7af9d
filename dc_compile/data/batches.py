"""Cut packed graphs into batches, many batches in one pass."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from dc_compile.data.columns import Column
from dc_compile.data.packed import PackedGraphs
from dc_compile.data.sparse import (
    SparseRows,
    offsets_of,
    owners_of,
    run_starts,
    stable_sort,
)


class _Level(NamedTuple):
    """One matrix of every batch, its columns narrowed to those that the batch uses."""

    matrix: list[Column]
    transpose: list[Column]
    used: np.ndarray  # the columns' former numbers, batch after batch
    bounds: np.ndarray  # of the batches in `used`


def _local_offsets(offsets: np.ndarray, bounds: np.ndarray, axis: str) -> Column:
    """Each batch's own offsets, from 0 to its number of entries."""
    wider = bounds + np.arange(len(bounds))
    batches = owners_of(wider)
    local = offsets[np.arange(wider[-1]) - batches] - offsets[bounds][batches]
    return Column(local.astype(np.int32), wider, axis, delimits=True)


def _narrow(
    matrix: SparseRows, bounds: np.ndarray, width: int, axes: tuple[str, str, str], paired: int = 0
) -> _Level:
    """With `paired`, columns 2i and 2i + 1 stay together as one item of `used`."""
    row_axis, entry_axis, column_axis = axes
    entry_bounds = matrix.offsets[bounds]
    batches = owners_of(entry_bounds)
    shift = width.bit_length() + paired
    # One sort serves twice: it finds the columns in use, and it is the transpose.
    keys, order = stable_sort((batches << shift) | matrix.columns, len(bounds) << shift)
    items = keys >> paired
    starts = run_starts(items)
    counted = offsets_of(starts)
    used_bounds = counted[entry_bounds]
    places = counted[1:] - 1
    if paired:
        places = 2 * places + (keys & 1)
    column_bounds = used_bounds << paired

    columns = np.empty(len(order), np.int32)
    columns[order] = places - column_bounds[batches]
    rows = (owners_of(matrix.offsets)[order] - bounds[batches]).astype(np.int32)
    transposed = offsets_of(np.bincount(places, minlength=column_bounds[-1]))
    return _Level(
        [
            _local_offsets(matrix.offsets, bounds, row_axis),
            Column(columns, entry_bounds, entry_axis),
            Column(matrix.weights, entry_bounds, entry_axis),
        ],
        [
            _local_offsets(transposed, column_bounds, column_axis),
            Column(rows, entry_bounds, entry_axis),
            Column(matrix.weights[order], entry_bounds, entry_axis),
        ],
        items[starts] & ((1 << (shift - paired)) - 1),
        used_bounds,
    )


def training_batches(packed: PackedGraphs, rows: np.ndarray, bounds: np.ndarray) -> list[Column]:
    """The inputs of `kernels.dmpnn`, with transposes, for `rows` cut at `bounds`."""
    atoms = _narrow(
        packed.members.take(rows), bounds, packed.incoming.height, ("molecules", "members", "atoms")
    )
    bonds = _narrow(
        packed.incoming.take(atoms.used),
        atoms.bounds,
        packed.walks.height,
        ("atoms", "incoming", "bonds"),
    )
    bond_types = _narrow(
        packed.walks.take(bonds.used),
        bonds.bounds,
        len(packed.bond_table.rows),
        ("bonds", "walks", "bond_type_pairs"),
        paired=1,
    )
    count = len(atoms.used)
    atom_types = _narrow(
        SparseRows(np.arange(count + 1), packed.atom_types[atoms.used], np.ones(count, np.float32)),
        atoms.bounds,
        len(packed.atom_table.rows),
        ("atoms", "atoms", "atom_types"),
    )
    return [
        Column(packed.bond_table.rows[bond_types.used], bond_types.bounds, "bond_types"),
        Column(packed.atom_table.rows[atom_types.used], atom_types.bounds, "atom_types"),
        atom_types.matrix[1],
        Column(packed.global_features[rows], bounds, "molecules"),
        *bond_types.matrix,
        *bonds.matrix,
        *atoms.matrix,
        *bond_types.transpose,
        *bonds.transpose,
        *atoms.transpose,
        *atom_types.transpose,
    ]


def whole_batch(packed: PackedGraphs) -> list[Column]:
    """All the molecules as one batch, for prediction: nothing to narrow, nothing to transpose."""

    def whole(values: np.ndarray, axis: str, delimits: bool = False) -> Column:
        return Column(values, np.array([0, len(values)]), axis, delimits)

    def matrix(rows: SparseRows, row_axis: str, entry_axis: str) -> list[Column]:
        return [
            whole(rows.offsets.astype(np.int32), row_axis, delimits=True),
            whole(rows.columns, entry_axis),
            whole(rows.weights, entry_axis),
        ]

    return [
        whole(packed.bond_table.rows, "bond_types"),
        whole(packed.atom_table.rows, "atom_types"),
        whole(packed.atom_types, "atoms"),
        whole(packed.global_features, "molecules"),
        *matrix(packed.walks, "bonds", "walks"),
        *matrix(packed.incoming, "atoms", "incoming"),
        *matrix(packed.members, "molecules", "members"),
    ]


def room(capacity: int, molecules: int) -> dict[str, int]:
    """The length of each axis in a bucket for `capacity` atoms, in proportions typical of drugs."""
    bond_types = min(2 * capacity, 64 + capacity // 16)
    return {
        "molecules": molecules,
        "members": 2 * capacity,
        "atoms": capacity,
        "incoming": 3 * capacity,
        "bonds": 2 * capacity,
        "walks": 12 * capacity,
        "bond_types": bond_types,
        "bond_type_pairs": 2 * bond_types,
        "atom_types": bond_types // 2,
    }
