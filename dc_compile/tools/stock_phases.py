"""Name the phases of a loop that is not ours, by wrapping the calls that it makes."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import wraps
from typing import Any
from unittest import mock

import torch
from torch.optim import optimizer as torch_optimizer

from dc_compile.runtime import phases


def in_phase(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(function)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        with phases.phase(name):
            return function(*args, **kwargs)

    return wrapper


def label(twin: Any) -> None:
    """For good, so only on a throwaway copy."""
    generator = twin.default_generator

    @wraps(generator)
    def labelled_generator(*args: Any, **kwargs: Any) -> Any:
        return phases.each_in(phases.PREPARATION, generator(*args, **kwargs))

    twin.default_generator = labelled_generator
    names = {"_prepare_batch": phases.PREPARATION, "save_checkpoint": phases.CHECKPOINTS}
    for name, phase in (names | dict.fromkeys(["loss_func", "_loss_fn"], phases.FORWARD)).items():
        # Our loop looks into a built-in loss, and names that phase itself.
        ours = name == "_loss_fn" and twin._compile_session is not None
        if callable(getattr(twin, name, None)) and not ours:
            setattr(twin, name, in_phase(phase, getattr(twin, name)))
    if twin._compile_session is None or twin._compile_session.options.deferred:
        twin.model._call_impl = in_phase(phases.FORWARD, twin.model._call_impl)


@contextmanager
def labelling_backward() -> Iterator[None]:
    """`Tensor.backward` looks this function up in each call."""
    backward = in_phase(phases.BACKWARD, torch.autograd.backward)
    with mock.patch.object(torch.autograd, "backward", backward):
        yield


@contextmanager
def labelling_updates() -> Iterator[None]:
    """Of any optimizer: a GAN makes its own as it goes."""
    with ExitStack() as update, ExitStack() as hooks:

        def begin(*_: Any) -> None:
            update.enter_context(phases.phase(phases.OPTIMIZER))

        hooks.enter_context(torch_optimizer.register_optimizer_step_pre_hook(begin))
        hooks.enter_context(
            torch_optimizer.register_optimizer_step_post_hook(lambda *_: update.close())
        )
        yield
