"""Version 1 of the export: a zip of `model.json` and NumPy arrays. docs/screening.md defines it."""

from __future__ import annotations

import io
import json
import math
import zipfile
import zlib
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
from rdkit import rdBase

from dc_compile.data import featurizer
from dc_compile.data.featurizer import ATOM_WIDTH, BOND_WIDTH, Featurizer

FILE_NAME, FORMAT, VERSION = "model.zip", "dc_compile export", 1
_ACTIVATIONS = ("relu", "leakyrelu", "prelu", "tanh", "selu", "elu", "linear")
_LARGEST_BYTES = 1 << 32


@dataclass(frozen=True)
class Architecture:
    depth: int
    divisor: float | None  # of the sum over a molecule's atoms; None for their number
    encoder_activation: str
    encoder_constant: float
    head_activation: str
    head_constant: float
    head_layers: int
    activates_output: bool
    classes: int  # 0 in regression

    @property
    def weight_names(self) -> list[str]:
        """In the order of `DmpnnNetwork`'s parameters."""
        names = ["W_i", "W_h", "W_o", "b_o"]
        names += [f"{kind}_{layer}" for kind in "Wb" for layer in range(self.head_layers)]
        names += ["encoder_slope"] * (self.encoder_activation == "prelu")
        activates = self.head_layers > 1 or self.activates_output
        return names + ["head_slope"] * (self.head_activation == "prelu" and activates)


@dataclass(frozen=True)
class Unscaling:
    """One step back to the labels' units, with an entry for each task."""

    scale: list[float]
    shift: list[float]
    expm1: list[bool]

    def __call__(self, values: np.ndarray) -> np.ndarray:
        values = values * self.scale + self.shift
        return np.expm1(values, out=values, where=np.array(self.expm1))


@dataclass(frozen=True)
class Export:
    written_by: str
    rdkit_version: str
    featurizer: Featurizer
    architecture: Architecture
    tasks: tuple[str, ...]
    unscaling: tuple[Unscaling, ...]
    weights: tuple[np.ndarray, ...]


def output_shape(export: Export) -> tuple[int, ...]:
    """Of one molecule's prediction, as DeepChem has it."""
    tasks, classes = len(export.tasks), export.architecture.classes
    return (tasks,) if not classes else (classes,) if tasks == 1 else (tasks, classes)


def _descriptor_names(chosen: Featurizer) -> list[str]:
    return list(featurizer.descriptors()) if "rdkit_desc" in chosen.generators else []


def encode(export: Export) -> bytes:
    record = {
        "format": FORMAT,
        "format_version": VERSION,
        "written_by": export.written_by,
        "rdkit_version": export.rdkit_version,
        "featurizer": {
            "features_generators": export.featurizer.generators,
            "is_adding_hs": export.featurizer.adds_hydrogens,
            "use_original_atom_ranks": not export.featurizer.renumbers,
            "descriptors": _descriptor_names(export.featurizer),
        },
        "model": asdict(export.architecture),
        "tasks": export.tasks,
        "unscaling": list(map(asdict, export.unscaling)),
    }
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        archive.writestr(
            zipfile.ZipInfo("model.json"), json.dumps(record, indent=1, allow_nan=False)
        )
        for name, weight in zip(export.architecture.weight_names, export.weights, strict=True):
            with archive.open(f"{name}.npy", "w") as member:
                np.save(member, weight.astype("<f4"), allow_pickle=False)
    return content.getvalue()


def _require(condition: object, what: str) -> None:
    if not condition:
        raise ValueError(f"its {what} are not valid")


def _are_numbers(values: Any) -> bool:
    return all(type(value) in (int, float) and math.isfinite(value) for value in values)


def _check_settings(shape: Architecture) -> None:
    counts = shape.depth, shape.head_layers, shape.classes
    _require(
        all(type(count) is int and 0 <= count < 10_000 for count in counts)
        and shape.depth >= 2
        and shape.head_layers >= 1
        and {shape.encoder_activation, shape.head_activation} <= set(_ACTIVATIONS)
        and _are_numbers([shape.encoder_constant, shape.head_constant])
        and (shape.divisor is None or (_are_numbers([shape.divisor]) and shape.divisor))
        and type(shape.activates_output) is bool,
        "model settings",
    )


def _check(export: Export) -> None:
    shape, tasks = export.architecture, len(export.tasks)
    _require(tasks and all(type(task) is str for task in export.tasks), "task names")
    for step in export.unscaling:
        lengths = {len(step.scale), len(step.shift), len(step.expm1)}
        sound = _are_numbers(step.scale + step.shift) and set(map(type, step.expm1)) == {bool}
        _require(lengths == {tasks} and sound and not shape.classes, "label scalings")
    hidden = len(export.weights[0])
    sizes = [hidden + export.featurizer.global_width]
    sizes += [len(weight) for weight in export.weights[4 : 3 + shape.head_layers]]
    sizes.append(tasks * max(1, shape.classes))
    wanted: list[tuple[int, ...]] = [(hidden, ATOM_WIDTH + BOND_WIDTH), (hidden, hidden)]
    wanted += [(hidden, ATOM_WIDTH + hidden), (hidden,), *zip(sizes[1:], sizes, strict=False)]
    wanted += [(size,) for size in sizes[1:]]
    wanted += [(1,)] * (len(export.weights) - len(wanted))
    _require([weight.shape for weight in export.weights] == wanted, "weights' shapes")
    _require(all(w.dtype == "<f4" and np.isfinite(w).all() for w in export.weights), "weights")


class _Refused(Exception):
    """For an export that is sound, but not for this installation."""


def _read(archive: zipfile.ZipFile) -> Export:
    _require(sum(each.file_size for each in archive.infolist()) < _LARGEST_BYTES, "sizes")
    record = json.loads(archive.read("model.json"))
    _require(record["format"] == FORMAT and record["format_version"] >= 1, "format marks")
    if record["format_version"] > VERSION:
        raise _Refused(
            f"has format version {record['format_version']}, and this dc_compile reads up to "
            f"{VERSION}. Upgrade dc_compile."
        )
    settings = record["featurizer"]
    flags = settings["is_adding_hs"], settings["use_original_atom_ranks"]
    chosen = Featurizer(tuple(settings["features_generators"]), flags[0], not flags[1])
    known = set(chosen.generators) <= set(featurizer.GENERATORS)
    _require(known and set(map(type, flags)) == {bool}, "featurizer settings")
    if settings["descriptors"] != _descriptor_names(chosen):
        raise _Refused(
            f"needs the descriptors of RDKit {record['rdkit_version']}, and those of "
            f"{rdBase.rdkitVersion} differ. Install that version, or train again."
        )
    architecture = Architecture(**record["model"])
    _check_settings(architecture)
    _require(type(record["tasks"]) is list, "task names")
    files = (io.BytesIO(archive.read(f"{name}.npy")) for name in architecture.weight_names)
    export = Export(
        str(record["written_by"]),
        str(record["rdkit_version"]),
        chosen,
        architecture,
        tuple(record["tasks"]),
        tuple(Unscaling(**step) for step in record["unscaling"]),
        tuple(np.load(file, allow_pickle=False).copy(order="C") for file in files),
    )
    _check(export)
    return export


def decode(content: bytes, name: object = "The export") -> Export:
    faults = (ValueError, LookupError, TypeError, AttributeError, OSError, EOFError, MemoryError)
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            return _read(archive)
    except _Refused as reason:
        raise ValueError(f"{name} {reason}") from None
    except (*faults, RuntimeError, zipfile.BadZipFile, zlib.error) as error:
        raise ValueError(
            f"{name} is damaged, or is no export of dc_compile ({error}). Copy or export it again."
        ) from None
