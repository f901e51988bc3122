"""What a self-critical run shows of itself: statistics, dumped samples and the collapse warning."""

import json
import logging
from collections import deque
from collections.abc import Sequence
from pathlib import Path

from fairseq_coherence.errors import UserError
from fairseq_coherence.rewards.formula import Rewards
from fairseq_coherence.rewards.texts import Texts

logger = logging.getLogger(__name__)

WATCHED_BATCHES = 10


def sums(kind: str, rows: range, texts: Texts, rewards: Rewards) -> dict[str, float]:
    """Totals over `rows`, to be divided by `{kind}_texts` once all workers' have been added up."""
    totals: dict[str, float] = {
        "texts": len(rows),
        "reward": sum(rewards.totals[row] for row in rows),
        "length": sum(len(texts.hypotheses[row]) for row in rows),
        "sentences": sum(len(texts.sentences[row]) for row in rows),
        "repeats": sum(
            len(texts.sentences[row]) - len(set(map(tuple, texts.sentences[row]))) for row in rows
        ),
    }
    totals |= {f"term_{name}": sum(values[row] for row in rows) for name, values in rewards.terms.items()}
    return {f"{kind}_{name}": total for name, total in totals.items()}


def joint_reward(
    bleu4: float, sentence_rewards: Sequence[float], sentences: Sequence[Sequence[str]]
) -> float:
    """Eq. 17: BLEU-4 times the mean over words of their sentences' relative order rewards."""
    earned = sum(reward * len(words) for reward, words in zip(sentence_rewards, sentences, strict=True))
    return bleu4 * earned / max(1, sum(map(len, sentences)))


class CollapseWatch:
    """Warns when texts shrink to under half of the references, as in the paper's Figure 4.

    Texts that were as short from the start have not collapsed, so they must also have lost a fifth of the
    length that they first had.
    """

    def __init__(self) -> None:
        self.recent: deque[tuple[float, float]] = deque(maxlen=WATCHED_BATCHES)
        self.collapsed = False
        self.highest_ratio = 0.0

    def observe(self, written: float, expected: float, warn: bool = True) -> None:
        """Take one batch's mean lengths. Before the first update, pass `warn=False`."""
        self.recent.append((written, expected))
        written, expected = (sum(column) / len(self.recent) for column in zip(*self.recent, strict=True))
        ratio = written / max(expected, 1)
        self.highest_ratio = max(self.highest_ratio, ratio)
        was_collapsed, self.collapsed = self.collapsed, warn and ratio < min(0.5, 0.8 * self.highest_ratio)
        if self.collapsed and not was_collapsed:
            logger.warning(
                f"the texts may be collapsing: {written:.1f} words against the references' {expected:.1f}. "
                "Lower --rl-weight or --lr, keep --credit sequence, or add an overlap reward or --kl-weight."
            )


class SampleDump:
    """`--dump-samples`: one JSON line for each input, appended, so that a resumed run loses nothing."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._append("")

    def write(self, update: int, ids: Sequence[int], texts: Texts, rewards: Rewards, sampled: int) -> None:
        sources, hypotheses, references = texts.strings()

        def entry(row: int) -> dict[str, object]:
            terms = {name: values[row] for name, values in rewards.terms.items()}
            return {"text": hypotheses[row], "reward": rewards.totals[row], "rewards": terms}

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
