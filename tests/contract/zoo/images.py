"""Convolutional and other models of grids."""

import json

import deepchem as dc
import numpy as np
import transformers

from .data import arrays, labelled
from .entry import Entry, fit_dataset, with_settings
from .text import tokenizer_folder


def inception(cls, *, optimizer, **settings):
    """It chooses its own optimizer, and cannot be made smaller."""
    return cls(in_channels=1, warmup_steps=0, learning_rate=1e-3, **settings)


def mobilenet(cls, *, optimizer, **settings):
    """Untrained, it turns one ulp into 0.01 within three steps. Fused Adam rounds differently."""
    optimizer = dc.models.optimizers.RMSProp(learning_rate=1e-3)
    return cls(1, 1, 32, mode="regression", width_mult=0.25, optimizer=optimizer, **settings)


def fit_inception(model, data):
    """Its own loss takes the logarithm of logits, and so is NaN."""
    return fit_dataset(model, data, loss=lambda outputs, y, w: (outputs[0] - y[0]).square().mean())


def oneformer(cls, **settings):

    folder = tokenizer_folder("clip")
    (folder / "classes.json").write_text(
        json.dumps({str(i): {"isthing": 0, "name": name} for i, name in enumerate("ab")})
    )
    images = transformers.OneFormerImageProcessor(
        size={"shortest_edge": 32, "longest_edge": 64},
        ignore_index=255,
        repo_path=str(folder),
        class_info_file="classes.json",
    )
    words = transformers.CLIPTokenizer.from_pretrained(folder)
    backbone = transformers.ResNetConfig(
        embedding_size=4,
        hidden_sizes=[4] * 4,
        depths=[1] * 4,
        layer_type="basic",
        out_indices=[1, 2, 3, 4],
    )
    widths = ["conv_dim", "mask_dim", "hidden_dim", "text_encoder_width"]
    widths += ["encoder_feedforward_dim", "dim_feedforward"]
    layers = ["encoder_layers", "query_dec_layers", "text_encoder_num_layers"]
    config = transformers.OneFormerConfig(
        backbone_config=backbone,
        num_queries=4,
        text_encoder_n_ctx=2,
        text_encoder_vocab_size=len(words),
        decoder_layers=2,
        num_attention_heads=2,
        train_num_points=16,
        is_training=True,
        **dict.fromkeys(widths, 64),
        **dict.fromkeys(layers, 1),
    )
    processor = transformers.OneFormerProcessor(images, words)
    return cls(model_path=None, model_config=config, model_processor=processor, **settings)


def fit_oneformer(model, data):
    model.model.model.is_training = True  # which its `predict` switches off for good
    return fit_dataset(model, data)


def segment(model, data):
    """One image at a time, which is all that stock can do."""
    return np.stack([model.predict_on_batch(image[None])[0] for image in data.X])


def photos(rows, random):
    return random.integers(256, size=(rows, 32, 32, 3))


ENTRIES = {
    "ChemCeption": Entry(
        with_settings("std", 32, 8, dict.fromkeys("ABC", 1), n_tasks=1, mode="regression"),
        arrays(1, 32, 32),
    ),
    "CNN": Entry(
        with_settings(1, 3, 2, [4, 4], kernel_size=3, dropouts=0.0, mode="regression"),
        arrays(8, 8, 3),
        family="cnn",
    ),
    "InceptionV3Model": Entry(inception, arrays(1, 75, 75, labels=(3,)), fit_inception),
    "MobileNetV2Model": Entry(mobilenet, arrays(1, 64, 64)),
    "OneFormer": Entry(
        oneformer, labelled(photos, labels=(32, 32), classes=2), fit_oneformer, segment
    ),
    "UNetModel": Entry(with_settings(1, 1), arrays(1, 32, 32, labels=(1, 32, 32), classes=2)),
}
