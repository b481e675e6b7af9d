"""The functions of `native.cpp` as torch operators. Ahead-of-time code calls them directly."""

from __future__ import annotations

import ctypes
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

SOURCE = Path(__file__).with_suffix(".cpp")

_operators = torch.library.Library("dc_compile", "FRAGMENT")
_operators.define("dc_matmul(Tensor left, Tensor right) -> Tensor")
_operators.define(
    "dc_segment_sum(Tensor table, Tensor offsets, Tensor columns, Tensor weights) -> Tensor"
)
_operators.define("onednn_matmul(Tensor left, Tensor right) -> Tensor")

matmul = torch.ops.dc_compile.dc_matmul.default
segment_sum = torch.ops.dc_compile.dc_segment_sum.default
onednn_matmul = torch.ops.dc_compile.onednn_matmul.default

C_DECLARATIONS = {
    operator: [
        f"AOTITorchError aoti_torch_cpu_{name}({'AtenTensorHandle, ' * count}AtenTensorHandle*)"
    ]
    for operator, name, count in [(matmul, "dc_matmul", 2), (segment_sum, "dc_segment_sum", 4)]
}


def _empty_product(left: Tensor, right: Tensor) -> Tensor:
    return left.new_empty((left.shape[0], right.shape[1]))


def _empty_sums(table: Tensor, offsets: Tensor, columns: Tensor, weights: Tensor) -> Tensor:
    return table.new_empty((offsets.shape[0] - 1, table.shape[1]))


def _onednn_matmul(left: Tensor, right: Tensor) -> Tensor:
    # oneDNN takes longer to set up than a small product takes to compute.
    if left.numel() * right.shape[1] < 1 << 22:
        return left @ right
    # On weights with gaps between their rows, it is a thousand times slower.
    weights = right.t() if right.is_contiguous() else right.t().contiguous()
    return torch.ops.mkldnn._linear_pointwise(left, weights, None, "none", [], "")


_operators.impl("dc_matmul", _empty_product, "Meta")
_operators.impl("dc_segment_sum", _empty_sums, "Meta")
# Inductor lowers oneDNN's own operator for constant weights only, so it is hidden behind ours.
_operators.impl("onednn_matmul", _empty_product, "Meta")
_operators.impl("onednn_matmul", _onednn_matmul, "CPU")


def register(built: Path) -> None:
    """Load the built library. Once in a process."""
    # Global, because ahead-of-time code finds the entry points by name when it is loaded.
    library = ctypes.CDLL(str(built), ctypes.RTLD_GLOBAL)
    address, number = ctypes.c_void_p, ctypes.c_int64
    matrix: list[Any] = [address, number, number]
    library.dc_matmul.argtypes = [*matrix, *matrix, number, number, number, address]
    library.dc_segment_sum.argtypes = [*matrix, number, address, number, address, address, address]

    def multiply(left: Tensor, right: Tensor) -> Tensor:
        out = _empty_product(left, right)
        library.dc_matmul(
            *(left.data_ptr(), *left.stride(), right.data_ptr(), *right.stride()),
            *(*left.shape, right.shape[1], out.data_ptr()),
        )
        return out

    def sum_segments(table: Tensor, offsets: Tensor, columns: Tensor, weights: Tensor) -> Tensor:
        out = _empty_sums(table, offsets, columns, weights)
        library.dc_segment_sum(
            *(table.data_ptr(), *table.stride(), table.shape[1], offsets.data_ptr()),
            *(out.shape[0], columns.data_ptr(), weights.data_ptr(), out.data_ptr()),
        )
        return out

    _operators.impl("dc_matmul", multiply, "CPU")
    _operators.impl("dc_segment_sum", sum_segments, "CPU")
