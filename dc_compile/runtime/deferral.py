"""When a deferred `compile()` brings in the compiler.

Only counted work decides, never a clock or the cache, so a seed gives the same bits in every run.
The prices are rough seconds for a default DMPNN on two cores. Only their ratios matter.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple


class _Prices(NamedTuple):
    compilation: float
    packing_saves: tuple[float, float]  # a batch, a molecule
    compiler_saves: tuple[float, float]


_PRICES = {
    "fit": _Prices(35.0, packing_saves=(2e-3, 7e-4), compiler_saves=(6e-4, 2e-5)),
    "predict": _Prices(25.0, packing_saves=(0.0, 5e-4), compiler_saves=(0.0, 5e-6)),
}
# Compiling may use up half of what packing has saved, so the job as a whole still gains.
_MARGIN = 2


def _worth(prices: tuple[float, float], batches: float, molecules: int) -> float:
    return prices[0] * batches + prices[1] * molecules


@dataclass
class Ledger:
    """The work done so far, by purpose: "fit" or "predict"."""

    saved: dict[str, float] = field(default_factory=lambda: dict.fromkeys(_PRICES, 0.0))
    switched: set[str] = field(default_factory=set)

    def count(self, purpose: str, molecules: int) -> None:
        """Record one batch."""
        self.saved[purpose] += _worth(_PRICES[purpose].packing_saves, 1, molecules)

    def compiler_pays(self, purpose: str, molecules: int, batch_size: int) -> bool:
        """Asked at the start of a call that announces this many molecules. A yes is final."""
        prices = _PRICES[purpose]
        gain = _worth(prices.compiler_saves, molecules / batch_size, molecules)
        if gain >= prices.compilation or self.saved[purpose] >= _MARGIN * prices.compilation:
            self.switched.add(purpose)
        return purpose in self.switched
