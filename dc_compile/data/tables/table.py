"""Open a file of molecules. Its rows are read as they are asked for, so any size will do."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path

from dc_compile.data.tables import layout, records, text
from dc_compile.data.tables.layout import SAMPLE, Column, Layout
from dc_compile.data.tables.numbers import is_number
from dc_compile.data.tables.records import SPACES, Record

Read = Callable[[], Iterator[Record]]
_DELIMITERS = (",", "\t", ";", "|", SPACES)
_EMPTY = "{} is empty. Give a file with molecules in it."


@dataclass(frozen=True)
class Table:
    path: Path
    layout: Layout
    smiles: int  # the column, counted from 0
    delimiter: str  # "" where the format has none
    read: Read

    @property
    def names(self) -> list[str]:
        """Made up where the file has none."""
        given = self.layout.names or [""] * self.layout.width
        return [
            name or ("smiles" if number == self.smiles else f"column_{number + 1}")
            for number, name in enumerate(given)
        ]

    def rows(self) -> Iterator[Record]:
        """Each as wide as the table. Blank rows and comments are passed over."""
        width = self.layout.width
        for record in self.read():
            cells = record.cells
            if record.number < self.layout.first_row or not (any(cells) or record.problem):
                continue
            if cells[0].startswith("#") and not record.problem and self._is_comment(record):
                continue
            if len(cells) != width:
                record = record._replace(cells=self._fitted(record))
            yield record

    def _is_comment(self, record: Record) -> bool:
        """Not Excel's #N/A, and not an id such as #12."""
        first = record.cells[0]
        if re.fullmatch(r"#[A-Z/0]+[!?]?", first) and self.smiles == 0:
            return False
        marked = first == "#" or first.startswith("# ")
        return marked or self.smiles == 0 or layout.filled(record) <= self.smiles

    def _fitted(self, record: Record) -> list[str]:
        cells, width = record.cells, self.layout.width
        # Between spaces there is no empty cell, so a wrong count may hide a shift.
        spaced, headed = self.delimiter == SPACES, self.layout.names is not None
        if not any(cells[width:]) and not (spaced and headed and len(cells) > 1):
            return cells[:width] + [""] * (width - len(cells))
        if spaced and len(cells) > width > self.smiles + 1 and (width == 2 or not headed):
            name = " ".join(cells[width - 1 :])
            if not is_number(name):
                return [*cells[: width - 1], name]
        if spaced:
            raise ValueError(
                f"Row {record.number} of {self.path} has {len(cells)} words, and the table has "
                f"{width} columns. Part the columns with tabs, so that a cell may hold spaces or "
                "be empty."
            )
        raise ValueError(
            f"Row {record.number} of {self.path} has {layout.filled(record)} cells, and the table "
            f"has {width} columns. Put quotes round a cell that holds the delimiter, or name every "
            "column in the header."
        )


def _sample(read: Read) -> list[Record]:
    return list(islice((record for record in read() if any(record.cells)), SAMPLE))


def _likeliest_delimiter(path: Path, lines: Callable[[], Iterator[str]], suffix: str) -> str:
    start = list(islice(filter(str.strip, lines()), SAMPLE))
    if start and (told := re.fullmatch(r'"?sep=(.)"?', start[0].strip("\r\n"), re.IGNORECASE)):
        return told[1]

    def merit(delimiter: str) -> tuple[int, int]:
        found: list[Record] = []
        with suppress(ValueError):  # the sample may end within a quoted cell
            found.extend(records.delimited(start, delimiter, path))
        return layout.merit([record for record in found if record.cells[:1] != ["#"]])

    # In a CSV, a space within a cell must not pass for the delimiter.
    candidates = _DELIMITERS[: -1 if suffix in (".csv", ".tsv") else None]
    merits = {delimiter: merit(delimiter) for delimiter in candidates}
    most = max(rows for rows, _ in merits.values())
    close = [each for each in candidates if merits[each][0] >= 0.8 * most]
    splitting = [each for each in close if merits[each][1] and each != SPACES]
    if not splitting and suffix in (".csv", ".tsv") and most <= 1 and merit(SPACES)[0] > most:
        return SPACES
    return max(splitting or close, key=merits.__getitem__)


def _sheet(path: Path, chosen: str | None) -> str:
    names = records.sheet_names(path)
    listed = ", ".join(map(repr, names))
    if chosen is not None:
        found = [name for name in names if layout.folded(name) == layout.folded(str(chosen))]
        if not found:
            raise ValueError(f"{path} has no sheet {chosen!r}. Use one of: {listed}.")
        return found[0]
    found = [n for n in names if layout.merit(_sample(partial(records.sheet, path, n)))[0]]
    if len(found) > 1:
        listed = ", ".join(map(repr, found))
        raise ValueError(f"{path} has molecules on the sheets {listed}. Give the `sheet` option.")
    return (found or names)[0]


def _sdf_table(path: Path, lines: Callable[[], Iterator[str]], smiles: Column | None) -> Table:
    fields = records.sdf_fields(lines(), path)
    taken = set(map(layout.folded, fields))
    own = [f"molfile_{name}" if name in taken else name for name in ("smiles", "name")]
    shape = Layout([*own, *fields], 2 + len(fields), 1)
    column = 0 if smiles is None else layout.place_of(smiles, shape)

    def read() -> Iterator[Record]:
        found = records.sdf(lines(), fields, path)
        return (each._replace(problem="") if column else each for each in found)

    return Table(path, shape, column, "", read)


def _kind(path: Path) -> str:
    if not path.is_file():
        problem = "is not a regular file" if path.exists() else "does not exist"
        raise FileNotFoundError(f"{path} {problem}. Give the path of a file of molecules.")
    with path.open("rb") as file:
        start = file.read(4)
    if start == b"\xd0\xcf\x11\xe0":
        raise ValueError(f"{path} is an old or encrypted Excel file. Save it as xlsx or CSV.")
    return ".xlsx" if start == b"PK\x03\x04" else Path(path.name.lower().removesuffix(".gz")).suffix


def open_table(
    file: str | os.PathLike[str],
    *,
    smiles: Column | None = None,
    targets: Sequence[Column] = (),
    header: int | None = None,
    delimiter: str | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
) -> Table:
    path, read = Path(file), None
    kind = _kind(path)
    if not path.stat().st_size:
        raise ValueError(_EMPTY.format(path))
    if kind == ".xlsx":
        read, delimiter = partial(records.sheet, path, _sheet(path, sheet)), ""
    else:
        lines = partial(text.lines_of, path, encoding or text.encoding_of(path))
        if kind in (".sdf", ".sd", ".mol"):
            return _sdf_table(path, lines, smiles)
        delimiter = {"\\t": "\t", "tab": "\t"}.get(delimiter or "", delimiter)
        if delimiter is None:
            delimiter = _likeliest_delimiter(path, lines, kind)
        elif len(delimiter) != 1 or delimiter in '"\r\n':
            raise ValueError(f'delimiter={delimiter!r} is not valid. Use one character, or "tab".')
        read = partial(_delimited, lines, delimiter, path)
    sample = _sample(read)
    if not sample:
        raise ValueError(_EMPTY.format(path))
    shape = layout.find(sample, [*targets, smiles or 0], header)
    if delimiter == SPACES and shape.names is None:
        rows = [
            len(r.cells) for r in sample if r.number >= shape.first_row and r.cells[0][0] != "#"
        ]
        shape = shape._replace(width=min((count for count in rows if count > 1), default=1))
    column = (
        layout.smiles_column(shape, sample) if smiles is None else layout.place_of(smiles, shape)
    )
    return Table(path, shape, column, delimiter, read)


def _delimited(lines: Callable[[], Iterator[str]], delimiter: str, path: Path) -> Iterator[Record]:
    def without_excels_hint() -> Iterator[str]:
        for number, line in enumerate(lines()):
            yield "\n" if not number and line.lstrip('"').lower().startswith("sep=") else line

    return records.delimited(without_excels_hint(), delimiter, path)
