"""A linear layer on sparse rows, such as fingerprints, for CPUs.

The product sums columns of the weights, so it needs them transposed. That is done in blocks of
outputs: threads then share the work, and each stays with the rows that it also updates.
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


def blocks_for(outputs: int) -> int:
    return 1 if outputs % 2 else 2


def forward_bags(rows: np.ndarray, columns: np.ndarray, values: np.ndarray, shape: Any) -> Bags:
    """`shape` is the number of rows, of columns and of blocks. A bag for each row and block."""
    height, width, blocks = shape
    offsets = rows.searchsorted(np.arange(height + 1))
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
    if torch.compiler.is_compiling():
        return matrices.transpose(1, 2).flatten(0, 1)
    # A channels-last shuffle is a transposition, with a kernel several times as quick as a copy's.
    count, height = matrices.shape[:2]
    pixels = matrices.reshape(count, 1, 1, -1).permute(0, 3, 1, 2)
    return functional.channel_shuffle(pixels, height).view(-1, height)


def table_of(weight: Tensor) -> Tensor:
    return _transposed(weight.detach().unflatten(0, (blocks_for(len(weight)), -1)))


def _sums(table: Tensor, bags: Bags) -> Tensor:
    return torch.embedding_bag(table, bags.rows, bags.starts, False, 0, False, bags.values)[0]


def product(table: Tensor, bags: Bags, bias: Tensor) -> Tensor:
    return _sums(table, bags).view(-1, len(bias)).add_(bias)


class SparseLinear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, weight: Tensor, bias: Tensor, *bags: Tensor) -> Tensor:
        ctx.save_for_backward(*bags[3:])
        ctx.shape = weight.shape
        return product(table_of(weight), Bags(*bags[:3]), bias)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        blocks = blocks_for(ctx.shape[0])
        sums = _sums(grad.reshape(-1, ctx.shape[0] // blocks), Bags(*ctx.saved_tensors))
        weight = _transposed(sums.unflatten(0, (blocks, -1)))
        return weight, grad.sum(0), None, None, None, None, None, None
