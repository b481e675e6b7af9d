"""chemprop at DMPNNModel's width and depth. Runs in chemprop's own environment.

Reads a job as one line of JSON, then answers each line "train" or "predict" with its seconds.
The graphs are cached and the loop is plain torch, which is faster than chemprop's Lightning one.
"""

import json
import sys
import time

import numpy as np
import torch
from chemprop import data, models, nn

job = json.loads(input())
points = [
    data.MoleculeDatapoint.from_smi(s, np.array(y))
    for s, y in zip(job["smiles"], job["y"], strict=True)
]
dataset = data.MoleculeDataset(points)
dataset.cache = True
head = nn.BinaryClassificationFFN if job["classification"] else nn.RegressionFFN
model = models.MPNN(
    nn.BondMessagePassing(d_h=300, depth=3), nn.MeanAggregation(), head(hidden_dim=300, n_layers=2)
)
optimizer = torch.optim.Adam(model.parameters(), 1e-3)


def train():
    model.train()
    for _ in range(job["epochs"]):
        for batch in data.build_dataloader(dataset, job["batch_size"], shuffle=True):
            optimizer.zero_grad()
            outputs = model.predictor.train_step(model.fingerprint(batch.bmg))
            model.criterion(outputs, batch.Y, batch.Y.isfinite(), batch.w).backward()
            optimizer.step()


@torch.inference_mode()
def predict():
    model.eval()
    batches = data.build_dataloader(dataset, job["batch_size"], shuffle=False)
    torch.cat([model(batch.bmg) for batch in batches]).numpy()


for line in sys.stdin:
    start = time.perf_counter()
    {"train": train, "predict": predict}[line.strip()]()
    print(time.perf_counter() - start, flush=True)
