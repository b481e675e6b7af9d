"""Check backends and modes against the installed torch, and turn them into its settings."""

from __future__ import annotations

import difflib
import inspect
from dataclasses import replace
from importlib.util import find_spec
from typing import Any

import torch

from dc_compile.compiler import hardware
from dc_compile.errors import CompileError
from dc_compile.options import CompileOptions, require_one_of

# Backends that torch lists whether or not their package is there: its module, and its name in pip.
_NEEDS = {
    "tvm": ("tvm", "apache-tvm"),
    "openxla": ("torch_xla", "torch_xla"),
    "openxla_eval": ("torch_xla", "torch_xla"),
    "onnxrt": ("onnxruntime", "onnxruntime onnxscript"),
}


def backend_names() -> list[str]:
    """Less those that are wrong on purpose, and one that `torch.compile` itself cannot call."""
    unusable = ("minifier", "TESTING_ONLY", "_with_mode")
    names = torch.compiler.list_backends(exclude_tags=())
    return [name for name in names if not any(part in name for part in unusable)]


def mode_settings() -> dict[str, Any]:
    from torch._inductor import list_mode_options

    return list_mode_options()


def inductor_settings(options: CompileOptions) -> dict[str, Any]:
    """The mode's settings under the user's: `torch.compile` would refuse the two together."""
    given = {name.replace("-", "_"): value for name, value in (options.options or {}).items()}
    return {**mode_settings()[options.mode or "default"], **given}


def backend_keywords(options: CompileOptions) -> dict[str, Any]:
    """What a backend other than Inductor receives beside the graph, as from `torch.compile`."""
    keywords = {"mode": options.mode, "options": options.options}
    return {name: value for name, value in keywords.items() if value and value != "default"}


def uses_cuda_graphs(options: CompileOptions, device: torch.device) -> bool:
    if device.type != "cuda":
        return False
    if options.uses_inductor:
        return bool(inductor_settings(options).get("triton.cudagraphs"))
    return options.backend == "cudagraphs"


def for_packed_tasks(options: CompileOptions, device: torch.device) -> CompileOptions:
    """On CUDA a packed step is bound by the host's launches, not by its kernels."""
    if device.type != "cuda" or not options.uses_inductor:
        return options
    if options.mode is None and not options.dynamic:
        return replace(options, mode="reduce-overhead")
    if options.autotunes:
        # Racing Triton's products against cuBLAS takes half a minute for each of some 20 shapes.
        settings = {"max_autotune_gemm_backends": "ATEN", **(options.options or {})}
        return replace(options, options=settings)
    return options


def needs_buckets(options: CompileOptions, device: torch.device) -> bool:
    """CUDA graphs are recorded for one shape, and AOTAutograd's TorchScript takes no symbols."""
    if options.dynamic is False or options.backend == "aot_ts":
        return True
    return options.dynamic is None and uses_cuda_graphs(options, device)


def check_names(options: CompileOptions) -> None:
    """Raise ValueError for a backend, mode or setting that does not exist."""
    if options.backend is not None and not callable(options.backend):
        require_one_of("backend", options.backend, backend_names())
    if options.mode is not None:
        require_one_of("mode", options.mode, list(mode_settings()))
    if callable(options.backend):
        _check_signature(options)
    elif options.uses_inductor and options.options:
        _check_inductor_settings(options)


def _check_signature(options: CompileOptions) -> None:
    keywords = backend_keywords(options)
    try:
        inspect.signature(options.backend).bind(None, None, **keywords)  # type: ignore[arg-type]
    except TypeError as error:
        wanted = ", ".join(["graph_module", "example_inputs", *keywords])
        raise ValueError(f"The backend must take ({wanted}): {error}.") from None
    except ValueError:
        pass  # a built-in, whose signature cannot be read


def _check_inductor_settings(options: CompileOptions) -> None:
    from torch._inductor import list_options

    known = list_options()
    for name, value in inductor_settings(options).items():
        if name not in known:
            near = ", ".join(map(repr, difflib.get_close_matches(name, known, cutoff=0.3)))
            raise ValueError(
                f"options has {name!r}, which Inductor does not know. The nearest are: {near}. "
                "torch._inductor.list_options() lists them all."
            )
        try:
            torch._TorchCompileInductorWrapper(None, {name: value}, None)
        except RuntimeError as error:
            raise ValueError(f"options[{name!r}]={value!r} is not valid. {error}.") from None


def check_packages(options: CompileOptions, device: torch.device) -> None:
    """Raise CompileError for a Python package that the backend needs and that is missing."""
    if isinstance(options.backend, str) and options.backend in _NEEDS:
        module, package = _NEEDS[options.backend]
        if find_spec(module) is None:
            raise CompileError(
                f"backend={options.backend!r} needs {module.upper()}, which is not installed. "
                f"Run `pip install {package}`, or leave out backend."
            )
    if options.uses_inductor and device.type == "cuda" and find_spec("triton") is None:
        raise CompileError(
            "Compiling for CUDA needs Triton, which is not installed. Run `pip install triton` "
            '(the "gpu" extra), or pass backend="eager" for packing alone.'
        )


def missing_cxx(options: CompileOptions, device: torch.device) -> str | None:
    """What to tell a user whose backend needs a C++ compiler that is not there."""
    if not options.uses_inductor or device.type != "cpu" or hardware.find_cxx():
        return None
    return (
        f"Inductor needs a C++ compiler, and {hardware.cxx_name()!r} was not found. "
        "Install g++ or clang++, or point the CXX environment variable at one"
    )
