"""A whole table as SMILES and labels."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dc_compile.data.tables import layout, numbers
from dc_compile.data.tables.table import Table
from dc_compile.options import require_one_of


class Labelled(NamedTuple):
    rows: list[int]  # their numbers in the file
    smiles: list[str]
    problems: dict[int, str]  # by position, where the format itself tells
    tasks: list[str]
    labels: np.ndarray  # NaN where there is none


def read_labelled(table: Table, targets: Sequence[layout.Column], decimal: str | None) -> Labelled:
    require_one_of("decimal", decimal, (None, ".", ","))
    places = [layout.place_of(target, table.layout) for target in targets]
    tasks = [table.names[place] for place in places]
    if len({table.smiles, *places}) <= len(places):
        raise ValueError("A target is named twice, or is the column of SMILES. Name each once.")
    rows, smiles, problems = [], [], {}
    cells: list[tuple[int, str]] = []
    others: list[str] = []
    for position, record in enumerate(table.rows()):
        rows.append(record.number)
        smiles.append(record.cells[table.smiles])
        cells += [(record.number, record.cells[place]) for place in places]
        others += record.cells * (position < layout.SAMPLE)
        if record.problem:
            problems[position] = record.problem
    if not rows:
        raise ValueError(f"{table.path} has no rows below its header.")
    mark, values = decimal or numbers.decimal_mark(cells, others, table.delimiter), []
    for position, (row, cell) in enumerate(cells):
        try:
            values.append(numbers.label(cell, mark))
        except ValueError as problem:
            raise ValueError(
                f"Row {row} of {table.path}: the label {cell[:60]!r} in column "
                f"{tasks[position % len(tasks)]!r} {problem}. Write a number, or leave it empty."
            ) from None
    return Labelled(rows, smiles, problems, tasks, np.reshape(values, (len(rows), len(tasks))))
