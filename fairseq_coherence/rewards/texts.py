"""What a reward sees of one batch, and what it returns."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

from fairseq_coherence.text.sentences import split_sentences

Words = list[str]


@dataclass
class Texts:
    """`sources` and `references` have one entry for each input. `inputs` gives each hypothesis's."""

    sources: list[Words]
    references: list[Words]
    hypotheses: list[Words]
    inputs: list[int]
    delimiters: Sequence[str]

    @cached_property
    def sentences(self) -> list[list[Words]]:
        return [split_sentences(words, self.delimiters) for words in self.hypotheses]

    @cached_property
    def sentence_strings(self) -> list[list[str]]:
        return [list(map(" ".join, sentences)) for sentences in self.sentences]

    @cached_property
    def gold_counts(self) -> list[int]:
        """For each hypothesis, the number of sentences in its reference."""
        counts = [len(split_sentences(words, self.delimiters)) for words in self.references]
        return [counts[row] for row in self.inputs]

    @property
    def paired_references(self) -> list[Words]:
        return [self.references[row] for row in self.inputs]

    def strings(self) -> tuple[list[str], list[str], list[str]]:
        """The source, hypothesis and reference of each hypothesis."""
        sources, references = (
            [" ".join(words) for words in side] for side in (self.sources, self.references)
        )
        hypotheses = [" ".join(words) for words in self.hypotheses]
        return [sources[row] for row in self.inputs], hypotheses, [references[row] for row in self.inputs]


@dataclass
class Itemised:
    """A text's reward, and by how much each of its sentences lies above or below it.

    Attributes:
        findings: the kind of each of a teacher's
    """

    reward: float
    deviations: list[float]
    findings: Sequence[str] = ()


# For each hypothesis: one number, one for each of its sentences, or both.
Values = Sequence[float | list[float] | Itemised]
Term = Callable[[Texts], Values]
