"""What every teacher says of a text."""

import html
import math
from dataclasses import dataclass, field

from fairseq_coherence.errors import UserError

LOWEST = -8.0  # of a next-step teacher's step, so that a single odd sentence cannot outweigh the rest

# Each kind of finding, as it is named to a reader.
REASONS = {
    "out_of_order": "out of order",
    "off_topic": "off the topic",
    "repeat": "repeats",
    "contradiction": "contradicts",
    "empty": "says nothing",
    "garbled": "garbled",
}
KINDS = tuple(REASONS)


class PastLimit(UserError):
    """A text is too long for a teacher. As a completion in training, it gets the lowest score."""


@dataclass(frozen=True)
class Finding:
    """A fault of one sentence.

    Attributes:
        kind: one of KINDS
        sentence: its place in the text, from 0
        earlier: the place of the sentence that it repeats or contradicts. None if that is in the source.
    """

    kind: str
    sentence: int
    probability: float
    earlier: int | None = None

    @property
    def reason(self) -> str:
        """Such as "contradicts sentence 2". Readers count from 1."""
        reason = REASONS[self.kind]
        if self.kind not in ("repeat", "contradiction"):
            return reason
        return f"{reason} the source" if self.earlier is None else f"{reason} sentence {self.earlier + 1}"


@dataclass
class TextScore:
    """A text's score, with each sentence's.

    Attributes:
        reward: NaN if the text was not judged
        end: a next-step teacher's log-probability that the text ends where it does
        not_judged: why there is no score, such as "not English"
    """

    reward: float
    sentences: list[tuple[str, float]]
    end: float | None = None
    findings: list[Finding] = field(default_factory=list)
    not_judged: str | None = None

    @property
    def as_reward(self) -> float:
        """In training, a text that was not judged gets the lowest score."""
        return LOWEST if math.isnan(self.reward) else self.reward

    def _repr_html_(self) -> str:
        """What a notebook shows: each sentence with its score and its finding."""
        if self.not_judged:
            return f"<p>Not judged: {html.escape(self.not_judged)}</p>"
        reasons = {finding.sentence: finding.reason for finding in self.findings}
        cell = "<td style='text-align:left'>"
        rows = [
            f"<tr><td>{place + 1}</td><td>{score:.2f}</td>{cell}{html.escape(sentence)}</td>"
            f"{cell}<b>{reasons.get(place, '')}</b></td></tr>"
            for place, (sentence, score) in enumerate(self.sentences)
        ]
        # The classes keep Jupyter from reading the text between two dollar signs as a formula.
        return (
            f"<table class='tex2jax_ignore mathjax_ignore'><caption>Score {self.reward:.2f}</caption>"
            f"{''.join(rows)}</table>"
        )


class TextScores(list[TextScore]):
    """A list that a notebook shows by its first texts."""

    SHOWN = 20

    def _repr_html_(self) -> str:
        more = f"<p>And {len(self) - self.SHOWN:,} more.</p>" if len(self) > self.SHOWN else ""
        return "".join(score._repr_html_() for score in self[: self.SHOWN]) + more
