"""Train DMPNN on FreeSolv with one extra line, and hand the result to stock DeepChem.

Run it with `python tutorials/dmpnn_on_freesolv.py`. It needs the "examples" extra.
"""

import deepchem as dc
import numpy as np

import dc_compile
from dc_compile.models import DMPNNModel

# Hydration free energies in kcal/mol. The model learns them scaled.
train, test = dc.splits.RandomSplitter().train_test_split(dc_compile.load_freesolv(), seed=0)
scaling = dc.trans.NormalizationTransformer(transform_y=True, dataset=train)
train, test = scaling.transform(train), scaling.transform(test)

model = DMPNNModel(batch_size=64)
model.compile()  # the one line
model.fit(train, nb_epoch=100)
print(model.evaluate(test, [dc.metrics.Metric(dc.metrics.rms_score)], [scaling]))

# A job of seconds would not repay the compiler, so it ran packed. The status says so.
print(model.compile_status)

# The checkpoint is DeepChem's own.
stock = dc.models.DMPNNModel(batch_size=64)
stock.restore(model_dir=model.model_dir)
gap = np.abs(stock.predict(test, [scaling]) - model.predict(test, [scaling])).max()
print(f"Largest difference from stock: {gap:.1e} kcal/mol")
