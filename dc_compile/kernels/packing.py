"""Call `packing.cpp`."""

from __future__ import annotations

import ctypes
import math
from pathlib import Path

import numpy as np

from dc_compile.data.hashing import FeatureTable
from dc_compile.data.packed import PackedGraphs
from dc_compile.data.sparse import SparseRows

SOURCE = Path(__file__).with_suffix(".cpp")


def _table(rows: bytearray, keys: bytearray, width: int) -> FeatureTable:
    return FeatureTable(
        np.frombuffer(rows, np.float32).reshape(-1, width), np.frombuffer(keys, np.uint64)
    )


def _rows(parts: tuple[bytearray, ...]) -> SparseRows:
    return SparseRows(*map(np.frombuffer, parts, (np.int64, np.int32, np.float32)))


class NativePacking:
    def __init__(self, built: Path) -> None:
        self._pack = ctypes.PyDLL(str(built)).dc_pack
        self._pack.restype = ctypes.py_object
        self._pack.argtypes = [
            *(ctypes.py_object, ctypes.py_object, ctypes.py_object, ctypes.c_int64, ctypes.c_int64),
            *(ctypes.c_int, ctypes.c_double, ctypes.c_bool),
        ]

    def pack(
        self,
        arrays: tuple[list[np.ndarray], list[np.ndarray], list[np.ndarray]],
        widths: tuple[int, int],
        global_features: np.ndarray,
        *,
        rounds: int,
        divisor: float | None,
        share: bool,
    ) -> PackedGraphs | None:
        """`graphs.from_edge_lists` and `packed.pack` in one. None if the input is irregular."""
        result = self._pack(
            *arrays, *widths, rounds, math.nan if divisor is None else divisor, share
        )
        if result is None:
            return None
        atom_table, bond_table, (walks, incoming, members), atom_types, keys = result
        bond_keys, atom_keys = (np.frombuffer(part, np.uint64) if share else None for part in keys)
        return PackedGraphs(
            _table(atom_table[0], atom_table[1], widths[0]),
            _table(bond_table[0], bond_table[1], sum(widths)),
            _rows(walks),
            _rows(incoming),
            np.frombuffer(atom_types, np.int32),
            _rows(members),
            global_features,
            bond_keys,
            atom_keys,
        )
