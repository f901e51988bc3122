"""The small next-step teacher that is trained on one corpus."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from statistics import fmean

import torch
from torch import Tensor

from fairseq_coherence.devices import to_device
from fairseq_coherence.teachers.floors import FlooredTeacher
from fairseq_coherence.teachers.scores import LOWEST
from fairseq_coherence.teachers.small import sorting
from fairseq_coherence.teachers.small.inputs import END, Prefix, PrefixTree
from fairseq_coherence.teachers.small.network import NextStepNetwork
from fairseq_coherence.teachers.small.reading import CorpusReader, Reader
from fairseq_coherence.teachers.small.reward import PlanReward
from fairseq_coherence.teachers.word_ids import Sentence, Source
from fairseq_coherence.text.listed_source import TITLE_END

logger = logging.getLogger(__name__)

SENTENCES_AT_ONCE = 512
BEND = -6.0
# All that a stored teacher without `reads_whole_sources` has learned to read of a source.
HEAD_WORDS, ITEMS, ITEM_WORDS = 256, 40, 6


@dataclass
class SmallTeacher(FlooredTeacher):
    network: NextStepNetwork
    reader: Reader
    reads_source: bool
    _has_warned: bool = False

    @property
    def end_bias(self) -> float | None:
        return self._reward.settings.end_bias if self._reward else super().end_bias

    @property
    def delimiters(self) -> Sequence[str]:
        return self.reader.preparation.delimiters

    @property
    def language(self) -> str:
        return self.reader.preparation.language

    def split_as_typed(self, text: str) -> list[str]:
        return self.reader.split_as_typed(text)

    def _split(self, text: str) -> list[str]:
        return self.reader.split(text)

    def _knows(self, language: str, text: str) -> bool:
        """A corpus may have been prepared without its --language, so the vocabulary decides."""
        if not isinstance(self.reader, CorpusReader):
            return True
        words = [word for word in self.reader.preparation.words(text) if word.isalpha()]
        unknown = self.reader.vocabulary.unknown
        ids = [self.reader.sentence(word).words for word in words]
        return 2 * sum(len(pieces) <= 2 and unknown not in pieces for pieces in ids) >= len(words)

    def _steps(self, texts: list[list[str]], sources: list[str]) -> list[list[float]]:
        batches = (self._batch_steps(texts[batch], sources[batch]) for batch in _batches(texts))
        return [steps for batch in batches for steps in batch]

    def _text_scores(
        self, texts: list[list[str]], sources: list[str], steps: list[list[float]]
    ) -> list[float]:
        if not self._reward:
            return super()._text_scores(texts, sources, steps)
        share = self._reward.settings.end_share
        return [(1 - share) * fmean(sentences) + share * end for *sentences, end in steps]

    def _next_steps(
        self, sources: list[str], prefixes: Sequence[Sequence[str]], candidates: Sequence[str | None]
    ) -> list[float]:
        tree, asked, following = PrefixTree(), [], []
        seen: dict[tuple[str, ...], Prefix] = {}
        for source, prefix, candidate in zip(sources, prefixes, candidates, strict=True):
            key = (source, *prefix)
            if key not in seen:
                seen[key] = tree.add(self._read_source(source), self._numbers(tree, prefix))[-1]
            asked.append(seen[key])
            following.append(END if candidate is None else tree.number(self.reader.sentence(candidate)))
        return self._log_probs(tree, tree.rows(asked), following)

    def _best_order(self, sentences: list[str], source: str) -> list[int]:
        read = list(map(self.reader.sentence, sentences))
        with self._inference():
            orders, _ = sorting.search(self.network, self._read_source(source), read)
        return orders[0].tolist()

    def _read_source(self, text: str) -> Source:
        source = self.reader.source(text)
        if self._reward and self.reader.preparation.kind == "recipes" and TITLE_END not in text:
            return Source(source.head)  # a title alone, whose words the plan would take for the ingredients
        if self._reads_whole_sources:
            return source
        items = tuple(_first_words(item, ITEM_WORDS) for item in source.items[:ITEMS])
        shortened = Source(_first_words(source.head, HEAD_WORDS), items)
        if shortened != source and not self._has_warned:
            self._has_warned = True
            logger.warning(
                f"this teacher was trained to read only {ITEMS} items of a source, and {ITEM_WORDS} words of "
                "each, and leaves out the rest. One that is trained now reads all."
            )
        return shortened

    @cached_property
    def _reads_whole_sources(self) -> bool:
        return bool(self.network.reads_whole_sources)

    @cached_property
    def _reward(self) -> PlanReward | None:
        """A teacher that never had a source knows of nothing that a text should say."""
        plan = self.network.plan
        return PlanReward(plan, self.reader.is_word) if plan and self.reads_source else None

    def _numbers(self, tree: PrefixTree, sentences: Sequence[str]) -> list[int]:
        return [tree.number(self.reader.sentence(sentence)) for sentence in sentences]

    def _batch_steps(self, texts: list[list[str]], sources: list[str]) -> list[list[float]]:
        tree, asked, following = PrefixTree(), [], []
        for sentences, source in zip(texts, sources, strict=True):
            numbers = self._numbers(tree, sentences)
            asked += tree.add(self._read_source(source), numbers)
            following += [*numbers, END]
        flat = iter(self._log_probs(tree, tree.rows(asked), following))
        return [list(islice(flat, len(sentences) + 1)) for sentences in texts]

    def _log_probs(self, tree: PrefixTree, rows: list[int], following: list[int]) -> list[float]:
        """`following` holds sentence numbers, or END."""
        network = self.network
        with self._inference():
            asked, candidates = to_device([rows, following], network.device)
            encoded = network.encode(tree)
            prefixes = network.read(encoded, tree).select(asked)
            ends, sentences = candidates == END, candidates.clamp(min=0)
            steps = network(encoded, prefixes, sentences.unsqueeze(1)).step_log_probs(ends)
            if self._reward:
                terms = self._reward.terms(tree, encoded.inputs, rows, sentences)
                steps = torch.where(ends, steps, _above_lowest(steps + terms))
            return steps.tolist()


def _above_lowest(steps: Tensor) -> Tensor:
    """Bend the scores under BEND, so that poor ones still differ, and a repeat is worse than any."""
    room = BEND - LOWEST
    bent = LOWEST + room * torch.exp((steps.clamp(min=4 * LOWEST) - BEND) / room)
    return torch.where(steps < BEND, bent, steps)


def _first_words(sentence: Sentence, count: int) -> Sentence:
    return sentence._replace(words=sentence.words[:count], stems=sentence.stems[:count])


def _batches(texts: list[list[str]]) -> Iterator[slice]:
    start = size = 0
    for row, sentences in enumerate(texts):
        if size and size + len(sentences) >= SENTENCES_AT_ONCE:
            yield slice(start, row)
            start, size = row, 0
        size += len(sentences) + 1
    if size:
        yield slice(start, len(texts))
