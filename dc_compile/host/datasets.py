"""Read DeepChem's datasets by row, and draw the order in which stock would batch them."""

from __future__ import annotations

import copy
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
from deepchem.data import DiskDataset, NumpyDataset

from dc_compile.data.labels import missing_labels
from dc_compile.data.sparse import offsets_of
from dc_compile.errors import BadRow
from dc_compile.host import torch_model as host
from dc_compile.host.torch_model import DatasetRequest, is_method_of

_RUN_ROWS = 2048
_LARGE_ROW = 1 << 14  # numbers, beyond which a small batch size may be there to save memory


class Records(NamedTuple):
    """Some rows of a dataset. A DiskDataset may lack `y` and `w`."""

    rows: np.ndarray
    X: np.ndarray
    y: Any
    w: Any
    ids: np.ndarray

    def take(self, chosen: np.ndarray | slice) -> Records:
        return Records._make(None if field is None else field[chosen] for field in self)

    @classmethod
    def joined(cls, parts: Sequence[Records]) -> Records:
        return cls._make(concatenate(fields) for fields in zip(*parts, strict=True))


def concatenate(arrays: Sequence[Any]) -> Any:
    return arrays[0] if len(arrays) == 1 or arrays[0] is None else np.concatenate(arrays)


@contextmanager
def naming_rows(rows: np.ndarray, ids: np.ndarray) -> Iterator[None]:
    """Reword an error about a position among these rows into one that names the row."""
    try:
        yield
    except BadRow as bad:
        name = ids[bad.position]
        name = name.item() if isinstance(name, np.generic) else name
        raise ValueError(f"Row {rows[bad.position]} (id {name!r}) {bad.problem}") from None


@contextmanager
def naming_batch(number: int) -> Iterator[None]:
    """The same for a generator's batch, which has no ids."""
    try:
        yield
    except BadRow as bad:
        raise ValueError(f"Row {bad.position} of batch {number} {bad.problem}") from None


def _order(count: int, deterministic: bool) -> np.ndarray:
    return np.arange(count) if deterministic else np.random.permutation(count)


class InMemory:
    def __init__(self, records: Records) -> None:
        self.records = records
        self.size = len(records.rows)

    def shards(self) -> Iterator[Records]:
        yield self.records

    def label_shards(self) -> Iterator[Records]:
        """As `shards`, with nothing promised for X."""
        yield self.records

    def read(self, rows: np.ndarray) -> Records:
        return self.records.take(rows)

    def runs(self, batch_size: int, deterministic: bool) -> Iterator[np.ndarray]:
        """One epoch's rows. A run holds whole batches, and only the last may end on a short one."""
        order = _order(self.size, deterministic)
        step = max(1, _RUN_ROWS // batch_size) * batch_size
        return (order[start : start + step] for start in range(0, self.size, step))


class OnDisk:
    def __init__(self, dataset: DiskDataset) -> None:
        count = dataset.get_number_shards()
        self._dataset = _without_growing_cache(dataset)
        sizes = [len(dataset.get_shard_ids(number)) for number in range(count)]
        self._bounds = offsets_of(np.array(sizes, np.int64))
        self._latest: dict[int, Records] = {}
        self.size = int(self._bounds[-1])

    def _shard(self, number: int) -> Records:
        if number not in self._latest:
            self._latest.clear()
            rows = np.arange(*self._bounds[number : number + 2])
            self._latest[number] = Records(rows, *self._dataset.get_shard(number))
        return self._latest[number]

    def _filled(self) -> list[int]:
        return np.diff(self._bounds).nonzero()[0].tolist()

    def shards(self) -> Iterator[Records]:
        return map(self._shard, self._filled())

    def label_shards(self) -> Iterator[Records]:
        data = self._dataset
        for number in self._filled():
            files = data.metadata_df.iloc[number]
            if all(_file_size(data, files[field]) for field in "yw"):
                rows, ids = (
                    np.arange(*self._bounds[number : number + 2]),
                    data.get_shard_ids(number),
                )
                yield Records(rows, ids, data.get_shard_y(number), data.get_shard_w(number), ids)

    def read(self, rows: np.ndarray) -> Records:
        homes = self._bounds.searchsorted(rows, "right") - 1
        numbers, counts = np.unique(homes, return_counts=True)
        # The main shard comes last and so stays loaded: the next run starts with its leftovers.
        found = Records.joined(
            [
                self._shard(number).take(rows[homes == number] - self._bounds[number])
                for number in numbers[counts.argsort(kind="stable")].tolist()
            ]
        )
        order = found.rows.argsort()
        return found.take(order[found.rows.searchsorted(rows, sorter=order)])

    def runs(self, batch_size: int, deterministic: bool) -> Iterator[np.ndarray]:
        """Rows short of a batch are shuffled again with the next shard, as stock does."""
        shards = _order(len(self._bounds) - 1, deterministic)
        waiting = np.arange(0)
        for position, number in enumerate(shards, 1):
            rows = np.append(waiting, np.arange(*self._bounds[number : number + 2]))
            rows = rows[_order(len(rows), deterministic)]
            whole = len(rows) if position == len(shards) else len(rows) // batch_size * batch_size
            waiting = rows[whole:]
            if whole:
                yield rows[:whole]


def _file_size(dataset: DiskDataset, name: object) -> int:
    path = os.path.join(dataset.data_dir, name) if isinstance(name, str) else ""
    return os.path.getsize(path) if os.path.isfile(path) else 0


def _without_growing_cache(dataset: DiskDataset) -> DiskDataset:
    """DiskDataset takes a graph for 8 bytes, so its cache would keep every shard that we read."""
    if sum(_file_size(dataset, name) for name in dataset.metadata_df.X) < dataset.memory_cache_size:
        return dataset
    reader = copy.copy(dataset)
    reader._memory_cache_size = 0
    return reader


Source = InMemory | OnDisk


def batches_as_stock(dataset: Any) -> bool:
    methods = ("iterbatches", "_iterbatches_from_shards", "get_shard")
    return is_method_of(dataset.iterbatches, NumpyDataset, "iterbatches") or all(
        is_method_of(getattr(dataset, name, None), DiskDataset, name) for name in methods
    )


def open_source(dataset: Any) -> Source | None:
    """None for a dataset that batches in a way of its own."""
    if not batches_as_stock(dataset):
        return None
    if isinstance(dataset, DiskDataset):
        return OnDisk(dataset)
    fields = dataset._X, dataset._y, dataset._w, dataset._ids
    return InMemory(Records(np.arange(len(fields[0])), *fields))


def count_rows(dataset: Any) -> int:
    """0 for a dataset of the user's own, which may not know."""
    return len(dataset) if batches_as_stock(dataset) else 0


def in_chunks(model: Any, generator: Any, rows: int, may_be_large: bool) -> Any:
    """An untouched generator made again with up to so many rows a batch, uncopied. Or None."""
    given = host.arguments_given(model, generator)
    plain = given.get("deterministic") and not given.get("pad_batches", True)
    source = open_source(given["dataset"]) if plain and host.batches_as_stock(model) else None
    if source is None or not source.size:
        return None

    def iterbatches(**_: Any) -> Iterator[Any]:
        for shard in source.shards():
            large = may_be_large and (shard.X.dtype == object or shard.X[:1].size > _LARGE_ROW)
            most = min(rows, model.batch_size or rows) if large else rows
            for chunk in np.array_split(shard.X, -(-len(shard.X) // most)):
                yield chunk, None, None, None

    return host.generator_over(model, generator, SimpleNamespace(iterbatches=iterbatches))


def own_batches(request: DatasetRequest, batch_size: int) -> Iterator[Records]:
    """The dataset's own batches. Rows are numbered in the order of their coming."""
    for _ in range(request.epochs):
        start = 0
        for batch in request.dataset.iterbatches(
            batch_size=batch_size,
            deterministic=request.deterministic,
            pad_batches=request.pad_batches,
        ):
            yield Records(np.arange(start, start + len(batch[0])), *batch)
            start += len(batch[0])


def in_memory(dataset: Any, rows: np.ndarray) -> Any:
    """These rows as a dataset. `DiskDataset.select` would leave a directory behind."""
    source = open_source(dataset)
    return NumpyDataset(*source.read(rows)[1:]) if source else dataset.select(rows)


def has_missing_labels(dataset: Any) -> bool:
    """Whether there are NaN labels of weight 0. Raises for one that counts."""
    source, found = open_source(dataset), False
    for shard in source.label_shards() if source else ():
        with naming_rows(shard.rows, shard.ids):
            found |= missing_labels(shard.y, shard.w) is not None
    return found


def with_finite_labels(dataset: Any) -> Any:
    """The dataset with 0 for each NaN label of weight 0, which stock cannot ignore."""
    if not has_missing_labels(dataset):
        return dataset
    y = np.nan_to_num(dataset.y, posinf=0, neginf=0)
    return NumpyDataset(dataset.X, y, dataset.w, dataset.ids)


def check_samples(dataset: Any, check: Callable[[np.ndarray], None]) -> None:
    """Show `check` all of X, a shard at a time, and name the row that it objects to."""
    source = open_source(dataset)
    for shard in source.shards() if source and source.size else ():
        with naming_rows(shard.rows, shard.ids):
            check(shard.X)
