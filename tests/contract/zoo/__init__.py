"""A tiny model, with data and calls, for each TorchModel of the installed DeepChem.

`ZOO` holds those that stock can run here, and `UNRUNNABLE` the rest. A class with several tasks has
an entry for each, named as in "GNNModular-infomax".

    entry = ZOO["GCNModel"]
    model, data = entry.build(), entry.data(100)
    entry.fit(model, data)
    entry.predict(model, data)
"""

from . import dense, generative, graphs, images, modular, physics, text
from .entry import Entry, seed_all, stock_classes

__all__ = ["UNRUNNABLE", "ZOO", "Entry", "seed_all", "stock_classes"]

_INSTALLED = {
    name: entry
    for kind in (dense, generative, graphs, images, modular, physics, text)
    for name, entry in kind.ENTRIES.items()
    if name.partition("-")[0] in stock_classes()
}
_NAMED = {name: entry.named(name) for name, entry in sorted(_INSTALLED.items())}
ZOO = {name: entry for name, entry in _NAMED.items() if not entry.obstacle}
UNRUNNABLE = {name: entry for name, entry in _NAMED.items() if entry.obstacle}
