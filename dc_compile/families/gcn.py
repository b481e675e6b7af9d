"""GCNModel."""

from __future__ import annotations

from typing import Any

import torch
from deepchem.models.torch_models.gcn import GCNModel
from torch import Tensor

from dc_compile.data.neighbourhoods import Neighbourhoods
from dc_compile.errors import Unsupported
from dc_compile.families import graphs
from dc_compile.kernels.layers import dropout_of
from dc_compile.kernels.segments import gather, sum_by


class GcnFamily(graphs.GraphFamily):
    name = "gcn"
    model_class = GCNModel
    modules = frozenset(
        [
            *("deepchem.GCN", "dgllife.GCNPredictor", "dgllife.GCN", "dgllife.GCNLayer"),
            *("dgl.GraphConv", "torch.BatchNorm1d", *graphs.POOLED_HEAD),
        ]
    )

    def bind(self, model: Any) -> graphs.GraphPlan:
        layers = model.model.model.gnn.gnn_layers
        convolutions = [layer.graph_conv for layer in layers]
        if any(each._norm != "none" or each._activation is None for each in convolutions):
            raise Unsupported("the convolutions are not as DeepChem builds them")
        return graphs.plan_for(
            model,
            (len(convolutions[0].weight), None),
            len(layers),
            (*(layer.activation for layer in layers), *(c._activation for c in convolutions)),
            lone_atoms=all(each._allow_zero_in_degree for each in convolutions),
        )

    @staticmethod
    def forward(plan: graphs.GraphPlan, batch: Neighbourhoods) -> list[Tensor]:
        states = batch.atom_rows
        for layer, level in zip(plan.net.gnn.gnn_layers, batch.levels, strict=True):
            convolution = layer.graph_conv
            messages = gather(torch.mm(states, convolution.weight), level.sources)
            sums = sum_by(messages, level.targets, level.own.shape[0])
            new = convolution._activation(sums + convolution.bias)
            if layer.residual:
                new = new + gather(layer.activation(layer.res_connection(states)), level.own)
            states = dropout_of(layer.dropout, new)
            if layer.bn:
                states = layer.bn_layer(states)
        return graphs.outputs(plan, graphs.pooled_head(plan.net, states, batch))
