"""From a file of molecules to a CSV of predictions, a chunk at a time."""

from __future__ import annotations

import csv
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

import numpy as np

from dc_compile.data.files import replacing
from dc_compile.data.tables.numbers import is_number
from dc_compile.data.tables.table import Table
from dc_compile.data.workers import chunks
from dc_compile.screening.predictor import CHUNK, Predictor

_FORMULA_STARTS = tuple("=+-@\t\r\uff1d\uff0b\uff0d\uff20")
FAILURE = "failure"


class Tally(NamedTuple):
    rows: int
    failed: int


def as_text(cell: str) -> str:
    """A leading apostrophe keeps a spreadsheet from running a cell as a formula."""
    harmless = not cell.startswith(_FORMULA_STARTS) or is_number(cell)
    return cell if harmless else f"'{cell}"


def _prediction_names(predictor: Predictor) -> list[str]:
    classes = range(predictor.classes if predictor.classes > 2 else 0)
    ends = ["pred", *(f"prob_{number}" for number in classes)]
    return [f"{task}_{end}" for task in predictor.tasks for end in ends]


def _prediction_cells(predictor: Predictor, values: np.ndarray) -> list[list[str]]:
    """With two classes, the chance of class 1. With more, the likeliest and the chance of each."""
    if predictor.classes:
        values = values.reshape(len(values), len(predictor.tasks), predictor.classes)
        best = values.argmax(2)[..., None]
        values = values[..., -1] if predictor.classes <= 2 else np.concatenate([best, values], 2)
    return [[f"{value:.7g}" for value in row] for row in values.reshape(len(values), -1).tolist()]


def _header(table: Table, own: list[str]) -> list[str]:
    """An input that holds earlier predictions keeps them, under another name."""
    names = table.names
    for number, name in enumerate(names):
        while name in own or (name != names[number] and name in names):
            name += "_input"
        names[number] = name
    return [*names, *own]


def screen(
    predictor: Predictor,
    table: Table,
    out: Path,
    *,
    jobs: int | None = None,
    scheduler: str | None = None,
    advance: Callable[[int], object] = lambda rows: None,
) -> Tally:
    if out.exists() and out.samefile(table.path):
        raise ValueError(f"{out} is the input, and would be lost. Choose another output.")
    names, rows, failed = _prediction_names(predictor), 0, 0
    work = (
        (chunk, [r.cells[table.smiles] for r in chunk]) for chunk in chunks(table.rows(), CHUNK)
    )
    with (
        replacing(out) as partial,
        partial.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file,
        closing(predictor._stream(work, jobs, scheduler)) as results,
    ):
        writer = csv.writer(file)
        writer.writerow(map(as_text, _header(table, [*names, FAILURE])))
        for records, scored in results:
            predictions = _prediction_cells(predictor, scored.values)
            for place, (record, cells) in enumerate(zip(records, predictions, strict=True)):
                reason = ""
                if place in scored.failures:
                    reason = f"The molecule {record.problem or scored.failures[place]}."
                    cells = [""] * len(names)
                writer.writerow([*map(as_text, record.cells), *cells, reason])
            rows, failed = rows + len(records), failed + len(scored.failures)
            advance(len(records))
    return Tally(rows, failed)
