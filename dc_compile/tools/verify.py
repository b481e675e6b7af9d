"""Compare a compiled model with stock DeepChem."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch.overrides import TorchFunctionMode

from dc_compile.families import family_of
from dc_compile.families.switched import SwitchedFamily
from dc_compile.host.datasets import in_memory, with_finite_labels
from dc_compile.options import require_count
from dc_compile.runtime.randomness import seeded
from dc_compile.status import CompileStatus
from dc_compile.tools.twins import twin, undeferred_options

_TOLERANCES = {"float32": 1e-3, "float16": 0.1, "bfloat16": 0.2}


@dataclass(frozen=True, repr=False)
class Verification:
    """Each figure is the largest difference from stock, as a share of stock's largest value."""

    ok: bool
    outputs: float  # before training
    gradients: float  # of the first step
    losses: float  # of all steps
    trained_outputs: float  # after them
    steps: int
    tolerance: float
    status: CompileStatus  # of the copy that was compared

    def __repr__(self) -> str:
        verdict = "agrees with" if self.ok else "DIFFERS from"
        path = "compiled" if self.status.compiled else "uncompiled"
        return "\n".join(
            [
                f"The {path} {self.status.family} path {verdict} stock "
                f"(relative tolerance {self.tolerance:g}).",
                f"outputs:         {self.outputs:.1e}",
                f"gradients:       {self.gradients:.1e}",
                f"losses:          {self.losses:.1e} over {self.steps} steps",
                f"trained outputs: {self.trained_outputs:.1e}",
                *(f"reason:          {reason}" for reason in self.status.reasons),
            ]
        )


def _difference(got: Sequence[Any], wanted: Sequence[Any]) -> float:
    if [np.shape(part) for part in got] != [np.shape(part) for part in wanted]:
        return float("inf")
    left, right = (np.concatenate([np.ravel(part) for part in side]) for side in (got, wanted))
    return float(np.abs(left - right).max() / (np.abs(right).max() or 1))


class _WithoutDropout(TorchFunctionMode):
    """For a forward that calls the function, with a rate that no module holds."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return args[0] if func is torch.nn.functional.dropout else func(*args, **(kwargs or {}))


def _observe(model: Any, dataset: Any) -> list[list[Any]]:
    for module in model.model.modules():
        if isinstance(module, torch.nn.modules.dropout._DropoutNd):
            module.p = 0.0
    model.log_frequency = 1
    gradients: list[np.ndarray] = []
    losses: list[float] = []

    def keep_first_gradients(trained: Any, step: int) -> None:
        if not gradients:
            found = [p.grad for p in trained.model.parameters() if p.grad is not None]
            gradients.extend(grad.detach().to_dense().cpu().numpy().copy() for grad in found)

    masks_differ = isinstance(family_of(model), SwitchedFamily)
    with (
        seeded(0, torch.device(model.device)),
        _WithoutDropout() if masks_differ else nullcontext(),
    ):
        before = model.predict(dataset)
        model.fit(
            dataset,
            nb_epoch=1,
            checkpoint_interval=0,
            deterministic=True,
            callbacks=[keep_first_gradients],
            all_losses=losses,
        )
        after = model.predict(dataset)
    outputs = [each if isinstance(each, list) else [each] for each in (before, after)]
    return [outputs[0], gradients, losses, outputs[1]]


def verify(
    model: Any, dataset: Any, *, steps: int = 3, tolerance: float | None = None
) -> Verification:
    """Predict and train on the first `steps` batches, compiled and as stock, and compare.

    Both are copies, with `torch.nn.Dropout` switched off since the masks may differ. The compiled
    one takes the model's `compile()` options, or else the defaults, and never defers. `tolerance`
    is 0.001 for float32, and wider for the narrow precisions.
    """
    require_count("steps", steps)
    options = undeferred_options(model)
    if not len(dataset):
        raise ValueError("The dataset is empty. Pass one with at least one labelled row.")
    limit = _TOLERANCES[options.precision] if tolerance is None else tolerance
    sample = in_memory(dataset, np.arange(min(len(dataset), steps * model.batch_size)))
    sample = with_finite_labels(sample)
    if options.uses_inductor and family_of(model) is None and not options.deferred:
        # So that dropout in the forward's own code draws the same masks as in stock.
        options = replace(options, options={**(options.options or {}), "fallback_random": True})
    compiled = twin(model, options)
    got = _observe(compiled, sample)
    wanted = _observe(twin(model, None), sample)
    outputs, gradients, losses, trained = map(_difference, got, wanted)
    ok = all(figure <= limit for figure in (outputs, gradients, losses, trained))
    return Verification(
        ok, outputs, gradients, losses, trained, len(got[2]), limit, compiled.compile_status
    )
