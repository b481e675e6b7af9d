"""CNN. The data stays channels-last, as it comes, and the kernels are turned to meet it."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from deepchem.models.torch_models.cnn import CNN
from torch import Tensor
from torch.nn import functional

from dc_compile.errors import Unsupported
from dc_compile.families.switched import SwitchedFamily, features_and_switch
from dc_compile.host import modules
from dc_compile.kernels.layers import dropout

_MAXIMA = (functional.max_pool1d, functional.max_pool2d, functional.max_pool3d)
_MEANS = (functional.avg_pool1d, functional.avg_pool2d, functional.avg_pool3d)


class _Plan(NamedTuple):
    module: Any
    takes_maximum: bool
    pools_first: bool  # ReLU and a maximum commute, and after the maximum there is less to do


class _Batch(NamedTuple):
    features: Any
    drops_out: bool


def _in_data_order(values: Any, filler: int) -> Any:
    """Stock swaps the first spatial axis with the channels, which moves it to the end."""
    if isinstance(values, str):
        return values
    return (filler, *values) if len(values) == 1 else (values[-1], *values[:-1])


def _convolved(layer: Any, x: Tensor) -> Tensor:
    weight = layer.weight.unsqueeze(2) if layer.weight.ndim == 3 else layer.weight.movedim(-1, 2)
    convolve = functional.conv2d if x.ndim == 4 else functional.conv3d
    stride, dilation = _in_data_order(layer.stride, 1), _in_data_order(layer.dilation, 1)
    padding = _in_data_order(layer.padding, 0)
    return convolve(x, weight, layer.bias, stride, padding, dilation, layer.groups)


class CnnFamily(SwitchedFamily):
    name = "cnn"
    model_class = CNN
    modules = frozenset(
        ["deepchem.CNNModule", "torch.Conv1d", "torch.Conv2d", "torch.Conv3d", "torch.LazyLinear"]
    )
    chunk = 32
    large_rows = True

    def bind(self, model: Any) -> _Plan:
        module = model.model
        layers = min(len(module.layers), len(module.activation_fns), len(module.dropouts))
        if (
            module.PoolLayer not in (*_MAXIMA, *_MEANS)
            or layers != len(module.layers)
            or any(layer.padding_mode != "zeros" for layer in module.layers)
        ):
            raise Unsupported("the layers are not as DeepChem builds them")
        maximum = module.PoolLayer in _MAXIMA
        return _Plan(
            module, maximum, maximum and module.activation_fns[layers - 1] is functional.relu
        )

    def pack(self, plan: _Plan, inputs: Any) -> _Batch:
        features, switch = features_and_switch(inputs)
        if features.ndim != plan.module.dims + 2:
            raise Unsupported(f"the features have not {plan.module.dims} axes and channels")
        return _Batch(features.astype(np.float32, copy=False), bool(switch))

    @staticmethod
    def forward(plan: _Plan, batch: _Batch) -> list[Tensor]:
        module = plan.module
        x = (batch.features.unsqueeze(1) if module.dims == 1 else batch.features).movedim(-1, 1)
        for number, layer in enumerate(module.layers):
            y = dropout(_convolved(layer, x), module.dropouts[number] * batch.drops_out)
            x = y + x if module.residual and y.shape[1] == x.shape[1] else y
            activation = module.activation_fns[number]
            if activation is not None and not (plan.pools_first and layer is module.layers[-1]):
                x = activation(x)
        x = x.flatten(2)
        if not plan.takes_maximum:
            x = x.mean(2)
        elif x.requires_grad:
            x = functional.max_pool2d(x.unsqueeze(2), (1, x.shape[2])).flatten(1)
        else:
            x = x.amax(2)
        if plan.pools_first:
            x = x.relu()
        if module.mode == "classification":
            logits = module.classifier_ffn(x).view(-1, module.n_tasks, module.n_classes)
            return [logits.softmax(2), logits]
        values = module.output_layer(x)
        if not module.uncertainty:
            return [values]
        log_variance = module.uncertainty_layer(x).unsqueeze(2)
        return [values, log_variance.exp(), values, log_variance]

    def rows_are_independent(self, plan: _Plan) -> bool:
        return all(map(modules.is_elementwise, plan.module.activation_fns))
