"""What a self-critical run shows of itself: statistics, dumped samples and warnings of collapse."""

import json
import logging
from collections import Counter, deque
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from statistics import fmean

from fairseq_coherence.errors import UserError
from fairseq_coherence.rewards.formula import Rewards
from fairseq_coherence.rewards.texts import Texts, Words
from fairseq_coherence.teachers.scores import KINDS

logger = logging.getLogger(__name__)

WATCHED_BATCHES = 10
WATCHED_TEXTS = 32


def sums(kind: str, rows: range, texts: Texts, rewards: Rewards) -> dict[str, float]:
    """Totals over `rows`, to be divided by `{kind}_texts` once all workers' have been added up."""
    totals: dict[str, float] = {
        "texts": len(rows),
        "reward": sum(rewards.totals[row] for row in rows),
        "length": sum(len(texts.hypotheses[row]) for row in rows),
        "sentences": sum(max(len(texts.sentences[row]), 1) for row in rows),
        "repeats": sum(
            len(texts.sentences[row]) - len(set(map(tuple, texts.sentences[row]))) for row in rows
        ),
    }
    totals |= {f"term_{name}": sum(values[row] for row in rows) for name, values in rewards.terms.items()}
    if "next_step" in rewards.terms:
        found = Counter(fault for row in rows for fault in _findings(row, texts, rewards))
        totals |= {f"found_{fault}": found[fault] for fault in KINDS}
    return {f"{kind}_{name}": total for name, total in totals.items()}


def _findings(row: int, texts: Texts, rewards: Rewards) -> list[str]:
    """A text with no sentence counts as one empty sentence."""
    return rewards.findings(row) if texts.sentences[row] else ["empty"]


def joint_reward(
    bleu4: float, sentence_rewards: Sequence[float], sentences: Sequence[Sequence[str]]
) -> float:
    """Eq. 17: BLEU-4 times the mean over words of their sentences' relative order rewards."""
    earned = sum(reward * len(words) for reward, words in zip(sentence_rewards, sentences, strict=True))
    return bleu4 * earned / max(1, sum(map(len, sentences)))


def unshared_pairs(texts: Sequence[Words]) -> float:
    """The share of a text's word pairs that no other text has. One that a text repeats counts once."""
    holders = Counter(pair for words in texts for pair in set(pairwise(words)))
    return sum(count == 1 for count in holders.values()) / max(1, holders.total())


class CollapseWatch:
    """Warns when texts shrink, as in the paper's Figure 4, or grow alike, or come to say nothing.

    Texts that were so from the start have not collapsed, so each measure is held to its own best so far.

    Args:
        advice: the flags of this run that would help
    """

    def __init__(self, advice: str) -> None:
        self.advice = advice
        self.lengths: deque[tuple[float, float | None]] = deque(maxlen=WATCHED_BATCHES)
        self.texts: deque[tuple[Words, float]] = deque(maxlen=WATCHED_TEXTS)
        self.best: dict[str, float] = {}
        self.faults: set[str] = set()

    def observe_lengths(self, written: float, expected: float | None, warn: bool = True) -> None:
        """Take one batch's mean lengths: the texts', and the references' if there are any.

        Before the first update, pass `warn=False`.
        """
        self.lengths.append((written, expected))
        written = fmean(ours for ours, _ in self.lengths)
        if expected is not None:
            expected = fmean(theirs or 0.0 for _, theirs in self.lengths)
            ratio = written / max(expected, 1)
            is_short = self._has_fallen("length", ratio, 0.8) and ratio < 0.5 and warn
            self._report("length", is_short, f"{written:.1f} words against the references' {expected:.1f}")
        elif len(self.lengths) == WATCHED_BATCHES:
            is_short = self._has_fallen("length", written, 0.5) and warn
            self._report("length", is_short, f"{written:.1f} words, down from {self.best['length']:.1f}")

    def observe_texts(self, rows: range, texts: Texts, rewards: Rewards) -> None:
        """Take one text of each input."""
        for row in rows:
            sentences = len(texts.sentences[row])
            saying = 1 - rewards.findings(row).count("empty") / sentences if sentences else 0.0
            self.texts.append((texts.hypotheses[row], saying))
        if len(self.texts) < WATCHED_TEXTS:
            return
        own = unshared_pairs([words for words, _ in self.texts])
        is_alike = self._has_fallen("alike", own, 0.6)
        self._report("alike", is_alike, f"they grow alike, and share {1 - own:.0%} of their word pairs")
        saying = fmean(share for _, share in self.texts)
        is_empty = self._has_fallen("empty", saying, 0.7)
        self._report(
            "empty", is_empty, f"they grow empty, and {1 - saying:.0%} of their sentences say nothing"
        )

    def _has_fallen(self, measure: str, value: float, share_of_best: float) -> bool:
        self.best[measure] = max(value, self.best.get(measure, 0.0))
        return value < share_of_best * self.best[measure]

    def _report(self, measure: str, is_faulty: bool, description: str) -> None:
        """Once, until the texts have recovered."""
        if is_faulty and measure not in self.faults:
            logger.warning(f"the texts may be collapsing: {description}. {self.advice}")
        self.faults = self.faults | {measure} if is_faulty else self.faults - {measure}


class SampleDump:
    """`--dump-samples`: one JSON line for each input, appended, so that a resumed run loses nothing."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._append("")

    def write(self, update: int, ids: Sequence[int], texts: Texts, rewards: Rewards, sampled: int) -> None:
        sources, hypotheses, references = texts.strings()

        def entry(row: int) -> dict[str, object]:
            terms = {name: values[row] for name, values in rewards.terms.items()}
            found = {"findings": _findings(row, texts, rewards)} if "next_step" in terms else {}
            return {"text": hypotheses[row], "reward": rewards.totals[row], "rewards": terms, **found}

        records = [
            {
                "update": update,
                "id": index,
                "source": sources[position],
                "reference": references[position],
                "samples": [entry(row) for row in range(position, sampled, len(ids))],
                "greedy": entry(sampled + position) if sampled < len(texts.hypotheses) else None,
            }
            for position, index in enumerate(ids)
        ]
        self._append("".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records))

    def _append(self, lines: str) -> None:
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with open(self.path, "ab", buffering=0) as file:  # one write, so that a kill leaves whole lines
                file.write(lines.encode())
        except OSError as error:
            raise UserError(f"cannot write --dump-samples {self.path}: {error.strerror}") from None
