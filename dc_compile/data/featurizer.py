"""The features of DeepChem's DMPNNFeaturizer, straight from RDKit.

Few atoms and bonds differ, so each is read as a short tuple, and only the distinct tuples are
spelled out as feature rows.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import pairwise, repeat
from typing import Any, NamedTuple

import numpy as np
from rdkit import Chem, rdBase

from dc_compile.data import graphs, smiles
from dc_compile.data.hashing import FeatureTable
from dc_compile.data.sparse import offsets_of, owners_of

GENERATORS = ("morgan", "morgan_count", "rdkit_desc")
ATOM_WIDTH, BOND_WIDTH, _BITS = 133, 14, 2048

_Atom, _Bond, _Hybrid, _Order = Chem.Atom, Chem.Bond, Chem.HybridizationType, Chem.BondType
# Each is one-hot over its choices, with one more place for all else.
_ATOM_CHOICES: dict[Callable[[Any], Any], Sequence[int]] = {
    _Atom.GetAtomicNum: range(1, 101),
    _Atom.GetTotalDegree: range(6),
    _Atom.GetFormalCharge: (-1, -2, 1, 2, 0),
    _Atom.GetChiralTag: range(4),
    _Atom.GetTotalNumHs: range(5),
    _Atom.GetHybridization: (_Hybrid.SP, _Hybrid.SP2, _Hybrid.SP3, _Hybrid.SP3D, _Hybrid.SP3D2),
}
_ATOM_FACTS = (*_ATOM_CHOICES, _Atom.GetIsAromatic, _Atom.GetMass)
_BOND_FACTS = (_Bond.GetBondType, _Bond.GetIsConjugated, _Bond.IsInRing, _Bond.GetStereo)
_STEREO = (_Atom.GetChiralTag, _Bond.GetStereo)  # 0 in a plain SMILES, and slow to ask for
_ORDERS = (_Order.SINGLE, _Order.DOUBLE, _Order.TRIPLE, _Order.AROMATIC)


def _one_hot(value: int, choices: Sequence[int]) -> list[bool]:
    marks = [value == choice for choice in choices]
    return [*marks, not any(marks)]


@cache
def _atom_row(facts: tuple[Any, ...]) -> np.ndarray:
    marks = [
        m for pair in zip(facts, _ATOM_CHOICES.values(), strict=False) for m in _one_hot(*pair)
    ]
    return np.array([*marks, facts[-2], facts[-1] * 0.01])


@cache
def _bond_row(facts: tuple[Any, ...]) -> np.ndarray:
    order, conjugated, in_ring, stereo = facts
    marks = [False, *(order == each for each in _ORDERS), conjugated, in_ring]
    return np.array(marks + _one_hot(int(stereo), range(6)), float)


class _Numbers(dict[tuple[Any, ...], int]):
    def __missing__(self, key: tuple[Any, ...]) -> int:
        self[key] = len(self)
        return self[key]

    def of(self, items: list[Any], facts: Sequence[Any], plain: bool) -> Iterator[int]:
        # `map` and `zip` keep the loop over atoms out of the interpreter.
        columns = [repeat(0) if plain and f in _STEREO else map(f, items) for f in facts]
        return map(self.__getitem__, zip(*columns, strict=False))


@cache
def descriptors() -> dict[str, Callable[[Any], float]]:
    """Those of "rdkit_desc", in its order. They differ between releases of RDKit."""
    from rdkit.Chem import Descriptors

    found = {name: f for name, f in sorted(Descriptors.descList) if not name.startswith("BCUT2D_")}
    return found | {"Ipc": lambda molecule: Descriptors.Ipc(molecule, avg=True)}


def _width_of(generator: str) -> int:
    return len(descriptors()) if generator == "rdkit_desc" else _BITS


def _generated(generator: str, molecule: Any) -> np.ndarray:
    from rdkit.Chem import rdFingerprintGenerator

    if not molecule.GetNumHeavyAtoms():
        return np.zeros(_width_of(generator))
    if generator == "rdkit_desc":
        try:
            values = np.array([describe(molecule) for describe in descriptors().values()], float)
        except Exception as error:
            raise smiles.Unreadable(
                f"has a descriptor that RDKit cannot compute: {error}"
            ) from None
        return np.where(np.isnan(values), 0, values)
    morgan = rdFingerprintGenerator.GetMorganGenerator(radius=2, fpSize=_BITS)
    counts = generator == "morgan_count"
    return (morgan.GetCountFingerprintAsNumPy if counts else morgan.GetFingerprintAsNumPy)(molecule)


class Featurized(NamedTuple):
    """The molecules that could be read, end to end."""

    atom_rows: np.ndarray
    atom_types: np.ndarray
    atom_offsets: np.ndarray
    edge_rows: np.ndarray
    edge_types: np.ndarray  # each bond is two edges, forth and back
    edges: np.ndarray  # their sources and targets, numbered within the molecule
    edge_offsets: np.ndarray
    global_features: np.ndarray
    failures: dict[int, str]  # why the others could not, by their position

    def arrays(self) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]]:
        """Each molecule's node features, edge index, edge features and global features."""
        spans = (pairwise(offsets.tolist()) for offsets in (self.atom_offsets, self.edge_offsets))
        for atoms, edges, extra in zip(*spans, self.global_features, strict=True):
            nodes = self.atom_rows[self.atom_types[slice(*atoms)]]
            bonds = self.edge_rows[self.edge_types[slice(*edges)]]
            yield nodes, self.edges[:, slice(*edges)].copy(), bonds, extra.copy()

    def joined(self) -> graphs.BondGraphs:
        atom_table, atom_places = FeatureTable.of(self.atom_rows)
        edge_table, edge_places = FeatureTable.of(self.edge_rows)
        return graphs.from_tables(
            (atom_table, atom_places[self.atom_types]),
            (edge_table, edge_places[self.edge_types]),
            self.edges + self.atom_offsets[owners_of(self.edge_offsets)],
            self.atom_offsets,
        )


@dataclass(frozen=True)
class Featurizer:
    generators: tuple[str, ...] = ()
    adds_hydrogens: bool = False
    renumbers: bool = False  # as DeepChem does by default. No prediction depends on it.

    @property
    def global_width(self) -> int:
        return sum(map(_width_of, self.generators))

    def _molecule(self, given: object) -> Any:
        molecule = smiles.parse(given, graph_only=not self.generators and not self.renumbers)
        if self.renumbers:
            molecule = Chem.RenumberAtoms(molecule, Chem.CanonicalRankAtoms(molecule))
        return Chem.AddHs(molecule) if self.adds_hydrogens else molecule

    def __call__(self, molecules: Iterable[object]) -> Featurized:
        atom_numbers, bond_numbers = _Numbers(), _Numbers()
        atom_types: list[int] = []
        bond_types: list[int] = []
        starts: list[int] = []
        ends: list[int] = []
        sizes, extras, failures = [], [], {}
        with rdBase.BlockLogs():
            for position, given in enumerate(molecules):
                try:
                    molecule = self._molecule(given)
                    generated = [_generated(name, molecule) for name in self.generators]
                except smiles.Unreadable as reason:
                    failures[position] = str(reason)
                    continue
                atoms = list(map(molecule.GetAtomWithIdx, range(molecule.GetNumAtoms())))
                bonds = list(map(molecule.GetBondWithIdx, range(molecule.GetNumBonds())))
                plain = smiles.is_plain(str(given))
                atom_types += atom_numbers.of(atoms, _ATOM_FACTS, plain)
                bond_types += bond_numbers.of(bonds, _BOND_FACTS, plain)
                starts += map(_Bond.GetBeginAtomIdx, bonds)
                ends += map(_Bond.GetEndAtomIdx, bonds)
                sizes.append((len(atoms), 2 * len(bonds)))
                extras += generated
        counts = np.array(sizes, np.int64).reshape(-1, 2)
        pairs = np.array([starts, ends], np.int64).T
        return Featurized(
            np.array(list(map(_atom_row, atom_numbers))).reshape(-1, ATOM_WIDTH),
            np.array(atom_types, np.int64),
            offsets_of(counts[:, 0]),
            np.array(list(map(_bond_row, bond_numbers))).reshape(-1, BOND_WIDTH),
            np.array(bond_types, np.int64).repeat(2),
            np.stack([pairs.ravel(), pairs[:, ::-1].ravel()]),
            offsets_of(counts[:, 1]),
            np.concatenate([np.empty(0), *extras]).reshape(len(counts), self.global_width),
            failures,
        )
