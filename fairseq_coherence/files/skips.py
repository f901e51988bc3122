"""Count what was left out of a user's files, and say why and where."""

import logging
from collections import Counter, defaultdict

from fairseq_coherence.errors import UserError

PLACES_SHOWN = 3

logger = logging.getLogger(__name__)


class SkipLog:
    def __init__(self, strict: bool = False) -> None:
        self.strict = strict
        self.counts: Counter[str] = Counter()
        self.places: defaultdict[str, list[str]] = defaultdict(list)

    def add(self, reason: str, where: str = "", *, fault: bool = True) -> None:
        """Count one skipped record. Under `strict` a fault stops the run; a duplicate, say, does not."""
        if self.strict and fault:
            raise UserError(f"{where}: {reason}" if where else reason)
        self.counts[reason] += 1
        if where and len(self.places[reason]) < PLACES_SHOWN:
            self.places[reason].append(where)

    def summaries(self) -> list[str]:
        """One line for each reason, the commonest first."""
        lines = []
        for reason, count in self.counts.most_common():
            places = self.places[reason]
            more = ["..."] if places and count > len(places) else []
            lines.append(
                f"skipped {count:,}: {reason}" + (f" ({'; '.join(places + more)})" if places else "")
            )
        return lines

    def report(self) -> None:
        for line in self.summaries():
            logger.warning(line)
