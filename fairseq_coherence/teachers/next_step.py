"""What every next-step teacher does: it scores, sorts, guides and rewards, with no reference."""

import logging
import math
from abc import abstractmethod
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from fairseq_coherence.devices import trainers_device
from fairseq_coherence.errors import UserError
from fairseq_coherence.teachers.base import Teacher
from fairseq_coherence.teachers.columns import as_cell, as_column
from fairseq_coherence.teachers.limits import MAX_SCORED, MAX_SORTED
from fairseq_coherence.teachers.repeats import is_degenerate
from fairseq_coherence.teachers.scores import KINDS, PastLimit, TextScore, TextScores
from fairseq_coherence.text.asides import as_continuation, with_open_reasoning
from fairseq_coherence.text.chat import Text, content_of, has_roles, is_chat, prompt_and_answer
from fairseq_coherence.text.language import other_language
from fairseq_coherence.text.markup import plain_text
from fairseq_coherence.text.sentences import has_words

logger = logging.getLogger(__name__)

Sources = Text | Iterable[Text | None] | None


class NextStepTeacher(Teacher):
    """A text is a string, raw or tokenised, a list of sentences, or a list of chat messages."""

    order = "next_step"

    reads_source: bool
    kinds: tuple[str, ...] = KINDS  # of the findings that it can give
    is_slow = False  # whether a search should ask it about hundreds of sentences, and not thousands
    _has_missed_sources = False

    @property
    def language(self) -> str:
        """Its ISO 639 code."""
        return "en"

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
    def _judge(self, texts: list[list[str]], sources: list[str]) -> list[TextScore]: ...

    @abstractmethod
    def _next_log_probs(
        self, sources: list[str], prefixes: Sequence[Sequence[str]], candidates: Sequence[str | None]
    ) -> list[float]:
        """For each row, the log-probability that the text goes on with the candidate, or ends."""

    @abstractmethod
    def _best_order(self, sentences: list[str], source: str) -> list[int]:
        """The places of two or more sentences, in their best order."""

    def _knows(self, language: str, text: str) -> bool:
        """Whether it can judge a text that is in another language than its own."""
        return False

    def is_stuck(self, sentence: str, prefix: Sequence[str]) -> bool:
        """Whether its wording alone shows that a generator goes round in circles."""
        return is_degenerate(sentence, prefix)

    def score(self, texts: Iterable[Text | None], sources: Sources = None) -> list[float]:
        """One score for each text, from -8 to 0. Higher is more coherent.

        An empty text scores -8. One in a language that the teacher does not know gets NaN.

        Args:
            texts: a list, or a column of pandas or datasets
            sources: what the texts answer or continue: one for each, or one for all

        >>> from fairseq_coherence import load
        >>> texts = ["Ann found a key. It was rusty.", "It was rusty. Ann found a key."]
        >>> good, bad = load("english").score(texts)
        >>> good > bad
        True
        """
        return [score.reward for score in self.score_sentences(texts, sources)]

    def score_sentences(self, texts: Iterable[Text | None], sources: Sources = None) -> list[TextScore]:
        """As `score`, with the findings, each sentence's score and the end's.

        >>> from fairseq_coherence import load
        >>> (score,) = load("english").score_sentences(["Ann found a key. It was rusty. Ann found a key."])
        >>> [(finding.sentence, finding.reason) for finding in score.findings]
        [(2, 'repeats sentence 1')]
        """
        column = as_column(texts, "texts")
        prompts = _prompts(sources, column)
        answers = map(with_open_reasoning, prompts, column)
        return TextScores(self._score_split(list(map(self.split, answers)), self._sources(prompts)))

    def next_log_probs(
        self,
        sources: Sequence[str | None],
        prefixes: Sequence[Sequence[str]],
        candidates: Sequence[str | None],
    ) -> list[float]:
        """For each row, the log-probability that the candidate follows the prefix. `None` is the end."""
        if not candidates:
            return []
        with self._inference():
            return self._next_log_probs(list(map(self._source, sources)), prefixes, candidates)

    def sort(self, sentences: Iterable[str], source: Text | None = None) -> list[str]:
        """The same strings, in the best order. The order in which they come has no effect.

        Args:
            sentences: at most 100
            source: what the text answers or continues

        >>> from fairseq_coherence import load
        >>> load("english").sort(["It was rusty.", "Ann found a key."])
        ['Ann found a key.', 'It was rusty.']
        """
        is_list = isinstance(sentences, Iterable) and not isinstance(sentences, str)
        given = list(sentences) if is_list else []
        if not is_list or not all(isinstance(sentence, str) for sentence in given):
            raise UserError("sort takes a list of sentences, each a string")
        if len(given) > MAX_SORTED:
            raise UserError(f"cannot sort {len(given):,} sentences: the limit is {MAX_SORTED}")
        given.sort()  # so that not even a tie depends on the order in which they came
        if len(given) < 2:
            return given
        with self._inference():
            return [given[place] for place in self._best_order(given, self._source(as_cell(source)))]

    def as_reward(self) -> Callable[..., list[float]]:
        """`f(prompts, completions, **kwargs)`, as TRL's trainers call a reward. The prompt is the source.

        It gives what `score` gives, but never raises for a completion: one that is too long, or in another
        language, gets -8. It can be pickled.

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
            sentences = list(filter(has_words, found))
        elif isinstance(text, Sequence) and all(isinstance(sentence, str) for sentence in text):
            sentences = list(map(str, text))
        else:
            raise UserError(f"a text is a string, a list of sentences or of chat messages, not {text!r:.60}")
        if len(sentences) > MAX_SCORED:
            raise PastLimit(f"a text has {len(sentences):,} sentences: the limit is {MAX_SCORED:,}")
        return sentences

    def _score_split(self, texts: list[list[str]], sources: list[str]) -> list[TextScore]:
        if not texts:
            return []
        refusals = list(map(self._refusal, texts))
        rows = [row for row, refusal in enumerate(refusals) if not refusal]
        with self._inference():
            judged = iter(self._judge([texts[row] for row in rows], [sources[row] for row in rows]))
        return [
            TextScore(math.nan, [], not_judged=refusal) if refusal else next(judged) for refusal in refusals
        ]

    def _refusal(self, sentences: list[str]) -> str | None:
        text = " ".join(map(plain_text, sentences))
        language = other_language(text, self.language)
        if language is None or self._knows(language, text):
            return None
        return "not English" if self.language == "en" else f"not in the teacher's language ({self.language})"

    def _sources(self, prompts: Sequence[Text]) -> list[str]:
        read = list(map(self._source, prompts))
        if self.expects_source and not all(read) and not self._has_missed_sources:
            self._has_missed_sources = True
            logger.warning(
                "this teacher was trained with sources, and judges better with them: "
                "give --src or --source-field, or `sources` in Python"
            )
        return read

    def _source(self, source: Text | None) -> str:
        return content_of(source, "user") if source and self.reads_source else ""


def _prompts(sources: Sources, texts: Sequence[Text]) -> list[Text]:
    """One for each text."""
    is_one = sources is None or isinstance(sources, str) or is_chat(sources)
    given = as_column([sources] * len(texts) if is_one else sources, "sources")
    if len(given) != len(texts):
        raise UserError(f"there are {len(texts)} texts, but {len(given)} sources")
    return [source or _own_prompt(text) for source, text in zip(given, texts, strict=True)]


def _own_prompt(text: Text) -> Text:
    """The turns before the answer, of a text that is a whole conversation."""
    return prompt_and_answer(text)[0] if has_roles(text) else ""  # type: ignore[arg-type]


class _Reward:
    def __init__(self, teacher: NextStepTeacher) -> None:
        self.teacher = teacher
        self.__name__ = "next_step"  # TRL logs a reward under its name

    def __call__(self, prompts: Sequence[Text], completions: Sequence[Text], **kwargs: Any) -> list[float]:
        self.teacher.follow(trainers_device() or self.teacher.device)
        column = as_column(completions, "completions")
        given = _prompts(prompts, column)
        sources = self.teacher._sources(given)
        answers = map(as_continuation, given, column)
        texts = list(map(self._readable, answers))
        return [score.as_reward for score in self.teacher._score_split(texts, sources)]

    def _readable(self, completion: Text) -> list[str]:
        """Its sentences, or none if it is past a limit."""
        try:
            return self.teacher.split(completion)
        except PastLimit:
            return []
