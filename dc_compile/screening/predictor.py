"""An exported model, ready to predict from SMILES."""

from __future__ import annotations

import os
import warnings
from collections.abc import Generator, Iterable, Iterator, Sequence, Sized
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

import numpy as np
from rdkit import rdBase

from dc_compile.data.workers import chunks, spread
from dc_compile.errors import CompileWarning, DataWarning
from dc_compile.options import require_one_of
from dc_compile.screening.export_format import FILE_NAME, decode, output_shape

if TYPE_CHECKING:
    from dc_compile.screening.engine import Scored

Kept = TypeVar("Kept")
CHUNK = 1024
_CHUNKS_THAT_REPAY_WORKERS = 12  # each has to import torch
# Featurizing takes most of the time, so compiled code gains little on each molecule.
_ROWS_THAT_REPAY_COMPILING = 1_000_000


def _score(task: tuple[bytes, Sequence[object], bool]) -> Scored:
    from dc_compile.screening.engine import (
        engine_for,
    )  # torch stays out of a process that only waits

    return engine_for(task[0])(*task[1:])


class Predictor:
    """From `load_predictor`."""

    def __init__(self, content: bytes, name: object, compiler: bool | str) -> None:
        require_one_of("compiler", compiler, ("auto", False, True))
        export = decode(content, name)
        self.tasks: tuple[str, ...] = export.tasks
        self.classes: int = export.architecture.classes  # 0 in regression
        self.compiled = False  # whether compiled code has run
        self._content, self._shape = content, output_shape(export)
        self._compiler, self._rows = compiler, 0
        if export.rdkit_version != rdBase.rdkitVersion:
            warnings.warn(
                f"{name} was made with RDKit {export.rdkit_version}, and this is "
                f"{rdBase.rdkitVersion}. A few molecules may get other features.",
                DataWarning,
                stacklevel=3,
            )

    def __repr__(self) -> str:
        kind = f"{self.classes} classes" if self.classes else "regression"
        return f"Predictor of {', '.join(map(repr, self.tasks))} ({kind})"

    def _stream(
        self,
        work: Iterable[tuple[Kept, Sequence[object]]],
        jobs: int | None,
        scheduler: str | None,
        announced: int = 0,
    ) -> Generator[tuple[Kept, Scored], None, None]:
        def tasks() -> Iterator[tuple[Kept, tuple[bytes, Sequence[object], bool]]]:
            for kept, smiles in work:
                pays = max(self._rows, announced // 2) >= _ROWS_THAT_REPAY_COMPILING
                self._rows += len(smiles)
                compiles = pays if self._compiler == "auto" else bool(self._compiler)
                yield kept, (self._content, smiles, compiles)

        for kept, scored in spread(
            _score,
            tasks(),
            jobs=jobs,
            repays_workers=_CHUNKS_THAT_REPAY_WORKERS,
            scheduler=scheduler,
        ):
            self.compiled |= scored.compiled
            if scored.compiler_problem and self._compiler:
                self._compiler = False
                message = f"{scored.compiler_problem}. So the model runs packed but uncompiled."
                warnings.warn(message, CompileWarning, stacklevel=2)
            yield kept, scored

    def predict(
        self, smiles: Iterable[str] | str, *, jobs: int | None = None, scheduler: str | None = None
    ) -> np.ndarray:
        """One row for each SMILES, in the labels' units, and NaN for one that cannot be read.

        Args:
            jobs: The number of processes. None is one for each core, if the list repays them.
            scheduler: The address of a Dask scheduler, in place of local processes.
        """
        given = [smiles] if isinstance(smiles, str) else smiles
        if hasattr(given, "columns") or isinstance(given, bytes | os.PathLike):
            raise TypeError(
                f"predict takes SMILES, not a {type(given).__name__}. Pass a list of them."
            )
        work = ((None, _as_text(chunk)) for chunk in chunks(given, CHUNK))
        announced = len(given) if isinstance(given, Sized) else 0
        parts = [scored.values for _, scored in self._stream(work, jobs, scheduler, announced)]
        return np.concatenate([np.empty((0, *self._shape)), *parts])


def _as_text(chunk: list[str]) -> list[str]:
    """None and NaN are how a missing SMILES comes."""
    for item in chunk:
        if not isinstance(item, str | float | None) and type(item).__name__ != "NAType":
            raise TypeError(f"predict takes SMILES, not {type(item).__name__}. Pass strings.")
    return [item if isinstance(item, str) else "" for item in chunk]


def load_predictor(path: str | os.PathLike[str], *, compiler: bool | str = "auto") -> Predictor:
    """Open what `export` or `dc-compile train` wrote. DeepChem is not imported.

    Args:
        path: The export's folder, or the `model.zip` in it.
        compiler: "auto" brings in compiled code after a million molecules, True at once.

    Raises:
        ValueError: The export is damaged, or from a newer version.
    """
    file = Path(path, FILE_NAME) if Path(path).is_dir() else Path(path)
    if not file.is_file():
        raise FileNotFoundError(
            f"There is no export at {path}. Make one with `dc-compile train` or dc_compile.export."
        )
    return Predictor(file.read_bytes(), file, compiler)
