"""Models of fingerprints and other flat features."""

import deepchem as dc
import numpy as np

from .data import coulomb_matrices, featurized, labelled
from .entry import Entry, with_settings

BITS = 256


def fingerprints(**labels):
    return featurized(lambda: dc.feat.CircularFingerprint(size=BITS), **labels)


def fit_transform_regressor(cls, **settings):
    expand = dc.trans.CoulombFitTransformer(coulomb_matrices()(8))
    return cls(1, [4, 4], [expand], layer_sizes=[8], dropouts=0.0, **settings)


def neighbours(rows, random):
    """For one task: three similarities, then those neighbours' labels."""
    return np.hstack([random.random((rows, 3)), random.integers(2, size=(rows, 3))])


REGRESSION = fingerprints(labels=(2,))
CLASSIFICATION = fingerprints(labels=(2,), classes=2)
LAYERS = with_settings(2, BITS, layer_sizes=[8, 8])
BYPASSED = with_settings(2, BITS, layer_sizes=[8], bypass_layer_sizes=[4])
# A family draws dropout masks of its own, so its entries have no dropout.
NO_DROPOUT = with_settings(2, BITS, layer_sizes=[16, 8], dropouts=0.0)

ENTRIES = {
    "MultitaskClassifier": Entry(NO_DROPOUT, CLASSIFICATION, family="multitask"),
    "MultitaskFitTransformRegressor": Entry(
        fit_transform_regressor, coulomb_matrices(), family="multitask"
    ),
    "MultitaskIRVClassifier": Entry(with_settings(1, K=3), labelled(neighbours, classes=2)),
    "MultitaskRegressor": Entry(NO_DROPOUT, REGRESSION, family="multitask"),
    "ProgressiveMultitaskClassifier": Entry(LAYERS, CLASSIFICATION),
    "ProgressiveMultitaskModel": Entry(LAYERS, REGRESSION),
    "ProgressiveMultitaskRegressor": Entry(LAYERS, REGRESSION),
    "RobustMultitaskClassifier": Entry(BYPASSED, CLASSIFICATION),
    "RobustMultitaskRegressor": Entry(BYPASSED, REGRESSION),
    "ScScoreModel": Entry(with_settings(BITS, [8, 8]), fingerprints()),
}
