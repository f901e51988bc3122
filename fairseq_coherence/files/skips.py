"""Count the records of a user's files that were left out or look wrong, and say why and where."""

import logging
from collections import Counter, defaultdict

from fairseq_coherence.errors import UserError


class BadRecord(Exception):
    """`reason` is one of a few fixed phrases, so that it can be counted. `detail` is about this record."""

    def __init__(self, reason: str, detail: str = "") -> None:
        super().__init__(reason)
        self.reason = reason
        self.detail = detail


class SkipLog:
    def __init__(self, strict: bool = False) -> None:
        self.strict = strict
        self.counts: Counter[str] = Counter()
        self.suspects: Counter[str] = Counter()
        self.places: defaultdict[str, list[str]] = defaultdict(list)  # the first three of each reason

    def add(self, reason: str, where: str = "", *, fault: bool = True, kept: bool = False) -> None:
        """Count one record. Under `strict` a fault stops the run; a duplicate or a `kept` record does not."""
        if self.strict and fault and not kept:
            raise UserError(f"{where}: {reason}" if where else reason)
        (self.suspects if kept else self.counts)[reason] += 1
        if where and len(self.places[reason]) < 3:
            self.places[reason].append(where)

    def summaries(self) -> list[str]:
        """One line for each reason, the commonest first."""
        lines = []
        for verb, counts in (("skipped", self.counts), ("suspect", self.suspects)):
            for reason, count in counts.most_common():
                places = "; ".join(self.places[reason]) + ("; ..." if count > 3 else "")
                lines.append(f"{verb} {count:,}: {reason}" + (f" ({places})" if self.places[reason] else ""))
        return lines

    def report(self) -> None:
        for line in self.summaries():
            logging.getLogger(__name__).warning(line)
