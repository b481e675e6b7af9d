"""What the zoo knows of one model, and the classes that it has to cover."""

import contextlib
import importlib
import pkgutil
import random
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from typing import NamedTuple

import deepchem as dc
import numpy as np
import torch

CPU = torch.device("cpu")
# With the usual epsilon, Adam blows up a gradient that is only rounding noise (a bias ahead of a
# normalisation or a softmax) to a full step, and no two runs could be compared.
EPSILON = 1e-3


@cache
def stock_classes():
    """Every subclass of TorchModel by name, with those that `import deepchem` does not load."""
    for module in pkgutil.walk_packages(dc.models.__path__, "deepchem.models."):
        if ".test" not in module.name:
            with contextlib.suppress(ImportError):  # it needs TensorFlow, JAX or the like
                importlib.import_module(module.name)
    found, waiting = {}, dc.models.TorchModel.__subclasses__()
    while waiting:
        cls = waiting.pop()
        if cls.__module__.startswith("deepchem."):
            found[cls.__name__] = cls
            waiting += cls.__subclasses__()
    return found


def seed_all(seed):
    random.seed(seed)
    np.random.seed(seed)
    torch.manual_seed(seed)


def with_settings(*arguments, **fixed):
    """A builder for a class whose constructor takes TorchModel's keywords."""
    return lambda cls, **settings: cls(*arguments, **fixed | settings)


def fit_dataset(model, data, **arguments):
    losses = []
    model.fit(data, nb_epoch=1, checkpoint_interval=0, all_losses=losses, **arguments)
    return losses


def predict_dataset(model, data):
    return model.predict(data)


class Obstacle(NamedTuple):
    """Why stock cannot run a model, and the error with which it says so."""

    reason: str
    error: type[Exception]
    message: str


@dataclass(frozen=True)
class Entry:
    builder: Callable  # (cls, **TorchModel's keywords) -> model
    data: Callable  # (rows) -> what `fit` and `predict` take
    fit: Callable = fit_dataset  # (model, data) -> the losses of one pass, where stock tells them
    predict: Callable | None = predict_dataset  # (model, data) -> arrays; None if stock has no way
    family: str = "generic"
    obstacle: Obstacle | None = None
    name: str = ""

    def named(self, name):
        return replace(self, name=name)

    @property
    def stock_class(self):
        return stock_classes()[self.name.partition("-")[0]]

    def build(self, cls=None, *, seed=0, **settings):
        """A model of `cls`, by default the stock class. Equal seeds give equal weights."""
        seed_all(seed)
        adam = dc.models.optimizers.Adam(learning_rate=0.003, epsilon=EPSILON)
        common = {"batch_size": 4, "optimizer": adam, "log_frequency": 1, "device": CPU}
        return self.builder(cls or self.stock_class, **common | settings)
