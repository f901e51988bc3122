"""BLEU-4, ROUGE-L and CIDEr-D of 64 recipes, beside pycocoevalcap."""

import argparse
import itertools
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.harness import Row, compare
from fairseq_coherence.files.skips import SkipLog
from fairseq_coherence.metrics.cider import CiderD
from fairseq_coherence.metrics.overlap import bleu_batch, rouge_l_batch
from fairseq_coherence.recipes.reading import ReadOptions, read_recipes
from fairseq_coherence.text.recipe_cleaning import tokenize

RECIPES = 64


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """This suite has no flags of its own."""


def measure(args: argparse.Namespace) -> Iterator[Row]:
    from pycocoevalcap.bleu.bleu import Bleu
    from pycocoevalcap.cider.cider import Cider
    from pycocoevalcap.rouge.rouge import Rouge

    recipes = read_recipes([Path(args.data, "recipes", "valid.jsonl")], ReadOptions(), SkipLog())
    texts = [tokenize(recipe.instructions) for recipe in itertools.islice(recipes, 2 * RECIPES)]
    references, others = texts[: len(texts) // 2], texts[len(texts) // 2 :]
    # Half of the gold text and half of another recipe, so that no score is trivially 0 or 1.
    pairs = zip(references, others, strict=False)
    hypotheses = [gold[: len(gold) // 2] + other[len(other) // 2 :] for gold, other in pairs]
    gold, written = (
        {row: [" ".join(text)] for row, text in enumerate(side)} for side in (references, hypotheses)
    )

    # Both sides start from strings, and count CIDEr's document frequencies on these references.
    def ours() -> list[np.ndarray]:
        texts, wanted = ([line.split() for (line,) in side.values()] for side in (written, gold))
        return [
            bleu_batch(texts, wanted, 4),
            rouge_l_batch(texts, wanted),
            CiderD(wanted).score_batch(texts, wanted),
        ]

    def peer() -> list[np.ndarray]:
        bleu = Bleu(4).compute_score(gold, written, verbose=0)[1][3]
        return [bleu, Rouge().compute_score(gold, written)[1], Cider().compute_score(gold, written)[1]]

    np.testing.assert_allclose(ours(), peer(), rtol=0, atol=1e-6)
    work = f"BLEU-4, ROUGE-L and CIDEr-D of {len(references)} recipes"
    yield compare(work, ours, "pycocoevalcap", peer, args.repeats)
