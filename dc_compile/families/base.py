"""What the runtime asks of a model family."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
from torch import Tensor
from torch.nn import Parameter

from dc_compile.data.buckets import Room
from dc_compile.data.columns import Column
from dc_compile.data.labels import Objective
from dc_compile.kernels.packing import NativePacking
from dc_compile.kernels.tasks import Network


class Packer(Protocol):
    """Turns samples into batches. Equal packers give equal results; a pack has `nbytes`."""

    def pack(self, samples: np.ndarray, training: bool, native: NativePacking | None = None) -> Any:
        """From a dataset's X. Raises BadRow, or Unsupported for what only stock can take."""

    def pack_prepared(self, inputs: Any) -> Any:
        """From the inputs of one batch of the model's `default_generator`."""

    def merge(self, packs: Sequence[Any]) -> Any: ...

    def training_batches(self, pack: Any, rows: np.ndarray, bounds: np.ndarray) -> list[Column]: ...

    def whole_batch(self, pack: Any) -> list[Column]: ...

    def room(self, capacity: int, molecules: int) -> Room:
        """The length of each axis in a bucket. Capacity 2 gives every axis 2 or more."""


class Binding(NamedTuple):
    """A model as its family sees it at one moment. Dropout is as the modules' flags have it."""

    network: Network
    packer: Packer
    parameters: list[Parameter]
    objective: Objective
    loss_class: type  # the DeepChem loss that `objective` equals


class Family(Protocol):
    name: str
    model_class: type  # whose `default_generator` the packer stands in for

    def check(self, model: Any) -> None:
        """Raise ValueError for a model that stock cannot run either."""

    def check_samples(self, model: Any, samples: np.ndarray) -> None:
        """For a model that is not packed: raise BadRow for a sample that stock would fail on."""

    def bind(self, model: Any) -> Binding:
        """Raises Unsupported with the reason. Runs after every callback, so it is quick."""

    def reads_datasets(self, model: Any) -> bool:
        """False if the model prepares samples in a way of its own."""

    def outputs(self, binding: Binding, output: Tensor) -> list[Tensor]:
        """What the stock module returns, given the network's output."""
