"""Differentiable gathers, sums and softmaxes over rows, for families that leave it to autograd."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor


def _sum_rows(rows: Tensor, targets: Tensor, count: int) -> Tensor:
    return rows.new_zeros((count, *rows.shape[1:])).index_add_(0, targets, rows)


# Inductor's own scatter for CPUs is slower than torch's, and adds in no fixed order.
_operators = torch.library.Library("dc_compile", "FRAGMENT")
_operators.define("sum_rows(Tensor rows, Tensor targets, SymInt count) -> Tensor")
_operators.impl("sum_rows", _sum_rows, "CPU")
_operators.impl("sum_rows", _sum_rows, "Meta")


class _Gather(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, table: Tensor, rows: Tensor) -> Tensor:
        ctx.save_for_backward(rows)
        ctx.count = table.shape[0]
        return table.index_select(0, rows)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        return torch.ops.dc_compile.sum_rows(grad, ctx.saved_tensors[0], ctx.count), None


class _Sum(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rows: Tensor, targets: Tensor, count: int) -> Tensor:
        ctx.save_for_backward(targets)
        return torch.ops.dc_compile.sum_rows(rows, targets, count)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        return grad.index_select(0, ctx.saved_tensors[0]), None, None


def _is_traced_for_cpu(tensor: Tensor) -> bool:
    return torch.compiler.is_compiling() and tensor.device.type == "cpu"


def gather(table: Tensor, rows: Tensor) -> Tensor:
    if _is_traced_for_cpu(table):
        return _Gather.apply(table, rows)
    return table.index_select(0, rows)


def sum_by(rows: Tensor, targets: Tensor, count: int) -> Tensor:
    """Row i of the result is the sum of the rows whose target is i."""
    if _is_traced_for_cpu(rows):
        return _Sum.apply(rows, targets, count)
    return _sum_rows(rows, targets, count)


def softmax_by(scores: Tensor, targets: Tensor, count: int) -> Tensor:
    """For each column, a softmax among the rows that have one target."""
    scores = scores.float()
    peaks = scores.new_full((count, scores.shape[1]), -torch.inf).scatter_reduce_(
        0, targets.unsqueeze(1).expand_as(scores), scores.detach(), "amax"
    )
    weights = (scores - peaks.index_select(0, targets)).exp()
    return weights / gather(sum_by(weights, targets, count), targets)


def max_by(table: Tensor, rows: Tensor, starts: Tensor) -> Tensor:
    """The largest values among runs of the table's `rows`. A tie's gradient goes to the first."""
    winners = torch.embedding_bag(table.detach(), rows, starts, False, 2)[3]
    return table.gather(0, winners)
