"""What each rank runs: `distributed_job.py JOB FOLDER`."""

import os
import sys
from pathlib import Path

import numpy as np
import torch

import dc_compile
from tests import support
from tests.families import forward_models
from tests.runtime.test_generic import TorchModel, mlp, table


def summed_error(outputs, labels, weights):
    return ((outputs[0] - labels[0]) * weights[0]).square().sum()


def cases():
    """Each has an uneven last batch. DMPNN's has one row, which is fewer than there are ranks."""
    classes = {"mode": "classification", "n_classes": 2}
    molecules = support.molecules(support.SMILES[:11], classes=2, weighted=True)
    yield "dmpnn", support.build(support.StockModel, batch_size=5, **classes), molecules
    yield "batch norm", mlp(TorchModel, batch_size=7), table()
    yield "sum", mlp(TorchModel, batch_size=7, loss=summed_error), table()
    sharded = support.on_disk(forward_models.data("gcn"), [4, 7])
    yield "gcn", forward_models.build("gcn", batchnorm=True, batch_size=7), sharded
    decaying = forward_models.build("regressor", weight_decay_penalty=0.1, optimizer=None)
    yield "regressor", decaying, forward_models.data("regressor")
    yield "cnn", forward_models.build("cnn", batch_size=5), forward_models.data("cnn")


def train(model, dataset, seed, **arguments):
    np.random.seed(seed)
    torch.manual_seed(seed)
    losses = []
    model.fit(dataset, 2, all_losses=losses, **arguments)
    weights = model.model.state_dict().items()
    return losses, {name: w for name, w in weights if not torch.nn.parameter.is_lazy(w)}


def refusal(call):
    try:
        call()
    except ValueError as error:
        return str(error)


def matches(rank, folder):
    results = {}

    def drawing(model, step, **_):
        np.random.random(rank)

    for name, model, dataset in cases():
        if rank:  # so that it has to take the first rank's weights and order
            next(model.model.parameters()).data.add_(1)
        model.model_dir = str(folder / f"{name} {rank}")
        model.model_dir_is_temp = False
        options = {"backend": "aot_eager"} if name == "regressor" else {}
        dc_compile.compile(model, distributed=True, **options)
        results[name] = (
            *train(model, dataset, seed=rank, callbacks=drawing),
            model.compile_status.family,
        )

    model = mlp(model_dir=str(folder / "sum 0")).compile(distributed=True)
    model.fit(table(), 1, restore=True, checkpoint_interval=0)
    results["restored"] = model.get_global_step()
    results["datasets"] = refusal(lambda: model.fit(table().select(range(10 + rank))))
    batches = list(model.default_generator(table()))[: 1 + rank]
    results["generators"] = refusal(lambda: model.fit_generator(batches, checkpoint_interval=0))
    torch.save(results, folder / f"{rank}.pt")


def dies(rank, folder):
    def die(model, step, **_):
        if rank and step == 2:
            os._exit(3)

    mlp().compile(distributed=True).fit(table(), 100, callbacks=die)


if __name__ == "__main__":
    globals()[sys.argv[1]](int(os.environ["RANK"]), Path(sys.argv[2]))
