"""The packed path's check against the stock module, which may change with DeepChem."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

from dc_compile.data.labels import missing_labels
from dc_compile.errors import Unsupported
from dc_compile.families.base import Binding, Packer
from dc_compile.host import torch_model as host
from dc_compile.host.datasets import Records
from dc_compile.kernels.losses import weighted_loss
from dc_compile.kernels.ops import Kernels
from dc_compile.runtime.agreement import agree
from dc_compile.runtime.session import Session
from dc_compile.runtime.transfer import upload

MOLECULES = 4  # stock is slow enough that a whole batch would show in a short job
MISMATCH = "the packed path disagreed with the stock module on the first batch"


@contextmanager
def keeping_modes(module: torch.nn.Module) -> Iterator[None]:
    """Put each module's training flag back afterwards."""
    flags = [(each, each.training) for each in module.modules()]
    try:
        yield
    finally:
        for each, training in flags:
            each.training = training


def check_records(session: Session, model: Any, binding: Binding, loss: Any, rows: Records) -> None:
    """Raises Unsupported on a mismatch. `loss` is the built-in loss function to check, or None."""
    first = rows.take(slice(min(MOLECULES, model.batch_size)))
    batch = next(host.stock_batches(model, first))
    _check(session, model, loss, batch, lambda packer: packer.pack(first.X, training=False))
    session.checked.add(_key(binding, loss, prepared=False))


def check_prepared(session: Session, model: Any, binding: Binding, loss: Any, batch: Any) -> None:
    inputs = batch[0][:MOLECULES]
    rest = [[part[0][:MOLECULES]] if loss else None for part in batch[1:]]
    _check(session, model, loss, (inputs, *rest), lambda packer: packer.pack_prepared(inputs))
    session.checked.add(_key(binding, loss, prepared=True))


def _key(binding: Binding, loss: Any, prepared: bool) -> tuple[Any, ...]:
    return binding.network, binding.packer, loss is None, prepared


def is_due(session: Session, binding: Binding, loss: Any, *, prepared: bool) -> bool:
    return _key(binding, loss, prepared) not in session.checked


@torch.no_grad()
def _check(
    session: Session, model: Any, loss: Any, batch: Sequence[Any], pack: Callable[[Packer], Any]
) -> None:
    assert session.family is not None
    with keeping_modes(model.model):
        model.model.eval()
        binding = session.family.bind(model)
        device = binding.parameters[0].device
        columns = binding.packer.whole_batch(pack(binding.packer))
        inputs, labels, weights = host.prepare(model, batch if loss else (batch[0], None, None))
        wanted = list(host.as_list(model.model(inputs)))
    tensors = [upload(column.values, device) for column in columns]
    output = binding.network.forward(Kernels(), binding.parameters, tensors)[0]
    got = session.family.outputs(binding, output)
    if loss and not host.regularizer(loss) and missing_labels(batch[1][0], batch[2][0]) is None:
        bounds = np.array([0, len(output)])
        columns = binding.objective.columns(batch[1][0], batch[2][0], bounds)
        targets = [upload(column.values, device) for column in columns]
        got.append(weighted_loss(output, targets[0], targets[1], binding.objective.classes)[0])
        wanted.append(loss(host.loss_outputs(model, wanted), labels, weights))
    if not all(agree([ours], [stocks], 0.01) for ours, stocks in zip(got, wanted, strict=False)):
        session.mismatch = MISMATCH
        session.packs = False
        raise Unsupported(session.mismatch)
