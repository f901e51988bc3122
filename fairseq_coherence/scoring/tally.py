"""Add up a file's scores, and compare the systems that wrote its texts."""

import logging
import math
from collections import Counter, defaultdict
from collections.abc import Hashable
from dataclasses import asdict, dataclass, field

import numpy as np

from fairseq_coherence.corpora.documents import Document
from fairseq_coherence.errors import UserError, counted
from fairseq_coherence.files.skips import SkipLog
from fairseq_coherence.files.tables import column_key
from fairseq_coherence.metrics.statistics import Difference, difference, mean, resample
from fairseq_coherence.teachers.scores import TextScore
from fairseq_coherence.text.folding import composed

logger = logging.getLogger(__name__)

MAX_SYSTEMS = 200
RESAMPLES, SEED = 1000, 12345  # as in `evaluate`
FEW_PAIRS = 20  # under this, the bootstrap's intervals are too narrow


@dataclass
class Tally:
    """Sums over the texts that were judged. An empty text is, or a system would gain by not answering."""

    texts: int = 0
    total: float = 0.0
    words: int = 0
    sentences: int = 0
    findings: Counter[str] = field(default_factory=Counter)
    not_judged: Counter[str] = field(default_factory=Counter)

    @property
    def mean(self) -> float | None:
        return self.total / self.texts if self.texts else None

    def add(self, document: Document, score: TextScore) -> None:
        if score.not_judged:
            self.not_judged[score.not_judged] += 1
            return
        self.texts += 1
        self.total += score.reward
        self.words += len(document.running_text.split())
        self.sentences += len(score.sentences)
        self.findings.update(finding.kind for finding in score.findings)

    def scores(self, kinds: tuple[str, ...]) -> dict[str, float | None]:
        """The mean score, the mean length in words, and the findings of each kind in 100 sentences."""
        rates = {
            kind: 100 * self.findings[kind] / self.sentences if self.sentences else None for kind in kinds
        }
        return {
            "coherence": self.mean,
            "mean_length": self.words / self.texts if self.texts else None,
            **rates,
        }


@dataclass(frozen=True)
class ComparedSystem:
    """
    Attributes:
        differences: from the first system
        counts: its rows that were judged (`texts`), `not_judged`, or judged but `unpaired`, and the number
            of `pairs` behind its difference
    """

    name: str
    scores: dict[str, float | None]
    differences: dict[str, Difference]
    counts: dict[str, int]


@dataclass(frozen=True)
class Comparison:
    systems: list[ComparedSystem]
    signature: str
    counts: dict[str, int]

    def to_json(self) -> dict[str, object]:
        """In the shape of `evaluate --json`."""
        return {**asdict(self), "missing": {}}


class Summary:
    """All rows, and each system's.

    Args:
        system_field: the column that names each row's system
        pair_field: the column whose value the answers to one question share, in place of their source
    """

    def __init__(self, name: str, system_field: str | None = None, pair_field: str | None = None) -> None:
        self.name = name
        self.system_field = system_field
        self.pair_field = pair_field
        self.whole = Tally()
        self.systems: defaultdict[str, Tally] = defaultdict(Tally)
        self._rewards: defaultdict[str, dict[Hashable, list[float]]] = defaultdict(dict)  # by question
        self._empty = Tally()
        self._first_empty = ""
        self._left_out = SkipLog()

    def system_of(self, document: Document) -> str:
        """Empty if the row names none."""
        return _label(document.column(self.system_field)) if self.system_field else self.name

    def question_of(self, document: Document) -> Hashable | None:
        return (_label(document.column(self.pair_field)) or None) if self.pair_field else document.question

    def check_columns(self, first: Document) -> None:
        for flag, name in (("--system-field", self.system_field), ("--pair-field", self.pair_field)):
            if name and first.column(name) is None and column_key(name) not in map(column_key, first.row):
                found = ", ".join(map(repr, list(first.row)[:20]))
                raise UserError(f"{first.place} has no {flag} {name}. Its fields are {found}")

    def add(self, document: Document, score: TextScore) -> None:
        self.whole.add(document, score)
        if score.not_judged:
            self._left_out.add(f"not judged, {score.not_judged}", document.place)
        elif not score.sentences:
            self._empty.add(document, score)
            self._first_empty = self._first_empty or document.place
        if not (system := self.system_of(document)):
            self._left_out.add("of no system, with nothing in --system-field", document.place)
            return
        self.systems[system].add(document, score)
        if len(self.systems) > MAX_SYSTEMS:
            raise UserError(f"--system-field {self.system_field} has over {MAX_SYSTEMS} values: is it an id?")
        if self.system_field and not score.not_judged and (question := self.question_of(document)):
            self._rewards[system].setdefault(question, []).append(score.reward)

    def warn(self) -> None:
        """Of the rows that were left out, or are empty."""
        self._left_out.report()
        if empty := self._empty.texts:
            message = (
                f"{empty:,} of {self.whole.texts:,} texts have no sentence to judge, and count in the mean "
                f"as empty texts (first: {self._first_empty})"
            )
            if others := self.whole.texts - empty:
                message += (
                    f". The mean of the others is {(self.whole.total - self._empty.total) / others:+.3f}"
                )
            logger.warning(message)

    def compare(
        self,
        signature: str,
        kinds: tuple[str, ...],
        resamples: int = RESAMPLES,
        seed: int = SEED,
    ) -> Comparison:
        """Each system's scores, and its difference from the first over the questions that both answered."""
        names = list(self.systems)
        if not names:
            raise UserError(f"{self.name}: no row has anything in --system-field {self.system_field}")
        first = self._rewards[names[0]]
        compared = []
        for name, tally in self.systems.items():
            own = self._rewards[name]
            partners = [self._rewards[other] for other in names[1:]] if name == names[0] else [first]
            shared = [question for question in own if any(question in partner for partner in partners)]
            unpaired = tally.texts - sum(len(own[question]) for question in shared) if partners else 0
            counts = {"texts": tally.texts, "not_judged": tally.not_judged.total(), "unpaired": unpaired}
            differences = {}
            if name != names[0]:
                gains = [float(np.mean(own[question]) - np.mean(first[question])) for question in shared]
                counts["pairs"] = len(gains)
                _warn_of_few_pairs(name, names[0], len(gains))
                if found := _paired_difference(gains, resamples, seed):
                    differences["coherence"] = found
            compared.append(ComparedSystem(name, tally.scores(kinds), differences, counts))
        if len(names) > 1 and resamples:
            signature += f"|bootstrap:{resamples}|seed:{seed}"
        totals = {key: sum(system.counts[key] for system in compared) for key in compared[0].counts}
        return Comparison(compared, signature, totals)


def _label(value: object) -> str:
    is_missing = value is None or (isinstance(value, float) and math.isnan(value))
    return "" if is_missing else composed(str(value).strip())


def _paired_difference(gains: list[float], resamples: int, seed: int) -> Difference | None:
    if len(gains) < 2 or not resamples:
        return None
    statistic = mean(gains)
    return difference(statistic.value, resample(statistic, resamples, seed))


def _warn_of_few_pairs(name: str, first: str, pairs: int) -> None:
    if not pairs:
        logger.warning(
            f"{name} and {first} answer no source in common, so they are not compared: "
            "name the prompts with --source-field, or their ids with --pair-field"
        )
    elif pairs < FEW_PAIRS:
        logger.warning(
            f"{name} and {first} share only {counted(pairs, 'source')}: too few to trust an interval"
        )
