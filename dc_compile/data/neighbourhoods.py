"""A batch of graphs for message passing, in which equal neighbourhoods are computed once.

After k rounds, an atom's state depends only on what lies within k bonds of it. Level k has one
row for each distinct such neighbourhood, and says which rows of level k - 1 it is made of.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from dc_compile.data.graphs import joined_edges
from dc_compile.data.hashing import FeatureTable, scramble, sum_runs, tabulate
from dc_compile.data.sparse import (
    distinct,
    offsets_by_length,
    offsets_of,
    owners_of,
    spans,
    stable_sort,
)
from dc_compile.errors import BadRow, Unsupported

Array = Any  # NumPy's here, and a tensor once the runtime has sent it to the device


class Level(NamedTuple):
    own: Array  # for each row, the atom's own row one level down
    sources: Array  # for each edge, the row one level down that it leaves
    targets: Array  # and the row of this level that it reaches
    bonds: Array  # and its row of bond features


class Neighbourhoods(NamedTuple):
    atom_rows: Array  # the features of level 0
    bond_rows: Array
    levels: tuple[Level, ...]
    atoms: Array  # for each atom, its row in the last level
    molecules: Array  # and its molecule
    starts: Array  # for each molecule, its first atom


def _bond_table(
    features: Sequence[np.ndarray] | None, edges: int
) -> tuple[FeatureTable, np.ndarray]:
    """The last row is blank, as the features of a self-loop are."""
    if features is None:
        table = FeatureTable(np.zeros((1, 0), np.float32), np.zeros(1, np.uint64))
        return table, np.zeros(edges, np.int64)
    table, types = tabulate(features, features[0].shape[1])
    rows = np.vstack([table.rows, np.zeros((1, table.rows.shape[1]), np.float32)])
    return FeatureTable(rows, np.append(table.keys, np.uint64(0))), types


def pack(
    atom_features: Sequence[np.ndarray],
    bond_features: Sequence[np.ndarray] | None,
    edges: Sequence[np.ndarray],
    *,
    rounds: int,
    self_loops: bool,
    share: bool,
    lone_atoms: bool = True,
) -> Neighbourhoods:
    """From one array of each kind per molecule. Without `share`, each atom has a row of its own."""
    atom_table, classes = tabulate(atom_features, atom_features[0].shape[1])
    atom_offsets = offsets_by_length(atom_features)
    molecules, everyone = owners_of(atom_offsets), np.arange(len(classes))
    if not np.diff(atom_offsets).all():
        raise BadRow(int(np.diff(atom_offsets).argmin()), "has no atoms. Remove the row.")
    counts = np.fromiter((each.shape[1] for each in edges), np.int64, len(edges))
    if bond_features is not None and list(map(len, bond_features)) != counts.tolist():
        raise Unsupported("a graph has not one row of edge features for each edge")
    sources, targets = joined_edges(edges, atom_offsets, offsets_of(counts))
    bond_table, bonds = _bond_table(bond_features, len(sources))
    if self_loops:
        sources, targets = np.append(sources, everyone), np.append(targets, everyone)
        bonds = np.append(bonds, np.full(len(everyone), len(bond_table.rows) - 1))
    degrees = np.bincount(targets, minlength=len(everyone))
    if not lone_atoms and not degrees.all():
        raise BadRow(
            int(molecules[degrees.argmin()]),
            "has an atom without bonds. Build the model with self_loop=True, or remove the row.",
        )
    targets, order = stable_sort(targets, len(everyone))
    sources, bonds = sources[order], bonds[order]
    readout = molecules, atom_offsets[:-1]
    if not share:
        level = Level(everyone, sources, targets.astype(np.int64), bonds)
        rows = atom_table.rows[classes]
        return Neighbourhoods(rows, bond_table.rows, (level,) * rounds, everyone, *readout)

    offsets, keys, levels = offsets_of(degrees), atom_table.keys[classes], []
    bond_keys = scramble(bond_table.keys, 5)[bonds]
    for _ in range(rounds):
        keys = scramble(keys, 6) + sum_runs(scramble(keys[sources] + bond_keys, 7), offsets)
        samples, groups = distinct(keys)
        arriving, bounds = spans(offsets, samples)
        levels.append(
            Level(classes[samples], classes[sources[arriving]], owners_of(bounds), bonds[arriving])
        )
        classes = groups
    return Neighbourhoods(atom_table.rows, bond_table.rows, tuple(levels), classes, *readout)
