"""A family that stands in for batch preparation and the forward, and leaves the rest alone."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
from torch import Tensor


class ForwardFamily(ABC):
    """Autograd differentiates `forward`, and the model's own loss and optimizer follow it."""

    name: str
    model_class: type | tuple[type, ...]
    modules: frozenset[str]  # that the model may hold; see `host.modules.architecture`
    notice: str | None = None  # a warning for all who compile such a model
    chunk: int = 512  # rows predicted at a time, if they do not depend on each other
    large_rows: bool = False  # whether a row may be so large that the batch size must hold
    ragged: bool = False  # whether every batch has a shape of its own
    checks_samples: bool = False  # whether `check_samples` is worth reading a dataset for

    @abstractmethod
    def bind(self, model: Any) -> Any:
        """The *plan*: the modules and settings that the other methods need. May raise Unsupported.

        It runs again after anything that may have changed the model, training flags included.
        """

    @abstractmethod
    def pack(self, plan: Any, inputs: Any) -> Any:
        """From the inputs of a generator's batch, a nest of arrays and constants.

        Raises BadRow, or Unsupported for what only stock can take.
        """

    @staticmethod
    @abstractmethod
    def forward(plan: Any, batch: Any) -> Any:
        """What the stock module returns. The arrays are tensors now. Dynamo must trace it whole."""

    @abstractmethod
    def sample(self, inputs: Any, rows: int) -> Any:
        """The first rows of a batch, without dropout, for the check against the stock module."""

    @abstractmethod
    def rows_are_independent(self, plan: Any) -> bool:
        """Whether, outside training, a row's result is the same in any batch."""

    def weight_to_turn(self, plan: Any, batch: Any) -> Tensor | None:
        """A matrix that `forward` reads faster if it is stored column by column."""
        return None

    def check_samples(self, plan: Any, samples: np.ndarray, thorough: bool) -> None:  # noqa: B027
        """Raise BadRow for an unusable row of a dataset's X. Unless `thorough`, be quick."""
