"""Texts of several sentences, on any subject: overlap, order, repeats and length."""

import itertools
import re
from collections.abc import Iterable, Sequence
from statistics import fmean
from typing import ClassVar

from fairseq_coherence.corpora.preparation import Preparation
from fairseq_coherence.errors import UserError
from fairseq_coherence.evaluation.presets.base import EvaluationSettings, Preset, fingerprint
from fairseq_coherence.evaluation.systems import System, read_training_texts
from fairseq_coherence.metrics.cider import CiderD, sigma_for
from fairseq_coherence.metrics.overlap import bleu_batch, rouge_l_batch
from fairseq_coherence.metrics.statistics import Statistic, mean, ratio
from fairseq_coherence.metrics.unknown_words import mask_hypothesis, mask_reference
from fairseq_coherence.metrics.word_order import COMMON_WORDS, Sentences, WordOrder
from fairseq_coherence.text.sentences import DELIMITERS, parse_delimiters, split_sentences

Texts = Sequence[Sequence[str]]
OVERLAP_SCORES = ("bleu1", "bleu4", "rouge_l")
_ATTACHED_MARK = re.compile(r"\w[.!?][\"'”’)]*(?=\s|$)")
_LONE_MARK = re.compile(r"(?<!\S)[.!?](?!\S)")


def is_raw(texts: Sequence[str]) -> bool:
    """Whether most texts are as people write them, with more of their full stops on a word than alone."""
    raw = sum(len(_ATTACHED_MARK.findall(text)) > len(_LONE_MARK.findall(text)) for text in texts)
    return 2 * raw > sum(map(bool, texts))


def overlap_statistics(
    hypotheses: Texts, references: Texts, counted: Sequence[bool] | None = None
) -> dict[str, Statistic]:
    """Each of `OVERLAP_SCORES`, as a mean over the examples that are `counted`."""
    return {
        "bleu1": mean(bleu_batch(hypotheses, references, 1), 100, counted),
        "bleu4": mean(bleu_batch(hypotheses, references, 4), 100, counted),
        "rouge_l": mean(rouge_l_batch(hypotheses, references), 100, counted),
    }


class DocumentsPreset(Preset):
    scores: ClassVar[tuple[str, ...]] = (
        *OVERLAP_SCORES,
        *("cider", "order_f1", "inverted", "repeated_sentences", "length_ratio"),
    )
    accepts: ClassVar[tuple[str, ...]] = ("train", "cider_sigma", "tokenize", "delimiters", "language")
    # The first is the corpus's own tokeniser, for raw text.
    tokenizers = ("prose", "none")

    def __init__(
        self, systems: Sequence[System], references: Sequence[str], settings: EvaluationSettings
    ) -> None:
        super().__init__(systems, references, settings)
        raw = any(map(is_raw, [references, *(system.texts for system in systems)]))
        self._tokenizer = settings.tokenize or (self.tokenizers[0] if raw else "none")
        self.signature["tok"] = self._tokenizer
        self._delimiters = (
            DELIMITERS if settings.delimiters is None else parse_delimiters(settings.delimiters)
        )
        if not self._delimiters:
            raise UserError("--delimiters is empty")
        if settings.delimiters is not None:
            self.signature["delimiters"] = " ".join(self._delimiters)
        if settings.language and self._tokenizer == "none":
            raise UserError("tokenised text is split at its delimiters: leave out --language")
        if settings.language:
            self.signature["lang"] = settings.language
        self._cleaning = Preparation(
            tokenizer=self.tokenizers[0],
            lowercase=True,
            delimiters=tuple(self._delimiters),
            language=settings.language or "en",
        )
        gold = [self._sentences(mask_reference(text)) for text in references]
        self.gold_words = list(map(_words, gold))
        self._cider = self._prepare_cider(references) if self.wants("cider") else None
        self._order = self._prepare_order(gold) if self.wants("order_f1", "inverted") else None

    def measure(self, system: System) -> dict[str, Statistic]:
        texts = [self._sentences(mask_hypothesis(text)) for text in system.texts]
        measured = self.measure_words(list(map(_words, texts)))
        if self._order:
            measured.update(self._order.statistics(texts))
        repeats = [len(text) - len(set(map(tuple, text))) for text in texts]
        measured["repeated_sentences"] = ratio(repeats, [max(len(text), 1) for text in texts], 100)
        return measured

    def measure_words(self, texts: Texts) -> dict[str, Statistic]:
        """The scores that ignore where sentences end."""
        measured = overlap_statistics(texts, self.gold_words)
        if self._cider:
            measured["cider"] = mean(self._cider.score_batch(texts, self.gold_words), 10)
        measured["length_ratio"] = ratio(list(map(len, texts)), list(map(len, self.gold_words)))
        return measured

    def _sentences(self, text: str) -> Sentences:
        words = text.split() if self._tokenizer == "none" else self._cleaning.words(text)
        return split_sentences(words, self._delimiters)

    def _prepare_order(self, gold: Sequence[Sentences]) -> WordOrder | None:
        order = WordOrder(gold)
        if order.reference_pairs.any():
            return order
        for name in ("order_f1", "inverted"):
            self.missing[name] = (
                f"it needs references of several sentences, with words beyond their {COMMON_WORDS} commonest"
            )
        return None

    def _prepare_cider(self, references: Sequence[str]) -> CiderD | None:
        sigma = self.settings.cider_sigma or sigma_for(fmean(map(len, self.gold_words)))
        self.signature["cider-sigma"] = f"{sigma:g}"
        self.signature["cider-df"] = "refs"
        documents: Iterable[Sequence[str]] = self.gold_words
        texts, kind = references, "reference"
        if self.settings.train:
            texts, kind = read_training_texts(self.settings.train), "training text"
            self.signature["cider-df"] = f"train-{fingerprint(texts)}"
            documents = map(self._cleaning.words if is_raw(texts) else str.split, texts)
        if len(set(texts)) == 1:  # even a perfect text would score 0
            self.missing["cider"] = (
                f"one {kind} gives no document frequencies, so give many training texts with --train"
            )
            return None
        return CiderD(documents, sigma)


def _words(text: Sentences) -> list[str]:
    return list(itertools.chain.from_iterable(text))
