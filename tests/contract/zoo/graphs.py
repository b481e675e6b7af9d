"""Models of molecular and crystal graphs."""

import deepchem as dc

from .data import featurized, rings
from .entry import Entry, with_settings

ATOMS = featurized(dc.feat.MolGraphConvFeaturizer)
ATOMS_AND_BONDS = featurized(lambda: dc.feat.MolGraphConvFeaturizer(use_edges=True))
MAT_WIDTHS = dict.fromkeys(["sa_hsize", "d_input", "d_hidden", "d_output", "encoder_hsize"], 8)
MPNN_STEPS = {"num_step_message_passing": 2, "num_step_set2set": 2, "num_layer_set2set": 1}
WEAVE_WIDTHS = {"n_hidden": 6, "n_graph_feat": 8, "fully_connected_layer_sizes": [8, 4]}

ENTRIES = {
    "AttentiveFPModel": Entry(
        with_settings(1, graph_feat_size=8), ATOMS_AND_BONDS, family="attentivefp"
    ),
    "CGCNNModel": Entry(with_settings(5, 8, 3, num_conv=1, predictor_hidden_feats=8), rings(5, 3)),
    "DMPNNModel": Entry(
        with_settings(enc_hidden=12, ffn_hidden=8),
        featurized(dc.feat.DMPNNFeaturizer),
        family="dmpnn",
    ),
    "GATModel": Entry(
        with_settings(1, [4, 4], n_attention_heads=2, predictor_hidden_feats=8), ATOMS, family="gat"
    ),
    "GCNModel": Entry(with_settings(1, [8, 8], predictor_hidden_feats=8), ATOMS, family="gcn"),
    "GraphConvModel": Entry(
        with_settings(1, [75], [64], dense_layer_size=8, mode="regression"),
        featurized(dc.feat.ConvMolFeaturizer),
    ),
    "LCNNModel": Entry(
        with_settings(3, 1, 6, n_conv=1, n_features=6, sitewise_n_feature=4, dropout_rate=0.0),
        rings(3, 1, reach=3),
    ),
    "MATModel": Entry(
        with_settings(n_encoders=1, h=2, **MAT_WIDTHS), featurized(dc.feat.MATFeaturizer)
    ),
    "MEGNetModel": Entry(with_settings(5, 3, 2), rings(5, 3, 2)),
    "MPNNModel": Entry(with_settings(1, 6, 8, **MPNN_STEPS), ATOMS_AND_BONDS, family="mpnn"),
    "PagtnModel": Entry(
        with_settings(1, output_node_features=8, hidden_features=4, num_layers=1),
        featurized(dc.feat.PagtnMolGraphFeaturizer),
    ),
    "WeaveModel": Entry(
        with_settings(1, dropouts=0.0, mode="regression", **WEAVE_WIDTHS),
        featurized(dc.feat.WeaveFeaturizer),
        family="weave",
    ),
}
