"""Data made in code. Each public function returns a function of the number of rows."""

import copy
from itertools import cycle, islice

import deepchem as dc
import numpy as np

MOLECULES = (
    "CCCO", "c1ccccc1O", "CC(=O)NC", "C1CC1CN", "CC(C)(C)Cl", "C/C=C/C(=O)O", "NC(C)C(=O)O",
    "c1ccncc1", "CCOC(C)=O", "CCC#N", "FC(F)CO", "C1CCOC1",
)  # fmt: skip


def smiles(rows):
    return list(islice(cycle(MOLECULES), rows))


def objects(items):
    array = np.empty(len(items), dtype=object)
    for row, item in enumerate(items):
        array[row] = item
    return array


def labelled(features, labels=(1,), classes=0):
    """`features(rows, random)` makes X. `labels` is the shape of one row's labels."""

    def data(rows):
        random, shape = np.random.default_rng(0), (rows, *labels)
        x = features(rows, random)
        if classes:
            y = (np.indices(shape).sum(axis=0) % classes).astype(float)
        else:
            y = random.normal(size=shape)
        return dc.data.NumpyDataset(x, y, np.ones(shape), smiles(rows))

    return data


def arrays(*shape, **labels):
    return labelled(lambda rows, random: random.normal(size=(rows, *shape)), **labels)


def strings(**labels):
    return labelled(lambda rows, random: np.array(smiles(rows)), **labels)


def featurized(featurizer, molecules=MOLECULES, **labels):
    """`featurizer()` makes one only when it is needed, since each build has a different set."""

    def features(rows, random):
        distinct = featurizer().featurize(molecules[:rows])
        chosen = [copy.deepcopy(distinct[row % len(distinct)]) for row in range(rows)]
        return objects(chosen) if distinct.dtype == object else np.stack(chosen)

    return labelled(features, **labels)


def coulomb_matrices():
    def features(rows, random):
        halves = random.uniform(0.5, 1, size=(rows, 4, 4))
        return (halves + halves.transpose(0, 2, 1)) * (1 - np.eye(4)) + 0.5 * 2**2.4 * np.eye(4)

    return labelled(features)


def rings(node_features, edge_features, global_features=0, reach=1):
    """Graphs of three to five nodes, in which every node has `2 * reach` incoming edges."""

    def ring(size, random):
        nodes = np.arange(size)
        steps = [step for step in range(-reach, reach + 1) if step]
        edges = np.hstack([[(nodes + step) % size, nodes] for step in steps])
        extra = {"global_features": random.random((1, global_features), dtype=np.float32)}
        return dc.feat.GraphData(
            random.random((size, node_features), dtype=np.float32),
            edges,
            random.random((edges.shape[1], edge_features), dtype=np.float32),
            **(extra if global_features else {}),
        )

    return labelled(lambda rows, random: objects([ring(3 + i % 3, random) for i in range(rows)]))
