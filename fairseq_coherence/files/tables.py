"""Read CSV and TSV files as people and spreadsheets save them."""

import csv
import itertools
import re
import unicodedata
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from fairseq_coherence.errors import UserError
from fairseq_coherence.files.skips import SkipLog
from fairseq_coherence.files.sources import FilePath, UnreadableFile, display_name
from fairseq_coherence.files.text import MAX_RECORD, TOO_LONG, read_pieces, split_lines

SEPARATORS = ",;\t|"
# Titles and export details may stand above the header.
HEADER_WITHIN_LINES = 50

csv.field_size_limit(max(csv.field_size_limit(), 2 * MAX_RECORD))

HeaderTest = Callable[[list[str]], bool]


def column_key(name: str) -> str:
    """`Recipe Name ` and `recipe_name` are the same column."""
    return re.sub(r"[\W_]+", "_", unicodedata.normalize("NFKC", name.strip()[:200]).casefold()).strip("_")


@dataclass(frozen=True)
class Row:
    line: int
    cells: dict[str, str]


def _cells(line: str, separator: str) -> list[str]:
    return next(csv.reader([line[:MAX_RECORD]], delimiter=separator, skipinitialspace=True), [])


def find_header(
    lines: list[str], is_header: HeaderTest, separators: str = SEPARATORS
) -> tuple[int, str] | None:
    """The index of the header's line, and the separator."""
    for index, line in enumerate(lines[:HEADER_WITHIN_LINES]):
        splits = {separator: _cells(line, separator) for separator in separators}
        for separator in sorted(splits, key=lambda separator: -len(splits[separator])):
            if is_header([column_key(cell) for cell in splits[separator]]):
                return index, separator
    return None


class Table:
    """The rows below the first line whose column keys pass `is_header`.

    `expected` completes "Expected ..." in the message for a file with no such line.
    """

    def __init__(
        self,
        name: str,
        lines: Iterable[str],
        is_header: HeaderTest,
        expected: str,
        separator: str | None = None,
    ) -> None:
        self.name = name
        self._lines = enumerate(lines, start=1)
        top = list(itertools.islice(self._lines, HEADER_WITHIN_LINES))
        texts = [text for _, text in top]
        header = find_header(texts, is_header, separator or SEPARATORS)
        if header is None:
            raise _no_header(name, texts, separator or SEPARATORS, expected)
        index, self.separator = header
        self.columns = [column_key(cell) for cell in _cells(texts[index], self.separator)]
        self._put_back = deque(top[index + 1 :])
        self._row_lines: list[tuple[int, str]] = []

    def rows(self, skipped: SkipLog | None = None) -> Iterator[Row]:
        """Rows that hold something. A broken one is added to `skipped`, or else raises UserError."""
        skipped = skipped or SkipLog(strict=True)
        while True:
            self._row_lines = []
            cells, fault = self._next_cells()
            if not self._row_lines:
                return
            line = self._row_lines[0][0]
            if not fault and any(cell.strip() for cell in cells[len(self.columns) :]):
                fault = "more cells than the header has columns"
            if fault:
                skipped.add(fault, f"{self.name}, line {line}")
                # An open quote takes in the rows below it, so they are read again.
                self._put_back.extendleft(reversed(self._row_lines[1:]))
            elif self._holds_data(cells):
                yield Row(line, self._by_column(cells))

    def _next_cells(self) -> tuple[list[str], str | None]:
        reader = csv.reader(self._feed(), delimiter=self.separator, skipinitialspace=True, strict=True)
        try:
            return next(reader, []), None
        except OverflowError:
            return [], TOO_LONG
        except csv.Error:
            first = self._row_lines[0][1]
            if len(self._row_lines) == 1 and first.count('"') % 2 == 0:  # as in: "Best" pie, flour
                return _cells(first, self.separator), None
            return [], "a quote that is not closed"

    def _feed(self) -> Iterator[str]:
        length = 0
        while numbered := (self._put_back.popleft() if self._put_back else next(self._lines, None)):
            self._row_lines.append(numbered)
            length += len(numbered[1]) + 1
            if length > MAX_RECORD:
                raise OverflowError
            yield numbered[1] + "\n"

    def _holds_data(self, cells: list[str]) -> bool:
        filled = [cell for cell in cells if cell.strip()]
        if not filled or (len(cells) == 1 and cells[0].startswith("```")):
            return False
        # Files that were joined repeat their header.
        named = (column_key(cell) == column for cell, column in zip(cells, self.columns, strict=False))
        return len(cells) != len(self.columns) or not all(named)

    def _by_column(self, cells: list[str]) -> dict[str, str]:
        row: dict[str, str] = {}
        for column, cell in itertools.zip_longest(self.columns, cells[: len(self.columns)], fillvalue=""):
            row[column] = row.get(column) or cell.strip()
        return row


def _no_header(name: str, lines: list[str], separators: str, expected: str) -> UserError:
    filled = [line for line in lines if line.strip()]
    if not filled:
        return UnreadableFile(name, "is empty")
    splits = [max((_cells(line, separator) for separator in separators), key=len) for line in filled]
    first = next((cells for cells in splits if sum(bool(cell.strip()) for cell in cells) > 1), splits[0])
    found = ", ".join(repr(cell.strip()[:30]) for cell in first[:20])
    return UnreadableFile(name, "unknown columns", f"Found {found}. Expected {expected}")


def read_table(path: FilePath, is_header: HeaderTest, expected: str, separator: str | None = None) -> Table:
    return Table(display_name(path), split_lines(read_pieces(path)), is_header, expected, separator)
