"""What every teacher says of a text."""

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
        earlier: the place of the sentence that it repeats or contradicts
    """

    kind: str
    sentence: int
    probability: float
    earlier: int | None = None

    @property
    def reason(self) -> str:
        """Such as "contradicts sentence 2". Readers count from 1."""
        reason = REASONS[self.kind]
        return reason if self.earlier is None else f"{reason} sentence {self.earlier + 1}"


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
