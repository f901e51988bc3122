"""Archives of MealMaster and MasterCook exports, in any mix, with mail or anything else between them."""

import itertools
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from types import ModuleType

from fairseq_coherence.files.skips import BadRecord
from fairseq_coherence.files.text import MAX_RECORD, TOO_LONG, split_lines
from fairseq_coherence.recipes.readers import mastercook, mealmaster
from fairseq_coherence.recipes.readers.base import Reading
from fairseq_coherence.recipes.recipe import Recipe

# Closes a record whose end mark was lost.
_MAIL_HEADER = re.compile(r"From \S+ +\w{3} \w{3} +\d|(?:Return-Path|Received|Message-I[Dd]|Newsgroups): ")
_STRAY = re.compile(r"[\x00-\x08\x0b-\x1a\x1c-\x1f]")


@dataclass
class _Record:
    dialect: ModuleType
    line: int
    lines: list[str] = field(default_factory=list)
    length: int = 0

    def add(self, line: str) -> None:
        self.length += len(line) + 1
        if self.length <= MAX_RECORD:
            self.lines.append(line)

    def parse(self) -> Recipe:
        if self.length > MAX_RECORD:
            raise BadRecord(TOO_LONG)
        return self.dialect.parse(self.lines)


def recognises(head: str) -> bool:
    return bool(mealmaster.BANNER.search(head) or mastercook.BANNER.search(head))


def read(pieces: Iterable[str], reading: Reading) -> Iterator[Recipe]:
    for record in _records(split_lines(_STRAY.sub("", piece) for piece in pieces)):
        yield from reading.attempt(record.line, record.parse)


def _records(lines: Iterable[str]) -> Iterator[_Record]:
    record = None
    for number, (line, following) in enumerate(itertools.pairwise(itertools.chain(lines, [""])), start=1):
        dialect = next((dialect for dialect in (mealmaster, mastercook) if dialect.BANNER.match(line)), None)
        opens = mealmaster.TITLE.match(line) and mealmaster.HEADER.match(following)
        lost_banner = opens and not (record and record.dialect is mealmaster and not _has_title(record))
        if record and (dialect or lost_banner or record.dialect.END.match(line) or _MAIL_HEADER.match(line)):
            yield record
            record = None
        if dialect or lost_banner:
            record = _Record(dialect or mealmaster, number)
        if record and not dialect:
            record.add(line)
    if record:
        yield record


def _has_title(record: _Record) -> bool:
    return any(mealmaster.TITLE.match(line) for line in record.lines)
