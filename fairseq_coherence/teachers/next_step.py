"""What every next-step teacher does: it scores, sorts, guides and rewards, with no reference."""

import logging
from abc import abstractmethod
from collections.abc import Callable, Sequence
from statistics import fmean
from typing import Any

from fairseq_coherence.devices import trainers_device
from fairseq_coherence.errors import UserError
from fairseq_coherence.teachers.base import Teacher
from fairseq_coherence.teachers.limits import MAX_SCORED, MAX_SORTED
from fairseq_coherence.teachers.repeats import is_degenerate, is_loop, is_repeat
from fairseq_coherence.teachers.scores import LOWEST, PastLimit, TextScore
from fairseq_coherence.text.asides import with_open_reasoning
from fairseq_coherence.text.chat import Text, content_of, is_chat

logger = logging.getLogger(__name__)

Sources = Text | Sequence[Text | None] | None


class NextStepTeacher(Teacher):
    """A text is a string, raw or tokenised, a list of sentences, or a list of chat messages."""

    order = "next_step"

    reads_source: bool
    is_slow = False  # whether a search should ask it about hundreds of sentences, and not thousands
    _has_missed_sources = False

    @property
    def expects_source(self) -> bool:
        """Whether it judges less well without one."""
        return self.reads_source

    @property
    def end_bias(self) -> float | None:
        """What guided decoding adds to the end's score. With None, it leaves the end to the generator."""
        return -3.5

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
        """For each row, the log-probability that the text goes on with the candidate, or ends."""

    @abstractmethod
    def _best_order(self, sentences: list[str], source: str) -> list[int]:
        """The places of two or more sentences, in their best order."""

    def _text_scores(
        self, texts: list[list[str]], sources: list[str], steps: list[list[float]]
    ) -> list[float]:
        """One for each text of two or more sentences. Its `steps` are the sentences' and then the end's."""
        return list(map(fmean, steps))

    def score(self, texts: Sequence[Text], sources: Sources = None) -> list[float]:
        """One score for each text, from -8 to 0. Higher is more coherent.

        A text of under two sentences has no order to judge, and scores -8. So does one that is half repeats.

        Args:
            texts: a list
            sources: what the texts answer or continue: one for each, or one for all

        >>> from fairseq_coherence import load
        >>> texts = ["Ann found a key. It was rusty.", "It was rusty. Ann found a key."]
        >>> good, bad = load("english").score(texts)
        >>> good > bad
        True
        """
        return [score.reward for score in self.score_sentences(texts, sources)]

    def score_sentences(self, texts: Sequence[Text], sources: Sources = None) -> list[TextScore]:
        """As `score`, with each sentence's score and the end's. A repeat of an earlier sentence scores -8.

        >>> from fairseq_coherence import load
        >>> (score,) = load("english").score_sentences(["Ann found a key. It was rusty. Ann found a key."])
        >>> score.sentences[-1]
        ('Ann found a key.', -8.0)
        """
        if isinstance(texts, str):
            raise UserError("texts come in lists: put a single text in a list too")
        return self._score_split(list(map(self.split, texts)), self._sources(sources, len(texts)))

    def next_log_probs(
        self,
        sources: Sequence[str | None],
        prefixes: Sequence[Sequence[str]],
        candidates: Sequence[str | None],
    ) -> list[float]:
        """For each row, the log-probability that the candidate follows the prefix. `None` is the end."""
        if not candidates:
            return []
        steps = self._next_steps(list(map(self._source, sources)), prefixes, candidates)
        return [
            min(step, LOWEST) if candidate and is_degenerate(candidate, prefix) else step
            for step, prefix, candidate in zip(steps, prefixes, candidates, strict=True)
        ]

    def sort(self, sentences: Sequence[str], source: Text | None = None) -> list[str]:
        """The same strings, in the best order. The order in which they come has no effect.

        Args:
            sentences: at most 100
            source: what the text answers or continues

        >>> from fairseq_coherence import load
        >>> load("english").sort(["It was rusty.", "Ann found a key."])
        ['Ann found a key.', 'It was rusty.']
        """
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

        It gives what `score` gives, but never raises for a completion: one that is too long gets -8.
        It can be pickled.

        >>> from fairseq_coherence import load
        >>> load("english").as_reward()(prompts=["Tell me a story."], completions=[""])
        [-8.0]
        """
        return _Reward(self)

    def as_guide(self, tokenizer: Any, candidates: int = 4, **options: Any) -> Callable[..., Any]:
        """Guided decoding, for `model.generate(..., custom_generate=teacher.as_guide(tokenizer))`.

        Args:
            tokenizer: the model's
            candidates: for each sentence
            options: `weight`, `end_bias` and `margin`, as the flags of --guide, and `sources`
        """
        from fairseq_coherence.guiding.transformers_guide import TransformersGuide

        return TransformersGuide(self, tokenizer, candidates, **options)

    def split(self, text: Text) -> list[str]:
        """The sentences that the teacher will judge. A list of sentences is taken as it is.

        >>> from fairseq_coherence import load
        >>> load("english").split("Dr. Lee came at 9.30. She left at noon.")
        ['Dr. Lee came at 9.30.', 'She left at noon.']
        """
        if isinstance(text, str) or is_chat(text):
            found = self._split(content_of(text, "assistant"))
            sentences = list(filter(_has_words, found))
        elif isinstance(text, Sequence) and all(isinstance(sentence, str) for sentence in text):
            sentences = list(map(str, text))
        else:
            raise UserError(f"a text is a string, a list of sentences or of chat messages, not {text!r:.60}")
        if len(sentences) > MAX_SCORED:
            raise PastLimit(f"a text has {len(sentences):,} sentences: the limit is {MAX_SCORED:,}")
        return sentences

    def _score_split(self, texts: list[list[str]], sources: list[str]) -> list[TextScore]:
        every_step, judged = [], []
        for row, (sentences, steps) in enumerate(zip(texts, self._steps(texts, sources), strict=True)):
            repeats = [is_repeat(sentence, sentences[:place]) for place, sentence in enumerate(sentences)]
            loops = list(map(is_loop, sentences))
            is_faulty = map(any, zip(repeats, loops, strict=True))
            floored = zip(steps, [*is_faulty, not sentences], strict=True)
            every_step.append([LOWEST if is_floored else max(step, LOWEST) for step, is_floored in floored])
            worded = sum(map(_has_words, sentences))  # a list may be padded with "" or "!"
            if worded >= 2 and 2 * sum(repeats) < worded and not any(loops):
                judged.append(row)
        found = self._text_scores(
            [texts[row] for row in judged],
            [sources[row] for row in judged],
            [every_step[row] for row in judged],
        )
        rewards = dict(zip(judged, found, strict=True))
        return [
            TextScore(rewards.get(row, LOWEST), list(zip(sentences, steps, strict=False)), steps[-1])
            for row, (sentences, steps) in enumerate(zip(texts, every_step, strict=True))
        ]

    def _sources(self, sources: Sources, count: int) -> list[str]:
        is_one = sources is None or isinstance(sources, str) or is_chat(sources)
        given: Any = [sources] * count if is_one else sources
        if len(given) != count:
            raise UserError(f"there are {count} texts, but {len(given)} sources")
        read = list(map(self._source, given))
        if self.expects_source and not all(read) and not self._has_missed_sources:
            self._has_missed_sources = True
            logger.warning(
                "this teacher was trained with sources, and judges better with them: "
                "give --src or --source-field, or `sources` in Python"
            )
        return read

    def _source(self, source: Text | None) -> str:
        return content_of(source, "user") if source and self.reads_source else ""


def _has_words(sentence: str) -> bool:
    return any(map(str.isalnum, sentence))


class _Reward:
    def __init__(self, teacher: NextStepTeacher) -> None:
        self.teacher = teacher
        self.__name__ = "next_step"  # TRL logs a reward under its name

    def __call__(self, prompts: Sequence[Text], completions: Sequence[Text], **kwargs: Any) -> list[float]:
        self.teacher.follow(trainers_device() or self.teacher.device)
        sources = self.teacher._sources(prompts, len(completions))
        answers = map(with_open_reasoning, prompts, (completion or "" for completion in completions))
        texts = list(map(self._readable, answers))
        return [score.reward for score in self.teacher._score_split(texts, sources)]

    def _readable(self, completion: Text | None) -> list[str]:
        """Its sentences, or none if it is past a limit."""
        try:
            return self.teacher.split(completion or "")
        except PastLimit:
            return []
