"""What every next-step teacher does: it scores, sorts, guides and rewards, with no reference."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from statistics import fmean
from typing import Any, ClassVar, TypeVar

import torch

from fairseq_coherence.errors import UserError
from fairseq_coherence.teachers.next_step.limits import MAX_SCORED, MAX_SORTED
from fairseq_coherence.teachers.scores import LOWEST, TextScore
from fairseq_coherence.text.chat import Text, content_of, is_chat

Self = TypeVar("Self", bound="NextStepTeacher")


class NextStepTeacher(ABC):
    """A text is a string, raw or tokenised, a list of sentences, or a list of chat messages.

    Deliberately no torch module, so that it never joins a criterion's parameters or its checkpoint.
    """

    order: ClassVar[str] = "next_step"

    network: Any
    reads_source: bool

    @property
    @abstractmethod
    def delimiters(self) -> Sequence[str]: ...

    @abstractmethod
    def split_as_typed(self, text: str) -> list[str]:
        """A string's sentences, unchanged."""

    @abstractmethod
    def _split(self, text: str) -> list[str]:
        """A string's sentences, as they are judged."""

    @abstractmethod
    def _steps(self, texts: list[list[str]], sources: list[str]) -> list[list[float]]:
        """For each text, the log-probability of each sentence and then of the end."""

    @abstractmethod
    def _next_steps(
        self, sources: list[str], prefixes: Sequence[Sequence[str]], candidates: Sequence[str | None]
    ) -> list[float]:
        """For each row, what `_steps` gives the candidate after the prefix."""

    @abstractmethod
    def _best_order(self, sentences: list[str], source: str) -> list[int]:
        """The places of two or more sentences, in their best order."""

    def to(self: Self, device: torch.device | str) -> Self:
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
        for sentences, steps in zip(split, self._steps(split, list(map(self._source, given))), strict=True):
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
        return self._next_steps(list(map(self._source, sources)), prefixes, candidates)

    def sort(self, sentences: Sequence[str], source: Text | None = None) -> list[str]:
        """The same strings, in the best order. Exact up to 6 sentences, and a beam search up to 100."""
        if isinstance(sentences, str) or not all(isinstance(sentence, str) for sentence in sentences):
            raise UserError("sort takes a list of sentences, each a string")
        if len(sentences) > MAX_SORTED:
            raise UserError(f"cannot sort {len(sentences):,} sentences: the limit is {MAX_SORTED}")
        given = sorted(sentences)  # so that not even a tie depends on the order in which they came
        if len(given) < 2:
            return given
        return [given[place] for place in self._best_order(given, self._source(source))]

    def as_reward(self) -> Callable[..., list[float]]:
        """`f(prompts, completions, **kwargs)`, as TRL's trainers call a reward. The prompt is the source.

        A completion of under two sentences has no order to judge, and gets the lowest score.
        """
        return _Reward(self)

    def split(self, text: Text) -> list[str]:
        """A text's sentences. A list of sentences is taken as it is."""
        if isinstance(text, str) or is_chat(text):
            sentences = self._split(content_of(text, "assistant"))
        elif isinstance(text, Sequence) and all(isinstance(sentence, str) for sentence in text):
            sentences = list(map(str, text))
        else:
            raise UserError(f"a text is a string, a list of sentences or of chat messages, not {text!r:.60}")
        if len(sentences) > MAX_SCORED:
            raise UserError(f"a text has {len(sentences):,} sentences: the limit is {MAX_SCORED:,}")
        return sentences

    def _source(self, source: Text | None) -> str:
        return content_of(source, "user") if source and self.reads_source else ""


class _Reward:
    def __init__(self, teacher: NextStepTeacher) -> None:
        self.teacher = teacher
        self.__name__ = "next_step"  # TRL logs a reward under its name

    def __call__(self, prompts: Sequence[Text], completions: Sequence[Text], **kwargs: Any) -> list[float]:
        scores = self.teacher.score_sentences(completions, prompts)
        return [score.reward if len(score.sentences) > 1 else LOWEST for score in scores]
