"""Guided decoding: a generator writes candidates for each next sentence, and a teacher helps to choose.

A decoder's cache cannot be rewound, so all rows advance one token a step. As soon as a candidate ends, the
next sentence's candidates start from it. They are dropped if it loses, to an earlier or a longer rival.
The result is that of choosing one sentence at a time.

The teacher can only lower a score. So it is never asked about a candidate that has already lost or has no
rival, and by default it is asked about the most promising one first.
"""

import math
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

import torch

from fairseq_coherence.errors import UserError
from fairseq_coherence.guiding.sentence_ends import SentenceEnds

# The best on the validation recipes.
CANDIDATES = 4
WEIGHT = 1.0
MARGIN = 0.5

MOST_CANDIDATES = 256
REPEAT_PENALTY = 100.0  # a candidate with no word pays it twice
WORDLESS_TOKENS = 2  # so many may open a sentence or close a text, as a paragraph's line breaks do
COPIED_TOKENS = 3  # a rival may take so many in a row from the text so far


class StepScorer(Protocol):
    def __call__(
        self, sources: list[str | None], prefixes: list[list[str]], candidates: list[str | None]
    ) -> list[float]:
        """The log-probability that each candidate follows its prefix of sentences. None is the end."""


class GuidingTeacher(Protocol):
    """What guiding asks of a next-step teacher."""

    reads_source: bool

    @property
    def end_bias(self) -> float | None: ...

    def next_log_probs(
        self,
        sources: Sequence[str | None],
        prefixes: Sequence[Sequence[str]],
        candidates: Sequence[str | None],
    ) -> list[float]: ...

    def split(self, text: str) -> list[str]: ...

    def follow(self, device: torch.device) -> None: ...


class GuideOptions(NamedTuple):
    """The user's settings, where None stands for the default. `Guide` explains them."""

    candidates: int | None = None
    weight: float | None = None
    end_bias: float | None = None
    margin: float | None = None

    def check(self, has_teacher: bool, spelled: Callable[[str], str] = str) -> None:
        """Refuse a value that is out of range. `spelled` gives an option's name as the user typed it."""
        limits = {
            "candidates": (1, MOST_CANDIDATES),
            "weight": (0 if has_teacher else 1e-6, math.inf),
            "end_bias": (-1000, 1000),
            "margin": (0, 1000),
        }
        for name, (low, high) in limits.items():
            value = getattr(self, name)
            if value is not None and not (low <= value <= high and math.isfinite(value)):
                bounds = f"at least {low:g}" if high == math.inf else f"from {low:g} to {high:g}"
                raise UserError(f"{spelled(name)} must be {bounds}, not {value}")

    def completed(self, teacher: GuidingTeacher | None, is_sampling: bool) -> "GuideOptions":
        """With the defaults filled in. `end_bias` stays None if the teacher leaves endings to the model."""
        defaults = GuideOptions(
            CANDIDATES,
            WEIGHT,
            teacher.end_bias if teacher else 0.0,
            MARGIN if teacher and not is_sampling else 0.0,  # among samples, none is the greedy one
        )
        given = {name: value for name, value in self._asdict().items() if value is not None}
        return defaults._replace(**given)


@dataclass
class Guide:
    """A candidate's score is the teacher's log-probability plus `weight` times the generator's mean one.

    Attributes:
        judge: None for the generator to choose alone
        end_bias: added to the score of ending the text. With None, the generator alone decides when to end.
        margin: by which a candidate must beat the first one, the generator's own choice
        ends: the tokens that end a text
        continues_source: whether a text goes on from its source, and so must not repeat it
        steps_between_judging: changes no text. With a small generator, a call to the teacher costs more than
            one more step of the candidates that it will reject.
        judges_rivals_together: changes no text. It makes fewer calls to the teacher, about more candidates.
    """

    judge: StepScorer | None
    candidates: int
    weight: float
    end_bias: float | None
    margin: float
    ends: Collection[int]
    sentence_ends: SentenceEnds
    continues_source: bool = False
    steps_between_judging: int = 2
    judges_rivals_together: bool = False


class Context(NamedTuple):
    """What is known of a text before its first token. `tokens` are its prompt's."""

    source: str | None
    sentences: Sequence[str] = ()
    tokens: Sequence[int] = ()


class Decoded(NamedTuple):
    tokens: list[int]
    log_probs: list[float]  # the generator's, one for each token


class Proposal(NamedTuple):
    """The next token of one row."""

    token: int
    log_prob: float
    stops: bool  # whether a limit cuts the text after this token
    end: int  # the token that would end the text instead
    end_log_prob: float  # minus infinity where the text may not end
    prefers_end: bool  # whether the generator, left alone, would end here


@dataclass(eq=False, slots=True)
class _Choice:
    """The choice of one sentence of one text."""

    input: int
    source: str | None
    sentences: list[str]  # those before it
    tokens: list[int]  # theirs, after the prompt's
    contenders: list["Candidate"] = field(default_factory=list)  # finished, and not yet beaten
    last_resort: "Candidate | None" = None  # the end, for when the generator only repeats itself
    is_open: bool = True  # to further candidates
    is_first: bool = False  # so that ending here would leave the text with no word


@dataclass(eq=False, slots=True)
class Candidate:
    """One sentence, or the end of the text. Candidates that have written the same tokens share a decoder row.

    Attributes:
        rank: its number within its choice
        has_word: whether any of its tokens is one
        score: once it is finished. Until it is judged, this is the most that it can get.
        following: the choice of the sentence after it, unless the text ends
    """

    choice: _Choice
    rank: int
    decoder_row: int
    tokens: list[int] = field(default_factory=list)
    log_probs: list[float] = field(default_factory=list)
    has_word: bool = False
    sentence: str | None = None
    score: float = 0.0
    is_judged: bool = False
    following: _Choice | None = None

    @property
    def needs_word(self) -> bool:
        """The first candidate is the generator's own, but no rival may follow it into a run of blanks."""
        return self.rank > 0 and not self.has_word and len(self.tokens) >= WORDLESS_TOKENS

    def copying(self) -> list[int]:
        """The tokens with which a rival would go on copying. Left alone, a model finishes every copy."""
        if self.rank == 0 or len(self.tokens) < COPIED_TOKENS:
            return []
        so_far, last = self.choice.tokens + self.tokens, self.tokens[-COPIED_TOKENS:]
        places = range(COPIED_TOKENS, len(so_far))
        return [so_far[at] for at in places if so_far[at - COPIED_TOKENS : at] == last]


class GuidedSearch:
    """While there are `rows`: `close_sentences` if any are `undecided`, then `advance`. Then take `texts`.

    Attributes:
        rows: the candidates that are being written. At first, decoder row n holds input n.
        undecided: those whose sentence is over or not, depending on what comes next
    """

    def __init__(self, guide: Guide, starts: Sequence[Context]) -> None:
        self.guide = guide
        self.roots = [
            _Choice(row, start.source, list(start.sentences), list(start.tokens), is_first=True)
            for row, start in enumerate(starts)
        ]
        self.rows = [row for root in self.roots for row in self._new_candidates(root, root.input)]
        self.undecided: list[Candidate] = []
        self._changed: dict[_Choice, None] = {}  # an ordered set
        self._steps = 0

    def close_sentences(self, likeliest: Sequence[int]) -> None:
        """Finish each of `undecided` that is a whole sentence before its `likeliest` next token."""
        guide = self.guide
        closed = [
            row
            for row, token in zip(self.undecided, likeliest, strict=True)
            if guide.sentence_ends.is_over(row.tokens, None if token in guide.ends else token)
        ]
        started = [new for row in closed for new in self._finish(row, ends_text=False)]
        self.rows = [row for row in self.rows + started if row.choice.is_open and row not in closed]
        self.undecided = []

    def advance(self, proposals: Iterable[Proposal]) -> list[tuple[int, int]]:
        """Extend each of `rows` by its `Proposal`. Returns each new decoder row's old row and new token."""
        ends, sentence_ends = self.guide.ends, self.guide.sentence_ends
        going, undecided = [], []
        for row, proposal in zip(self.rows, proposals, strict=True):
            token = proposal.token
            if not row.tokens:
                if row.rank == 0:
                    self._offer_end(
                        row, token in ends, proposal.end, proposal.end_log_prob, proposal.prefers_end
                    )
                if token in ends or not row.choice.is_open:
                    continue
            row.tokens.append(token)
            row.log_probs.append(proposal.log_prob)
            row.has_word = row.has_word or (token not in ends and sentence_ends.is_word(token))
            if proposal.stops or token in ends:
                self._finish(row, ends_text=True)
            elif not sentence_ends.may_end(token):
                going.append((row, token))
            elif sentence_ends.looks_ahead:
                going.append((row, token))
                undecided.append(row)
            else:
                going += [(new, token) for new in self._finish(row, ends_text=False)]

        self._steps += 1
        if self._steps % self.guide.steps_between_judging == 0:
            self._changed = dict.fromkeys(filter(_keeps_rows_in_vain, self._changed))
            self._judge(self._changed)

        self.rows = []
        self.undecided = [row for row in undecided if row.choice.is_open]
        decoder_rows: dict[tuple[int, int], int] = {}
        for row, token in going:
            if row.choice.is_open:
                row.decoder_row = decoder_rows.setdefault((row.decoder_row, token), len(decoder_rows))
                self.rows.append(row)
        return list(decoder_rows)

    def texts(self) -> list[Decoded]:
        """The chosen text of each input. It closes with an end token, unless a limit stopped it."""
        texts = [Decoded([], []) for _ in self.roots]
        choices = self.roots
        while choices:
            self._judge(choice for choice in choices if len(choice.contenders) > 1)
            remaining = []
            for first in choices:
                choice: _Choice | None = first
                while choice and len(choice.contenders) == 1:
                    (chosen,) = choice.contenders
                    texts[choice.input].tokens.extend(chosen.tokens)
                    texts[choice.input].log_probs.extend(chosen.log_probs)
                    choice = chosen.following
                if choice:
                    assert choice.contenders, "the search has rows left"
                    remaining.append(choice)
            choices = remaining
        return texts

    def _new_candidates(self, choice: _Choice, decoder_row: int) -> list[Candidate]:
        return [Candidate(choice, rank, decoder_row) for rank in range(self.guide.candidates)]

    def _offer_end(
        self, row: Candidate, must_end: bool, end: int, log_prob: float, is_preferred: bool
    ) -> None:
        """Ending the text needs no decoder row, so it is a candidate for every sentence."""
        if log_prob == -math.inf and not must_end:
            return
        choice = row.choice
        ending = Candidate(choice, 0, row.decoder_row, [end], [log_prob])
        if must_end or (is_preferred and self.guide.end_bias is None):
            choice.contenders = [ending]
            choice.is_open = False
        elif self.guide.end_bias is not None:
            self._finish(ending, ends_text=True)
        elif not choice.is_first:
            ending.score = -REPEAT_PENALTY / 2
            ending.is_judged = True
            choice.last_resort = ending

    def _finish(self, candidate: Candidate, ends_text: bool) -> list[Candidate]:
        """Enter a candidate in its choice. Returns the candidates that start after it."""
        guide, choice = self.guide, candidate.choice
        if not choice.is_open or any(other.tokens == candidate.tokens for other in choice.contenders):
            return []  # the first to write a sentence has the lowest rank, and so the best score
        words = [token for token in candidate.tokens if token not in guide.ends]
        candidate.sentence = guide.sentence_ends.sentence(words) or None
        candidate.score = self._generators_score(candidate, ends_text)
        candidate.is_judged = guide.judge is None
        only_ends = candidate.tokens[-1] in guide.ends and len(words) <= WORDLESS_TOKENS
        is_blank = not candidate.has_word and (not only_ends or (choice.is_first and bool(words)))
        if is_blank or self._is_repeat(candidate):
            candidate.score -= REPEAT_PENALTY * (2 if is_blank else 1)
            if choice.last_resort:
                choice.contenders.append(choice.last_resort)
                choice.last_resort = None
        choice.contenders.append(candidate)
        _drop_the_beaten(choice)
        self._changed[choice] = None
        if ends_text or candidate not in choice.contenders:
            return []
        sentences = [*choice.sentences, candidate.sentence or ""]
        candidate.following = _Choice(
            choice.input, choice.source, sentences, choice.tokens + candidate.tokens
        )
        return self._new_candidates(candidate.following, candidate.decoder_row)

    def _generators_score(self, candidate: Candidate, ends_text: bool) -> float:
        guide = self.guide
        score = 0.0
        if guide.weight:
            score += guide.weight * sum(candidate.log_probs) / len(candidate.log_probs)
        if ends_text:
            score += guide.end_bias or 0.0
        if candidate.rank > 0:
            score -= guide.margin
        return score

    def _is_repeat(self, candidate: Candidate) -> bool:
        sentence, choice = candidate.sentence, candidate.choice
        if sentence is None:
            return False
        is_in_source = self.guide.continues_source and f" {sentence} " in f" {choice.source or ''} "
        return is_in_source or sentence in choice.sentences

    def _judge(self, choices: Iterable[_Choice]) -> None:
        """Ask about the most promising candidate of each choice, or about all, in one call."""
        asked = []
        for choice in choices:
            unjudged = [each for each in choice.contenders if not each.is_judged]
            asked += unjudged if self.guide.judges_rivals_together else [max(unjudged, key=_standing)]
        if not asked:
            return
        assert self.guide.judge, "with no judge, a choice has one contender"
        log_probs = self.guide.judge(
            [each.choice.source for each in asked],
            [each.choice.sentences for each in asked],
            [each.sentence for each in asked],
        )
        for candidate, log_prob in zip(asked, log_probs, strict=True):
            candidate.score += log_prob
            candidate.is_judged = True
            _drop_the_beaten(candidate.choice)


def _standing(candidate: Candidate) -> tuple[float, int]:
    return candidate.score, -candidate.rank


def _keeps_rows_in_vain(choice: _Choice) -> bool:
    """Whether the decoder writes on from a candidate that may yet lose to a finished rival."""
    return len(choice.contenders) > 1 and any(each.following for each in choice.contenders)


def _drop_the_beaten(choice: _Choice) -> None:
    """Keep the best judged candidate and those that might beat it, and stop all that follows from others."""
    judged = [each for each in choice.contenders if each.is_judged]
    if not judged:
        return
    best = max(judged, key=_standing)
    kept = [each for each in choice.contenders if each is best or _standing(each) > _standing(best)]
    beaten = [each for each in choice.contenders if each not in kept]
    choice.contenders = kept
    while beaten:
        if following := beaten.pop().following:
            beaten += following.contenders
            following.contenders = []
            following.is_open = False
