"""Which of DeepChem's featurizers and label transformers we can do without DeepChem."""

from __future__ import annotations

from typing import Any

import numpy as np
from deepchem import trans
from deepchem.feat import DMPNNFeaturizer

from dc_compile.data.featurizer import GENERATORS, Featurizer
from dc_compile.errors import Unsupported


def equivalent_of(featurizer: Any) -> Featurizer:
    """Raises Unsupported with the reason."""
    if type(featurizer) is not DMPNNFeaturizer or any(map(callable, vars(featurizer).values())):
        raise Unsupported(f"the featurizer is a {type(featurizer).__name__}, not a DMPNNFeaturizer")
    generators = tuple(featurizer.features_generators or ())
    for name in generators:
        if name not in GENERATORS:
            raise Unsupported(
                f"the global features {name!r} need DeepChem's own tables, unlike {GENERATORS}"
            )
    renumbers = not featurizer.use_original_atoms_order
    return Featurizer(generators, bool(featurizer.is_adding_hs), renumbers)


def inverse_of(transformer: Any, tasks: int) -> tuple[list[float], list[float], list[bool]] | None:
    """For each task a scale, a shift, and whether expm1 follows. None if labels are left alone."""
    kind = type(transformer)
    if transformer.transform_X:
        raise Unsupported(f"{kind.__name__} transforms the features")
    if not transformer.transform_y:
        return None
    scale, shift, logged = 1.0, 0.0, np.zeros(tasks, bool)
    if kind is trans.NormalizationTransformer:
        scale, shift = transformer.y_stds, transformer.y_means * transformer.move_mean
    elif kind is trans.MinMaxTransformer:
        scale, shift = transformer.y_max - transformer.y_min, transformer.y_min
    elif kind is trans.LogTransformer:
        logged = np.isin(
            range(tasks), range(tasks) if transformer.tasks is None else transformer.tasks
        )
    else:
        raise Unsupported(f"{kind.__name__} is none of Normalization, MinMax and LogTransformer")
    if {np.size(scale), np.size(shift)} - {1, tasks} or not np.isfinite(scale + shift).all():
        raise Unsupported(f"{kind.__name__} has not one finite scale for each of the {tasks} tasks")
    scales, shifts = (np.broadcast_to(np.ravel(x), tasks).astype(float) for x in (scale, shift))
    return scales.tolist(), shifts.tolist(), logged.tolist()
