"""What the four DGL models share: their input, their packing and their outputs."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from dc_compile.data import neighbourhoods
from dc_compile.data.neighbourhoods import Neighbourhoods
from dc_compile.errors import BadRow, Unsupported
from dc_compile.families.forward import ForwardFamily
from dc_compile.host import graphs as host
from dc_compile.host import modules
from dc_compile.kernels.segments import gather, max_by, sum_by

POOLED_HEAD = ("dgllife.WeightedSumAndMax", "dgl.WeightAndSum", "dgllife.MLPPredictor")


class GraphPlan(NamedTuple):
    net: Any  # DGL-LifeSci's predictor
    shape: tuple[int, ...] | None  # of one molecule's logits; None in regression
    atom_width: int
    bond_width: int | None  # None if the model does not look at bonds
    rounds: int
    self_loops: bool
    independent: bool
    share: bool
    lone_atoms: bool
    recurrent: tuple[tuple[Tensor, ...], ...] = ()  # weights of modules that Dynamo refuses


def plan_for(
    model: Any,
    widths: tuple[int, int | None],
    rounds: int,
    activations: tuple[Any, ...] = (),
    lone_atoms: bool = True,
) -> GraphPlan:
    module, net = model.model, model.model.model
    if (module.nfeat_name, getattr(module, "efeat_name", "edge_attr")) != ("x", "edge_attr"):
        raise Unsupported("the module reads features under other names")
    shape = None
    if module.mode == "classification":
        shape = (module.n_tasks, module.n_classes)[module.n_tasks == 1 :]
    elementwise = all(map(modules.is_elementwise, activations))
    untracked = any(getattr(each, "track_running_stats", True) is False for each in net.modules())
    # Under dropout, equal neighbourhoods take different values. A batch norm counts every atom.
    differ = modules.drops_out(net.gnn) or modules.uses_batch_statistics(net.gnn)
    return GraphPlan(
        *(net, shape, *widths, rounds, host.has_self_loops(model)),
        independent=elementwise and not untracked,
        share=elementwise and not differ,
        lone_atoms=lone_atoms,
    )


def _check_graph(plan: GraphPlan, position: int, graph: Any) -> None:
    host.require_featurized(position, graph)
    if not hasattr(graph, "to_dgl_graph"):
        raise BadRow(
            position,
            f"holds a {type(graph).__name__}. Featurize with deepchem.feat.MolGraphConvFeaturizer.",
        )
    if plan.bond_width is not None and graph.edge_features is None:
        raise BadRow(
            position, "has no bond features. Featurize with MolGraphConvFeaturizer(use_edges=True)."
        )
    sides = [("atom", graph.node_features, plan.atom_width)]
    sides += [("bond", graph.edge_features, plan.bond_width)] if plan.bond_width else []
    for kind, features, wanted in sides:
        if features.shape[-1] != wanted:
            raise BadRow(
                position,
                f"has {features.shape[-1]} {kind} features, but the model takes {wanted}. Build it "
                f"with number_{kind}_features={features.shape[-1]}, and featurize all rows alike.",
            )


class GraphFamily(ForwardFamily):
    ragged = checks_samples = True

    def pack(self, plan: GraphPlan, inputs: Any) -> Neighbourhoods:
        graphs = list(inputs[0])
        try:
            if not host.are_plain_graphs(graphs):
                raise TypeError("they are not DeepChem's GraphData")
            _check_graph(plan, 0, graphs[0])
            return neighbourhoods.pack(
                [graph.node_features for graph in graphs],
                None if plan.bond_width is None else [graph.edge_features for graph in graphs],
                [graph.edge_index for graph in graphs],
                rounds=plan.rounds,
                self_loops=plan.self_loops,
                share=plan.share,
                lone_atoms=plan.lone_atoms,
            )
        except BadRow:
            raise
        except (AttributeError, IndexError, TypeError, ValueError) as error:
            self.check_samples(plan, inputs[0], thorough=False)
            raise Unsupported(f"the graphs cannot be packed ({error})") from error

    def sample(self, inputs: Any, rows: int) -> Any:
        return [inputs[0][:rows]]

    def rows_are_independent(self, plan: GraphPlan) -> bool:
        return plan.independent

    def check_samples(self, plan: GraphPlan, samples: np.ndarray, thorough: bool) -> None:
        for position, graph in enumerate(samples):
            _check_graph(plan, position, graph)
        if thorough:
            self.pack(plan, [samples])


def pooled_head(net: Any, states: Tensor, batch: Neighbourhoods) -> Tensor:
    """GCN's and GAT's read-out and output layers."""
    weighted = states * net.readout.weight_and_sum.atom_weighting(states)
    sums = sum_by(gather(weighted, batch.atoms), batch.molecules, batch.starts.shape[0])
    return net.predict(torch.cat([sums, max_by(states, batch.atoms, batch.starts)], 1))


def outputs(plan: GraphPlan, values: Tensor) -> list[Tensor]:
    if plan.shape is None:
        return [values]
    logits = values.view(-1, *plan.shape)
    return [logits.softmax(-1), logits]
