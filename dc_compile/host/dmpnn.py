"""Which parts of a DMPNNModel are still DeepChem's own."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from deepchem.models.torch_models.dmpnn import DMPNN, DMPNNModel, _ModData
from deepchem.models.torch_models.layers import DMPNNEncoderLayer, PositionwiseFeedForward
from torch import nn

from dc_compile.errors import Unsupported
from dc_compile.host.modules import has_hooks, require_no_global_hooks
from dc_compile.host.torch_model import is_method_of

__all__ = ["DMPNN", "DMPNNEncoderLayer", "DMPNNModel", "PositionwiseFeedForward"]

_METHODS = frozenset(
    ["forward", "_call_impl", "_compiled_call_impl", "_readout", "_get_updated_atoms_hidden_state"]
)
_FIELDS = (
    "atom_features",
    "f_ini_atoms_bonds",
    "atom_to_incoming_bonds",
    "mapping",
    "global_features",
)


def require_plain(module: Any, *kinds: type) -> None:
    """The module must be exactly of one of these classes, with nothing attached."""
    name = type(module).__name__
    if type(module) not in kinds:
        raise Unsupported(f"{name} stands in place of DeepChem's own {kinds[0].__name__}")
    if has_hooks(module):
        raise Unsupported(f"{name} has hooks")
    if not _METHODS.isdisjoint(vars(module)):
        raise Unsupported(f"a method of {name} has been replaced")


def require_plain_model(model: DMPNNModel) -> None:
    if not is_method_of(model._prepare_batch, DMPNNModel, "_prepare_batch"):
        raise Unsupported("_prepare_batch is overridden")
    require_no_global_hooks()
    require_plain(model.model, DMPNN)


def converts_graphs_as_stock(model: DMPNNModel) -> bool:
    return is_method_of(model._to_pyg_graph, DMPNNModel, "_to_pyg_graph")


def is_linear_activation(activation: Any) -> bool:
    name = getattr(activation, "__qualname__", "")
    return not isinstance(activation, nn.Module) and name.startswith("PositionwiseFeedForward.")


def prepared_arrays(inputs: Any) -> list[Sequence[np.ndarray]]:
    """From a batch of `default_generator`: atoms, bonds, incoming, feeding and global features."""
    if not isinstance(inputs, list | tuple) or {type(graph) for graph in inputs} != {_ModData}:
        raise Unsupported("the generator's batches are not those of DMPNNModel.default_generator")
    stores = [graph._store._mapping for graph in inputs]
    if any(store[name].requires_grad for store in stores for name in _FIELDS):
        raise Unsupported("the generator's features require gradients")
    return [[store[name].cpu().numpy() for store in stores] for name in _FIELDS]
