"""Free samples: how new, how varied and how like held-out text they are."""

import dataclasses
from collections.abc import Sequence

from fairseq_coherence.evaluation.presets.base import BleuPreset, EvaluationSettings, fingerprint
from fairseq_coherence.evaluation.systems import System, read_training_texts
from fairseq_coherence.metrics.corpus_bleu import pooled_bleu
from fairseq_coherence.metrics.statistics import Statistic, mean
from fairseq_coherence.metrics.unknown_words import mask_hypothesis


class SamplesPreset(BleuPreset):
    scores = ("novel", "unique", "bleu", "mean_length", "mean_span")
    accepts = ("train", "tokenize", "lowercase")
    paired = False

    def __init__(
        self, systems: Sequence[System], references: Sequence[str], settings: EvaluationSettings
    ) -> None:
        super().__init__(systems, references, settings)
        self.references = [text for text in self.references if text]
        self._seen: set[str] | None = None
        if settings.train:
            texts = read_training_texts(settings.train)
            self._seen = {" ".join(self.words(text)) for text in texts}
            self.signature["train"] = fingerprint(texts)
        else:
            self.missing["novel"] = "give the training sentences with --train"
        if not self.references:
            self.missing["bleu"] = "give the validation sentences with --ref"

    def measure(self, system: System) -> dict[str, Statistic]:
        drawn = [hypothesis for sample in system.samples for hypothesis in sample.hypotheses]
        texts = [mask_hypothesis(hypothesis.text) for hypothesis in drawn]
        sentences = [" ".join(self.words(text)) for text in texts]
        last_copy = {sentence: row for row, sentence in enumerate(sentences)}
        unique = mean([last_copy[sentence] == row for row, sentence in enumerate(sentences)], 100)
        measured = {
            # Drawing with replacement makes copies, so the bootstrap says nothing about uniqueness.
            "unique": dataclasses.replace(unique, resamplable=False),
            "mean_length": mean([len(sentence.split()) for sentence in sentences]),
        }
        if self._seen is not None:
            measured["novel"] = mean([sentence not in self._seen for sentence in sentences], 100)
        if self.references:
            measured["bleu"] = pooled_bleu(self.bleu, texts, self.references)
        trees = [
            system.tree(sample, hypothesis) for sample in system.samples for hypothesis in sample.hypotheses
        ]
        if any(tree is not None for tree in trees):
            spans = [(tree.mean_span or 0) if tree else 0 for tree in trees]
            measured["mean_span"] = mean(spans, counted=[span > 0 for span in spans])
        return measured
