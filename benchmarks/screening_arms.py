"""From SMILES to predictions in a rival library: `screening_arms.py ARM FILE SHARE SHARES`.

Takes every SHARES-th line, and prints its seconds without the imports.
"""

import sys
import time
from pathlib import Path

import torch


def deepchem():
    import deepchem as dc

    model = dc.models.DMPNNModel(batch_size=64, device=torch.device("cpu"))
    featurizer = dc.feat.DMPNNFeaturizer()
    return lambda smiles: model.predict(dc.data.NumpyDataset(featurizer.featurize(smiles)))


def chemprop():
    """At DMPNNModel's width and depth, with its C++ featurizer and no loader in between."""
    from chemprop import models, nn
    from chemprop.featurizers.molgraph.molecule import CuikmolmakerMolGraphFeaturizer

    featurizer = CuikmolmakerMolGraphFeaturizer()
    head = nn.RegressionFFN(hidden_dim=300, n_layers=2)
    model = models.MPNN(nn.BondMessagePassing(d_h=300, depth=3), nn.MeanAggregation(), head).eval()
    return torch.inference_mode()(lambda smiles: model(featurizer(smiles)))


arm, file, share, shares = sys.argv[1:]
predict = {"deepchem": deepchem, "chemprop": chemprop}[arm]()
start = time.perf_counter()
smiles = Path(file).read_text().split()[int(share) :: int(shares)]
size = 64 if arm == "chemprop" else 1024
rows = sum(len(predict(smiles[at : at + size])) for at in range(0, len(smiles), size))
assert rows == len(smiles)
print(time.perf_counter() - start)
