"""Models of coordinates, fields and wave functions."""

import deepchem as dc
import numpy as np
import torch
from torch import nn

from .data import arrays, coulomb_matrices, featurized, labelled, objects
from .entry import Entry, Obstacle, with_settings


def complexes(rows, random):
    """Two fragments and their union, each as coordinates, neighbours and atomic numbers."""

    def part(atoms):
        neighbours = {atom: [(atom + 1) % atoms] for atom in range(atoms)}
        return random.random((atoms, 3)), neighbours, np.full(atoms, 6)

    return np.stack([objects([*part(2), *part(3), *part(5)]) for _ in range(rows)])


def pinn(cls, **settings):
    def decay(u, x):
        return torch.autograd.grad(u.sum(), x, create_graph=True)[0] + u

    module = nn.Sequential(nn.Linear(1, 8), nn.Tanh(), nn.Linear(8, 1))
    return cls(module, pde_fn=decay, **settings)


HYDROGEN = [["H", [0, 0, 0]], ["H", [0, 0, 1.4]]]
NO_RESHAPE_BY_NAME = Obstacle("it passes `newshape`, which NumPy 2.4 lacks", TypeError, "newshape")
EQUIVARIANT = featurized(lambda: dc.feat.EquivariantGraphFeaturizer(embeded=True), labels=(12,))

ENTRIES = {
    "AtomConvModel": Entry(
        with_settings(
            1, 2, 3, 5, 2, atom_types=[6.0], radial=[[2.0], [0.0], [0.4]], layer_sizes=[4]
        ),
        labelled(complexes),
        obstacle=NO_RESHAPE_BY_NAME if np.lib.NumpyVersion(np.__version__) >= "2.4.0" else None,
    ),
    "DTNNModel": Entry(with_settings(1, 4, 8, 10), coulomb_matrices()),
    "FerminetModel": Entry(
        lambda cls, **unsupported: cls(HYDROGEN, spin=0, ion_charge=0),
        lambda rows: None,
        obstacle=Obstacle("it needs PySCF, which is large", ImportError, "pySCF"),
    ),
    "FNOModel": Entry(with_settings(1, 1, 2, 4, 1, depth=1), arrays(8, 1, labels=(8, 1))),
    "HNNModel": Entry(with_settings(2, (8, 8)), arrays(2, labels=(2,))),
    "LNNModel": Entry(with_settings(1, (8, 8)), arrays(2)),
    "PINNModel": Entry(
        pinn,
        arrays(1),
        predict=lambda model, data: model.predict(torch.tensor(data.X).float()).numpy(),
    ),
    "SE3TransformerModel": Entry(with_settings(1, 6, 0, 4, num_degrees=2), EQUIVARIANT),
    "TFNModel": Entry(with_settings(2, 6, 4, num_degrees=2), EQUIVARIANT),
    "XCModel": Entry(
        with_settings("lda_x"),
        lambda rows: None,
        obstacle=Obstacle("its DFT code needs DQC and libxc", NameError, "HybridXC"),
    ),
}
