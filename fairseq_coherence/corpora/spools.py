"""Keep a split's examples in a scratch file, a line each, so that a corpus need not fit in memory."""

import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from fairseq_coherence.corpora.settings import CorpusExample


class Spooled(NamedTuple):
    source: str
    target: str
    record: str  # JSON

    @classmethod
    def of(cls, example: CorpusExample) -> "Spooled":
        record = json.dumps(example.record, ensure_ascii=False)
        return cls(" ".join(example.source or ()), " ".join(example.target), record)


def spool_path(folder: Path, split: str) -> Path:
    return folder / f"{split}.spool"


def write_lines(path: Path, lines: Iterable[str]) -> None:
    with open(path, "w", encoding="utf-8", errors="backslashreplace", newline="\n") as file:
        file.writelines(line + "\n" for line in lines)


def write_spool(folder: Path, split: str, rows: Iterable[Spooled]) -> None:
    write_lines(spool_path(folder, split), map("\t".join, rows))


def read_spool(folder: Path, split: str) -> Iterator[Spooled]:
    with open(spool_path(folder, split), encoding="utf-8", newline="\n") as spool:
        for line in spool:
            yield Spooled(*line[:-1].split("\t"))
