"""A synthetic language whose word order a tiny model learns in a second."""

import itertools
import random

from tests.commands import lines_of

PLACES = [
    ["the", "a"],
    ["", "big", "red"],
    ["cat", "dog", "cook"],
    ["sees", "likes"],
    ["us", "them"],
    ["", "now"],
]
SENTENCES = [" ".join(filter(None, words)) + " ." for words in itertools.product(*PLACES)]
random.Random(0).shuffle(SENTENCES)
SPLITS = {"train": SENTENCES[20:], "valid": SENTENCES[:10], "test": SENTENCES[10:20]}


def foreign(sentence):
    return " ".join(word.upper() for word in reversed(sentence.split()))


def transformer(dim=32, layers=1):
    sizes = {"embed-dim": dim, "ffn-embed-dim": 2 * dim, "layers": layers, "attention-heads": 2}
    flags = [f"--{side}-{name} {size}" for side in ("encoder", "decoder") for name, size in sizes.items()]
    return " ".join(["--arch tree_transformer", *flags])


LSTM = "--arch tree_lstm --decoder-embed-dim 48 --decoder-hidden-size 96 --decoder-layers 1"
LEARNING = "--criterion coaching_kl --lr 0.01 --batch-size 32 --required-batch-size-multiple 1 --clip-norm 1"


def write_lines(path, lines):
    path.write_text("".join(line + "\n" for line in lines), encoding="utf-8")
    return path


def best(output, kind="H"):
    return [texts[0] for texts in lines_of(output, kind).values()]
