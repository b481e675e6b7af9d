"""Find the header and the column of SMILES among a table's first records."""

from __future__ import annotations

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from numbers import Integral
from typing import NamedTuple

from rdkit import rdBase

from dc_compile.data.smiles import looks_like_smiles
from dc_compile.data.tables.numbers import is_number
from dc_compile.data.tables.records import Record

Column = str | int  # a name, or a number counted from 1
SAMPLE = 200  # records


class Layout(NamedTuple):
    names: list[str] | None
    width: int
    first_row: int  # the number from which records are data


def folded(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def _without_spaces(name: str) -> str:
    return re.sub("[ _]", "", folded(name))


def _names_smiles(cell: str) -> bool:
    return bool(re.fullmatch(r"(\w+[ _.-]?)?(cx)?smiles([ _.-]?\w+)?|smi", folded(cell), re.ASCII))


@lru_cache(maxsize=4096)
def _is_smiles(cell: str) -> bool:
    with rdBase.BlockLogs():
        return looks_like_smiles(cell)


def filled(record: Record) -> int:
    """The number of cells, less the empty ones at the end."""
    return next((n for n in range(len(record.cells), 0, -1) if record.cells[n - 1]), 0)


def _is_comment(record: Record) -> bool:
    return record.cells[0].startswith("#")


def _uncommented(record: Record) -> list[str]:
    first = record.cells[0].lstrip("#").strip()
    return [first or record.cells[0], *record.cells[1:]]


def merit(records: Sequence[Record]) -> tuple[int, int]:
    """Of one way to split: the rows that show a SMILES or its name, and those equally wide."""
    telling = [r for r in records if any(_is_smiles(c) or _names_smiles(c) for c in r.cells)]
    width, count = Counter(len(r.cells) for r in telling).most_common(1)[0] if telling else (0, 0)
    return len(telling), count * (width > 1)


def _mostly_numbers(records: Sequence[Record], column: int) -> bool:
    cells = [r.cells[column] for r in records if column < len(r.cells) and r.cells[column]]
    return 2 * sum(map(is_number, cells)) > len(cells)


def _smiles_counts(records: Sequence[Record]) -> Counter[int]:
    return Counter(n for r in records for n, cell in enumerate(r.cells) if _is_smiles(cell))


def _header_above(
    above: Sequence[Record], data: Sequence[Record], wanted: set[str], width: int
) -> Record | None:
    def is_wide(record: Record) -> bool:
        return width == 1 or filled(record) > 1

    def is_named(cell: str) -> bool:
        return folded(cell) in wanted or _names_smiles(cell)

    numeric = [column for column in range(width) if _mostly_numbers(data, column)]

    def has_words_for_numbers(record: Record) -> bool:
        cells = [record.cells[n] for n in numeric if n < len(record.cells) and record.cells[n]]
        return bool(cells) and not any(is_number(c) or c[0] in "<>~" for c in cells)

    plain = [record for record in above if not _is_comment(record) or record.cells[0] == "#"]
    commented = [r for r in above if _is_comment(r) and filled(r) <= width <= len(r.cells)]
    for candidates in (plain, commented):
        named = [r for r in candidates if is_wide(r) and any(map(is_named, _uncommented(r)))]
        if named:
            return max(reversed(named), key=filled)
    # Otherwise a row is a header only if it cannot be one whose SMILES is broken.
    return next((r for r in reversed(plain) if is_wide(r) and has_words_for_numbers(r)), None)


def find(records: Sequence[Record], wanted: Sequence[Column], header: int | None) -> Layout:
    """`records` are not blank. `header` is a row's number, 0 for none, or None to find it."""
    counts = _smiles_counts([r for r in records if not _is_comment(r)] or records)
    likeliest = counts.most_common(1)[0][0] if counts else 0
    data = [r for r in records if likeliest < len(r.cells) and _is_smiles(r.cells[likeliest])]
    above = [r for r in records if not data or r.number < data[0].number]
    widths = Counter(len(record.cells) for record in data or records)
    width = widths.most_common(1)[0][0]
    if header is None:
        names = {folded(name) for name in wanted if isinstance(name, str)}
        top = _header_above(above, data, names, width)
    else:
        top = next((record for record in records if record.number == header), None)
        if header and top is None:
            raise ValueError(f"header={header} is not valid: that row is empty, or too far down.")
    if top is not None:
        cells = _uncommented(top)
        rows = [r for r in records if r.number > top.number]
        one_short = {len(record.cells) for record in rows} == {len(cells) + 1}
        if one_short and likeliest and _names_smiles(cells[likeliest - 1]):
            cells = ["", *cells]  # R writes no name above its row names
        used = max([filled(top._replace(cells=cells)), *(min(filled(r), len(cells)) for r in rows)])
        return Layout(cells[:used], used, top.number + 1)
    rows = [r for r in above if not _is_comment(r) and (width == 1 or filled(r) > 1)] + data
    return Layout(None, max(map(filled, rows or records)), (rows or records)[0].number)


def _listed(layout: Layout) -> str:
    if layout.names is None:
        return (
            f"No header was found: use a number from 1 to {layout.width}, or name the header's row "
            "with the `header` option."
        )
    shown = ", ".join(f"{n} {name[:40]!r}" for n, name in enumerate(layout.names[:40], 1))
    return f"Use one of these names or numbers: {shown}."


def place_of(column: Column, layout: Layout) -> int:
    if isinstance(column, str):
        for same in (str.strip, folded, _without_spaces):
            found = [n for n, name in enumerate(layout.names or ()) if same(name) == same(column)]
            if len(found) == 1:
                return found[0]
            if found:
                numbers = " and ".join(str(n + 1) for n in found)
                raise ValueError(f"Columns {numbers} are all named {column!r}. Give its number.")
        column = int(column) if column.isascii() and column.isdigit() else column
    if (
        isinstance(column, Integral)
        and not isinstance(column, bool)
        and 1 <= column <= layout.width
    ):
        return int(column) - 1
    raise ValueError(f"There is no column {column!r}. {_listed(layout)}")


def _holds_structures(records: Sequence[Record], column: int) -> bool:
    """Codes such as CI, or F and N, happen to be SMILES too."""
    cells = [r.cells[column] for r in records if column < len(r.cells)]
    return any(len(cell) > 2 and _is_smiles(cell) for cell in cells)


def smiles_column(layout: Layout, records: Sequence[Record]) -> int:
    names = layout.names or []
    data = [record for record in records if record.number >= layout.first_row]
    counts = _smiles_counts(data)
    exact = [n for n, name in enumerate(names) if folded(name) == "smiles"]
    found = exact or [n for n, name in enumerate(names) if _names_smiles(name)]
    # "solvent_smiles" may be a second column, beside one such as "structure".
    rivals = [n for n in counts if not exact and (not found or _holds_structures(data, n))]
    if most := max((counts[n] for n in [*found, *rivals]), default=0):
        found = sorted(n for n in {*found, *rivals} if 2 * counts[n] > most)
    if len(found) == 1:
        return found[0]
    if not found:
        raise ValueError(f"No column holds SMILES. Give the `smiles` option. {_listed(layout)}")
    columns = " and ".join(f"{n + 1} {names[n]!r}" if n < len(names) else f"{n + 1}" for n in found)
    raise ValueError(
        f"Columns {columns} could each be the SMILES. Choose with the `smiles` option."
    )
