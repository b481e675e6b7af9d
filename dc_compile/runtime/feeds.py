"""A training set, packed once for one call of `fit`, or again and again if it is too large."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from dc_compile.families.base import Packer
from dc_compile.host.datasets import InMemory, Records, Source, concatenate, naming_rows

DEFAULT_MAX_PACKED_BYTES = 1 << 30
_CHUNK = 1024  # molecules packed at a time, so that the temporaries stay in the CPU's cache


class PackedRows(NamedTuple):
    """Some rows, in training order. `places` says where they are in `pack`, `y` and `w`."""

    pack: Any
    places: np.ndarray
    y: Any
    w: Any


def _pack_chunks(packer: Packer, records: Records) -> Any:
    for start in range(0, len(records.rows), _CHUNK):
        chunk = records.take(slice(start, start + _CHUNK))
        with naming_rows(chunk.rows, chunk.ids):
            yield packer.pack(chunk.X, training=True)


def pack_records(packer: Packer, records: Records) -> PackedRows:
    pack = packer.merge(list(_pack_chunks(packer, records)))
    return PackedRows(pack, np.arange(len(records.rows)), records.y, records.w)


class Feed:
    """Looks at every row before the first step, so that a bad one leaves the model untouched."""

    def __init__(
        self, source: Source, packer: Packer, budget: int | None, vet: Callable[[Any, Any], object]
    ) -> None:
        self.packer, self._source = packer, source
        room = budget or DEFAULT_MAX_PACKED_BYTES
        packs, labels = [], []
        for shard in source.shards():
            with naming_rows(shard.rows, shard.ids):
                vet(shard.y, shard.w)
            labels.append((shard.y, shard.w))
            if not isinstance(source, InMemory):
                room -= sum(part.nbytes for part in labels[-1] if part is not None)
            for pack in _pack_chunks(packer, shard):
                packs.append(pack)
                room -= pack.nbytes
                if room < 0:
                    packs.clear()
                    labels.clear()
        self.streams = not packs
        if packs:
            self._pack = packer.merge(packs)
            self._y, self._w = map(concatenate, zip(*labels, strict=True))

    def take(self, rows: np.ndarray) -> PackedRows:
        if self.streams:
            return pack_records(self.packer, self._source.read(rows))
        return PackedRows(self._pack, rows, self._y, self._w)
