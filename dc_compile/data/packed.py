"""Molecules packed as three sparse matrices over shared environments.

DeepChem's DMPNN never feeds its hidden state back. After k rounds, a bond's message is the sum of
the first messages of the bonds from which a walk of k steps leads to it, and a first message
depends on a bond's features alone. So the rounds collapse into counts of walks, taken once here.
Bonds with equal counts, and atoms with equal bonds, are one *environment* and are computed once.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dc_compile.data.graphs import BondGraphs
from dc_compile.data.hashing import FeatureTable, scramble, sum_runs
from dc_compile.data.sparse import SparseRows, distinct, lengths_of, owners_of, spans


class PackedGraphs(NamedTuple):
    atom_table: FeatureTable
    bond_table: FeatureTable
    # Bond environments by bond types. Column 2t marks a bond of type t itself, and column 2t + 1
    # counts the walks that reach it from bonds of type t.
    walks: SparseRows
    incoming: SparseRows  # atom environments by bond environments
    atom_types: np.ndarray  # of the atom environments
    members: SparseRows  # molecules by atom environments, weighted as the read-out weighs them
    global_features: np.ndarray
    # None where nothing is shared: under dropout, equal environments take different values.
    bond_keys: np.ndarray | None
    atom_keys: np.ndarray | None

    @property
    def nbytes(self) -> int:
        fields = [field if isinstance(field, tuple) else (field,) for field in self]
        return sum(array.nbytes for field in fields for array in field if array is not None)


def _environments(
    keys: np.ndarray | None, count: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
    """A sample of each environment, the environment of each item, and the environments' keys."""
    if keys is None:
        everyone = np.arange(count)
        return everyone, everyone, None
    samples, groups = distinct(keys)
    return samples, groups, keys[samples]


def _keys(graphs: BondGraphs, rounds: int) -> tuple[np.ndarray, np.ndarray]:
    messages = graphs.bond_table.keys[graphs.bond_types]
    for _ in range(rounds):
        messages = sum_runs(messages[graphs.feeding.bonds], graphs.feeding.offsets)
    bonds = scramble(messages + scramble(graphs.bond_table.keys, 3)[graphs.bond_types], 4)
    arriving = sum_runs(bonds[graphs.incoming.bonds], graphs.incoming.offsets)
    return bonds, arriving + graphs.atom_table.keys[graphs.atom_types]


def _count_walks(graphs: BondGraphs, ends: np.ndarray, rounds: int) -> SparseRows:
    own = np.arange(len(ends))
    rows, bonds, counts = own, ends, None
    for done in range(rounds):
        # Walks can only meet after going round a ring; joining them there bounds their number.
        if done >= 3:
            joined = SparseRows.summed(rows, bonds, (len(ends), len(graphs.bond_types)), counts)
            rows, bonds, counts = owners_of(joined.offsets), joined.columns, joined.weights
        positions, offsets = spans(graphs.feeding.offsets, bonds)
        branches = lengths_of(offsets)
        rows, bonds = rows.repeat(branches), graphs.feeding.bonds[positions]
        counts = None if counts is None else counts.repeat(branches)
    return SparseRows.summed(
        np.concatenate([own, rows]),
        np.concatenate([2 * graphs.bond_types[ends], 2 * graphs.bond_types[bonds] + 1]),
        (len(ends), 2 * len(graphs.bond_table.rows)),
        None if counts is None else np.concatenate([np.ones(len(ends), np.float32), counts]),
    )


def pack(
    graphs: BondGraphs,
    global_features: np.ndarray,
    *,
    rounds: int,
    divisor: float | None,
    share: bool,
) -> PackedGraphs:
    """The read-out sums a molecule's atoms and divides by `divisor`, or else by their number."""
    bond_keys, atom_keys = _keys(graphs, rounds) if share else (None, None)
    bonds, bond_groups, bond_keys = _environments(bond_keys, len(graphs.bond_types))
    atoms, atom_groups, atom_keys = _environments(atom_keys, len(graphs.atom_types))

    positions, offsets = spans(graphs.incoming.offsets, atoms)
    incoming = SparseRows(
        offsets,
        bond_groups[graphs.incoming.bonds[positions]].astype(np.int32),
        np.ones(len(positions), np.float32),
    )
    sizes = lengths_of(graphs.atom_offsets)
    members = SparseRows.summed(
        owners_of(graphs.atom_offsets), atom_groups, (len(sizes), len(atoms))
    )
    shares = members.weights / (
        sizes.repeat(lengths_of(members.offsets)) if divisor is None else divisor
    )
    return PackedGraphs(
        graphs.atom_table,
        graphs.bond_table,
        _count_walks(graphs, bonds, rounds),
        incoming,
        graphs.atom_types[atoms].astype(np.int32),
        members._replace(weights=shares.astype(np.float32)),
        global_features,
        bond_keys,
        atom_keys,
    )


def _by_part(values: np.ndarray, counts: Sequence[int]) -> list[np.ndarray]:
    return np.split(values, np.cumsum(counts[:-1], dtype=int))


def _merge_tables(tables: Sequence[FeatureTable]) -> tuple[FeatureTable, list[np.ndarray]]:
    table, places = FeatureTable.of(np.concatenate([table.rows for table in tables]))
    return table, _by_part(places, [len(table.rows) for table in tables])


def _merge_level(
    matrices: Sequence[SparseRows],
    new_columns: Sequence[np.ndarray],
    keys: Sequence[np.ndarray | None],
) -> tuple[SparseRows, np.ndarray, list[np.ndarray], np.ndarray | None]:
    whole = SparseRows.stacked(
        [matrix.renumbered(new) for matrix, new in zip(matrices, new_columns, strict=True)]
    )
    known = [part for part in keys if part is not None]
    kept, groups, merged = _environments(np.concatenate(known) if known else None, whole.height)
    return whole.take(kept), kept, _by_part(groups, [m.height for m in matrices]), merged


def merge(parts: Sequence[PackedGraphs]) -> PackedGraphs:
    """The parts' molecules in order, with environments shared across the parts."""
    if len(parts) == 1:
        return parts[0]
    atom_table, atom_types = _merge_tables([part.atom_table for part in parts])
    bond_table, bond_types = _merge_tables([part.bond_table for part in parts])
    walks, _, bonds, bond_keys = _merge_level(
        [part.walks for part in parts],
        [(2 * types[:, None] + [0, 1]).ravel() for types in bond_types],
        [part.bond_keys for part in parts],
    )
    incoming, kept, atoms, atom_keys = _merge_level(
        [part.incoming for part in parts], bonds, [part.atom_keys for part in parts]
    )
    types = [new[part.atom_types] for part, new in zip(parts, atom_types, strict=True)]
    members = [part.members.renumbered(new) for part, new in zip(parts, atoms, strict=True)]
    return PackedGraphs(
        atom_table,
        bond_table,
        walks,
        incoming,
        np.concatenate(types)[kept].astype(np.int32),
        SparseRows.stacked(members),
        np.concatenate([part.global_features for part in parts]),
        bond_keys,
        atom_keys,
    )
