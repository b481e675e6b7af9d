"""MultitaskRegressor and MultitaskClassifier. A fingerprint takes a sparse first layer."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
import torch
from deepchem.models.fcnet import MultitaskClassifier, MultitaskRegressor
from torch import Tensor
from torch.nn import functional

from dc_compile.errors import Unsupported
from dc_compile.families.switched import SwitchedFamily, features_and_switch
from dc_compile.host import modules
from dc_compile.kernels import sparse_linear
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
    dense: Any  # or None, and then the features are in the bags
    forward_bags: sparse_linear.Bags | None
    backward_bags: sparse_linear.Bags | None  # None in prediction
    drops_out: bool


def _first_layer(plan: _Plan, batch: _Batch) -> Tensor:
    layer = plan.layers[0]
    if batch.forward_bags is None:
        return layer(batch.dense)
    if batch.backward_bags is None:
        return sparse_linear.predict(layer.weight, plan.kept[0], batch.forward_bags, layer.bias)
    bags = (*batch.forward_bags, *batch.backward_bags)
    return sparse_linear.SparseProduct.apply(layer.weight, *bags) + layer.bias


class MultitaskFamily(SwitchedFamily):
    name = "multitask"
    model_class = (MultitaskRegressor, MultitaskClassifier)
    modules = frozenset(["deepchem.PytorchImpl"])
    chunk = 768

    def bind(self, model: Any) -> _Plan:
        module = model.model
        # DeepChem keeps these settings nowhere but in the closure of the module's forward.
        forward = type(module).forward
        cells = zip(forward.__code__.co_freevars, forward.__closure__ or (), strict=True)
        given = {name: cell.cell_contents for name, cell in cells}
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
        fits = features.ndim == 2 and features.shape[1] == layer.in_features
        skips = plan.residual and layer.in_features == layer.out_features
        suits = plan.on_cpu and fits and not skips and len(features) >= _FEWEST_ROWS
        entries = _sparse_entries(features) if suits else None
        if entries is None:
            return _Batch(features.astype(np.float32, copy=False), None, None, drops_out)
        shape = *features.shape, sparse_linear.blocks_for(layer.weight)
        bags = sparse_linear.forward_bags(*entries, shape)
        if torch.is_grad_enabled():
            return _Batch(None, bags, sparse_linear.backward_bags(*entries, shape), drops_out)
        if not plan.kept:
            plan.kept.append(sparse_linear.table_of(layer.weight))
        return _Batch(None, bags, None, drops_out)

    @staticmethod
    def forward(plan: _Plan, batch: _Batch) -> list[Tensor]:
        x = y = batch.dense
        for number, layer in enumerate(plan.layers):
            y = layer(y) if number else _first_layer(plan, batch)
            y = dropout(y, plan.dropouts[number] * batch.drops_out)
            if plan.residual and layer.in_features == layer.out_features:
                y = x + y
            x, activation = y, plan.activations[number]
            if activation is functional.relu and not plan.residual and not y.requires_grad:
                y = y.relu_()
            elif activation is not None:
                y = activation(y)
        values = plan.output(y).reshape(-1, *plan.shape)
        if plan.drops_out is not None:
            return [values.softmax(2), values, y]
        if plan.uncertainty is None:
            return [values, y]
        log_variance = plan.uncertainty(y).reshape(-1, *plan.shape)
        return [values, log_variance.exp(), values, log_variance, y]

    def weight_to_turn(self, plan: _Plan, batch: _Batch) -> Tensor | None:
        return plan.layers[0].weight if batch.dense is None else None

    def rows_are_independent(self, plan: _Plan) -> bool:
        return all(map(modules.is_elementwise, plan.activations))


def _is_set(features: np.ndarray) -> np.ndarray:
    if features.flags.c_contiguous and features.flags.writeable:
        return torch.from_numpy(features).bool().numpy()  # on all cores
    return features != 0


def _sparse_entries(features: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray] | None:
    if np.count_nonzero(features[0]) > 4 * _DENSEST * features.shape[1]:
        return None
    places = np.flatnonzero(_is_set(features))
    if not 1 < len(places) <= _DENSEST * features.size:
        return None
    rows = places // features.shape[1]
    return rows, places - rows * features.shape[1], features.take(places).astype(np.float32)
