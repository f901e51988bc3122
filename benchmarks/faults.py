"""Faults of generated texts, by judges that take no part in training: n-grams, and an entailment model."""

import re
from collections.abc import Sequence
from functools import cached_property
from itertools import pairwise
from typing import Any

import torch

ENTAILMENT_MODEL = "facebook/bart-large-mnli"
SURE = 0.9  # the probability from which it counts
PAIRS_AT_ONCE = 16


def words_of(text: str) -> list[str]:
    return re.findall(r"\w+", text.lower())


def is_exact_repeat(sentence: str, earlier: Sequence[str]) -> bool:
    return words_of(sentence) in map(words_of, earlier)


def is_ngram_repeat(sentence: str, earlier: Sequence[str]) -> bool:
    """Whether half of its word triples have come before, in the text or in itself."""

    def triples(text: str) -> list[tuple[tuple[str, str], ...]]:
        return list(pairwise(pairwise(words_of(text))))

    ours = triples(sentence)
    new = set(ours).difference(*map(triples, earlier))
    return bool(ours) and 2 * len(new) <= len(ours)


class Entailment:
    def __init__(self, name: str, dtype: torch.dtype) -> None:
        self.name, self.dtype = name, dtype

    @cached_property
    def _loaded(self) -> tuple[Any, Any]:
        from transformers import AutoModelForSequenceClassification, AutoTokenizer

        model = AutoModelForSequenceClassification.from_pretrained(self.name, dtype=self.dtype)
        return model.eval(), AutoTokenizer.from_pretrained(self.name)

    @torch.no_grad()
    def labels(self, pairs: Sequence[tuple[str, str]]) -> dict[tuple[str, str], str | None]:
        """For each premise and hypothesis, the label that the model is sure of."""
        found = {}
        ordered = sorted(set(pairs), key=lambda pair: (sum(map(len, pair)), pair))
        for start in range(0, len(ordered), PAIRS_AT_ONCE):
            model, tokenizer = self._loaded
            batch = ordered[start : start + PAIRS_AT_ONCE]
            inputs = tokenizer(*map(list, zip(*batch, strict=True)), padding=True, return_tensors="pt")
            chances, labels = model(**inputs).logits.float().softmax(1).max(1)
            for pair, chance, label in zip(batch, chances.tolist(), labels.tolist(), strict=True):
                found[pair] = model.config.id2label[label].lower() if chance >= SURE else None
        return found


def faults(openings: Sequence[str], texts: Sequence[list[str]], judge: Entailment) -> list[list[str | None]]:
    """Each sentence's first fault among exact, ngram and contradiction. A text with no sentence is empty."""
    steps = [
        [(sentence, [opening, *text[:place]]) for place, sentence in enumerate(text)]
        for opening, text in zip(openings, texts, strict=True)
    ]
    asked = [
        step for text in steps for step in text if not (is_exact_repeat(*step) or is_ngram_repeat(*step))
    ]
    labels = judge.labels([(" ".join(earlier), sentence) for sentence, earlier in asked])

    def fault(sentence: str, earlier: list[str]) -> str | None:
        if is_exact_repeat(sentence, earlier):
            return "exact"
        if is_ngram_repeat(sentence, earlier):
            return "ngram"
        return "contradiction" if labels[" ".join(earlier), sentence] == "contradiction" else None

    return [[fault(*step) for step in text] or ["empty"] for text in steps]
