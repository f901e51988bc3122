"""Sentence ordering: how near `sort` comes to the true order."""

from collections import Counter
from collections.abc import Sequence

from fairseq_coherence.errors import UserError
from fairseq_coherence.evaluation.presets.base import EvaluationSettings, Preset
from fairseq_coherence.evaluation.systems import System
from fairseq_coherence.metrics.kendall import kendall_tau
from fairseq_coherence.metrics.statistics import Statistic, mean, ratio
from fairseq_coherence.text.splitting import split_text


class OrderingPreset(Preset):
    """A text is a line of tab-separated sentences, which are compared without their case and spacing."""

    scores = ("kendall_tau", "exact_match", "position_accuracy")
    accepts = ("language",)
    masks_unknown_words = False

    def __init__(
        self, systems: Sequence[System], references: Sequence[str], settings: EvaluationSettings
    ) -> None:
        super().__init__(systems, references, settings)
        self._references = references
        self._language = settings.language or "en"
        if settings.language:
            self.signature["lang"] = settings.language

    def measure(self, system: System) -> dict[str, Statistic]:
        pairs = []
        for line, (text, reference) in enumerate(zip(system.texts, self._references, strict=True), start=1):
            order, gold = _sentences_of_both(text, reference, self._language)
            if Counter(order) != Counter(gold):
                raise UserError(
                    f"{system.path}, line {line}: these are not the reference's sentences in some order. "
                    "Both files need the same texts on the same lines, with tabs between the sentences."
                )
            pairs.append((order, gold))
        lengths = [len(gold) for _, gold in pairs]
        self.counts["texts_of_one_sentence"] = lengths.count(1)
        taus = [kendall_tau(order, gold) if len(gold) > 1 else 0 for order, gold in pairs]
        in_place = [sum(ours == true for ours, true in zip(*pair, strict=True)) for pair in pairs]
        return {
            "kendall_tau": mean(taus, counted=[length > 1 for length in lengths]),
            "exact_match": mean([order == gold for order, gold in pairs], 100, list(map(bool, lengths))),
            "position_accuracy": ratio(in_place, lengths, 100),
        }


def _sentences_of_both(text: str, reference: str, language: str) -> tuple[list[str], list[str]]:
    """Split both at their tabs. One without tabs is cut into the other's sentences."""
    order, gold = (_comparable(line.split("\t")) for line in (text, reference))
    if len(order) == len(gold) == 1:
        order, gold = (_comparable(split_text(line, language)) for line in (text, reference))
    elif len(gold) == 1:
        gold = _cut_into(gold[0], order)
    elif len(order) == 1:
        order = _cut_into(order[0], gold)
    return order, gold


def _comparable(sentences: Sequence[str]) -> list[str]:
    return [key for sentence in sentences if (key := "".join(sentence.casefold().split()))]


def _cut_into(text: str, sentences: Sequence[str]) -> list[str]:
    """`text` as a sequence of `sentences`. What none of them fits is the last item."""
    unused = sorted(sentences, key=len, reverse=True)  # "stir.then" must be tried before "stir."
    pieces: list[str] = []
    while text:
        piece = next((sentence for sentence in unused if text.startswith(sentence)), None)
        if piece is None:
            return [*pieces, text]
        unused.remove(piece)
        pieces.append(piece)
        text = text[len(piece) :]
    return pieces
