"""Models of strings. Tokenizers and pretrained weights are made on the spot."""

import json
import string
import tempfile
from functools import cache
from pathlib import Path

import numpy as np
import transformers

from .data import MOLECULES, labelled, smiles, strings
from .entry import Entry, Obstacle, with_settings

ALPHABET = sorted(set("".join(MOLECULES)))
NUMBERS = {letter: number for number, letter in enumerate(ALPHABET, 1)}
LONGEST = max(map(len, MOLECULES))
CLASSES = {"roberta": "RobertaTokenizer", "clip": "CLIPTokenizer"}
TRANSFORMER = {
    "hidden_size": 8,
    "intermediate_size": 8,
    "num_attention_heads": 2,
    "num_hidden_layers": 1,
    "max_position_embeddings": 32,
}


@cache
def _scratch():
    return tempfile.TemporaryDirectory()


@cache
def tokenizer_folder(kind):
    """The files of a tokenizer with one token for each letter."""
    folder = Path(_scratch().name, kind)
    folder.mkdir()
    if kind == "bert":
        tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *ALPHABET]
        (folder / "vocab.txt").write_text("\n".join(tokens + [f"##{a}" for a in ALPHABET]))
        return folder
    tokens = {
        "roberta": ["<s>", "<pad>", "</s>", "<unk>", "<mask>", *ALPHABET],
        "clip": ["<|startoftext|>", "<|endoftext|>", *string.ascii_lowercase],
    }[kind]
    (folder / "vocab.json").write_text(json.dumps({token: i for i, token in enumerate(tokens)}))
    (folder / "tokenizer_config.json").write_text(json.dumps({"tokenizer_class": CLASSES[kind]}))
    (folder / "merges.txt").write_text("#version: 0.2\n")
    return folder


def bert_tokenizer():
    return transformers.BertTokenizer.from_pretrained(tokenizer_folder("bert"), do_lower_case=False)


def bert_config(**extra):
    return transformers.BertConfig(bert_tokenizer().vocab_size, **TRANSFORMER, **extra)


def pretrained_bert(cls, **settings):
    transformers.BertForMaskedLM(bert_config()).save_pretrained(tokenizer_folder("bert"))
    return cls("mlm", str(tokenizer_folder("bert")), **settings)


def with_roberta_tokenizer(task, **fixed):
    return lambda cls, **settings: cls(task, str(tokenizer_folder("roberta")), **fixed, **settings)


def hugging_face(cls, **settings):
    module = transformers.BertForSequenceClassification(bert_config(num_labels=1))
    return cls(module, bert_tokenizer(), task="regression", **settings)


def long_strings(rows, random):
    """Of one length, so that predictions stack, and so long that a batch has a masked token."""
    return np.array(["".join(random.choice(list("CNOF"), 24)) for _ in range(rows)])


def lstm_generator(cls, *, log_frequency, **settings):
    sizes = {"embedding_dim": 4, "hidden_dim": 8, "num_layers": 1}
    return cls(tokenizer=bert_tokenizer(), model_dir=None, **sizes, **settings)


def sample_strings(model, data):
    samples = model.sample(len(data) // 4, max_len=4)
    return np.array([ord(letter) for letter in " ".join(samples)])


def fit_sequences(model, sequences):
    return [model.fit_sequences(zip(sequences, sequences, strict=True), checkpoint_interval=0)]


def predict_sequences(model, sequences):
    decoded = model.predict_from_sequences(sequences, beam_width=2)
    letters = [NUMBERS[letter] for sequence in decoded for letter in sequence]
    return [np.array(model.predict_embedding(sequences)), np.array([len(decoded), *letters])]


def numbered(rows, random):
    return np.array([[NUMBERS.get(a, 0) for a in s.ljust(LONGEST)] for s in smiles(rows)])


MASKED = labelled(long_strings)
RECURRENT = {"filters": 4, "rnn_sizes": [4, 4], "embedding_dim": 4}

ENTRIES = {
    "Chemberta": Entry(with_roberta_tokenizer("regression", config=TRANSFORMER), strings()),
    "Chemberta-mlm": Entry(with_roberta_tokenizer("mlm", config=TRANSFORMER), MASKED),
    "DeepAbLLM": Entry(pretrained_bert, MASKED),
    "HuggingFaceModel": Entry(hugging_face, strings()),
    "LSTMGenerator": Entry(
        lstm_generator, strings(), lambda model, data: [model.fit(data)], sample_strings
    ),
    "MoLFormer": Entry(
        with_roberta_tokenizer("regression"),
        strings(),
        obstacle=Obstacle("it always downloads its configuration and code", OSError, "connect"),
    ),
    "ProtBERT": Entry(pretrained_bert, MASKED),
    "SeqToSeqModel": Entry(
        with_settings(ALPHABET, ALPHABET, LONGEST + 1, 1, 1, embedding_dimension=8),
        smiles,
        fit_sequences,
        predict_sequences,
    ),
    "Smiles2VecModel": Entry(
        with_settings({" ": 0} | NUMBERS, 1, LONGEST, **RECURRENT), labelled(numbered)
    ),
    "TextCNNModel": Entry(
        with_settings(1, {"_": 0} | NUMBERS, LONGEST + 2, 4, [1, 3], [4, 4], mode="regression"),
        strings(),
    ),
}
