"""The translation table of Welleck et al., chrF, and exact match for tasks with one right answer."""

from collections.abc import Sequence

import sacrebleu

from fairseq_coherence.evaluation.presets.base import BleuPreset, EvaluationSettings
from fairseq_coherence.evaluation.systems import System, are_tokenised
from fairseq_coherence.metrics.corpus_bleu import brevity_penalty, segment_statistics
from fairseq_coherence.metrics.meteor import Meteor
from fairseq_coherence.metrics.missing import MissingMetric
from fairseq_coherence.metrics.ribes import ALPHA, BETA, ribes
from fairseq_coherence.metrics.statistics import Statistic, mean
from fairseq_coherence.metrics.unknown_words import mask_hypothesis
from fairseq_coherence.metrics.yisi import YiSi


class TranslationPreset(BleuPreset):
    scores = ("bleu", "bp", "chrf", "meteor", "ribes", "yisi", "exact_match")
    accepts = ("tokenize", "lowercase", "yisi_encoder", "yisi_layer")

    @classmethod
    def tokenizer_for(
        cls, systems: Sequence[System], references: Sequence[str], settings: EvaluationSettings
    ) -> str:
        """Tokenised text is scored as it stands. Signed 13a, it would pass for a standard sacreBLEU score."""
        return settings.tokenize or ("none" if are_tokenised(references) else "13a")

    def __init__(
        self, systems: Sequence[System], references: Sequence[str], settings: EvaluationSettings
    ) -> None:
        super().__init__(systems, references, settings)
        self._chrf = sacrebleu.CHRF(lowercase=settings.lowercase)
        self._meteor: Meteor | None = None
        self._yisi: YiSi | None = None
        if self.wants("ribes"):
            self.signature["ribes"] = f"alpha-{ALPHA},beta-{BETA}"
        if self.wants("meteor"):
            try:
                self._meteor = Meteor()
                self.signature["meteor"] = self._meteor.signature
            except MissingMetric as advice:
                self.missing["meteor"] = str(advice)
        if self.wants("yisi"):
            try:
                self._yisi = YiSi(settings.yisi_encoder, settings.yisi_layer)
                self.signature["yisi"] = self._yisi.signature
            except MissingMetric as advice:
                self.missing["yisi"] = str(advice)

    def measure(self, system: System) -> dict[str, Statistic]:
        texts = [mask_hypothesis(text) for text in system.texts]
        bleu = segment_statistics(self.bleu, texts, self.references)
        measured = {"bleu": bleu, "bp": brevity_penalty(self.bleu, bleu)}
        pairs = self.word_pairs(texts)
        measured["exact_match"] = mean([ours == gold for ours, gold in pairs], 100)
        if self.wants("chrf"):
            measured["chrf"] = segment_statistics(self._chrf, texts, self.references)
        if self._meteor:
            measured["meteor"] = mean([self._meteor.score(*pair) for pair in pairs], 100)
        if self.wants("ribes"):
            measured["ribes"] = mean([ribes(_lower(ours), _lower(gold)) for ours, gold in pairs], 100)
        if self._yisi:
            sides = [_lower(side) if self.settings.lowercase else side for side in (texts, self.references)]
            measured["yisi"] = mean(self._yisi.scores(*sides), 100)
        return measured


def _lower(texts: Sequence[str]) -> list[str]:
    return [text.lower() for text in texts]
