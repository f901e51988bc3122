"""The small next-step teacher that is trained on one corpus."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from statistics import fmean

import torch

from fairseq_coherence.devices import to_device
from fairseq_coherence.teachers.next_step import sorting
from fairseq_coherence.teachers.next_step.inputs import END, Prefix, PrefixTree, Sentence, Source
from fairseq_coherence.teachers.next_step.network import NextStepNetwork
from fairseq_coherence.teachers.next_step.reading import Reader
from fairseq_coherence.teachers.next_step.teacher import NextStepTeacher

logger = logging.getLogger(__name__)

SENTENCES_AT_ONCE = 512
END_SHARE = 0.4  # of a text's score
# All that a stored teacher without `reads_whole_sources` has learned to read of a source.
HEAD_WORDS, ITEMS, ITEM_WORDS = 256, 40, 6


@dataclass
class CorpusTeacher(NextStepTeacher):
    network: NextStepNetwork
    reader: Reader
    reads_source: bool
    _has_warned: bool = False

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

    def _steps(self, texts: list[list[str]], sources: list[str]) -> list[list[float]]:
        batches = (self._batch_steps(texts[batch], sources[batch]) for batch in _batches(texts))
        return [steps for batch in batches for steps in batch]

    def _text_score(self, sentences: list[str], steps: list[float]) -> float:
        """Only sentences pay for saying little, so in a plain mean a short text would gain from its end."""
        if self.network.expectation is None or not self.reads_source:
            return fmean(steps)
        return (1 - END_SHARE) * fmean(steps[:-1]) + END_SHARE * steps[-1]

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
            judgement = network(encoded, prefixes, candidates.clamp(min=0).unsqueeze(1))
            return network.step_log_probs(encoded, prefixes, judgement, candidates).tolist()

    @contextmanager
    def _inference(self) -> Iterator[None]:
        with torch.inference_mode(), torch.autocast(self.network.device.type, enabled=False):
            yield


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
