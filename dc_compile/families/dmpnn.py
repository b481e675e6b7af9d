"""DMPNNModel: which models the packed path accepts, and how their data is packed."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from deepchem.models.losses import L2Loss, SparseSoftmaxCrossEntropy
from torch import Tensor, nn

from dc_compile.data import batches, graphs, packed
from dc_compile.data.labels import Objective
from dc_compile.errors import BadRow, Unsupported
from dc_compile.families.base import Binding
from dc_compile.host import dmpnn as host
from dc_compile.host.graphs import require_featurized
from dc_compile.kernels.activations import Activation
from dc_compile.kernels.dmpnn import DmpnnNetwork
from dc_compile.kernels.packing import NativePacking

_ACTIVATIONS = {
    nn.ReLU: "relu",
    nn.LeakyReLU: "leakyrelu",
    nn.PReLU: "prelu",
    nn.Tanh: "tanh",
    nn.SELU: "selu",
    nn.ELU: "elu",
}


def _check_graph(position: int, molecule: Any) -> None:
    require_featurized(position, molecule)
    for name in ("node_features", "edge_features", "edge_index", "global_features"):
        if not isinstance(getattr(molecule, name, None), np.ndarray):
            raise BadRow(
                position,
                f"holds a {type(molecule).__name__} without {name}. "
                "Featurize with deepchem.feat.DMPNNFeaturizer.",
            ) from None


def _check_global_sizes(vectors: Sequence[np.ndarray], width: int) -> None:
    sizes = [vector.size for vector in vectors]
    if sizes.count(width) < len(sizes):
        position = next(at for at, size in enumerate(sizes) if size != width)
        raise BadRow(
            position,
            f"has {sizes[position]} global features, but the model has global_features_size="
            f"{width}. Build it with global_features_size={sizes[position]}, "
            "and featurize all rows alike.",
        )


@dataclass(frozen=True)
class DmpnnPacker:
    atom_width: int
    edge_width: int
    global_width: int
    rounds: int
    divisor: float | None
    share: bool

    merge = staticmethod(packed.merge)
    training_batches = staticmethod(batches.training_batches)
    whole_batch = staticmethod(batches.whole_batch)
    room = staticmethod(batches.room)

    def pack(
        self, samples: np.ndarray, training: bool, native: NativePacking | None = None
    ) -> packed.PackedGraphs:
        molecules = list(samples)
        try:
            extras = self._global_features([each.global_features for each in molecules])
            if training and not np.isfinite(extras).all():
                raise BadRow(
                    int(np.isfinite(extras).all(axis=1).argmin()),
                    "has a global feature that is not finite in float32. Scale or remove it.",
                )
            arrays = (
                [each.node_features for each in molecules],
                [each.edge_features for each in molecules],
                [each.edge_index for each in molecules],
            )
            widths = self.atom_width, self.edge_width
            done = native.pack(arrays, widths, extras, **self._recipe) if native else None
            return done or self._finish(graphs.from_edge_lists(*arrays, widths), extras)
        except BadRow:
            raise
        except (AttributeError, TypeError, ValueError) as error:
            # Looking at each molecule first would cost as much as packing it.
            for position, molecule in enumerate(molecules):
                self._diagnose(position, molecule)
            raise Unsupported(f"the graphs cannot be packed ({error})") from error

    @property
    def _recipe(self) -> dict[str, Any]:
        return {"rounds": self.rounds, "divisor": self.divisor, "share": self.share}

    def pack_prepared(self, inputs: Any) -> packed.PackedGraphs:
        atoms, bonds, incoming, feeding, extras = host.prepared_arrays(inputs)
        for position, (atom_rows, bond_rows) in enumerate(zip(atoms, bonds, strict=True)):
            width = atom_rows.shape[1]
            self._check_widths(position, width, bond_rows.shape[1] - width)
        joined = graphs.from_padded_tables(atoms, bonds, incoming, feeding)
        return self._finish(joined, self._global_features(extras))

    def _finish(self, joined: graphs.BondGraphs, extras: np.ndarray) -> packed.PackedGraphs:
        empty = joined.atom_offsets[1:] == joined.atom_offsets[:-1]
        if empty.any():
            raise BadRow(int(empty.argmax()), "has no atoms. Remove the row.")
        return packed.pack(joined, extras, **self._recipe)

    def _global_features(self, vectors: Sequence[np.ndarray]) -> np.ndarray:
        _check_global_sizes(vectors, self.global_width)
        if not self.global_width:
            return np.empty((len(vectors), 0), np.float32)
        with np.errstate(over="ignore"):
            return np.array([vector.ravel() for vector in vectors], np.float32)

    def _check_widths(self, position: int, atom_width: int, edge_width: int) -> None:
        if (atom_width, edge_width) != (self.atom_width, self.edge_width):
            raise BadRow(
                position,
                f"has {atom_width} atom and {edge_width} bond features, but the model takes "
                f"{self.atom_width} and {self.edge_width}. Use DMPNNFeaturizer, or build the model "
                f"with use_default_fdim=False, atom_fdim={atom_width}, bond_fdim={edge_width}.",
            )

    def _diagnose(self, position: int, molecule: Any) -> None:
        _check_graph(position, molecule)
        self._check_widths(
            position, molecule.node_features.shape[1], molecule.edge_features.shape[1]
        )


def _dropout(layer: nn.Dropout) -> float:
    host.require_plain(layer, nn.Dropout)
    return float(layer.p) if layer.training else 0.0


def _activation(module: Any, dropout: float) -> Activation:
    if host.is_linear_activation(module):
        return Activation("linear", dropout=dropout)
    host.require_plain(module, *_ACTIVATIONS)
    kind = _ACTIVATIONS[type(module)]
    if kind == "prelu" and module.weight.numel() != 1:
        raise Unsupported("PReLU has more than one slope")
    constant = {"leakyrelu": "negative_slope", "elu": "alpha"}.get(kind)
    return Activation(kind, float(getattr(module, constant)) if constant else 0.0, dropout)


class DmpnnFamily:
    name = "dmpnn"
    model_class: type = host.DMPNNModel

    def check(self, model: Any) -> None:
        encoder: Any = getattr(model.model, "encoder", None)
        if type(encoder) is not host.DMPNNEncoderLayer:
            return
        if encoder.depth < 2:
            raise ValueError(
                f"DMPNN cannot run with depth={encoder.depth}, compiled or not: it passes no "
                "message. Build the model with depth=2 or more."
            )
        if encoder.aggregation not in ("mean", "sum", "norm"):
            raise ValueError(
                f"aggregation={encoder.aggregation!r} is not valid. "
                "Build the model with 'mean', 'sum' or 'norm'."
            )
        for name, part in [("enc_activation", encoder), ("ffn_activation", model.model.ffn)]:
            stock = type(part) in (host.DMPNNEncoderLayer, host.PositionwiseFeedForward)
            if stock and not hasattr(part, "activation"):
                raise ValueError(f"{name} is not valid. Use one of: {list(_ACTIVATIONS.values())}.")

    def check_samples(self, model: Any, samples: np.ndarray) -> None:
        for position, molecule in enumerate(samples):
            _check_graph(position, molecule)
        try:
            width = self._bind(model).packer.global_width  # type: ignore[attr-defined]
        except Unsupported:
            return  # modules of the user's own may take any number
        _check_global_sizes([molecule.global_features for molecule in samples], width)

    def bind(self, model: Any) -> Binding:
        binding, encoder = self._bind(model), model.model.encoder
        if encoder.W_i.bias is not None or encoder.W_h.bias is not None:
            raise Unsupported(
                "with bias=True, stock's prediction for a molecule depends on the other molecules "
                "in its batch; bias=False is packed"
            )
        return binding

    def _bind(self, model: Any) -> Binding:
        host.require_plain_model(model)
        module = model.model
        encoder, head = module.encoder, module.ffn
        host.require_plain(encoder, host.DMPNNEncoderLayer)
        host.require_plain(head, host.PositionwiseFeedForward)
        linears = [encoder.W_i, encoder.W_h, encoder.W_o, *head.linears]
        for linear in linears:
            host.require_plain(linear, nn.Linear)
        weights, biases = [each.weight for each in linears], [each.bias for each in linears]
        head_dropouts = {_dropout(layer) for layer in set(head.dropout_p)}
        layers = len(linears) - 3
        if head.n_layers != layers or len(head_dropouts) != 1:
            raise Unsupported("the feed-forward layers are not as DeepChem builds them")
        dropout = head_dropouts.pop()
        network = DmpnnNetwork(
            encoder=_activation(encoder.activation, _dropout(encoder.dropout)),
            head=_activation(head.activation, dropout),
            layers=layers,
            input_dropout=dropout if head.dropout_at_input_no_act else 0.0,
            activates_output=layers == 1 and not head.dropout_at_input_no_act,
        )
        parameters = [*weights[:3], biases[2], *weights[3:], *biases[3:]]
        if network.encoder.kind == "prelu":
            parameters.append(encoder.activation.weight)
        if network.learns_head_slope:
            parameters.append(head.activation.weight)
        if any(p is None or p.dtype != torch.float32 or not p.is_contiguous() for p in parameters):
            raise Unsupported("not all parameters are dense float32 tensors")
        if len(set(map(id, parameters))) < len(parameters):
            raise Unsupported("layers share a parameter")

        hidden, width = weights[0].shape
        atom_width = weights[2].shape[1] - hidden
        packer = DmpnnPacker(
            atom_width=atom_width,
            edge_width=width - atom_width,
            global_width=weights[3].shape[1] - hidden,
            rounds=encoder.depth - 1,
            divisor={"mean": None, "sum": 1, "norm": encoder.aggregation_norm}[encoder.aggregation],
            share=not network.encoder.dropout,
        )
        if module.mode == "regression":
            return Binding(network, packer, parameters, Objective(len(weights[-1])), L2Loss)
        objective = Objective(module.n_tasks, module.n_classes)
        return Binding(network, packer, parameters, objective, SparseSoftmaxCrossEntropy)

    def reads_datasets(self, model: Any) -> bool:
        return host.converts_graphs_as_stock(model)

    def outputs(self, binding: Binding, output: Tensor) -> list[Tensor]:
        tasks, classes = binding.objective.tasks, binding.objective.classes
        if not classes:
            return [output]
        logits = output.view(-1, classes) if tasks == 1 else output.view(-1, tasks, classes)
        return [logits.softmax(-1), logits]
