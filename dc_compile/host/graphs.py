"""DeepChem's graphs, and what its DGL models do with them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from deepchem.feat import GraphData

from dc_compile.errors import BadRow


def has_self_loops(model: Any) -> bool:
    return bool(model._self_loop)


def are_plain_graphs(graphs: Sequence[Any]) -> bool:
    converters = {getattr(kind, "to_dgl_graph", None) for kind in set(map(type, graphs))}
    return converters == {GraphData.to_dgl_graph}


def require_featurized(position: int, sample: Any) -> None:
    if isinstance(sample, np.ndarray) and not sample.size:
        raise BadRow(
            position,
            "holds the empty array that the featurizer leaves for a molecule it cannot read. "
            "Mend that SMILES, or remove the row with dataset.select().",
        ) from None
