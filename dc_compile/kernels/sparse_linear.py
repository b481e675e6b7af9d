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


def _shuffled(matrices: Tensor) -> Tensor:
    # A channels-last shuffle is a transposition, with a kernel several times as quick as a copy's.
    count, height = matrices.shape[:2]
    pixels = matrices.reshape(count, 1, 1, -1).permute(0, 3, 1, 2)
    return functional.channel_shuffle(pixels, height).view(-1, height)


# As an operator, since Inductor would make a slow copy of it.
_operators = torch.library.Library("dc_compile", "FRAGMENT")
_operators.define("transposed(Tensor matrices) -> Tensor")
_operators.impl("transposed", _shuffled, "CPU")
_operators.impl("transposed", lambda m: m.new_empty((m.shape[0] * m.shape[2], m.shape[1])), "Meta")
_transposed = torch.ops.dc_compile.transposed.default


def transposed(matrix: Tensor) -> Tensor:
    return _transposed(matrix.unsqueeze(0))


def table_of(weight: Tensor) -> Tensor:
    if _is_turned(weight):
        return weight.detach().t()
    return _transposed(torch.unflatten(weight.detach(), 0, (blocks_for(weight), -1)))


def _sums(table: Tensor, bags: Bags) -> Tensor:
    return torch.embedding_bag(table, bags.rows, bags.starts, False, 0, False, bags.values)[0]


def product(table: Tensor, bags: Bags, bias: Tensor) -> Tensor:
    return _sums(table, bags).view(-1, len(bias)).add_(bias)


class SparseLinear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, weight: Tensor, bias: Tensor, *bags: Tensor) -> Tensor:
        ctx.save_for_backward(*bags[3:])
        ctx.blocks, ctx.turned = blocks_for(weight), _is_turned(weight)
        return product(table_of(weight), Bags(*bags[:3]), bias)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        sums = _sums(grad.reshape(-1, grad.shape[1] // ctx.blocks), Bags(*ctx.saved_tensors))
        weight = sums.t() if ctx.turned else _transposed(torch.unflatten(sums, 0, (ctx.blocks, -1)))
        return weight, grad.sum(0), None, None, None, None, None, None
