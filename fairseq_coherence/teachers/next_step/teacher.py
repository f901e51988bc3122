"""A trained next-step teacher: it scores, sorts and guides, with no reference."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from statistics import fmean
from typing import Any, ClassVar

import torch

from fairseq_coherence.devices import to_device
from fairseq_coherence.errors import UserError
from fairseq_coherence.teachers.next_step import sorting
from fairseq_coherence.teachers.next_step.inputs import END, Prefix, PrefixTree, Source
from fairseq_coherence.teachers.next_step.limits import MAX_SCORED, MAX_SORTED
from fairseq_coherence.teachers.next_step.network import NextStepNetwork
from fairseq_coherence.teachers.next_step.reading import Reader
from fairseq_coherence.teachers.teacher import TextScore

LOWEST = -8.0  # for one step, so that a single odd sentence cannot outweigh the rest
SENTENCES_AT_ONCE = 512

Messages = Sequence[Mapping[str, Any]]
Text = str | Sequence[str] | Messages


@dataclass
class NextStepTeacher:
    """A text is a string, raw or tokenised, a list of sentences, or a list of chat messages.

    Deliberately no torch module, so that it never joins a criterion's parameters or its checkpoint.
    """

    order: ClassVar[str] = "next_step"

    network: NextStepNetwork
    reader: Reader
    reads_source: bool

    @property
    def delimiters(self) -> Sequence[str]:
        return self.reader.preparation.delimiters

    def to(self, device: torch.device | str) -> "NextStepTeacher":
        self.network.to(device)
        return self

    def score(self, texts: Sequence[Text], sources: Sequence[Text | None] | None = None) -> list[float]:
        """The mean log-probability of each text's sentences and its end: from -8 to 0."""
        return [score.reward for score in self.score_sentences(texts, sources)]

    def score_sentences(
        self, texts: Sequence[Text], sources: Sequence[Text | None] | None = None
    ) -> list[TextScore]:
        """With the log-probability of each sentence, and of the end."""
        if isinstance(texts, str) or isinstance(sources, str):
            raise UserError("texts and sources must be lists, not single strings")
        if sources is not None and len(sources) != len(texts):
            raise UserError(f"there are {len(texts)} texts, but {len(sources)} sources")
        split = [self.split(text) for text in texts]
        given = [None] * len(split) if sources is None else list(sources)
        scores = []
        for batch in _batches(split):
            for sentences, steps in zip(split[batch], self._steps(split[batch], given[batch]), strict=True):
                steps = [max(step, LOWEST) for step in steps] if sentences else [LOWEST]
                scores.append(TextScore(fmean(steps), list(zip(sentences, steps, strict=False)), steps[-1]))
        return scores

    def next_log_probs(
        self,
        sources: Sequence[str | None],
        prefixes: Sequence[Sequence[str]],
        candidates: Sequence[str | None],
    ) -> list[float]:
        """For each row, the log-probability that the candidate follows the prefix. `None` is the end."""
        if not candidates:
            return []
        tree, asked, following = PrefixTree(), [], []
        seen: dict[tuple[str | None, ...], Prefix] = {}
        for source, prefix, candidate in zip(sources, prefixes, candidates, strict=True):
            key = (source, *prefix)
            if key not in seen:
                seen[key] = tree.add(self._source(source), self._numbers(tree, prefix))[-1]
            asked.append(seen[key])
            following.append(END if candidate is None else tree.number(self.reader.sentence(candidate)))
        return self._log_probs(tree, tree.rows(asked), following)

    def sort(self, sentences: Sequence[str], source: Text | None = None) -> list[str]:
        """The same strings, in the best order. Exact up to 6 sentences, and a beam search up to 100."""
        if isinstance(sentences, str) or not all(isinstance(sentence, str) for sentence in sentences):
            raise UserError("sort takes a list of sentences, each a string")
        if len(sentences) > MAX_SORTED:
            raise UserError(f"cannot sort {len(sentences):,} sentences: the limit is {MAX_SORTED}")
        given = sorted(sentences)  # so that not even a tie depends on the order in which they came
        if len(given) < 2:
            return given
        with self._inference():
            orders, _ = sorting.search(
                self.network, self._source(source), list(map(self.reader.sentence, given))
            )
        return [given[place] for place in orders[0].tolist()]

    def as_reward(self) -> Callable[..., list[float]]:
        """`f(prompts, completions, **kwargs)`, as TRL's trainers call a reward. The prompt is the source.

        A completion of under two sentences has no order to judge, and gets the lowest score.
        """
        return _Reward(self)

    def split(self, text: Text) -> list[str]:
        """A text's sentences. A list of sentences is taken as it is."""
        if isinstance(text, str) or _is_chat(text):
            sentences = self.reader.split(_content(text, "assistant"))
        elif isinstance(text, Sequence) and all(isinstance(sentence, str) for sentence in text):
            sentences = list(map(str, text))
        else:
            raise UserError(f"a text is a string, a list of sentences or of chat messages, not {text!r:.60}")
        if len(sentences) > MAX_SCORED:
            raise UserError(f"a text has {len(sentences):,} sentences: the limit is {MAX_SCORED:,}")
        return sentences

    def _source(self, source: Text | None) -> Source:
        return self.reader.source(_content(source, "user") if source and self.reads_source else "")

    def _numbers(self, tree: PrefixTree, sentences: Sequence[str]) -> list[int]:
        return [tree.number(self.reader.sentence(sentence)) for sentence in sentences]

    def _steps(self, texts: list[list[str]], sources: Sequence[Text | None]) -> list[list[float]]:
        tree, asked, following = PrefixTree(), [], []
        for sentences, source in zip(texts, sources, strict=True):
            numbers = self._numbers(tree, sentences)
            asked += tree.add(self._source(source), numbers)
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
            return judgement.step_log_probs(candidates == END).tolist()

    @contextmanager
    def _inference(self) -> Iterator[None]:
        with torch.inference_mode(), torch.autocast(self.network.device.type, enabled=False):
            yield


class _Reward:
    def __init__(self, teacher: NextStepTeacher) -> None:
        self.teacher = teacher
        self.__name__ = "next_step"  # TRL logs a reward under its name

    def __call__(self, prompts: Sequence[Text], completions: Sequence[Text], **kwargs: Any) -> list[float]:
        scores = self.teacher.score_sentences(completions, prompts)
        return [score.reward if len(score.sentences) > 1 else LOWEST for score in scores]


def _batches(texts: list[list[str]]) -> Iterator[slice]:
    start = size = 0
    for row, sentences in enumerate(texts):
        if size and size + len(sentences) >= SENTENCES_AT_ONCE:
            yield slice(start, row)
            start, size = row, 0
        size += len(sentences) + 1
    if size:
        yield slice(start, len(texts))


def _is_chat(text: Any) -> bool:
    return isinstance(text, Sequence) and bool(text) and all(isinstance(each, Mapping) for each in text)


def _content(text: Any, role: str) -> str:
    """A string as it is, sentences joined, or of chat messages the last that `role` wrote."""
    if isinstance(text, str):
        return text
    if not _is_chat(text):
        if isinstance(text, Sequence) and all(isinstance(each, str) for each in text):
            return " ".join(text)
        raise UserError(f"a source is a string, a list of sentences or of chat messages, not {text!r:.60}")
    written = [message.get("content") or "" for message in text if message.get("role", role) == role]
    content = written[-1] if written else ""
    # Multimodal messages hold a list of typed parts.
    return content if isinstance(content, str) else " ".join(part.get("text") or "" for part in content)
