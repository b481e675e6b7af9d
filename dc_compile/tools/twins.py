"""Throwaway copies of a model, so that a tool leaves the original as it was."""

from __future__ import annotations

import copy
import random
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from dc_compile.compiler import backends
from dc_compile.host import torch_model as host
from dc_compile.mixin import CompileMixin, require_torch_model, with_mixin
from dc_compile.options import CompileOptions
from dc_compile.runtime.randomness import keeping_random_state
from dc_compile.runtime.session import Session


def undeferred_options(model: Any) -> CompileOptions:
    """The model's own options, or else the defaults, set to compile at the first call."""
    require_torch_model(model)
    session = getattr(model, "_compile_session", None)
    options = replace(session.options, distributed=False) if session else CompileOptions()
    # Without a C++ compiler, a bare `compile()` runs packed. So then does the copy.
    lacking = backends.missing_cxx(options, torch.device(model.device))
    return options if lacking else replace(options, defer=False)


def twin(model: Any, options: CompileOptions | None, *, compiler: bool = True) -> Any:
    """A copy with the same weights and optimizer state: stock if `options` is None."""
    kind: type = type(model)
    kind = kind if isinstance(model, CompileMixin) else with_mixin(kind)
    copied: Any = object.__new__(kind)
    state = host.writing_nowhere(vars(model)) | {"_compile_session": None}
    # What refers to the model, as its loss function does, must come to refer to the copy.
    vars(copied).update(copy.deepcopy(state, {id(model): copied}))
    host.give_empty_directory(copied)
    if options is not None:
        chosen = options if compiler else replace(options, defer=True)
        copied._compile_session = Session.start(copied, chosen)
        copied._compile_session.compiler_off |= not compiler
    return copied


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Seed the global random generators, and put them back afterwards."""
    with keeping_random_state(device):
        random.seed(seed)
        np.random.seed(seed)
        torch.default_generator.manual_seed(seed)
        if device.type == "cuda":
            with torch.cuda.device(device):
                torch.cuda.manual_seed(seed)
        yield
