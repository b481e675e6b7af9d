"""What follows from a profile. Each sentence has a condition on the measurement."""

from __future__ import annotations

import math
from collections.abc import Iterator

import torch

from dc_compile.compiler import hardware
from dc_compile.options import CompileOptions
from dc_compile.runtime import phases
from dc_compile.tools.measuring import ArmProfile
from dc_compile.tools.profile_result import Profile

_NOISE = 0.1  # of a ratio, in so short a measurement
_SMALL_OPERATOR_SECONDS = 10e-6
_PRODUCTS = ("mm", "matmul", "linear", "conv")


def _step(arm: ArmProfile) -> dict[str, float]:
    return {name: arm.phases[name] for name in phases.OF_A_STEP if name in arm.phases}


def _step_seconds(arm: ArmProfile) -> float:
    return sum(_step(arm).values())


def _largest(arm: ArmProfile) -> tuple[str, float]:
    step = _step(arm)
    name = max(step, key=step.__getitem__)
    return name, step[name] / _step_seconds(arm)


def _verdict(result: Profile) -> Iterator[str]:
    stock, ours = result.arms["stock"], result.arms["compiled"]
    gain = _step_seconds(stock) / _step_seconds(ours)
    if gain > 1 + _NOISE:
        by = "" if ours.compiled else ", without the compiler"
        yield f"A compiled step is {gain:.1f} times as fast as a stock one{by}."
        if compiling := ours.phases.get(phases.COMPILATION):
            runs = compiling / (_step_seconds(stock) - _step_seconds(ours))
            unit = "steps" if result.batches else "runs"
            count = math.ceil(runs * (result.batches or 1))
            yield f"Compiling took {compiling:.1f} s, which {count:,} {unit} repay."
    elif gain >= 1 - _NOISE:
        yield f"The two arms are about equally fast ({gain:.2f}x)."
    else:
        yield f"A compiled step is slower than a stock one ({gain:.2f}x)."
    if gain <= 1 + _NOISE and ours.compiled:
        mend = "Leave it uncompiled" if result.path == "torch.compile" else "Use a bare compile()"
        yield f"The compiler does not pay here. {mend}, or see explain() for graph breaks."


def _bottleneck(result: Profile) -> Iterator[str]:
    if set(_step(result.arms["stock"])) <= {phases.FORWARD, phases.OTHER}:
        return
    phase, share = _largest(result.arms["stock"])
    yield f"{share:.0%} of a stock step is {_named(phase)}."
    phase, share = _largest(result.arms["compiled"])
    remedy = ""
    if phase == phases.PREPARATION and result.path == "generic":
        remedy = " No compiler reaches that. Featurize beforehand, or load batches in workers."
    elif phase == phases.PREPARATION:
        remedy = " That is mostly packing, which larger batches make cheaper."
    elif phase == phases.OPTIMIZER:
        remedy = " Its cost is the same for any batch, so a larger batch_size saves most."
    yield f"{share:.0%} of a compiled step is {_named(phase)}.{remedy}"


def _named(phase: str) -> str:
    names = {phases.OTHER: "code outside the named phases", phases.PREPARATION: phase}
    return names.get(phase, f"the {phase}")


def _operators(arm: ArmProfile, options: CompileOptions, device: torch.device) -> Iterator[str]:
    total = sum(each.seconds + each.device_seconds for each in arm.operators)
    computing = _step_seconds(arm) - arm.phases.get(phases.PREPARATION, 0)
    if total < computing / 4:  # the work is in code that the profiler does not see into
        return
    products = sum(
        each.seconds + each.device_seconds
        for each in arm.operators
        if any(word in each.name for word in _PRODUCTS) and "fused" not in each.name
    )
    if products > total / 2:
        narrow = options.precision == "float32" and hardware.speeds_up("bfloat16", device)
        remedy = 'Try precision="bfloat16".' if narrow else "Only a smaller model shortens them."
        yield (
            f"Matrix products and convolutions are {products / total:.0%} of the operators' time, "
            f"and a compiler leaves them to the same libraries. {remedy}"
        )
    elif arm.operator_calls > 20 and computing / arm.operator_calls < _SMALL_OPERATOR_SECONDS:
        yield (
            f"An operator call lasts {computing / arm.operator_calls * 1e6:.0f} microseconds on "
            "average, which is mostly overhead. Larger batches, or the compiler, spread that."
        )


def _between_steps(result: Profile, checkpoint_interval: int) -> Iterator[str]:
    ours, batches = result.arms["compiled"], result.batches or 1
    steps = _step_seconds(ours)
    if (callbacks := ours.phases.get(phases.CALLBACKS, 0)) > steps / 4:
        yield (
            f"Callbacks take {callbacks / steps:.1f} times as long as the compiled steps. "
            "Have them work less often, or on less data."
        )
    if (saving := ours.phases.get(phases.CHECKPOINTS, 0)) > steps / 4:
        each = saving / (1 + batches // max(1, checkpoint_interval))
        yield (
            f"A checkpoint costs as much as {each / steps * batches:.0f} compiled steps, and each "
            "call of fit ends with one. In a loop of short calls, pass checkpoint_interval=0."
        )
    if (waits := (ours.synchronisations or 0) / batches) > 1:
        yield (
            f"The host waits for the GPU {waits:.1f} times a step. "
            "Look for .item(), .cpu() or a branch on a tensor in the forward, loss or callbacks."
        )


def advise(
    result: Profile, options: CompileOptions, device: torch.device, checkpoint_interval: int
) -> tuple[str, ...]:
    return (
        *_verdict(result),
        *_bottleneck(result),
        *_operators(result.arms["compiled"], options, device),
        *_between_steps(result, checkpoint_interval),
    )
