"""MultitaskRegressor and MultitaskClassifier. A fingerprint takes a sparse first layer."""

from __future__ import annotations

import inspect
from typing import Any, NamedTuple

import numpy as np
import torch
from deepchem.models.fcnet import MultitaskClassifier, MultitaskRegressor
from torch import Tensor

from dc_compile.errors import Unsupported
from dc_compile.families.switched import SwitchedFamily, features_and_switch
from dc_compile.host import modules
from dc_compile.kernels.layers import dropout

_DENSEST = 0.06  # share of the features that may be set, for the sparse product to win
_FEWEST_ROWS = 32  # that repay transposing the weights


class _Plan(NamedTuple):
    layers: Any
    dropouts: tuple[float, ...]
    activations: tuple[Any, ...]
    residual: bool
    output: Any
    uncertainty: Any  # the layer, if the model has that output
    shape: tuple[int, int]  # of one row's output
    drops_out: bool | None  # None where the batch's switch decides, as in the regressor
    on_cpu: bool
    kept: list[Tensor]  # the transposed weights, for as long as nothing trains them


class _Batch(NamedTuple):
    dense: Any  # None where the sparse form is all that is needed
    sparse: tuple[Any, Any, Any] | None  # the columns, the rows' starts and the values
    drops_out: bool


def _sparse_product(transposed: Tensor, sparse: tuple[Tensor, Tensor, Tensor]) -> Tensor:
    return torch.embedding_bag(transposed, sparse[0], sparse[1], False, 0, False, sparse[2])[0]


class _SparseLinear(torch.autograd.Function):
    """The weights' gradient is dense, and transposing a sparse product's would cost as much."""

    @staticmethod
    def forward(ctx: Any, weight: Tensor, dense: Tensor, *sparse: Tensor) -> Tensor:
        ctx.save_for_backward(dense)
        return _sparse_product(weight.detach().t().contiguous(), sparse)  # type: ignore[arg-type]

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        return grad.t() @ ctx.saved_tensors[0], None, None, None, None


def _first_layer(plan: _Plan, batch: _Batch) -> Tensor:
    layer = plan.layers[0]
    if batch.sparse is None:
        return layer(batch.dense)
    if batch.dense is None:
        return _sparse_product(plan.kept[0], batch.sparse).add_(layer.bias)
    return _SparseLinear.apply(layer.weight, batch.dense, *batch.sparse) + layer.bias


class MultitaskFamily(SwitchedFamily):
    name = "multitask"
    model_class = (MultitaskRegressor, MultitaskClassifier)
    modules = frozenset(["deepchem.PytorchImpl"])

    def bind(self, model: Any) -> _Plan:
        module = model.model
        # DeepChem keeps these settings nowhere but in the closure of the module's forward.
        given = inspect.getclosurevars(type(module).forward).nonlocals
        sizes = [layer.out_features for layer in module.layers]
        per_layer = [given.get(name, ()) for name in ("dropouts", "activation_fns")]
        if not sizes or sizes != list(given.get("layer_sizes", ())):
            raise Unsupported("the layers are not as DeepChem builds them")
        if any(len(values) < len(sizes) for values in per_layer):
            raise Unsupported("a layer has no dropout or activation of its own")
        if any(
            isinstance(each, torch.nn.Module) and list(each.parameters()) for each in per_layer[1]
        ):
            raise Unsupported("an activation has parameters that the model does not hold")
        return _Plan(
            layers=module.layers,
            dropouts=tuple(map(float, per_layer[0])),
            activations=tuple(per_layer[1]),
            residual=bool(given["residual"]),
            output=module.output_layer,
            uncertainty=module.uncertainty_layer if given.get("uncertainty") else None,
            shape=(int(given["n_tasks"]), int(given.get("n_classes", 1))),
            drops_out=module.training if "n_classes" in given else None,
            on_cpu=module.output_layer.weight.device.type == "cpu",
            kept=[],
        )

    def pack(self, plan: _Plan, inputs: Any) -> _Batch:
        features, switch = features_and_switch(inputs)
        if (switch is None) == (plan.drops_out is None):
            raise Unsupported("a batch's inputs are not those of the model's default_generator")
        layer, drops_out = plan.layers[0], bool(switch or plan.drops_out)
        sparse = None
        fits = features.ndim == 2 and features.shape[1] == layer.in_features
        skips = plan.residual and layer.in_features == layer.out_features
        if plan.on_cpu and fits and not skips and len(features) >= _FEWEST_ROWS:
            sparse = _sparse_rows(features)
        if sparse and not torch.is_grad_enabled():
            if not plan.kept:
                plan.kept.append(layer.weight.detach().t().contiguous())
            return _Batch(None, sparse, drops_out)
        return _Batch(features.astype(np.float32, copy=False), sparse, drops_out)

    @staticmethod
    def forward(plan: _Plan, batch: _Batch) -> list[Tensor]:
        x = y = batch.dense
        for number, layer in enumerate(plan.layers):
            y = layer(y) if number else _first_layer(plan, batch)
            y = dropout(y, plan.dropouts[number] * batch.drops_out)
            if plan.residual and layer.in_features == layer.out_features:
                y = x + y
            x, activation = y, plan.activations[number]
            if activation is not None:
                y = activation(y)
        values = plan.output(y).reshape(-1, *plan.shape)
        if plan.drops_out is not None:
            return [values.softmax(2), values, y]
        if plan.uncertainty is None:
            return [values, y]
        log_variance = plan.uncertainty(y).reshape(-1, *plan.shape)
        return [values, log_variance.exp(), values, log_variance, y]

    def rows_are_independent(self, plan: _Plan) -> bool:
        return all(map(modules.is_elementwise, plan.activations))


def _sparse_rows(features: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray] | None:
    if np.count_nonzero(features[0]) > 4 * _DENSEST * features.shape[1]:
        return None
    places = np.flatnonzero(features != 0)
    if not 1 < len(places) <= _DENSEST * features.size:
        return None
    rows, columns = np.divmod(places, features.shape[1])
    starts = rows.searchsorted(np.arange(len(features)))
    return columns, starts, features[rows, columns].astype(np.float32)
