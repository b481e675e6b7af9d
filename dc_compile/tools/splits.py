"""Seeded splits into training, validation and test rows, 80 to 10 to 10."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from rdkit import Chem, rdBase
from rdkit.Chem.Scaffolds import MurckoScaffold

PARTS = ("train", "validation", "test")


def _held_out(count: int) -> int:
    return max(1, round(count / 10))


def at_random(smiles: Sequence[str], seed: int) -> list[np.ndarray]:
    order, size = np.random.default_rng(seed).permutation(len(smiles)), _held_out(len(smiles))
    return np.split(order, [len(order) - 2 * size, len(order) - size])


def _scaffold(smiles: str) -> str:
    molecule = Chem.MolFromSmiles(smiles)
    Chem.RemoveStereochemistry(molecule)
    return str(Chem.MolToSmiles(MurckoScaffold.GetScaffoldForMol(molecule)))


def by_scaffold(smiles: Sequence[str], seed: int) -> list[np.ndarray]:
    """No Bemis-Murcko scaffold is in two parts. DeepChem's own splitter ignores its seed."""
    groups = defaultdict(list)
    with rdBase.BlockLogs():
        for row, each in enumerate(smiles):
            groups[_scaffold(each)].append(row)
    members, size = list(groups.values()), _held_out(len(smiles))
    parts: list[list[int]] = [[], [], []]
    for number in np.random.default_rng(seed).permutation(len(members)):
        group = members[number]
        # One scaffold must not be most of a held-out part.
        roomy = (
            p for p in parts[1:] if len(p) + len(group) <= size and len(group) <= -(-size // 2)
        )
        next(roomy, parts[0]).extend(group)
    if not all(parts):
        raise ValueError(
            f"The molecules have too few scaffolds to split by ({len(members)}). Split at random."
        )
    return [np.array(part) for part in parts]
