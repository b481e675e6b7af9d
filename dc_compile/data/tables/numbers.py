"""Labels as people write them. Nothing that could mean two numbers is guessed."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable

_MISSING = frozenset(["", "na", "n/a", "#n/a", "nan", "null", "none"])
_TRUTHS = {"true": 1.0, "false": 0.0}
_LARGEST = 3.4e38  # of float32
_SIGNS = str.maketrans({"\u2212": "-", "\u00a0": " ", "\u202f": " ", "\u2019": "'"})
_SIGNS |= {
    wide: chr(wide - 0xFEE0) for wide in range(0xFF0B, 0xFF1A)
}  # full-width digits and signs


def _pattern(decimal: str) -> re.Pattern[str]:
    mark, other = re.escape(decimal), "," if decimal == "." else r"\."
    whole = rf"(?:[1-9]\d{{0,2}}(?:[ '{other}]\d{{3}})+|\d+)"
    return re.compile(rf"[-+]?(?:{whole}(?:{mark}\d*)?|{mark}\d+)(?:[eE][-+]?\d+)?", re.ASCII)


_NUMBER = {mark: _pattern(mark) for mark in ".,"}


def _marks_that_fit(cell: str) -> set[str]:
    return {mark for mark, pattern in _NUMBER.items() if pattern.fullmatch(cell.translate(_SIGNS))}


def is_number(cell: str) -> bool:
    return bool(_marks_that_fit(cell))


def is_missing(cell: str) -> bool:
    return cell.casefold() in _MISSING


def decimal_mark(cells: Iterable[tuple[int, str]], others: Iterable[str], delimiter: str) -> str:
    """From the labels with their row numbers, and else from other cells of the file."""
    proofs: dict[str, tuple[int, str]] = {}
    doubts: dict[str, tuple[int, str]] = {}  # such as 1,234
    grouped = False
    for number, cell in cells:
        marks = _marks_that_fit(cell)
        if len(marks) == 1:
            proofs.setdefault(marks.pop(), (number, cell))
            grouped |= ("." in cell and "," in cell) or cell.count(".") > 1 or cell.count(",") > 1
        elif marks and (mark := "." if "." in cell else "," if "," in cell else None):
            doubts.setdefault(mark, (number, cell))
    if len(proofs) == 2:
        (dot_row, dot), (comma_row, comma) = proofs["."], proofs[","]
        raise ValueError(
            f"Row {dot_row} has {dot!r} with a decimal point, and row {comma_row} has {comma!r} "
            "with a decimal comma. Write all labels in one way."
        )
    found = set(proofs) or {m for c in others if len(fit := _marks_that_fit(c)) == 1 for m in fit}
    sure = len(found) == 1
    mark = found.pop() if sure else "."
    doubt = doubts.get("," if mark == "." else ".")
    if doubt is None and not sure and "," in found and delimiter != ",":
        doubt = doubts.get(".")
    if doubt and not grouped:
        raise ValueError(
            f"Row {doubt[0]} has the label {doubt[1]!r}, whose mark could part decimals or "
            'thousands. Give the `decimal` option: "," or ".".'
        )
    return mark


def label(cell: str, decimal: str) -> float:
    """NaN for a missing one. Raises ValueError with a text that completes "The label ..."."""
    if is_missing(cell):
        return math.nan
    if cell.casefold() in _TRUTHS:
        return _TRUTHS[cell.casefold()]
    text = cell.translate(_SIGNS)
    if not _NUMBER[decimal].fullmatch(text):
        raise ValueError("is not a number")
    value = float(re.sub(r"[ ',]" if decimal == "." else r"[ '.]", "", text).replace(",", "."))
    if abs(value) > _LARGEST:
        raise ValueError("is too large for float32")
    return value
