"""From a SMILES to an RDKit molecule, or to the reason why not."""

from __future__ import annotations

import re
from typing import Any

from rdkit import Chem

MOST_CHARACTERS, MOST_ATOMS, MOST_RINGS = 100_000, 5_000, 1_000
# RDKit would take what follows a space for a name, and read "C C O" as methane.
_ONE_SMILES = re.compile(r"[!-~]+( +\|[ -~]*\|)?")
_NOT_PLAIN = re.compile(r"[@/\\|]|\[\d*(H[^a-z]|#)")


class Unreadable(ValueError):
    """Its text completes "The molecule ..."."""


def require_size(molecule: Any) -> None:
    atoms = molecule.GetNumAtoms()
    if not atoms:
        raise Unreadable("has no atoms")
    if atoms > MOST_ATOMS:
        raise Unreadable(f"has {atoms:,} atoms, and the limit is {MOST_ATOMS:,}")
    if molecule.GetNumBonds() - atoms >= MOST_RINGS:
        raise Unreadable(f"has more than {MOST_RINGS:,} rings, which is the limit")


def _unsanitized(smiles: str) -> Any:
    molecule = Chem.MolFromSmiles(smiles, sanitize=False)
    if molecule is None:
        raise Unreadable("is not valid SMILES")
    return molecule


def is_plain(smiles: str) -> bool:
    """Whether it marks no stereochemistry, and has no hydrogen as an atom of its own."""
    return not _NOT_PLAIN.search(smiles)


def _sanitized(smiles: str) -> Any:
    """`MolFromSmiles` less its search for hydrogens and stereocentres."""
    molecule = _unsanitized(smiles)
    return None if Chem.SanitizeMol(molecule, catchErrors=True) else molecule


def why_refused(molecule: Any) -> str:
    problems = Chem.DetectChemistryProblems(molecule)
    told = " ".join(problems[0].Message().split()) if problems else "no reason given"
    return f"is refused by RDKit: {told}"


def parse(smiles: object, graph_only: bool = False) -> Any:
    """RDKit logs what it refuses, so call this under `rdBase.BlockLogs()`.

    With `graph_only`, possible stereocentres may go unmarked, which descriptors would need.
    """
    text = smiles.strip() if isinstance(smiles, str) else ""
    if not text:
        raise Unreadable("has no SMILES")
    if len(text) > MOST_CHARACTERS:
        raise Unreadable(f"has a SMILES of over {MOST_CHARACTERS:,} characters, which is the limit")
    if not _ONE_SMILES.fullmatch(text):
        raise Unreadable("is not valid SMILES: it holds a space or a character outside ASCII")
    if len(text) > MOST_RINGS:  # before the search for rings, which is what takes long
        require_size(_unsanitized(text))
    molecule = _sanitized(text) if graph_only and is_plain(text) else Chem.MolFromSmiles(text)
    if molecule is None:
        raise Unreadable(why_refused(_unsanitized(text)))
    require_size(molecule)
    return molecule


def looks_like_smiles(cell: str) -> bool:
    if len(cell) > MOST_CHARACTERS or not _ONE_SMILES.fullmatch(cell):
        return False
    if cell.isalpha() and cell.islower():  # aromatic atoms outside a ring, as in "no" or "b"
        return False
    return Chem.MolFromSmiles(cell, sanitize=False) is not None
