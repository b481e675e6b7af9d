"""What `explain` and `profile` are asked about: a DeepChem model, a module or a function."""

from __future__ import annotations

import copy
import inspect
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import fields, replace
from functools import partial
from itertools import filterfalse
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils import _pytree as pytree

from dc_compile.compiler import backends
from dc_compile.errors import CompileError
from dc_compile.options import CompileOptions, require_count, require_one_of
from dc_compile.runtime import phases
from dc_compile.runtime.checked_code import in_precision, snapshot, tensors_in

_SETTINGS = [f.name for f in fields(CompileOptions) if f.name not in ("disable", "distributed")]


def is_deepchem_model(target: Any) -> bool:
    """Without importing DeepChem, which takes seconds."""
    return any(
        kind.__module__.startswith("deepchem.models.models") for kind in type(target).__mro__
    )


def name_of(target: Any) -> str:
    return str(getattr(target, "__name__", type(target).__name__))


def chosen_options(target: Any, given: Mapping[str, Any]) -> CompileOptions:
    """The target's own `compile()` options, or the defaults, under those given."""
    for name in given.keys() - set(_SETTINGS):
        raise TypeError(f"{name} is not an argument. Of compile()'s, use: {', '.join(_SETTINGS)}.")
    session = getattr(target, "_compile_session", None)
    options = replace(session.options if session else CompileOptions(), distributed=False, **given)
    backends.check_names(options)
    return options


@contextmanager
def _gradients_set_aside(module: nn.Module) -> Iterator[None]:
    """A loss that names the original model would add to its gradients."""
    kept = [(parameter, parameter.grad) for parameter in module.parameters()]
    try:
        for parameter, _ in kept:
            parameter.grad = None
        yield
    finally:
        for parameter, grad in kept:
            parameter.grad = grad


class ModelSubject:
    """`data` is a dataset, or a function that is given a copy of the model to work with."""

    def __init__(self, model: Any, data: Any, backward: bool, batches: int, **fit: Any) -> None:
        from dc_compile.host.datasets import in_memory, with_finite_labels
        from dc_compile.mixin import require_torch_model

        require_torch_model(model)
        require_one_of("backward", backward, (False, True))
        require_count("batches", batches)
        self.model, self.device = model, torch.device(model.device)
        self.batches: int | None = None
        if callable(data):
            self._work, self.work = data, name_of(data)
            return
        if not hasattr(data, "iterbatches"):
            raise TypeError(
                f"A DeepChem model needs a Dataset, and {type(data).__name__} is not one. "
                "Wrap arrays in deepchem.data.NumpyDataset."
            )
        if not len(data):
            raise ValueError("The dataset is empty. Pass one with at least one row.")
        sample = in_memory(data, np.arange(min(len(data), batches * model.batch_size)))
        self.batches = -(-len(sample) // model.batch_size)
        self.work = f"{'fit' if backward else 'predict'} on {len(sample)} rows"
        if backward:
            sample = with_finite_labels(sample)
            self._work = lambda twin: twin.fit(sample, nb_epoch=1, deterministic=True, **fit)
        else:
            self._work = lambda twin: twin.predict(sample)

    def run(self, twin: Any) -> None:
        with warnings.catch_warnings(), torch.enable_grad():
            warnings.filterwarnings("ignore", "Converting a tensor with requires_grad")  # stock's
            self._work(twin)

    @contextmanager
    def leaving_the_original(self) -> Iterator[None]:
        with _gradients_set_aside(self.model.model):
            yield


def _as_call(data: Any) -> tuple[tuple[Any, ...], dict[str, Any]]:
    if hasattr(data, "iterbatches"):
        raise TypeError(
            "A module or a function needs example inputs, not a Dataset. Pass a tensor, a tuple of "
            "arguments or a dict of keywords."
        )
    if isinstance(data, Mapping):
        return (), dict(data)
    return (data if isinstance(data, tuple) else (data,)), {}


def _leaves_of(outputs: Sequence[Tensor]) -> list[Tensor]:
    waiting, seen, leaves = [output.grad_fn for output in outputs], set(), []
    while waiting:
        node: Any = waiting.pop()
        if node is not None and node not in seen:
            seen.add(node)
            leaves += [node.variable] if hasattr(node, "variable") else []
            waiting += [earlier for earlier, _ in node.next_functions]
    return leaves + [output for output in outputs if output.is_leaf]


class CallSubject:
    """A tuple holds positional arguments, a dict keywords, and anything else is one argument."""

    def __init__(self, target: Any, examples: Sequence[Any], backward: bool) -> None:
        if not callable(target):
            raise TypeError(
                f"{type(target).__name__} is neither a DeepChem TorchModel, a torch module nor a "
                "function. Pass one of those."
            )
        require_one_of("backward", backward, (False, True))
        # What `torch.compile` has wrapped is looked at bare, and its code is left alone.
        target = getattr(target, "_orig_mod", target)
        self.target = getattr(target, "_torchdynamo_orig_callable", target)
        self.backward, self.batches = backward, len(examples)
        self.work = "forward and backward" if backward else "forward"
        self._calls = [_as_call(example) for example in examples]
        tensors = tensors_in(self._calls)
        self.device = tensors[0].device if tensors else torch.device("cpu")
        self._differentiates_inputs = False

    @property
    def source(self) -> tuple[str, int] | None:
        function = self.target.forward if isinstance(self.target, nn.Module) else self.target
        code = getattr(inspect.unwrap(function), "__code__", None)
        return (code.co_filename, code.co_firstlineno) if code else None

    def _fresh(self, tensor: Tensor) -> Tensor:
        wanted = tensor.requires_grad or (
            self._differentiates_inputs and tensor.is_floating_point()
        )
        return tensor.detach().clone().requires_grad_(wanted and self.backward)

    def inputs(self) -> list[Any]:
        """Copies, since the target may write into its arguments."""
        return pytree.tree_map_only(Tensor, self._fresh, self._calls)

    def run(
        self, function: Callable[..., Any], calls: list[Any], precision: str = "float32"
    ) -> None:
        for args, kwargs in calls:
            with torch.set_grad_enabled(self.backward), phases.phase(phases.FORWARD):
                result = in_precision(precision, self.device, partial(function, *args, **kwargs))
            outputs = [tensor for tensor in tensors_in(result) if tensor.requires_grad]
            if self.backward and outputs:
                leaves, grads = _leaves_of(outputs), list(map(torch.ones_like, outputs))
                with phases.phase(phases.BACKWARD):
                    torch.autograd.grad(outputs, leaves, grads, allow_unused=True)
            elif self.backward:
                raise _NothingToDifferentiate

    @contextmanager
    def leaving_the_original(self) -> Iterator[None]:
        """A first, eager run finds the modules that the target reaches, and what has a gradient."""
        with ExitStack() as afterwards:
            seen: set[nn.Module] = set()

            def remember(module: nn.Module, _: Any = None) -> None:
                if module not in seen:
                    seen.update(module.modules())
                    afterwards.callback(snapshot(module))
                    # A forward may write to its weights, as an embedding with `max_norm` does.
                    for weight in filterfalse(nn.parameter.is_lazy, module.parameters()):
                        afterwards.callback(weight.data.copy_, weight.detach().clone())

            owner = getattr(self.target, "__self__", None)
            if isinstance(self.target, nn.Module):
                self.target = _sharing_parameters(self.target)
            elif isinstance(owner, nn.Module):
                remember(owner)
            with nn.modules.module.register_module_forward_pre_hook(remember):
                self._try_eagerly()
            yield

    def _try_eagerly(self) -> None:
        for self._differentiates_inputs in (False, True):
            try:
                return self.run(self.target, self.inputs())
            except _NothingToDifferentiate:
                pass
        raise ValueError("No output has a gradient. Pass backward=False.")


class _NothingToDifferentiate(Exception):
    pass


def _sharing_parameters(module: nn.Module) -> nn.Module:
    """A copy has neither the original's compiled code nor its lazy layers to spoil."""
    shared = {id(p): p for p in module.parameters() if not nn.parameter.is_lazy(p)}
    try:
        return copy.deepcopy(module, shared)
    except (RuntimeError, TypeError):
        return module


def require_compiler(options: CompileOptions, device: torch.device) -> None:
    backends.check_packages(options, device)
    if problem := backends.missing_cxx(options, device):
        raise CompileError(f"{problem}.")
