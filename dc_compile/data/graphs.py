"""Many molecules as one graph of directed bonds."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dc_compile.data.hashing import FeatureTable, tabulate
from dc_compile.data.sparse import (
    distinct,
    offsets_by_length,
    offsets_of,
    owners_of,
    spans,
    stable_sort,
)
from dc_compile.errors import BadRow, Unsupported


class Lists(NamedTuple):
    """A list of bonds for each atom, or for each bond."""

    offsets: np.ndarray
    bonds: np.ndarray


class BondGraphs(NamedTuple):
    """A bond's features are those of the atom that it leaves, followed by its own."""

    atom_table: FeatureTable
    atom_types: np.ndarray
    bond_table: FeatureTable
    bond_types: np.ndarray
    atom_offsets: np.ndarray  # of the molecules
    incoming: Lists  # the bonds that end at each atom
    feeding: Lists  # the bonds whose messages each bond sums


def _filtered(offsets: np.ndarray, bonds: np.ndarray, keep: np.ndarray) -> Lists:
    return Lists(offsets_of(keep)[offsets], bonds[keep])


def joined_edges(
    edges: Sequence[np.ndarray], atom_offsets: np.ndarray, edge_offsets: np.ndarray
) -> np.ndarray:
    """The sources and the targets of all edges, with the atoms numbered through."""
    molecules = owners_of(edge_offsets)
    ends = np.concatenate(edges, axis=1, dtype=np.int64, casting="same_kind")
    if ends.shape[1] != len(molecules):
        raise Unsupported("a graph has not one row of edge features for each edge")
    stray = ends.min(axis=0) < 0
    ends += atom_offsets[molecules]
    stray |= ends.max(axis=0) >= atom_offsets[1:][molecules]
    if stray.any():
        raise BadRow(
            int(molecules[stray.argmax()]),
            "has a bond to an atom that it lacks. Mend its edge_index.",
        )
    return ends


def from_edge_lists(
    atom_features: Sequence[np.ndarray],
    edge_features: Sequence[np.ndarray],
    edges: Sequence[np.ndarray],
    widths: tuple[int, int],
) -> BondGraphs:
    """From one array of each kind per molecule. Edges 2i and 2i + 1 are each other's reverse."""
    atoms, bonds = tabulate(atom_features, widths[0]), tabulate(edge_features, widths[1])
    atom_offsets = offsets_by_length(atom_features)
    bond_offsets = offsets_by_length(edge_features)
    ends = joined_edges(edges, atom_offsets, bond_offsets)
    if (bond_offsets & 1).any():
        raise Unsupported("a graph does not list each bond in both directions")
    return from_tables(atoms, bonds, ends, atom_offsets)


def from_tables(
    atoms: tuple[FeatureTable, np.ndarray],
    edges: tuple[FeatureTable, np.ndarray],
    ends: np.ndarray,
    atom_offsets: np.ndarray,
) -> BondGraphs:
    """From the distinct rows and each item's place among them, and `joined_edges`."""
    (atom_table, atom_types), (edge_table, edge_types), (sources, targets) = atoms, edges, ends
    kept, pairs = distinct(atom_types[sources] * len(edge_table.rows) + edge_types)
    bond_table, places = FeatureTable.of(
        np.hstack([atom_table.rows[atom_types[sources[kept]]], edge_table.rows[edge_types[kept]]])
    )
    incoming = Lists(
        offsets_of(np.bincount(targets, minlength=len(atom_types))),
        stable_sort(targets, len(atom_types))[1],
    )
    positions, offsets = spans(incoming.offsets, sources)
    arriving = incoming.bonds[positions]
    feeding = _filtered(offsets, arriving, arriving != owners_of(offsets) ^ 1)
    return BondGraphs(
        atom_table, atom_types, bond_table, places[pairs], atom_offsets, incoming, feeding
    )


def from_padded_tables(
    atom_features: Sequence[np.ndarray],
    bond_features: Sequence[np.ndarray],
    incoming: Sequence[np.ndarray],
    feeding: Sequence[np.ndarray],
) -> BondGraphs:
    """From tables of bond numbers, padded with -1. Each molecule ends on a blank padding bond."""
    atom_table, atom_types = tabulate(atom_features, atom_features[0].shape[1])
    bond_table, bond_types = tabulate(bond_features, bond_features[0].shape[1])
    bond_offsets = offsets_by_length(bond_features)

    def lists(tables: Sequence[np.ndarray]) -> Lists:
        table = np.concatenate(tables)
        molecules = owners_of(offsets_by_length(tables))
        bonds = table + bond_offsets[molecules, None]
        if (table < -1).any() or (bonds >= bond_offsets[1:][molecules, None]).any():
            raise Unsupported("a prepared batch links one molecule to another")
        offsets = np.arange(len(table) + 1) * table.shape[1]
        return _filtered(offsets, bonds.ravel(), table.ravel() >= 0)

    fed = lists(feeding)
    padding = bond_offsets[1:] - 1
    if (
        bond_table.rows[bond_types[padding]].any()
        or (fed.offsets[padding] != fed.offsets[padding + 1]).any()
    ):
        raise Unsupported("a prepared batch has a padding bond that is not blank")
    atom_offsets = offsets_by_length(atom_features)
    return BondGraphs(
        atom_table, atom_types, bond_table, bond_types, atom_offsets, lists(incoming), fed
    )
