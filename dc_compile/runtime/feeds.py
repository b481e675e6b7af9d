"""A training set, packed once for one call of `fit`, or again and again if it is too large."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from dc_compile.families.base import Packer
from dc_compile.host.datasets import InMemory, Records, Source, concatenate, naming_rows
from dc_compile.runtime.runner import Runner

DEFAULT_MAX_PACKED_BYTES = 1 << 30
_CHUNK = 1024  # molecules packed at a time, so that the temporaries stay in the CPU's cache


class PackedRows(NamedTuple):
    """Some rows, in training order. `places` says where they are in `pack`, `y` and `w`."""

    pack: Any
    places: np.ndarray
    y: Any
    w: Any

    def labels_differ(self, places: np.ndarray, y: Any, w: Any) -> bool:
        """Whether the labels or weights at these places have been edited since they were read."""
        pairs = [(now, then) for now, then in [(self.y, y), (self.w, w)] if now is not None]
        return any(now[places].tobytes() != then.tobytes() for now, then in pairs)


class Feed:
    """Looks at every row before the first step, so that a bad one leaves the model untouched."""

    def __init__(
        self, source: Source, packer: Packer, runner: Runner, vet: Callable[[Any, Any], object]
    ) -> None:
        self.packer, self._source, self._native = packer, source, runner.native_packing
        room = runner.session.options.max_packed_bytes or DEFAULT_MAX_PACKED_BYTES
        packs, labels = [], []
        for shard in source.shards():
            with naming_rows(shard.rows, shard.ids):
                vet(shard.y, shard.w)
            labels.append((shard.y, shard.w))
            if not isinstance(source, InMemory):
                room -= sum(part.nbytes for part in labels[-1] if part is not None)
            for pack in self._pack_chunks(shard):
                packs.append(pack)
                room -= pack.nbytes
                if room < 0:
                    packs.clear()
                    labels.clear()
        self.streams = not packs
        if packs:
            self._pack = packer.merge(packs)
            self._y, self._w = map(concatenate, zip(*labels, strict=True))

    def _pack_chunks(self, records: Records) -> Iterator[Any]:
        for start in range(0, len(records.rows), _CHUNK):
            chunk = records.take(slice(start, start + _CHUNK))
            with naming_rows(chunk.rows, chunk.ids):
                yield self.packer.pack(chunk.X, True, self._native)

    def take(self, rows: np.ndarray) -> PackedRows:
        if not self.streams:
            return PackedRows(self._pack, rows, self._y, self._w)
        records = self._source.read(rows)
        pack = self.packer.merge(list(self._pack_chunks(records)))
        return PackedRows(pack, np.arange(len(rows)), records.y, records.w)
