"""AttentiveFPModel.

Attention weights add up to one, so a linear layer on every message becomes one on their sum. A
score is linear in its two ends, so each end is scored once and not once for each edge.
"""

from __future__ import annotations

from typing import Any

import torch
from deepchem.models.torch_models.attentivefp import AttentiveFPModel
from torch import Tensor
from torch.nn import functional

from dc_compile.data.neighbourhoods import Level, Neighbourhoods
from dc_compile.families import graphs
from dc_compile.kernels.layers import dropout_of, gru, recurrent_weights
from dc_compile.kernels.segments import gather, softmax_by, sum_by


def _scores(
    linear: Any, firsts: Tensor, first_rows: Tensor, seconds: Tensor, second_rows: Tensor | None
) -> Tensor:
    left, right = linear.weight.split([firsts.shape[1], seconds.shape[1]], 1)
    by_second = functional.linear(seconds, right)
    if second_rows is not None:
        by_second = gather(by_second, second_rows)
    return gather(functional.linear(firsts, left, linear.bias), first_rows) + by_second


def _update(
    cell: Any, score: Any, project: Any, states: Tensor, level: Level, messages: Tensor | None
) -> Tensor:
    """`messages` has a row for each edge. None stands for the states of the edges' sources."""
    count, receivers = level.own.shape[0], level.own[level.targets]
    senders, rows = (states, level.sources) if messages is None else (messages, None)
    if score[0].training and score[0].p:  # each edge has a mask of its own
        ends = [gather(states, receivers), senders if rows is None else gather(senders, rows)]
        scores = score[1](dropout_of(score[0], torch.cat(ends, 1)))
    else:
        scores = _scores(score[1], states, receivers, senders, rows)
    shares = softmax_by(score[2](scores), level.targets, count)
    senders = dropout_of(project[0], senders)
    if rows is None:
        has_bonds = sum_by(shares.detach(), level.targets, count) > 0
        context = project[1](sum_by(senders * shares, level.targets, count)) * has_bonds
    else:
        context = sum_by(gather(project[1](senders), rows) * shares, level.targets, count)
    return gru(recurrent_weights(cell), functional.elu(context), states, level.own).relu()


def _read_out(pools: Any, states: Tensor, batch: Neighbourhoods) -> Tensor:
    count, atoms = batch.starts.shape[0], gather(states, batch.atoms)
    summary = sum_by(atoms, batch.molecules, count)
    for pool in pools:
        linear, activation = pool.compute_logits
        scores = _scores(linear, summary.relu(), batch.molecules, states, batch.atoms)
        shares = softmax_by(activation(scores), batch.molecules, count)
        # Not `dropout_of`: the compiler would merge its equal calls, and so the steps' masks.
        weighted = pool.project_nodes[0](atoms) * shares
        context = pool.project_nodes[1](sum_by(weighted, batch.molecules, count))
        summary = gru(recurrent_weights(pool.gru), functional.elu(context), summary, None)
    return summary


class AttentiveFpFamily(graphs.GraphFamily):
    name = "attentivefp"
    model_class = AttentiveFPModel
    chunk = 256
    modules = frozenset(
        [
            *("deepchem.AttentiveFP", "dgllife.AttentiveFPPredictor", "dgllife.AttentiveFPGNN"),
            *("dgllife.GetContext", "dgllife.GNNLayer", "dgllife.AttentiveGRU1"),
            *("dgllife.AttentiveGRU2", "dgllife.AttentiveFPReadout", "dgllife.GlobalPool"),
            "torch.GRUCell",
        ]
    )

    def bind(self, model: Any) -> graphs.GraphPlan:
        encoder = model.model.model.gnn
        atom_width = encoder.init_context.project_node[0].in_features
        bond_width = encoder.init_context.project_edge1[0].in_features - atom_width
        return graphs.plan_for(model, (atom_width, bond_width), 1 + len(encoder.gnn_layers))

    @staticmethod
    def forward(plan: graphs.GraphPlan, batch: Neighbourhoods) -> list[Tensor]:
        first, level = plan.net.gnn.init_context, batch.levels[0]
        ends = [batch.atom_rows[level.sources], batch.bond_rows[level.bonds]]
        messages = first.project_edge1(torch.cat(ends, 1))
        parts = first.attentive_gru.gru, first.project_edge2, first.attentive_gru.edge_transform
        states = _update(*parts, first.project_node(batch.atom_rows), level, messages)
        for layer, level in zip(plan.net.gnn.gnn_layers, batch.levels[1:], strict=True):
            parts = layer.attentive_gru.gru, layer.project_edge, layer.attentive_gru.project_node
            states = _update(*parts, states, level, None)
        summary = _read_out(plan.net.readout.readouts, states, batch)
        return graphs.outputs(plan, plan.net.predict(summary))
