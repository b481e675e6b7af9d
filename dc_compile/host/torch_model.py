"""What the runtime needs from inside a TorchModel."""

from __future__ import annotations

import copy
import inspect
import io
import logging
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np
import torch
from deepchem import trans
from deepchem.data import NumpyDataset
from deepchem.models.callbacks import ValidationCallback
from deepchem.models.optimizers import LearningRateSchedule
from deepchem.models.torch_models.torch_model import TorchModel as TorchModel
from deepchem.models.torch_models.torch_model import _StandardLoss
from torch import Tensor

logger = logging.getLogger(TorchModel.__module__)

# The development branch offers callbacks the step's loss.
_OFFERS_LOSS = any(
    constant == ("iteration_loss",) for constant in TorchModel.fit_generator.__code__.co_consts
)
_ROW_WISE = (trans.NormalizationTransformer, trans.MinMaxTransformer, trans.LogTransformer)


def is_method_of(method: Any, owner: type, name: str) -> bool:
    """Whether a bound method is `owner`'s own, overridden neither by class nor by instance."""
    return getattr(method, "__func__", None) is getattr(owner, name)


def model_classes() -> dict[str, type]:
    """DeepChem's TorchModels by name. Those whose optional packages are missing are not there."""
    with suppress(ImportError):
        import_module("deepchem.models.torch_models.ferminet")  # `import deepchem` leaves it out
    found: dict[str, type] = {}
    waiting = [TorchModel]
    while waiting:
        cls = waiting.pop()
        if cls.__module__.startswith("deepchem."):
            found[cls.__name__] = cls
            waiting += cls.__subclasses__()
    return found


class DatasetRequest(NamedTuple):
    dataset: Any
    epochs: int
    deterministic: bool
    pad_batches: bool


def _untouched_arguments(model: TorchModel, generator: Any, owner: Any) -> dict[str, Any]:
    if (
        not inspect.isgenerator(generator)
        or generator.gi_code is not getattr(owner.default_generator, "__code__", None)
        or inspect.getgeneratorstate(generator) != inspect.GEN_CREATED
    ):
        return {}
    given = inspect.getgeneratorlocals(generator)
    return given if given.get("self") is model else {}


def request_behind(model: TorchModel, generator: Any, owner: type) -> DatasetRequest | None:
    """The arguments of an untouched generator from `owner`'s `default_generator`.

    `fit` and `predict` hand such a generator on before it has prepared anything, so it leads back
    to the dataset. One that a user wrote, wrapped or advanced does not match.
    """
    given = _untouched_arguments(model, generator, owner)
    return DatasetRequest(*(given[name] for name in DatasetRequest._fields)) if given else None


def is_deepchems(function: Any) -> bool:
    return (getattr(function, "__module__", None) or "").startswith("deepchem.")


def dataset_behind(model: TorchModel, generator: Any) -> Any:
    """The dataset of an untouched generator from any of DeepChem's models, or None."""
    return dataset_given(model, generator) if is_deepchems(model.default_generator) else None


def arguments_given(model: TorchModel, generator: Any) -> dict[str, Any]:
    """Those of an untouched generator from the model's `default_generator`, whoever wrote that."""
    given = _untouched_arguments(model, generator, type(model))
    return {name: value for name, value in given.items() if name != "self"}


def dataset_given(model: TorchModel, generator: Any) -> Any:
    return arguments_given(model, generator).get("dataset")


def generator_over(model: TorchModel, generator: Any, dataset: Any) -> Any:
    """An untouched generator, made again for another dataset."""
    given = arguments_given(model, generator) | {"dataset": dataset}
    signature = inspect.signature(model.default_generator)
    chosen: Any = {name: given[name] for name in signature.parameters}
    call = inspect.BoundArguments(signature, chosen)
    return model.default_generator(*call.args, **call.kwargs)


def batches_as_stock(model: TorchModel) -> bool:
    """Whether nothing of the user's lies between a dataset's rows and the module."""
    steps = ("default_generator", "_prepare_batch", "compute_features_on_batch")
    return all(is_deepchems(getattr(model, name)) for name in steps if hasattr(model, name))


def prepares_as_stock(model: TorchModel) -> bool:
    return is_deepchems(model._prepare_batch)


def prepares_from_data_alone(model: TorchModel) -> bool:
    """Whether a batch may be made early: none of the code for it names a module or a sampler."""
    if not batches_as_stock(model):
        return False
    functions = model.default_generator, model._prepare_batch
    names = {name for function in functions for name in function.__code__.co_names}
    return names.isdisjoint(["model", "random", "fit_transformers"])


def prepares_plain_arrays(model: TorchModel, batch: Sequence[Any]) -> bool:
    parts = [part for part in batch if part is not None]
    return is_method_of(model._prepare_batch, TorchModel, "_prepare_batch") and all(
        type(array) is np.ndarray and array.dtype.kind in "biuf" for part in parts for array in part
    )


class StandIn:
    """The model as its own prediction loop sees it, with another module and batch preparation."""

    def __init__(self, model: TorchModel, module: Any, prepare: Callable[[Any], Any]) -> None:
        vars(self).update(vars(model), _original=model, model=module, _prepare_batch=prepare)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._original, name)


def unbound_for_stand_in(method: Any) -> Callable[..., Any] | None:
    """The function of a usual `_predict` of DeepChem's. One that calls `super()` is not."""
    function = getattr(method, "__func__", None)
    usable = function and is_deepchems(function) and not function.__code__.co_freevars
    return function if usable and _takes(function) == _takes(TorchModel._predict) else None


def _takes(function: Any) -> tuple[str, ...]:
    return function.__code__.co_varnames[: function.__code__.co_argcount]


def tolerating_missing_classes(model: TorchModel, generator: Any) -> Any:
    """A generator that one-hot encodes labels fails on a NaN, so it gets class 0 in its place."""
    dataset = dataset_given(model, generator)
    if dataset is None or "to_one_hot" not in generator.gi_code.co_names:
        return generator
    view = copy.copy(dataset)
    view.iterbatches = lambda *args, **kwargs: (
        (X, np.nan_to_num(y, posinf=0, neginf=0), w, ids)
        for X, y, w, ids in dataset.iterbatches(*args, **kwargs)
    )
    return generator_over(model, generator, view)


def leaves_data_alone(callback: Any) -> bool:
    return type(callback) is ValidationCallback


def without_saving(callback: ValidationCallback) -> ValidationCallback:
    quiet = copy.copy(callback)
    quiet.save_dir, quiet.output_file = None, io.StringIO()
    return quiet


def has_stock_loops(model: TorchModel) -> bool:
    """Whether no model class overrides TorchModel's loops, so that ours take their place."""
    bases = [c for c in type(model).__mro__ if c is not TorchModel and issubclass(c, TorchModel)]
    return not any(name in vars(base) for base in bases for name in ("fit_generator", "_predict"))


def ensure_built(model: TorchModel) -> None:
    model._ensure_built()


def optimizer_for(model: TorchModel, variables: Any) -> tuple[torch.optim.Optimizer, Any]:
    """The optimizer and schedule that stock would use, kept where stock keeps them."""
    model._ensure_built()
    if variables is None:
        return model._pytorch_optimizer, model._lr_schedule
    key = tuple(variables)
    if key not in model._optimizer_for_vars:
        optimizer = model.optimizer._create_pytorch_optimizer(key)
        rate = model.optimizer.learning_rate
        scheduled = isinstance(rate, LearningRateSchedule)
        schedule = rate._create_pytorch_schedule(optimizer) if scheduled else None
        model._optimizer_for_vars[key] = optimizer, schedule
    return tuple(model._optimizer_for_vars[key])


def count_step(model: TorchModel) -> int:
    model._global_step += 1
    return int(model._global_step)


def set_step(model: TorchModel, step: int) -> None:
    model._global_step = step


def call_back(callback: Callable[..., Any], model: TorchModel, step: int, loss: Tensor) -> None:
    if _OFFERS_LOSS:
        try:
            callback(model, step, iteration_loss=loss)
            return
        except TypeError as error:
            if "iteration_loss" not in str(error):
                raise
    callback(model, step)


def log_loss(model: TorchModel, step: int, loss: Tensor) -> None:
    if model.tensorboard:
        model._log_scalar_to_tensorboard("loss", loss, step)
    if model.wandb_logger is not None:
        model.wandb_logger.log_data({"train/loss": loss}, step=step)


def loss_function(model: TorchModel, given: Callable[..., Any] | None) -> Callable[..., Any]:
    return model._loss_fn if given is None else given


def built_in_loss(loss: Any) -> Any:
    """The DeepChem `Loss` behind a loss function, or None for a user's function."""
    return loss.loss if type(loss) is _StandardLoss else None


def runs_only_deepchems_loss(model: TorchModel, loss: Any) -> bool:
    parts = [loss, built_in_loss(loss), model.regularization_loss]
    return all(part is None or is_deepchems(part) for part in parts)


def reads_weights(loss: Any) -> bool:
    """Of DeepChem's loss functions, the CNN's for uncertainty does not."""
    return not getattr(loss, "__qualname__", "").startswith("CNN.")


def regularizer(loss: Any) -> Callable[[], Tensor] | None:
    """The term that a built-in loss function adds."""
    return loss.model.regularization_loss


def ignoring(loss: Any, missing: np.ndarray) -> Callable[..., Any]:
    """A built-in loss function in which the marked labels count for nothing."""

    def criterion(output: Tensor, labels: Tensor) -> Tensor:
        losses = loss.criterion(output, labels)
        gaps = torch.as_tensor(missing, device=losses.device)
        if gaps.numel() % losses.numel():  # broadcast labels: their weight of 0 does it
            return losses
        return losses.masked_fill(gaps.reshape(*losses.shape, -1).any(-1), 0)

    masked = copy.copy(loss)
    masked.criterion = criterion
    return masked


def prepare(model: TorchModel, batch: Sequence[Any]) -> tuple[Any, list[Tensor], list[Tensor]]:
    """The module's argument, the labels and the weights, as stock makes them."""
    inputs, labels, weights = model._prepare_batch(batch)
    return as_argument(inputs), labels, weights


def as_argument(inputs: Any) -> Any:
    return inputs[0] if isinstance(inputs, list) and len(inputs) == 1 else inputs


def label_tensors(model: TorchModel, labels: Any, weights: Any) -> tuple[list[Tensor], ...]:
    return tuple(TorchModel._prepare_batch(model, ([], labels, weights))[1:])


def as_list(outputs: Any) -> Any:
    return [outputs] if isinstance(outputs, Tensor) else outputs


def _select(outputs: Any, chosen: Sequence[int] | None) -> Any:
    return outputs if chosen is None else [outputs[index] for index in chosen]


def loss_outputs(model: TorchModel, outputs: Any) -> Any:
    return _select(as_list(outputs), model._loss_outputs)


def prediction_outputs(model: TorchModel, outputs: Any) -> Any:
    return _select(as_list(outputs), model._prediction_outputs or None)


def has_one_prediction(model: TorchModel) -> bool:
    return len(model._prediction_outputs or ()) == 1


def _are_row_wise(transformers: Sequence[Any]) -> bool:
    return all(type(each) in _ROW_WISE or not each.transform_y for each in transformers)


def undoes_by_row(model: TorchModel, transformers: Sequence[Any]) -> bool:
    """Whether `undo_transforms` gives the same for a prediction, however that was batched."""
    return has_one_prediction(model) and _are_row_wise(transformers)


def undo_transforms(values: np.ndarray, transformers: Sequence[Any], sizes: np.ndarray) -> Any:
    """`sizes` are those of stock's batches, which a transformer of unknown kind gets one by one."""
    if _are_row_wise(transformers):
        # NormalizationTransformer mistakes an axis of length 1 for one that it must broadcast over.
        rows = values.repeat(2, axis=0) if len(values) == 1 else values
        return trans.undo_transforms(rows, transformers)[: len(values)]
    batches = np.split(values, np.cumsum(sizes[:-1]))
    return np.concatenate([trans.undo_transforms(batch, transformers) for batch in batches])


def stock_batches(model: TorchModel, records: Any) -> Iterator[Any]:
    """Stock's batches of these rows, in this order."""
    dataset = NumpyDataset(records.X, records.y, records.w, records.ids)
    return iter(model.default_generator(dataset, deterministic=True))


def give_empty_directory(model: TorchModel) -> None:
    model.model_dir, model.model_dir_is_temp = tempfile.mkdtemp(), True


def claim_own_directory(model: TorchModel) -> None:
    """For a copy. A model deletes its temporary directory when it goes, so two cannot share one."""
    if getattr(model, "model_dir_is_temp", False):
        source = model.model_dir
        give_empty_directory(model)
        if os.path.isdir(source):
            shutil.copytree(source, model.model_dir, dirs_exist_ok=True)


def writing_nowhere(state: dict[str, Any]) -> dict[str, Any]:
    """A model's attributes, less its loggers and its claim to a directory."""
    quiet = {"tensorboard": False, "wandb_logger": None, "model_dir_is_temp": False}
    return {name: value for name, value in state.items() if name != "_summary_writer"} | quiet
