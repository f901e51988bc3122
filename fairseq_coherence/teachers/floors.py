"""The faults that a small teacher finds by rule, since its network sees too few of them to learn."""

from abc import abstractmethod
from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

from fairseq_coherence.teachers.next_step import NextStepTeacher
from fairseq_coherence.teachers.repeats import is_loop, repeated_place
from fairseq_coherence.teachers.scores import LOWEST, Finding, TextScore
from fairseq_coherence.text.sentences import has_words

USUAL = 0.1  # what this share of a corpus's texts does is a habit of their kind, and no fault


class Floors(NamedTuple):
    """Which texts get the lowest score: those that the teacher's own corpus all but lacks."""

    one_sentence: bool = True
    repeats: bool = True

    @classmethod
    def of_corpus(cls, texts: Sequence[Sequence[str]]) -> "Floors":
        single = sum(len(text) == 1 for text in texts)
        repeating = sum(any(finding.kind == "repeat" for finding in cls().findings(text)) for text in texts)
        return cls(single < USUAL * len(texts), repeating < USUAL * len(texts))

    def finding(self, sentence: str, prefix: Sequence[str]) -> Finding | None:
        if is_loop(sentence):
            return Finding("garbled", len(prefix), 1.0)
        earlier = repeated_place(sentence, prefix) if self.repeats else None
        return None if earlier is None else Finding("repeat", len(prefix), 1.0, earlier)

    def findings(self, sentences: Sequence[str]) -> list[Finding]:
        found = (self.finding(sentence, sentences[:place]) for place, sentence in enumerate(sentences))
        return [finding for finding in found if finding]

    def is_hollow(self, sentences: Sequence[str], findings: Sequence[Finding]) -> bool:
        """Whether the whole text gets the lowest score: it is too short, half repeats, or has a loop."""
        worded = sum(map(has_words, sentences))  # a list may be padded with "" or "!"
        # A corpus may allow a repeat, but not a text that is half repeats.
        kinds = [finding.kind for finding in (findings if self.repeats else Floors().findings(sentences))]
        fewest = 2 if self.one_sentence else 1
        return worded < fewest or 2 * kinds.count("repeat") >= worded or "garbled" in kinds


class FlooredTeacher(NextStepTeacher):
    """A teacher whose network gives each step one log-probability, which the floors may overrule."""

    floors = Floors()
    kinds = ("repeat", "garbled")

    @abstractmethod
    def _steps(self, texts: list[list[str]], sources: list[str]) -> list[list[float]]:
        """For each text, the log-probability of each sentence and then of the end."""

    @abstractmethod
    def _next_steps(
        self, sources: list[str], prefixes: Sequence[Sequence[str]], candidates: Sequence[str | None]
    ) -> list[float]:
        """For each row, the log-probability that the text goes on with the candidate, or ends."""

    def _text_scores(
        self, texts: list[list[str]], sources: list[str], steps: list[list[float]]
    ) -> list[float]:
        """One for each text that is not hollow. Its `steps` are the sentences' and then the end's."""
        return list(map(fmean, steps))

    def is_stuck(self, sentence: str, prefix: Sequence[str]) -> bool:
        return self.floors.finding(sentence, prefix) is not None

    def _judge(self, texts: list[list[str]], sources: list[str]) -> list[TextScore]:
        findings = list(map(self.floors.findings, texts))
        every_step = []
        for sentences, steps, found in zip(texts, self._steps(texts, sources), findings, strict=True):
            floored = {finding.sentence for finding in found} if sentences else {0}
            every_step.append(
                [LOWEST if at in floored else max(step, LOWEST) for at, step in enumerate(steps)]
            )
        rows = [row for row, text in enumerate(texts) if not self.floors.is_hollow(text, findings[row])]
        scores = self._text_scores(
            [texts[row] for row in rows], [sources[row] for row in rows], [every_step[row] for row in rows]
        )
        rewards = dict(zip(rows, scores, strict=True))
        return [
            TextScore(rewards.get(row, LOWEST), list(zip(sentences, steps, strict=False)), steps[-1], found)
            for row, (sentences, steps, found) in enumerate(zip(texts, every_step, findings, strict=True))
        ]

    def _next_log_probs(
        self, sources: list[str], prefixes: Sequence[Sequence[str]], candidates: Sequence[str | None]
    ) -> list[float]:
        steps = self._next_steps(sources, prefixes, candidates)
        return [
            min(step, LOWEST) if candidate and self.floors.finding(candidate, prefix) else step
            for step, prefix, candidate in zip(steps, prefixes, candidates, strict=True)
        ]
