"""Run a stock and a compiled copy of the target, and measure where the time goes."""

from __future__ import annotations

import copy
import statistics
import warnings
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import Any

from dc_compile.compiler import hardware, programs
from dc_compile.compiler.just_in_time import JustInTime
from dc_compile.errors import CompileWarning
from dc_compile.options import CompileOptions, require_count
from dc_compile.runtime import phases
from dc_compile.runtime.randomness import seeded
from dc_compile.tools import measuring, stock_phases, subjects
from dc_compile.tools.advice import advise
from dc_compile.tools.measuring import ArmProfile
from dc_compile.tools.profile_result import Profile


@dataclass
class _Arm:
    ready: Callable[[], Callable[[], object]]  # sets a run up, untimed, and returns it
    compiled: Callable[[], bool] = lambda: False
    compile_seconds: Callable[[], float] = lambda: 0.0
    path: Callable[[], str] = lambda: "stock"
    reasons: Callable[[], Sequence[str]] = tuple


def _naming_kernels(options: CompileOptions, subject: Any) -> CompileOptions:
    """Inductor's C++ kernels show in a profile only if they are built to."""
    if options.deferred or not options.uses_inductor or subject.device.type != "cpu":
        return options
    settings = {**(options.options or {}), "cpp.enable_kernel_profile": True}
    return replace(options, options=settings)


def _model_arms(subject: subjects.ModelSubject, options: CompileOptions) -> dict[str, _Arm]:
    from dc_compile.families import family_of
    from dc_compile.families.forward import ForwardFamily
    from dc_compile.host.torch_model import has_stock_loops
    from dc_compile.tools.twins import twin

    model = subject.model
    whole_step = not isinstance(family_of(model), ForwardFamily | None)
    stock = twin(model, None)
    ours = twin(model, options if whole_step else _naming_kernels(options, subject))
    if own := getattr(model, "_compile_session", None):
        ours._compile_session.ledger = copy.deepcopy(own.ledger)  # a deferral that has ended
    stock_phases.label(stock)
    if not has_stock_loops(ours):
        stock_phases.label(ours)

    def run(twin: Any) -> None:
        updates = stock_phases.labelling_updates() if twin is stock else nullcontext()
        with stock_phases.labelling_backward(), updates:
            subject.run(twin)

    def reasons() -> list[str]:
        status = ours.compile_status
        found = list(status.reasons)
        found += ["the compiler is deferred until the work repays it"] * status.deferred
        if whole_step and status.compiled and programs.builds_ahead(options, subject.device):
            found.append("a step is one call of a library, whose kernels the profiler cannot count")
        return found

    return {
        # Ours goes first: it names a bad row, where stock would fail obscurely.
        "compiled": _Arm(
            lambda: lambda: run(ours),
            lambda: ours.compile_status.compiled,
            lambda: ours.compile_status.compile_seconds,
            lambda: ours.compile_status.family,
            reasons,
        ),
        "stock": _Arm(lambda: lambda: run(stock)),
    }


def _call_arms(subject: subjects.CallSubject, options: CompileOptions) -> dict[str, _Arm]:
    subjects.require_compiler(options, subject.device)
    options = _naming_kernels(replace(options, defer=False), subject)
    function = JustInTime(
        subject.target, options, fullgraph=options.fullgraph, dynamic=options.dynamic
    )

    def ready(target: Any, precision: str) -> Callable[[], None]:
        calls = subject.inputs()
        return lambda: subject.run(target, calls, precision)

    return {
        "compiled": _Arm(
            lambda: ready(function, options.precision),
            lambda: function.has_run,
            lambda: function.seconds,
            lambda: "torch.compile",
            lambda: ["Dynamo captured no graph"] * (not function.has_run),
        ),
        "stock": _Arm(lambda: ready(subject.target, "float32")),
    }


def _measure(arms: dict[str, _Arm], subject: Any, rounds: int) -> dict[str, ArmProfile]:
    device, results = subject.device, {}
    timings: dict[str, list[dict[str, float]]] = {name: [] for name in arms}
    for _ in range(2 + rounds):  # the second run may still compile, or record a CUDA graph
        for name, arm in arms.items():
            timings[name].append(measuring.by_phase(arm.ready(), device))
    for name in ("stock", "compiled"):
        arm, totals = arms[name], [sum(each.values()) for each in timings[name]]
        seconds = statistics.median_low(totals[2:])
        typical = timings[name][totals.index(seconds, 2)]
        # A backward is compiled late, where no counter of ours sees it.
        warm_up = sum(totals[:2]) - 2 * seconds if arm.compiled() else 0.0
        if compiling := max(arm.compile_seconds(), warm_up):
            typical[phases.COMPILATION] = compiling
        results[name] = ArmProfile(
            seconds=seconds,
            phases={phase: typical[phase] for phase in phases.ALL if phase in typical},
            compiled=arm.compiled(),
            python_profile=measuring.by_function(arm.ready()),
            **measuring.by_operator(arm.ready(), device),
        )
    return results


def profile(
    target: Any,
    data: Any,
    *,
    backward: bool = True,
    batches: int = 10,
    rounds: int = 5,
    callbacks: Any = (),
    checkpoint_interval: int = 1000,
    **settings: Any,
) -> Profile:
    """Measure where the time goes, stock beside compiled, and say what follows from it.

    Args:
        target: A TorchModel, stock or compiled; a torch module; or a function. It is not changed.
        data: For a model, a dataset, or a function that is handed a copy of the model. Otherwise
            example inputs: one argument, a tuple of them, or a dict of keywords.
        backward: For a model, `fit` and not `predict`. Otherwise, also the backward pass.
        batches: How many of the dataset's make one run.
        rounds: How many runs of each arm are timed. The median one is reported.
        callbacks: For `fit`. They are handed the copies.
        checkpoint_interval: For `fit`. The copies write into temporary folders.
        settings: Arguments of `compile()`, such as `mode`. They override a model's own.
    """
    require_count("rounds", rounds)
    options = subjects.chosen_options(target, settings)
    callbacks = callbacks if isinstance(callbacks, Sequence) else [callbacks]
    subject: subjects.ModelSubject | subjects.CallSubject
    if subjects.is_deepchem_model(target):
        from dc_compile.tools.twins import harmless

        labelled = [stock_phases.in_phase(phases.CALLBACKS, harmless(each)) for each in callbacks]
        fit = {"callbacks": labelled, "checkpoint_interval": checkpoint_interval}
        subject = subjects.ModelSubject(target, data, backward, batches, **fit)
    else:
        subject = subjects.CallSubject(target, [data], backward)
    if callbacks and not (subject.work.startswith("fit on") and backward):
        raise ValueError("callbacks are for a model's fit on a dataset. Leave them out.")
    with seeded(0, subject.device), subject.leaving_the_original(), warnings.catch_warnings():
        warnings.simplefilter("ignore", CompileWarning)  # they are in the result
        if isinstance(subject, subjects.ModelSubject):
            arms = _model_arms(subject, options)
        else:
            arms = _call_arms(subject, options)
        results = _measure(arms, subject, rounds)
    result = Profile(
        name=subjects.name_of(target),
        work=subject.work,
        batches=subject.batches,
        machine=hardware.describe(subject.device),
        path=arms["compiled"].path(),
        reasons=tuple(arms["compiled"].reasons()),
        arms=results,
        advice=(),
    )
    return replace(result, advice=advise(result, options, subject.device, checkpoint_interval))
