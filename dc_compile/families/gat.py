"""GATModel."""

from __future__ import annotations

from typing import Any

import torch
from deepchem.models.torch_models.gat import GATModel
from torch import Tensor

from dc_compile.data.neighbourhoods import Level, Neighbourhoods
from dc_compile.errors import Unsupported
from dc_compile.families import graphs
from dc_compile.kernels.layers import dropout_of
from dc_compile.kernels.segments import gather, softmax_by, sum_by


def _attend(convolution: Any, states: Tensor, level: Level) -> Tensor:
    count, heads = level.own.shape[0], convolution.attn_l.shape[1]
    states = dropout_of(convolution.feat_drop, states)
    values = convolution.fc(states)
    by_head = torch.unflatten(values, 1, (heads, -1))
    sending, receiving = (
        (by_head * convolution.attn_l).sum(2),
        (by_head * convolution.attn_r).sum(2),
    )
    scores = gather(sending, level.sources) + gather(receiving, level.own[level.targets])
    shares = softmax_by(convolution.leaky_relu(scores), level.targets, count)
    shares = dropout_of(convolution.attn_drop, shares)
    messages = torch.unflatten(gather(values, level.sources), 1, (heads, -1)) * shares.unsqueeze(2)
    new = sum_by(messages.flatten(1), level.targets, count)
    if convolution.res_fc is not None:
        new = new + gather(convolution.res_fc(states), level.own)
    if convolution.bias is not None:
        new = new + convolution.bias
    return torch.unflatten(new, 1, (heads, -1))


class GatFamily(graphs.GraphFamily):
    name = "gat"
    model_class = GATModel
    modules = frozenset(
        [
            *("deepchem.GAT", "dgllife.GATPredictor", "dgllife.GAT", "dgllife.GATLayer"),
            *("dgl.GATConv", "dgl.Identity", "torch.BatchNorm1d", *graphs.POOLED_HEAD),
        ]
    )

    def bind(self, model: Any) -> graphs.GraphPlan:
        layers = model.model.model.gnn.gnn_layers
        convolutions = [layer.gat_conv for layer in layers]
        if any(each.activation or not hasattr(each, "fc") for each in convolutions):
            raise Unsupported("the attention layers are not as DeepChem builds them")
        return graphs.plan_for(
            model,
            (convolutions[0].fc.in_features, None),
            len(layers),
            tuple(layer.activation for layer in layers),
            lone_atoms=all(each._allow_zero_in_degree for each in convolutions),
        )

    @staticmethod
    def forward(plan: graphs.GraphPlan, batch: Neighbourhoods) -> list[Tensor]:
        states = batch.atom_rows
        for layer, level in zip(plan.net.gnn.gnn_layers, batch.levels, strict=True):
            heads = _attend(layer.gat_conv, states, level)
            states = heads.flatten(1) if layer.agg_mode == "flatten" else heads.mean(1)
            if layer.activation is not None:
                states = layer.activation(states)
        return graphs.outputs(plan, graphs.pooled_head(plan.net, states, batch))
