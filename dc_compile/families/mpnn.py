"""MPNNModel. Its edge network runs once a batch, and on the distinct bond rows only."""

from __future__ import annotations

from typing import Any

import torch
from deepchem.models.torch_models.mpnn import MPNNModel
from torch import Tensor

from dc_compile.data.neighbourhoods import Level, Neighbourhoods
from dc_compile.errors import Unsupported
from dc_compile.families import graphs
from dc_compile.kernels.layers import gru, lstm, recurrent_weights
from dc_compile.kernels.segments import gather, softmax_by, sum_by

_FEW_BOND_ROWS = 48  # up to here, every state is multiplied by every bond's matrix


def _messages(states: Tensor, matrices: Tensor, level: Level) -> Tensor:
    kinds, width = matrices.shape[0], states.shape[1]
    if kinds > _FEW_BOND_ROWS:
        chosen = gather(matrices, level.bonds).view(-1, width, width)
        return torch.bmm(gather(states, level.sources).unsqueeze(1), chosen).squeeze(1)
    side_by_side = matrices.view(kinds, width, width).transpose(0, 1).flatten(1)
    products = torch.mm(states, side_by_side).view(-1, width)
    return gather(products, level.sources * kinds + level.bonds)


def _set_to_set(plan: graphs.GraphPlan, atoms: Tensor, batch: Neighbourhoods) -> Tensor:
    count = batch.starts.shape[0]
    blank = atoms.new_zeros((count, atoms.shape[1]))
    memories = [[blank, blank] for _ in plan.recurrent[1:]]
    query = torch.cat([blank, blank], 1)
    for _ in range(plan.net.readout.n_iters):
        for number, weights in enumerate(plan.recurrent[1:]):
            memories[number] = lstm(weights, query, *memories[number])
            query = memories[number][0]
        scores = (atoms * gather(query, batch.molecules)).sum(1, keepdim=True)
        shares = softmax_by(scores, batch.molecules, count)
        query = torch.cat([query, sum_by(atoms * shares, batch.molecules, count)], 1)
    return query


class MpnnFamily(graphs.GraphFamily):
    name = "mpnn"
    model_class = MPNNModel
    chunk = 256
    modules = frozenset(
        [
            *("deepchem.MPNN", "dgllife.MPNNPredictor", "dgllife.MPNNGNN", "dgl.NNConv"),
            *("dgl.Set2Set", "torch.GRU", "torch.LSTM"),
        ]
    )

    def bind(self, model: Any) -> graphs.GraphPlan:
        encoder, memory = model.model.model.gnn, model.model.model.readout.lstm
        convolution = encoder.gnn_layer
        if convolution._aggre_type != "sum" or convolution.res_fc is not None or memory.dropout:
            raise Unsupported("the layers are not as DeepChem builds them")
        widths = encoder.project_node_feats[0].in_features, convolution.edge_func[0].in_features
        layers = [recurrent_weights(memory, f"_l{number}") for number in range(memory.num_layers)]
        plan = graphs.plan_for(model, widths, encoder.num_step_message_passing)
        return plan._replace(recurrent=(recurrent_weights(encoder.gru, "_l0"), *layers))

    @staticmethod
    def forward(plan: graphs.GraphPlan, batch: Neighbourhoods) -> list[Tensor]:
        encoder = plan.net.gnn
        states = encoder.project_node_feats(batch.atom_rows)
        matrices = encoder.gnn_layer.edge_func(batch.bond_rows)
        for level in batch.levels:
            sums = sum_by(_messages(states, matrices, level), level.targets, level.own.shape[0])
            inputs = (sums + encoder.gnn_layer.bias).relu()
            states = gru(plan.recurrent[0], inputs, states, level.own)
        summary = _set_to_set(plan, gather(states, batch.atoms), batch)
        return graphs.outputs(plan, plan.net.predict(summary))
