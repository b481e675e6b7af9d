"""A chemist's file as a DeepChem dataset."""

from __future__ import annotations

import os
import warnings
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import deepchem as dc
import numpy as np
from rdkit import rdBase
from tqdm.auto import tqdm

from dc_compile.data import smiles as parsing
from dc_compile.data.tables.labelled import read_labelled
from dc_compile.data.tables.layout import Column
from dc_compile.data.tables.table import open_table
from dc_compile.data.workers import chunks, spread
from dc_compile.errors import DataWarning, Unsupported
from dc_compile.host.featurizers import equivalent_of
from dc_compile.host.imports import without_warnings
from dc_compile.options import require_one_of

_CHUNK, _CHUNKS_THAT_REPAY_WORKERS, _ROWS_NAMED = 500, 8, 50


class LeftOut(NamedTuple):
    row: int
    smiles: str
    reason: str


def _by_deepchem(featurizer: Any, smiles: str) -> Any:
    """The sample, or the reason why there is none."""
    with rdBase.BlockLogs(), without_warnings():
        try:
            parsing.parse(smiles)
        except parsing.Unreadable as reason:
            return reason
        sample = featurizer.featurize([smiles])[0]
    if isinstance(sample, np.ndarray) and not sample.size:
        return parsing.Unreadable(f"is refused by {type(featurizer).__name__}")
    return sample


def _samples(featurizer: Any, smiles: list[str], jobs: int | None) -> Iterator[Any]:
    try:
        ours = equivalent_of(featurizer)
    except Unsupported:
        yield from (_by_deepchem(featurizer, each) for each in smiles)
        return
    work = ((len(chunk), chunk) for chunk in chunks(smiles, _CHUNK))
    for count, done in spread(ours, work, jobs=jobs, repays_workers=_CHUNKS_THAT_REPAY_WORKERS):
        arrays = done.arrays()
        for position in range(count):
            if position in done.failures:
                yield parsing.Unreadable(done.failures[position])
            else:
                nodes, edges, bonds, extra = next(arrays)
                yield dc.feat.GraphData(nodes, edges, bonds, global_features=extra)


def _stacked(samples: list[Any]) -> np.ndarray:
    if all(isinstance(each, np.ndarray) and each.shape == samples[0].shape for each in samples):
        return np.stack(samples)
    return np.fromiter(samples, object, len(samples))


def _report(left_out: Sequence[LeftOut]) -> str:
    first = left_out[0]
    rows = ", ".join(str(each.row) for each in left_out[:_ROWS_NAMED])
    more = f" and {len(left_out) - _ROWS_NAMED} more" * (len(left_out) > _ROWS_NAMED)
    return (
        f"{len(left_out)} of the molecules cannot be read, in row{'s' * (len(left_out) > 1)} "
        f"{rows}{more}. That of row {first.row}, {first.smiles[:60]!r}, {first.reason}."
    )


def read_molecules(
    path: str | os.PathLike[str],
    *,
    smiles: Column | None = None,
    targets: Sequence[Column] | Column = (),
    featurizer: Any = None,
    unreadable: str = "warn",
    header: int | None = None,
    delimiter: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
    jobs: int | None = None,
    progress: bool = False,
) -> dc.data.Dataset:
    """Read CSV, TSV, SMI, SDF or xlsx, or a gzip of a text format, as a `NumpyDataset`.

    Its ids are the SMILES, and an empty label has weight 0. It has `tasks`, the targets' names;
    `rows`, each molecule's row in the file; and `left_out`, a (row, smiles, reason) for the rest.

    Args:
        smiles: The column, by name or by number from 1. None finds it.
        targets: The labels' columns, likewise.
        featurizer: Any of DeepChem's for molecules. None is `DMPNNFeaturizer()`.
        unreadable: "warn" leaves such a molecule out and names its row. "error" raises.
        header: The number of the header's row, or 0 if there is none. None finds it.
        delimiter, decimal, encoding, sheet: Each is found if it is None.
        jobs: Processes for DMPNN's features. None is one for each core, if the file repays them.
        progress: Whether to show a progress bar on standard error.
    """
    require_one_of("unreadable", unreadable, ("warn", "error"))
    columns = [targets] if isinstance(targets, str | int) else list(targets)
    hints: dict[str, Any] = {"header": header, "delimiter": delimiter, "encoding": encoding}
    table = open_table(path, smiles=smiles, targets=columns, sheet=sheet, **hints)
    content = read_labelled(table, columns, decimal)
    samples = _samples(featurizer or dc.feat.DMPNNFeaturizer(), content.smiles, jobs)
    shown = tqdm(samples, "featurizing", len(content.rows), disable=not progress, delay=1, unit="")
    found = list(shown)
    left_out = tuple(
        LeftOut(content.rows[at], content.smiles[at], content.problems.get(at) or str(sample))
        for at, sample in enumerate(found)
        if isinstance(sample, parsing.Unreadable)
    )
    if left_out and (unreadable == "error" or len(left_out) == len(found)):
        raise ValueError(f"{path}: {_report(left_out)} Mend them, or check the `smiles` option.")
    if left_out:
        warnings.warn(f"{path}: {_report(left_out)} They are left out.", DataWarning, stacklevel=2)
    kept = [at for at, sample in enumerate(found) if not isinstance(sample, parsing.Unreadable)]
    labels = content.labels[kept]
    y, w = (np.nan_to_num(labels), np.isfinite(labels) * 1.0) if columns else (None, None)
    ids = np.array(content.smiles, object)[kept]
    dataset = dc.data.NumpyDataset(_stacked([found[at] for at in kept]), y, w, ids)
    dataset.tasks, dataset.left_out = tuple(content.tasks), left_out
    dataset.rows = np.array(content.rows)[kept]
    return dataset
