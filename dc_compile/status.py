"""What `model.compile_status` returns."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True, repr=False)
class CompileStatus:
    """A snapshot of what `compile()` has done for one model."""

    family: str | None = (
        None  # such as "dmpnn", "gcn" or "generic"; None for a model that runs as stock
    )
    compiled: bool = False  # whether the backend's code has run, and is still in use
    graphs: int = 0  # that the model has used, whether built for it or reused
    compile_seconds: float = 0.0  # spent building, tuning or loading them
    reasons: tuple[str, ...] = ()  # why some work takes a slower path
    deferred: bool = False  # whether the compiler waits for enough work to repay it

    def __repr__(self) -> str:
        if self.family is None:
            return "not compiled: the model runs as stock DeepChem"
        if self.compiled:
            graphs = f"{self.graphs} graph{'s' * (self.graphs != 1)}"
            state = f"yes, {graphs} in {self.compile_seconds:.1f} s"
        elif self.deferred:
            state = "not yet: deferred until the work repays it (defer=False compiles at once)"
        else:
            state = "no" if self.reasons else "not yet: at the first fit or predict"
        lines = [f"family:   {self.family}", f"compiled: {state}"]
        return "\n".join(lines + [f"reason:   {reason}" for reason in self.reasons])
