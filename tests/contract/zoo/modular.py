"""Models made of components, with their pretraining tasks."""

import deepchem as dc
import numpy as np
from deepchem.feat.molecule_featurizers.conformer_featurizer import RDKitConformerFeaturizer
from deepchem.feat.vocabulary_builders import (
    GroverAtomVocabularyBuilder,
    GroverBondVocabularyBuilder,
)
from torch import nn

from .data import MOLECULES, arrays, featurized
from .entry import EPSILON, Entry, with_settings
from .graphs import ATOMS_AND_BONDS

SNAP = featurized(dc.feat.SNAPFeaturizer)
# A context without a bond in it crashes stock, and from any atom of these there is one.
SNAP_CHAINS = featurized(dc.feat.SNAPFeaturizer, ("CCCCCCCO", "NCCCOCCCC", "CCOCCNCC"))
CONFORMERS = featurized(RDKitConformerFeaturizer)
GROVER = featurized(lambda: dc.feat.GroverFeaturizer(dc.feat.CircularFingerprint(size=16)))


def two_parts(cls, **settings):
    class TwoParts(cls):
        def build_components(self):
            return {"body": nn.Sequential(nn.Linear(6, 8), nn.Tanh()), "head": nn.Linear(8, 1)}

        def build_model(self):
            return nn.Sequential(*self.components.values())

        def loss_func(self, inputs, labels, weights):
            return nn.functional.mse_loss(self.model(inputs), labels[0])

        def __init__(self):
            self.components = self.build_components()
            super().__init__(self.build_model(), self.components, **settings)

    return TwoParts()


def grover(**task):
    def build(cls, **settings):
        vocabularies = GroverAtomVocabularyBuilder(), GroverBondVocabularyBuilder()
        for vocabulary in vocabularies:
            vocabulary.build(dc.data.NumpyDataset(np.array(MOLECULES)[:, None]))
        sizes = {"features_dim": 16, "ffn_hidden_size": 8, "num_attn_heads": 1}
        atoms, bonds = vocabularies
        return cls(151, 165, 8, atom_vocab=atoms, bond_vocab=bonds, **sizes, **task, **settings)

    return build


def gnn(task, **extra):
    return with_settings(num_layer=2, emb_dim=8, task=task, **extra)


def infomax_3d(task):
    sizes = {"hidden_dim": 8, "target_dim": 16, "readout_hidden_dim": 8, "propagation_depth": 1}

    def build(cls, **settings):
        model = cls(task, **sizes, **settings)
        model._ensure_built()  # with an Adam of its own, whatever optimizer it was given
        for group in model._pytorch_optimizer.param_groups:
            group["eps"] = EPSILON
        return model

    return build


def pretraining(builder, data):
    return Entry(builder, data, predict=None)


ENTRIES = {
    "GNNModular": Entry(gnn("regression"), SNAP),
    "GNNModular-context_pred": pretraining(gnn("context_pred"), SNAP_CHAINS),
    "GNNModular-edge_pred": pretraining(gnn("edge_pred"), SNAP),
    "GNNModular-infomax": pretraining(gnn("infomax"), SNAP),
    "GNNModular-mask_edges": pretraining(gnn("mask_edges"), SNAP),
    "GNNModular-mask_nodes": pretraining(gnn("mask_nodes"), SNAP),
    "GroverModel": Entry(grover(task="finetuning", mode="regression"), GROVER),
    "GroverModel-pretraining": pretraining(grover(task="pretraining"), GROVER),
    "InfoGraphModel": Entry(with_settings(30, 4, 2, task="regression", n_tasks=1), ATOMS_AND_BONDS),
    "InfoGraphModel-pretraining": pretraining(with_settings(30, 4, 2), ATOMS_AND_BONDS),
    "InfoGraphStarModel": Entry(with_settings(30, 11, 4), ATOMS_AND_BONDS),
    "InfoGraphStarModel-semisupervised": Entry(
        with_settings(30, 11, 4, "semisupervised", num_gc_layers=2), ATOMS_AND_BONDS
    ),
    "InfoMax3DModular": Entry(infomax_3d("regression"), CONFORMERS),
    "InfoMax3DModular-pretraining": pretraining(infomax_3d("pretraining"), CONFORMERS),
    "ModularTorchModel": Entry(two_parts, arrays(6)),
}
