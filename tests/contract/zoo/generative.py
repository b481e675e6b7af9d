"""GANs, flows and diffusion: each has a way of its own to train and to sample."""

import contextlib
import io

import numpy as np
import torch
from torch import nn

from .data import arrays
from .entry import CPU, Entry, with_settings


class Conditioned(nn.Sequential):
    def forward(self, inputs):
        while len(inputs) == 1:  # stock nests the inputs more deeply in training
            (inputs,) = inputs
        return super().forward(torch.cat(list(inputs), dim=1))


def gan(*last_layers):
    """A conditional one, since stock's forward fails with fewer than three inputs."""

    def build(cls, **settings):
        class Pairs(cls):
            device = CPU  # stock reads it before it is set

            def get_noise_input_shape(self):
                return (1, 3)

            def get_data_input_shapes(self):
                return [(1, 2)]

            def get_conditional_input_shapes(self):
                return [(1, 1)]

            def create_generator(self):
                return Conditioned(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 2))

            def create_discriminator(self):
                return Conditioned(nn.Linear(3, 8), nn.Tanh(), nn.Linear(8, 1), *last_layers)

        return Pairs(**settings)

    return build


def points(rows):
    """Pairs of numbers, and a condition for each."""
    random = np.random.default_rng(0)
    return [random.normal(size=(rows, width)).astype(np.float32) for width in (2, 1)]


def one_hot_graphs(rows):
    random, one_hot = np.random.default_rng(0), np.eye(3, dtype=np.float32)
    return [one_hot[random.integers(3, size=shape)] for shape in [(rows, 4, 4), (rows, 4)]]


def fit_gan(model, data):
    size, names = model.batch_size, model.data_inputs + model.conditional_inputs
    batches = (
        {name: x[start : start + size] for name, x in zip(names, data, strict=True)}
        for start in range(0, len(data[0]) - size + 1, size)
    )
    model.fit_gan(batches, checkpoint_interval=0)
    return []


def generate(model, data):
    return model.predict_gan_generator(conditional_inputs=data[1:])


def generate_graphs(model, data):
    with contextlib.redirect_stdout(io.StringIO()):
        graphs = model.predict_gan_generator(len(data[0]))
    return [
        np.stack([g.adjacency_matrix for g in graphs]),
        np.stack([g.node_features for g in graphs]),
    ]


def fit_flow(model, data):
    with contextlib.redirect_stderr(io.StringIO()):
        model.fit(torch.from_numpy(data[0]), epochs=2)
    return []


ENTRIES = {
    "BasicMolGANModel": Entry(with_settings(3, 4, 3, 4), one_hot_graphs, fit_gan, generate_graphs),
    "GANModel": Entry(gan(nn.Sigmoid()), points, fit_gan, generate),
    "NormalizingFlowModel": Entry(
        lambda cls, device, **unsupported: cls(2, 2, device=device),
        points,
        fit_flow,
        lambda model, data: model.nfm.log_prob(torch.from_numpy(data[0])).detach().numpy(),
    ),
    "RFDiffusionModel": Entry(
        with_settings(8, 8, 1, 2, num_diffusion_steps=3, max_seq_len=8),
        arrays(6, 9),
        predict=lambda model, data: model.generate(len(data), 6),
    ),
    "WGANModel": Entry(gan(), points, fit_gan, generate),
}
