"""`torch.compile`, with a count of what it builds and runs."""

from __future__ import annotations

import inspect
import itertools
import time
import types
from collections.abc import Callable
from typing import Any

import torch

from dc_compile.compiler import backends, inductor_folder, recording
from dc_compile.options import CompileOptions

_numbers = itertools.count()


def _entry_point(function: Callable[..., Any]) -> Callable[..., Any]:
    """Dynamo limits recompilations by code object, so each function gets one of its own."""

    def entry(*args: Any, **kwargs: Any) -> Any:
        return function(*args, **kwargs)

    code = entry.__code__.replace(co_name=f"dc_compile_{next(_numbers)}")
    return types.FunctionType(code, entry.__globals__, closure=entry.__closure__)


def is_compiler_error(error: BaseException) -> bool:
    from torch._dynamo import exc

    return isinstance(error, exc.TorchDynamoException | exc.FailOnRecompileLimitHit)


class JustInTime:
    def __init__(
        self,
        function: Callable[..., Any],
        options: CompileOptions,
        *,
        fullgraph: bool,
        dynamic: bool | None,
    ) -> None:
        self.graphs = 0
        self.seconds = 0.0  # of the calls that built a graph
        self.has_run = False
        self._options = options
        offered = inspect.signature(torch.compile).parameters
        keywords: dict[str, Any] = {k: True for k in ["isolate_recompiles"] if k in offered}
        if options.uses_inductor:
            inductor_folder.adopt()
        self._compiled = torch.compile(
            _entry_point(function),
            backend=self._build,
            fullgraph=fullgraph,
            dynamic=dynamic,
            **keywords,
        )
        if options.backend in ("ts", "aot_ts"):  # TorchScript cannot read a lazy graph module
            self._compiled = torch._dynamo.config.patch(use_lazy_graph_module=False)(self._compiled)

    def _build(self, graph: torch.fx.GraphModule, inputs: list[Any]) -> Callable[..., Any]:
        from torch._dynamo.backends.registry import lookup_backend

        if watching := recording.current.get():
            watching.add_graph(graph)
        if self._options.uses_inductor:
            settings = backends.inductor_settings(self._options)
            if not inductor_folder.headers_are_private():
                settings["cpp_cache_precompile_headers"] = False
            keywords = {"config_patches": settings}
        else:
            keywords = backends.backend_keywords(self._options)
        built = lookup_backend(self._options.backend or "inductor")(graph, inputs, **keywords)
        self.graphs += 1

        def run(*args: Any) -> Any:
            result = built(*args)
            self.has_run = True
            return result

        return run

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        graphs, start = self.graphs, time.perf_counter()
        try:
            return self._compiled(*args, **kwargs)
        except Exception as error:
            from torch._dynamo.exc import BackendCompilerFailed

            # Inductor trusts its cache: a damaged file there would fail every later build too.
            failed = self._options.uses_inductor and isinstance(error, BackendCompilerFailed)
            if not (failed and inductor_folder.abandon()):
                raise
            return self._compiled(*args, **kwargs)
        finally:
            if self.graphs > graphs:
                self.seconds += time.perf_counter() - start
