"""WeaveModel. Stock detaches its encoder and keeps dropout off, and so does this."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
import torch
from deepchem.models.torch_models.weavemodel_pytorch import WeaveModel
from torch import Tensor
from torch.nn import functional

from dc_compile.errors import BadRow, Unsupported
from dc_compile.families.forward import ForwardFamily
from dc_compile.host import modules
from dc_compile.host.graphs import require_featurized
from dc_compile.kernels.segments import sum_by

# The eleven bins of Kearnes et al., doi:10.1007/s10822-016-9938-8.
_MEANS = (-1.645, -1.08, -0.739, -0.468, -0.228, 0.0, 0.228, 0.468, 0.739, 1.08, 1.645)
_WIDTHS = (0.283, 0.17, 0.134, 0.118, 0.114, 0.114, 0.114, 0.118, 0.134, 0.17, 0.283)


class _Batch(NamedTuple):
    atoms: Any
    pairs: Any
    firsts: Any  # of each pair's two atoms
    seconds: Any
    molecules: Any  # of the atoms
    sizes: Any  # of the molecules


def _normalised(norm: Any, x: Tensor) -> Tensor:
    """Stock's batch norms never train."""
    statistics = norm.running_mean, norm.running_var
    return functional.batch_norm(x, *statistics, norm.weight, norm.bias, eps=norm.eps)


def _finished(layer: Any, name: str, x: Tensor) -> Tensor:
    x = x + getattr(layer, f"b_{name}").to(x.device)
    if layer.batch_normalize:
        x = _normalised(getattr(layer, f"{name}_bn"), x)
    return layer.activation_fn(x)


def _dense(layer: Any, name: str, x: Tensor) -> Tensor:
    return _finished(layer, name, x @ getattr(layer, f"W_{name}").to(x.device))


def _woven_pairs(layer: Any, atoms: Tensor, pairs: Tensor, batch: _Batch) -> Tensor:
    as_first, as_second = (atoms @ half for half in layer.W_AP.to(atoms.device).chunk(2))
    forth, back = (
        _finished(layer, "AP", as_first.index_select(0, one) + as_second.index_select(0, other))
        for one, other in [(batch.firsts, batch.seconds), (batch.seconds, batch.firsts)]
    )
    return _dense(layer, "P", torch.cat([forth + back, _dense(layer, "PP", pairs)], 1))


def _encoded(module: Any, batch: _Batch) -> Tensor:
    atoms, pairs = batch.atoms, batch.pairs
    for number in range(module.n_weave):
        layer = module.layers[number]
        gathered = sum_by(_dense(layer, "PA", pairs), batch.firsts, atoms.shape[0])
        if layer.update_pair and number < module.n_weave - 1:  # nothing reads the last pairs
            pairs = _woven_pairs(layer, atoms, pairs, batch)
        atoms = _dense(layer, "A", torch.cat([_dense(layer, "AA", atoms), gathered], 1))
    atoms = module.dense1_act(module.dense1(atoms))
    if module.batch_normalize:
        atoms = _normalised(module.dense1_bn, atoms)
    means, widths = (torch.tensor(each, device=atoms.device)[:, None] for each in (_MEANS, _WIDTHS))
    bins = (-0.5 * ((atoms.unsqueeze(1) - means) / widths).square()).softmax(1)
    sums = sum_by(bins.flatten(1), batch.molecules, batch.sizes.shape[0])
    return torch.unflatten(sums, 1, (len(_MEANS), -1)).transpose(1, 2).flatten(1)


class WeaveFamily(ForwardFamily):
    name = "weave"
    model_class = WeaveModel
    modules = frozenset(
        ["deepchem.Weave", "deepchem.WeaveLayer", "deepchem.WeaveGather", "torch.BatchNorm1d"]
    )
    notice = (
        "DeepChem's WeaveModel neither trains nor saves its convolution weights, compiled or not: "
        "they keep their random start, and only the last dense layers learn"
    )
    chunk = 64
    large_rows = True
    ragged = checks_samples = True

    def bind(self, model: Any) -> Any:
        gathering = model.model.weave_gather
        if not gathering.gaussian_expand or gathering.compress_post_gaussian_expansion:
            raise Unsupported("the Gaussian expansion is not DeepChem's default")
        return model.model

    def pack(self, plan: Any, inputs: Any) -> _Batch:
        atoms, pairs, owners, molecules, ends = map(np.asarray, inputs)
        firsts, seconds = ends.T.astype(np.int64, order="C")
        # Stock numbers its sums in the order in which it meets them.
        for numbers, count in [(owners, len(atoms)), (molecules, molecules[-1] + 1)]:
            highest = np.maximum.accumulate(numbers)
            if numbers[0] or highest[-1] != count - 1 or np.diff(highest).max(initial=0) > 1:
                raise Unsupported("a batch's atoms and pairs are not in the featurizer's order")
        if not np.array_equal(owners, firsts):
            raise Unsupported("a batch's pairs do not belong to their first atoms")
        atoms, pairs = (each.astype(np.float32, copy=False) for each in (atoms, pairs))
        return _Batch(
            atoms, pairs, firsts, seconds, molecules.astype(np.int64), np.bincount(molecules)
        )

    @staticmethod
    def forward(plan: Any, batch: _Batch) -> list[Tensor]:
        with torch.no_grad():
            x = _encoded(plan, batch)
        for layer in plan.layers2:
            x = layer(x)
            x = layer.layer_act(_normalised(layer.layer_bn, x) if plan.batch_normalize else x)
        values = plan.layer_2(x)
        if plan.mode != "classification":
            return [values]
        logits = values.view(-1, plan.n_tasks, plan.n_classes)
        return [logits.softmax(2), logits]

    def sample(self, inputs: Any, rows: int) -> Any:
        atoms, pairs, owners, molecules, ends = map(np.asarray, inputs)
        # Stock's time grows with the cube of the number of atoms.
        count = np.searchsorted(molecules, min(rows, 2))
        kept = owners < count
        return atoms[:count], pairs[kept], owners[kept], molecules[:count], ends[kept]

    def rows_are_independent(self, plan: Any) -> bool:
        activations = [plan.dense1_act, *(layer.layer_act for layer in plan.layers2)]
        return all(map(modules.is_elementwise, activations))

    def check_samples(self, plan: Any, samples: np.ndarray, thorough: bool) -> None:
        for position, molecule in enumerate(samples):
            require_featurized(position, molecule)
            if not hasattr(molecule, "get_pair_edges"):
                raise BadRow(
                    position,
                    f"holds a {type(molecule).__name__}. "
                    "Featurize with deepchem.feat.WeaveFeaturizer.",
                )
