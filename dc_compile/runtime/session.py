"""All that `compile()` attaches to a model. It holds no data, and no reference to the model."""

from __future__ import annotations

import inspect
import warnings
from collections.abc import Hashable
from pathlib import Path
from typing import Any

import torch

from dc_compile.compiler import backends, hardware
from dc_compile.errors import CompileError, CompileWarning, Unsupported
from dc_compile.families import family_of
from dc_compile.families.base import Binding
from dc_compile.families.forward import ForwardFamily
from dc_compile.host import modules
from dc_compile.host import torch_model as host
from dc_compile.options import CompileOptions
from dc_compile.runtime.deferral import Ledger
from dc_compile.status import CompileStatus

_PACKAGE = Path(__file__).parents[1]


def _warn(message: str) -> None:
    """Pointing at the user's line."""
    level, frame = 1, inspect.currentframe()
    while frame and (
        Path(frame.f_code.co_filename).is_relative_to(_PACKAGE)
        or frame.f_globals.get("__name__", "").startswith(("deepchem.", "torch."))
    ):
        level, frame = level + 1, frame.f_back
    warnings.warn(message, CompileWarning, stacklevel=level)


class Session:
    def __init__(self, model: Any, options: CompileOptions) -> None:
        self.options = options
        family = family_of(model)
        # The first kind owns the whole step, the second only the forward.
        self.family = None if isinstance(family, ForwardFamily) else family
        self.forward_family = family if isinstance(family, ForwardFamily) else None
        self.has_family = family is not None
        self.reasons: list[str] = []
        self.ledger = Ledger()
        self.compiler_off = False
        self.packs = self.has_family  # as of the latest look at the model
        self.mismatch: str | None = None  # how the packed path failed its check against stock
        self.checked: set[Hashable] = set()
        self.scaler: Any = None  # float16's loss scale
        self.fits_running = 0
        self.needs_gradients = False  # in prediction, as an error has shown
        self._forget_code()

    def _forget_code(self) -> None:
        self.programs: dict[Hashable, Any] = {}
        self.compiled = False
        self.compile_seconds = 0.0

    def __getstate__(self) -> dict[str, Any]:
        """A copy finds its compiled code again by itself."""
        return self.__dict__ | {"programs": {}, "fits_running": 0, "checked": set()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        # Pickles from before the forward families lack these.
        self.forward_family, self.needs_gradients = None, False
        self.has_family = state["family"] is not None
        self.__dict__.update(state)
        self._forget_code()

    @classmethod
    def start(cls, model: Any, options: CompileOptions) -> Session:
        """Check all that can be known before any data comes. Changes nothing in the model."""
        device = torch.device(model.device)
        backends.check_packages(options, device)
        session = cls(model, options)
        if session.family:
            session.family.check(model)
        if problem := backends.missing_cxx(options, device):
            if options.names_a_compiler or not options.deferred:
                raise CompileError(f"{problem}.")
            if session.family:
                session.turn_compiler_off(problem)
        if session.family:
            session.bind(model)
        elif options.deferred:
            session.note("the compiler is left out: on this path it seldom repays its cost")
        if session.forward_family:
            session.plan(model)
            if session.forward_family.notice:
                session.tell(session.forward_family.notice)
        if options.precision != "float32" and not hardware.speeds_up(options.precision, device):
            message = f"this {device.type.upper()} lacks {options.precision} matrix instructions"
            session.tell(f'{message}, so precision="float32" will be faster')
        return session

    def note(self, reason: str) -> None:
        if reason not in self.reasons:
            self.reasons.append(reason)

    def tell(self, reason: str) -> None:
        """Warn once of something that is no fallback."""
        if reason not in self.reasons:
            _warn(f"{reason}.")
            self.note(reason)

    def fall_back(self, reason: str, instead: str) -> None:
        """Warn once, or raise if the user asked for that."""
        if self.options.fallback == "error":
            raise CompileError(
                f'Cannot take the fast path: {reason}. With fallback="warn", {instead}.'
            )
        if reason not in self.reasons:
            _warn(f"{reason}. So {instead}.")
            self.note(reason)

    def use_stock(self, reason: object) -> None:
        self.fall_back(str(reason), "the stock module runs, at stock's speed")

    def turn_compiler_off(self, reason: str) -> None:
        self.fall_back(reason, f"the model runs {'packed but ' * self.has_family}uncompiled")
        self.compiler_off = True

    def compiler_failed(self, error: Exception) -> None:
        error = getattr(error, "inner_exception", error)  # Dynamo wraps a backend's errors
        lines = str(error).strip().splitlines() or [""]
        self.turn_compiler_off(f"the compiler failed ({type(error).__name__}: {lines[0][:300]})")

    def bind(self, model: Any) -> Binding | None:
        """The model through its family's eyes, or None if the stock module has to run."""
        assert self.family is not None
        try:
            if self.mismatch:
                raise Unsupported(self.mismatch)
            binding = self.family.bind(model)
            kind = binding.parameters[0].device.type
            if kind not in ("cpu", "cuda"):
                raise Unsupported(f"the packed path does not run on {kind}")
            if torch.is_autocast_enabled(kind):
                raise Unsupported("autocast is on; compile(precision=...) is packed")
        except Unsupported as reason:
            self.packs = False
            self.use_stock(reason)
            return None
        self.packs = True
        return binding

    def plan(self, model: Any) -> tuple[Any, Hashable]:
        """The same for a forward family: its plan and the architecture, or None for each."""
        assert self.forward_family is not None
        try:
            if self.mismatch:
                raise Unsupported(self.mismatch)
            if not host.prepares_as_stock(model):
                raise Unsupported("_prepare_batch is overridden")
            if (kind := torch.device(model.device).type) not in ("cpu", "cuda"):
                raise Unsupported(f"the packed path does not run on {kind}")
            architecture = modules.architecture(model.model, self.forward_family.modules)
            try:
                plan = self.forward_family.bind(model)
            except (AttributeError, LookupError, TypeError) as error:
                raise Unsupported("the layers are not as DeepChem builds them") from error
        except Unsupported as reason:
            self.packs = False
            self.use_stock(reason)
            return None, None
        self.packs = True
        return plan, architecture

    def compiles(self, purpose: str, molecules: int, batch_size: int) -> bool:
        """Whether a call that announces this much work uses the compiler."""
        if self.compiler_off:
            return False
        return not self.options.deferred or self.ledger.compiler_pays(
            purpose, molecules, batch_size
        )

    @property
    def status(self) -> CompileStatus:
        programs = {id(program): program for program in list(self.programs.values())}
        family = (self.family or self.forward_family) if self.packs else None
        waits = bool(self.family and family and self.options.deferred and not self.ledger.switched)
        runs_stock = self.compiler_off or (self.has_family and not self.packs)
        return CompileStatus(
            family=family.name if family else "generic",
            compiled=self.compiled and not runs_stock,
            graphs=sum(program.graphs for program in programs.values()),
            compile_seconds=self.compile_seconds,
            reasons=tuple(self.reasons),
            deferred=waits and not self.compiler_off,
        )
