"""DeepChem's DMPNN over packed batches, and its gradient, derived by hand.

Autograd would turn each gather into a scatter. Here the transpose of each sparse matrix comes with
the batch, so the backward pass is segment sums and matrix products too.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from dc_compile.kernels.activations import Activation
from dc_compile.kernels.ops import Kernels


class _Weights(NamedTuple):
    bond_in: Tensor
    bond_hidden: Tensor
    atom_out: Tensor  # over an atom's features, then its summed messages
    atom_bias: Tensor
    layers: Sequence[Tensor]
    biases: Sequence[Tensor]
    encoder_slope: Tensor | None
    head_slope: Tensor | None


@dataclass(frozen=True)
class DmpnnNetwork:
    """All that the arithmetic depends on, apart from the tensors' sizes.

    Parameters come in this order: W_i, W_h, W_o and its bias; the head's weights; the head's
    biases; the slopes of the encoder's and the head's PReLU, where there are such.
    Batches are those of `data.batches`.
    """

    encoder: Activation
    head: Activation
    layers: int
    input_dropout: float
    activates_output: bool  # true of a one-layer head without input dropout

    @property
    def random(self) -> bool:
        return bool(self.encoder.dropout or self.head.dropout or self.input_dropout)

    def _named(self, parameters: Sequence[Tensor]) -> _Weights:
        biases, slopes = 4 + self.layers, 4 + 2 * self.layers
        return _Weights(
            parameters[0],
            parameters[1],
            parameters[2],
            parameters[3],
            parameters[4:biases],
            parameters[biases:slopes],
            parameters[slopes] if self.encoder.kind == "prelu" else None,
            parameters[-1] if self.learns_head_slope else None,
        )

    @property
    def _activated_layers(self) -> int:
        return self.layers - 1 + self.activates_output

    @property
    def learns_head_slope(self) -> bool:
        return self.head.kind == "prelu" and self._activated_layers > 0

    def forward(
        self, kernels: Kernels, parameters: Sequence[Tensor], batch: Sequence[Tensor]
    ) -> tuple[Tensor, list[Tensor]]:
        """The head's output, one row a molecule, and what `backward` needs."""
        w = self._named(parameters)
        bond_rows, atom_rows, atom_types, global_features = batch[:4]
        walks, incoming, members = batch[4:7], batch[7:10], batch[10:13]
        width, hidden = atom_rows.shape[1], w.bond_in.shape[0]

        inputs = kernels.matmul(bond_rows, w.bond_in.t())
        plain = Activation(self.encoder.kind, self.encoder.constant)
        first, saved = plain.forward(inputs.clone(), w.encoder_slope)
        table = torch.cat([inputs, kernels.matmul(first, w.bond_hidden.t())], 1).view(-1, hidden)
        bonds, kept = self.encoder.forward(kernels.segment_sum(walks, table), w.encoder_slope)
        messages = kernels.segment_sum(incoming, bonds)
        saved += [first, *kept, messages]

        own = kernels.matmul(atom_rows, w.atom_out[:, :width].t()).add_(w.atom_bias)
        atoms = kernels.matmul(messages, w.atom_out[:, width:].t())
        atoms, kept = self.encoder.forward(
            atoms.add_(own.index_select(0, atom_types)), w.encoder_slope
        )
        saved += kept

        x = kernels.segment_sum(members, atoms)
        if global_features.shape[1]:
            x = torch.cat([x, global_features], 1)
        if self.input_dropout:
            x, kept = Activation("linear", dropout=self.input_dropout).forward(x, None)
            saved += kept
        for layer in range(self.layers):
            saved.append(x)
            x = kernels.matmul(x, w.layers[layer].t()).add_(w.biases[layer])
            if layer < self._activated_layers:
                x, kept = self.head.forward(x, w.head_slope)
                saved += kept
        return x, saved

    def backward(
        self,
        kernels: Kernels,
        parameters: Sequence[Tensor],
        batch: Sequence[Tensor],
        saved: Sequence[Tensor],
        grad: Tensor,
    ) -> list[Tensor]:
        """The parameters' gradients, given that of the output."""
        w = self._named(parameters)
        bond_rows, atom_rows = batch[:2]
        walks, incoming, members, types = batch[13:16], batch[16:19], batch[19:22], batch[22:25]
        width, hidden = atom_rows.shape[1], w.bond_in.shape[0]
        stack = list(saved)
        encoder_slope: list[Tensor] = []
        head_slope: list[Tensor] = []

        layers: list[Tensor] = []
        biases: list[Tensor] = []
        for layer in range(self.layers - 1, -1, -1):
            if layer < self._activated_layers:
                grad = _undo(self.head, grad, stack, w.head_slope, head_slope)
            layers.insert(0, kernels.matmul(grad.t(), stack.pop()))
            biases.insert(0, grad.sum(0))
            # Global features need no gradient.
            grad = kernels.matmul(grad, w.layers[layer] if layer else w.layers[0][:, :hidden])
        if self.input_dropout:
            grad = grad * stack.pop()[:, :hidden]
            stack.pop()

        grad = kernels.segment_sum(members, grad)
        grad = _undo(self.encoder, grad, stack, w.encoder_slope, encoder_slope)
        own = kernels.segment_sum(types, grad, long_rows=True)
        atom_out = torch.cat(
            [kernels.matmul(own.t(), atom_rows), kernels.matmul(grad.t(), stack.pop())], 1
        )
        grad = kernels.segment_sum(incoming, kernels.matmul(grad, w.atom_out[:, width:]))
        grad = _undo(self.encoder, grad, stack, w.encoder_slope, encoder_slope)

        table = kernels.segment_sum(walks, grad, long_rows=True).view(-1, 2 * hidden)
        direct, passed = table[:, :hidden], table[:, hidden:]
        bond_hidden = kernels.matmul(passed.t(), stack.pop())
        plain = Activation(self.encoder.kind, self.encoder.constant)
        grad = kernels.matmul(passed, w.bond_hidden)
        grad = _undo(plain, grad, stack, w.encoder_slope, encoder_slope).add_(direct)
        bond_in = kernels.matmul(grad.t(), bond_rows)

        slopes = [torch.stack(parts).sum(0) for parts in (encoder_slope, head_slope) if parts]
        return [bond_in, bond_hidden, atom_out, own.sum(0), *layers, *biases, *slopes]


def _undo(
    activation: Activation,
    grad: Tensor,
    stack: list[Tensor],
    slope: Tensor | None,
    slope_grads: list[Tensor],
) -> Tensor:
    saved = [stack.pop() for _ in range(activation.saves)][::-1]
    return activation.backward(grad, saved, slope, slope_grads)
