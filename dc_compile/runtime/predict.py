"""Predict with a family's packed path.

A molecule's prediction does not depend on its batch, so a dataset goes through in large chunks,
whatever the model's batch size.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dc_compile.errors import Unsupported
from dc_compile.families.base import Binding
from dc_compile.host import datasets
from dc_compile.host import torch_model as host
from dc_compile.host.datasets import Records
from dc_compile.kernels.tasks import Predict
from dc_compile.runtime import check, phases
from dc_compile.runtime.runner import Runner
from dc_compile.runtime.session import Session

_CHUNK = 512  # molecules: more share more environments, but spill out of the CPU's cache

StockPredict = Callable[[Iterable[Any], Sequence[Any]], Any]


class _Predictor:
    def __init__(self, session: Session, model: Any, binding: Binding, stock: StockPredict) -> None:
        assert session.family is not None
        self._session, self._model, self._binding, self._stock = session, model, binding, stock
        self._family = session.family
        self.batch_sizes: list[int] = []  # as stock would have cut them

    def _start(self, molecules: int) -> None:
        compiles = self._session.compiles("predict", molecules, _CHUNK)
        self._runner = Runner(self._session, self._binding, compiles)
        self._weights = self._runner.hold(self._binding.parameters)
        self._task = Predict(network=self._binding.network, kernels=self._runner.kernels)

    def pieces(self, generator: Iterable[Any]) -> Iterator[Tensor]:
        model = self._model
        request = host.request_behind(model, generator, self._family.model_class)
        if request is None or not self._family.reads_datasets(model):
            self._start(0)
            for number, batch in enumerate(generator):
                with datasets.naming_batch(number):
                    piece = self._prepared(batch)
                self.batch_sizes.append(len(piece))
                yield piece
            return
        source = None if request.pad_batches else datasets.open_source(request.dataset)
        self._start(request.epochs * source.size if source else 0)
        runs: Iterable[Records] = datasets.own_batches(request, model.batch_size)
        if source:
            runs = (
                source.read(rows)
                for _ in range(request.epochs)
                for rows in source.runs(model.batch_size, request.deterministic)
            )
        for records in runs:
            count = len(records.rows)
            whole, rest = divmod(count, model.batch_size) if source else (0, count)
            self.batch_sizes += [model.batch_size] * whole + [rest] * bool(rest)
            step = -(-count // max(1, round(count / _CHUNK)))
            for start in range(0, count, step):
                chunk = records.take(slice(start, start + step))
                with datasets.naming_rows(chunk.rows, chunk.ids):
                    piece = self._records(chunk)
                yield piece
        generator.close()  # type: ignore[attr-defined]

    def _records(self, records: Records) -> Tensor:
        session, binding = self._session, self._binding
        try:
            pack = binding.packer.pack(records.X, False, self._runner.native_packing)
            if check.is_due(session, binding, None, prepared=False):
                check.check_records(session, self._model, binding, None, records)
        except Unsupported as reason:
            return self._by_stock(reason, host.stock_batches(self._model, records))
        return self._run(pack)

    def _prepared(self, batch: Any) -> Tensor:
        session, binding = self._session, self._binding
        try:
            pack = binding.packer.pack_prepared(batch[0])
            if check.is_due(session, binding, None, prepared=True):
                check.check_prepared(session, self._model, binding, None, batch)
        except Unsupported as reason:
            return self._by_stock(reason, [batch])
        return self._run(pack)

    def _by_stock(self, reason: Unsupported, batches: Iterable[Any]) -> Tensor:
        self._session.use_stock(reason)
        return torch.from_numpy(self._stock(batches, [])).to(self._runner.device)

    def _run(self, pack: Any) -> Tensor:
        [batch] = self._runner.batches(self._binding.packer.whole_batch(pack), None)
        output = self._runner.run(self._task, self._weights, batch)[0][: batch.molecules]
        self._session.ledger.count("predict", batch.molecules)
        outputs = self._family.outputs(self._binding, output)
        return host.prediction_outputs(self._model, outputs)[0]


def predict(
    session: Session,
    model: Any,
    generator: Iterable[Any],
    transformers: Sequence[Any],
    stock: StockPredict,
) -> Any:
    host.ensure_built(model)
    model.model.eval()
    binding = session.bind(model)
    assert session.family is not None
    if binding is None and (
        request := host.request_behind(model, generator, session.family.model_class)
    ):
        datasets.check_samples(request.dataset, partial(session.family.check_samples, model))
    if binding is None or not host.has_one_prediction(model):
        return stock(generator, transformers)
    predictor = _Predictor(session, model, binding, stock)
    pieces = list(phases.each_in(phases.PREPARATION, predictor.pieces(generator)))
    if not pieces:
        return stock([], transformers)
    values = torch.cat(pieces).cpu().numpy()
    return host.undo_transforms(values, transformers, np.array(predictor.batch_sizes))
