"""The two operations that take most of the time, each in several implementations."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from dc_compile.kernels import native

DTYPES = {"float32": torch.float32, "bfloat16": torch.bfloat16, "float16": torch.float16}


@dataclass(frozen=True)
class Kernels:
    """A choice of implementations. The defaults work on every device and backend."""

    products: str = "torch"  # or "onednn", "native"
    sums: str = "torch"  # or "native", "triton"
    precision: str = "float32"  # of the products' operands; all else is float32

    def matmul(self, left: Tensor, right: Tensor) -> Tensor:
        if self.precision != "float32":
            narrow = DTYPES[self.precision]
            return torch.mm(left.to(narrow), right.to(narrow)).float()
        if self.products == "native":
            return native.matmul(left, right)
        if self.products == "onednn":
            return native.onednn_matmul(left, right)
        return torch.mm(left, right)

    def segment_sum(
        self, matrix: Sequence[Tensor], table: Tensor, long_rows: bool = False
    ) -> Tensor:
        """`matrix @ table`, for a sparse matrix given as offsets, columns and weights."""
        offsets, columns, weights = matrix
        if self.sums == "native":
            return native.segment_sum(table, offsets, columns, weights)
        if self.sums == "triton":
            from dc_compile.kernels.triton_sum import segment_sum

            return segment_sum(table, offsets, columns, weights, long_rows)
        # Padding entries fall into the last bag, where their weight of 0 makes them harmless.
        return torch.embedding_bag(table, columns, offsets[:-1], False, 0, False, weights)[0]
