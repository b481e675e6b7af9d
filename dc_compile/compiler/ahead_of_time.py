"""Inductor's ahead-of-time route, for CPUs.

The result is one shared library: it loads in milliseconds in a later process, checks no guards
and runs a whole step without returning to Python.
"""

from __future__ import annotations

import os
import warnings
from functools import cache as once
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from dc_compile.compiler import cache, hardware, inductor_folder
from dc_compile.kernels import native
from dc_compile.kernels.tasks import Task, Tensors

_METADATA = "aot_inductor.metadata"  # a build writes into this setting
_SETTINGS: dict[str, Any] = {
    # They take longer to make than two builds save, and would go to the shared temporary folder.
    "aot_inductor.precompile_headers": False,
    "aot_inductor.custom_ops_to_c_shims": native.C_DECLARATIONS,
}


class _Flat(torch.nn.Module):
    def __init__(self, task: Task, held: int) -> None:
        super().__init__()
        self.task, self.held = task, held

    def forward(self, *tensors: Tensor) -> tuple[Tensor, ...]:
        return tuple(self.task(tensors[: self.held], tensors[self.held :]))


@once
def _source_digest() -> str:
    files = [*sorted(native.SOURCE.parent.glob("*.py")), Path(__file__)]
    return cache.digest(b"".join(file.read_bytes() for file in files))


def _inductor_state() -> list[object]:
    from torch._inductor import config

    prefixes = ("TORCHINDUCTOR_", "AOT_INDUCTOR_", "ATEN_CPU_")
    variables = {name: value for name, value in os.environ.items() if name.startswith(prefixes)}
    variables.pop("TORCHINDUCTOR_CACHE_DIR", None)
    settings = config.save_config_portable() | {_METADATA: None}
    return [sorted(variables.items()), sorted(settings.items())]


def _build(task: Task, held: Tensors, batch: Tensors) -> bytes:
    varying = None if task.layout else {0: torch.export.Dim.DYNAMIC}
    with inductor_folder.throwaway() as place, warnings.catch_warnings():
        warnings.simplefilter("ignore", FutureWarning)  # torch's, about its own internals
        exported = torch.export.export(
            _Flat(task, len(held)),
            (*held, *batch),
            dynamic_shapes=((None,) * len(held) + (varying,) * len(batch),),
            strict=False,
        )
        settings: dict[str, Any] = _SETTINGS | {_METADATA: {}}
        package = place / "program.pt2"
        torch._inductor.aoti_compile_and_package(
            exported, package_path=str(package), inductor_configs=settings
        )
        return package.read_bytes()


class AheadOfTime:
    graphs = 1

    def __init__(self, task: Task, held: Tensors, batch: Tensors) -> None:
        shapes = [(tuple(tensor.shape), tensor.dtype) for tensor in (*held, *batch)]
        key = [task, shapes, torch.get_num_threads(), _source_digest(), _inductor_state()]
        package = cache.fetch(
            type(task).__name__.lower(),
            [key, hardware.fingerprint()],
            ".pt2",
            lambda: _build(task, held, batch),
        )
        # The public loader imports all of Inductor, and wraps each call in a pytree.
        self._loader = torch._C._aoti.AOTIModelPackageLoader(str(package), "model", False, 1, -1)

    def __call__(self, held: Tensors, batch: Tensors) -> list[Tensor]:
        return self._loader.run([*held, *batch])
