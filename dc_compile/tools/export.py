"""Write a trained DMPNN in a form that predicts without DeepChem."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import deepchem as dc
import numpy as np
from rdkit import rdBase

from dc_compile import __version__
from dc_compile.data.featurizer import ATOM_WIDTH, BOND_WIDTH
from dc_compile.data.files import write_whole
from dc_compile.errors import Unsupported
from dc_compile.families import family_of
from dc_compile.families.dmpnn import DmpnnFamily
from dc_compile.host import featurizers
from dc_compile.host import torch_model as host
from dc_compile.mixin import require_torch_model
from dc_compile.screening.engine import Engine
from dc_compile.screening.export_format import FILE_NAME, Architecture, Export, Unscaling, encode
from dc_compile.tools.twins import twin

_PROBES = ["CC(=O)Nc1ccc(O)cc1", "N[C@@H](C)C(=O)[O-]", "C/C=C/Cl", "O"]


def _task_names(tasks: Sequence[str] | str | None, count: int) -> tuple[str, ...]:
    if tasks is None:
        return tuple(f"task_{number + 1}" for number in range(count))
    names = (tasks,) if isinstance(tasks, str) else tuple(map(str, tasks))
    if len(set(names)) != count or len(names) != count:
        raise ValueError(f"The model has {count} tasks. Give as many different names, not {names}.")
    return names


def _describe(model: Any, featurizer: Any, tasks: Any, transformers: Sequence[Any]) -> Export:
    family = family_of(model)
    if not isinstance(family, DmpnnFamily):
        raise Unsupported("only DMPNNModel has a predictor")
    family.check(model)
    model.model.eval()
    binding: Any = family.bind(model)
    network, packer, objective = binding.network, binding.packer, binding.objective
    chosen = featurizers.equivalent_of(featurizer)
    given = ATOM_WIDTH, BOND_WIDTH, chosen.global_width
    if (taken := (packer.atom_width, packer.edge_width, packer.global_width)) != given:
        raise Unsupported(
            f"the featurizer gives {given} atom, bond and global features, the model {taken}"
        )
    inverses = (featurizers.inverse_of(each, objective.tasks) for each in reversed(transformers))
    unscaling = tuple(Unscaling(*inverse) for inverse in inverses if inverse)
    if unscaling and objective.classes:
        raise Unsupported("a classifier's labels cannot be scaled")
    weights = tuple(parameter.detach().cpu().numpy() for parameter in binding.parameters)
    if not all(np.isfinite(weight).all() for weight in weights):
        raise Unsupported("its training has diverged, and not all weights are finite")
    architecture = Architecture(
        depth=int(packer.rounds + 1),
        divisor=None if packer.divisor is None else float(packer.divisor),
        encoder_activation=network.encoder.kind,
        encoder_constant=network.encoder.constant,
        head_activation=network.head.kind,
        head_constant=network.head.constant,
        head_layers=network.layers,
        activates_output=bool(network.activates_output),
        classes=int(objective.classes),
    )
    names = _task_names(tasks, objective.tasks)
    writer = f"dc_compile {__version__}"
    return Export(writer, rdBase.rdkitVersion, chosen, architecture, names, unscaling, weights)


def _compare(described: Export, stock: Any, featurizer: Any, transformers: Sequence[Any]) -> None:
    with rdBase.BlockLogs():
        wanted = stock.predict(dc.data.NumpyDataset(featurizer.featurize(_PROBES)))
    wanted = host.undo_transforms(np.asarray(wanted), transformers, np.array([len(_PROBES)]))
    got = Engine(described)(_PROBES, compiles=False).values
    if got.shape != wanted.shape or not np.allclose(got, wanted, 1e-3, 1e-3 * np.abs(wanted).max()):
        raise Unsupported("its predictions differ from the predictor's, as a subclass's may")


def export(
    model: Any,
    path: str | os.PathLike[str],
    *,
    featurizer: Any,
    tasks: Sequence[str] | None = None,
    transformers: Sequence[Any] = (),
) -> None:
    """Write `model.zip` into the folder `path`, for `load_predictor` and `dc-compile predict`.

    Args:
        model: A DMPNNModel, stock or compiled. It is not changed.
        featurizer: The DMPNNFeaturizer that made its training data.
        tasks: Their names. By default task_1, task_2 and so on.
        transformers: Those that were applied to the labels, in that order.

    Raises:
        ValueError: The predictor could not reproduce this model. Nothing is written.
    """
    require_torch_model(model)
    if Path(path).exists() and not Path(path).is_dir():
        raise FileExistsError(f"{path} is a file, and an export is a folder. Choose another path.")
    transformers = list(transformers)
    try:
        stock = twin(model, None) if isinstance(family_of(model), DmpnnFamily) else model
        described = _describe(stock, featurizer, tasks, transformers)
        _compare(described, stock, featurizer, transformers)
    except Unsupported as reason:
        raise ValueError(
            f"Cannot export this {type(model).__name__}: {reason}. Change that, or keep it as a "
            "DeepChem checkpoint."
        ) from None
    write_whole(Path(path, FILE_NAME), encode(described))
