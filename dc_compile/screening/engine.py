"""Predict one chunk of SMILES, in this process or in a worker."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import torch

from dc_compile.compiler import variants
from dc_compile.data import batches, buckets, packed
from dc_compile.data.columns import Column
from dc_compile.data.workers import chunks
from dc_compile.kernels.activations import Activation
from dc_compile.kernels.dmpnn import DmpnnNetwork
from dc_compile.kernels.tasks import Predict
from dc_compile.options import CompileOptions
from dc_compile.screening.export_format import Export, decode, output_shape

_CPU = torch.device("cpu")
_AT_A_TIME = 512  # molecules: more share more environments, but spill out of the CPU's cache
_EXAMPLE = batches.room(1000, 50)


class Scored(NamedTuple):
    values: np.ndarray  # NaN where a molecule failed
    failures: dict[int, str]
    compiled: bool
    compiler_problem: str | None


class Engine:
    def __init__(self, export: Export) -> None:
        shape = export.architecture
        network = DmpnnNetwork(
            Activation(shape.encoder_activation, shape.encoder_constant),
            Activation(shape.head_activation, shape.head_constant),
            shape.head_layers,
            0.0,
            shape.activates_output,
        )
        self._export, self._weights = export, list(map(torch.from_numpy, export.weights))
        self._task = Predict(network=network, kernels=variants.uncompiled(_CPU, "float32"))
        self._featurizer = replace(export.featurizer, renumbers=False)
        self._program: Any = None
        self._problem: str | None = None
        self._building = threading.Lock()

    def _build(self, columns: Sequence[Column], tensors: list[torch.Tensor]) -> None:
        from dc_compile.compiler import backends, programs

        options = CompileOptions()
        if problem := backends.missing_cxx(options, _CPU):
            self._problem = problem
            return
        example = list(map(torch.from_numpy, buckets.blank(columns, _EXAMPLE)))
        try:
            program = programs.program_for(self._task, options, self._weights, tensors, example)
            got, wanted = (run(self._weights, tensors)[0] for run in (program, self._task))
            torch.testing.assert_close(got, wanted, rtol=0.01, atol=0.01, equal_nan=True)
            self._program = program
        except Exception as error:
            told = str(error).strip().partition("\n")[0][:300]
            self._problem = f"the compiler failed ({type(error).__name__}: {told})"

    def _forward(self, columns: list[Column], compiles: bool) -> torch.Tensor:
        if compiles:  # Dynamo would compile anew for each axis of length 0 or 1
            least = batches.room(2, 2)
            columns = [buckets.padded(c, np.maximum(c.lengths, least[c.axis])) for c in columns]
        tensors = [torch.from_numpy(column.values) for column in columns]
        with self._building:
            if compiles and not self._program and not self._problem:
                self._build(columns, tensors)
        return ((compiles and self._program) or self._task)(self._weights, tensors)[0]

    def _score(self, smiles: Sequence[object], compiles: bool) -> tuple[np.ndarray, dict[int, str]]:
        export, shape = self._export, self._export.architecture
        featurized = self._featurizer(smiles)
        failures = featurized.failures
        values = np.full((len(smiles), *output_shape(export)), np.nan)
        read = np.array([place for place in range(len(smiles)) if place not in failures], int)
        if not len(read):
            return values, failures
        with np.errstate(over="ignore", invalid="ignore"):
            extras = featurized.global_features.astype(np.float32)
            recipe: dict[str, Any] = {"rounds": shape.depth - 1, "divisor": shape.divisor}
            pack = packed.pack(featurized.joined(), extras, **recipe, share=True)
            output = self._forward(batches.whole_batch(pack), compiles)[: len(read)]
            output = output.view(len(read), *values.shape[1:])
            found = (output.softmax(-1) if shape.classes else output).double().numpy()
            for step in export.unscaling:
                found = step(found)
        finite = np.isfinite(found).reshape(len(read), -1).all(1) & np.isfinite(extras).all(1)
        values[read[finite]] = found[finite]
        too_large = "has a descriptor or a prediction that is not finite"
        return values, failures | dict.fromkeys(read[~finite].tolist(), too_large)

    def __call__(self, smiles: Sequence[object], compiles: bool) -> Scored:
        parts = []
        failures: dict[int, str] = {}
        for number, chunk in enumerate(chunks(smiles, _AT_A_TIME)):
            values, failed = self._score(chunk, compiles)
            parts.append(values)
            failures |= {number * _AT_A_TIME + place: why for place, why in failed.items()}
        ran = compiles and self._program is not None
        return Scored(np.concatenate(parts), failures, ran, self._problem)


@lru_cache(maxsize=2)
def engine_for(content: bytes) -> Engine:
    return Engine(decode(content))
