"""A linear layer on sparse rows, such as fingerprints, for CPUs.

The product sums columns of the weights, so it needs them transposed. That is done in blocks of
outputs: threads then share the work, and each stays with the rows that it also updates. Weights
that are stored column by column need none of that.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from dc_compile.data.sparse import lengths_of, offsets_of, stable_sort


class Bags(NamedTuple):
    rows: Any  # of a table
    starts: Any
    values: Any


def _is_turned(weight: Tensor) -> bool:
    return weight.stride(0) < weight.stride(1)


def blocks_for(weight: Tensor) -> int:
    return 1 if len(weight) % 2 or _is_turned(weight) else 2


def forward_bags(rows: np.ndarray, columns: np.ndarray, values: np.ndarray, shape: Any) -> Bags:
    """`shape` is the number of rows, of columns and of blocks. A bag for each row and block."""
    height, width, blocks = shape
    offsets = rows.searchsorted(np.arange(height + 1))
    if blocks == 1:
        return Bags(columns, offsets[:-1], values)
    lengths = lengths_of(offsets)
    places = np.arange(len(rows)) + (blocks - 1) * offsets[rows]
    table_rows, factors = np.empty(blocks * len(rows), np.int64), np.tile(values, blocks)
    for block in range(blocks):
        table_rows[places], factors[places] = columns + block * width, values
        places += lengths[rows]
    return Bags(table_rows, offsets_of(lengths.repeat(blocks))[:-1], factors)


def backward_bags(rows: np.ndarray, columns: np.ndarray, values: np.ndarray, shape: Any) -> Bags:
    """A bag for each block and column."""
    _, width, blocks = shape
    order, numbers = stable_sort(columns, width)[1], np.arange(blocks)[:, None]
    starts = offsets_of(np.bincount(columns, minlength=width))[:-1] + numbers * len(order)
    table_rows = rows[order] * blocks + numbers
    return Bags(table_rows.ravel(), starts.ravel(), np.tile(values[order], blocks))


def _transposed(matrices: Tensor) -> Tensor:
    # A channels-last shuffle is a transposition, with a kernel several times as quick as a copy's.
    count, height = matrices.shape[:2]
    pixels = matrices.reshape(count, 1, 1, -1).permute(0, 3, 1, 2)
    return functional.channel_shuffle(pixels, height).view(-1, height)


def transposed(matrix: Tensor) -> Tensor:
    return _transposed(matrix.unsqueeze(0))


def table_of(weight: Tensor) -> Tensor:
    if _is_turned(weight):
        return weight.detach().t()
    return _transposed(weight.detach().unflatten(0, (blocks_for(weight), -1)))


def _sums(table: Tensor, rows: Tensor, starts: Tensor, values: Tensor) -> Tensor:
    return torch.embedding_bag(table, rows, starts, False, 0, False, values)[0]


def _product(weight: Tensor, table: Tensor | None, *bags: Tensor) -> Tensor:
    return _sums(table_of(weight) if table is None else table, *bags).view(-1, len(weight))


def _gradient(weight: Tensor, grad: Tensor, *bags: Tensor) -> Tensor:
    blocks = blocks_for(weight)
    sums = _sums(grad.reshape(-1, len(weight) // blocks), *bags)
    return sums.t() if _is_turned(weight) else _transposed(sums.unflatten(0, (blocks, -1)))


def _empty_product(weight: Tensor, table: Tensor | None, *bags: Tensor) -> Tensor:
    return weight.new_empty((bags[1].shape[0] // blocks_for(weight), weight.shape[0]))


# As operators, since Inductor would turn the transpositions and the views into slow loops.
_BAGS = "Tensor rows, Tensor starts, Tensor values"
_operators = torch.library.Library("dc_compile", "FRAGMENT")
_operators.define(f"sparse_product(Tensor weight, Tensor? table, {_BAGS}) -> Tensor")
_operators.define(f"sparse_gradient(Tensor weight, Tensor grad, {_BAGS}) -> Tensor")
_operators.impl("sparse_product", _product, "CPU")
_operators.impl("sparse_product", _empty_product, "Meta")
_operators.impl("sparse_gradient", _gradient, "CPU")
_operators.impl("sparse_gradient", lambda weight, *_: torch.empty_like(weight), "Meta")


def predict(weight: Tensor, table: Tensor, bags: Bags, bias: Tensor) -> Tensor:
    """Without gradients, and with `table_of(weight)` at hand."""
    return torch.ops.dc_compile.sparse_product(weight, table, *bags).add_(bias)


class SparseProduct(torch.autograd.Function):
    """Of the weights, the forward's bags and the backward's."""

    @staticmethod
    def forward(ctx: Any, weight: Tensor, *bags: Tensor) -> Tensor:
        ctx.save_for_backward(weight, *bags[3:])
        return torch.ops.dc_compile.sparse_product(weight, None, *bags[:3])

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        weight, *bags = ctx.saved_tensors
        weight = torch.ops.dc_compile.sparse_gradient(weight, grad, *bags)
        return weight, None, None, None, None, None, None
