"""The records of each format, before anyone knows which is the header."""

from __future__ import annotations

import csv
import re
import warnings
from collections.abc import Iterable, Iterator
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

from rdkit import Chem, rdBase

from dc_compile.data import smiles

SPACES = " "  # as a delimiter: any run of white space
_WORD = re.compile(r"\S+(?: +\|[^|]*\|(?!\S))?")  # a SMILES keeps its CXSMILES part
_PROPERTY = re.compile(r"^>[^<\n]*<(.*)>.*\n((?:.+\n?)*)", re.MULTILINE)
_LONGEST_SDF_RECORD = 200_000  # lines


class Record(NamedTuple):
    number: int  # the line on which it starts, the sheet's row, or the SDF's record
    cells: list[str]
    problem: str = ""  # why its molecule cannot be read, where the format tells


def spaced(lines: Iterable[str]) -> Iterator[Record]:
    for number, line in enumerate(lines, 1):
        words = _WORD.findall(line)
        if words[:1] == ["#"] and len(words) > 1:  # the mark is no column of its own
            words = [f"# {words[1]}", *words[2:]]
        yield Record(number, words)


def delimited(lines: Iterable[str], delimiter: str, path: Path) -> Iterator[Record]:
    if delimiter == SPACES:
        yield from spaced(lines)
        return
    padding = re.compile(rf'(?<!")" +(?={re.escape(delimiter)}|\r?$)')
    number = 1

    def cleaned() -> Iterator[str]:
        for position, line in enumerate(lines, 1):
            if '"' not in line:
                yield line
            elif position == number and line.startswith("# "):  # a comment's quote opens no cell
                yield line.replace('"', "'")
            else:
                yield padding.sub('"', line)

    reader = csv.reader(cleaned(), delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        for cells in reader:
            yield Record(number, [cell.strip() for cell in cells])
            number = reader.line_num + 1
    except csv.Error as error:
        raise ValueError(
            f"Row {number} of {path} cannot be read ({error}). Look for a stray or unclosed quote, "
            f"or a cell of over {csv.field_size_limit():,} characters."
        ) from None


def _workbook(path: Path, values: bool) -> Any:
    import openpyxl

    file = path.open("rb")  # by name, openpyxl would insist on the suffix
    try:
        with warnings.catch_warnings(action="ignore"):  # about styles
            return file, openpyxl.load_workbook(file, read_only=True, data_only=values)
    except Exception as error:
        file.close()
        raise ValueError(f"{path} is not a sound xlsx file ({error}). Save it again.") from None


def sheet_names(path: Path) -> list[str]:
    file, book = _workbook(path, values=True)
    with file:
        return [sheet.title for sheet in book.worksheets]


def _cell_text(value: Any, formula: Any) -> str:
    if value is None:  # a formula that was never computed must not pass for an empty cell
        value = getattr(formula, "text", formula)
    text = "" if value is None else str(value)
    return text.removesuffix(" 00:00:00").strip() if hasattr(value, "date") else text.strip()


def sheet(path: Path, name: str) -> Iterator[Record]:
    (first, values), (second, formulas) = _workbook(path, True), _workbook(path, False)
    with first, second:
        sheets = [book[name] for book in (values, formulas)]
        for each in sheets:
            each.reset_dimensions()  # some programs write wrong ones
        rows = zip(*(each.iter_rows(values_only=True) for each in sheets), strict=True)
        try:
            for number, (row, written) in enumerate(rows, 1):
                yield Record(number, list(map(_cell_text, row, written)))
        except Exception as error:
            raise ValueError(f"{path} is not a sound xlsx file ({error}). Save it again.") from None


def _sdf_blocks(lines: Iterator[str], path: Path) -> Iterator[str]:
    block: list[str] = []
    with closing(lines):  # type: ignore[type-var]
        for line in lines:
            if line.startswith("$$$$"):
                yield "".join(block)
                block = []
            elif len(block) < _LONGEST_SDF_RECORD:
                block.append(line.rstrip() + "\n")
            else:
                raise ValueError(
                    f"A record of {path} has over {_LONGEST_SDF_RECORD:,} lines, which is the "
                    "limit. End each molecule with $$$$."
                )
    if "".join(block).strip():
        yield "".join(block)


def _properties(block: str) -> dict[str, str]:
    """RDKit gives none for a molecule that it cannot read, and such a row must stay whole."""
    found = _PROPERTY.findall(block.partition("M  END")[2] or block)
    return {name.strip(): value.strip() for name, value in found}


def _smiles_of(block: str) -> str:
    counts = re.search(r"^.*V[23]000", block, re.MULTILINE)
    above = block[: counts.start()].splitlines(keepends=True) if counts else []
    if counts and len(above) != 3:  # an editor has added or dropped a blank line
        block = "".join((["\n"] * 3 + above)[-3:]) + block[counts.start() :]
    with rdBase.BlockLogs():
        bare = Chem.MolFromMolBlock(block, sanitize=False)
        if bare is None:
            raise smiles.Unreadable("is not a valid molfile")
        smiles.require_size(bare)
        molecule = Chem.MolFromMolBlock(block)
        if molecule is None:
            raise smiles.Unreadable(smiles.why_refused(bare))
        return str(Chem.MolToSmiles(molecule))


def sdf_fields(lines: Iterator[str], path: Path) -> list[str]:
    return list({name: None for block in _sdf_blocks(lines, path) for name in _properties(block)})


def sdf(lines: Iterator[str], fields: list[str], path: Path) -> Iterator[Record]:
    """The structure as a SMILES, the name, and then the fields."""
    for number, block in enumerate(_sdf_blocks(lines, path), 1):
        try:
            structure, problem = _smiles_of(block), ""
        except smiles.Unreadable as reason:
            structure, problem = "", str(reason)
        properties, name = _properties(block), block.partition("\n")[0].strip()
        yield Record(number, [structure, name, *(properties.get(f, "") for f in fields)], problem)
