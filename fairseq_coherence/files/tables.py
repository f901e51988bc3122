"""Read CSV and TSV files as people and spreadsheets save them."""

import csv
import itertools
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from fairseq_coherence.files.skips import SkipLog
from fairseq_coherence.files.sources import FilePath, UnreadableFile, display_name
from fairseq_coherence.files.text import MAX_RECORD, TOO_LONG, read_pieces, split_lines

SEPARATORS = ",;\t|"
HEADER_WITHIN_LINES = 50  # titles and export details may stand above the header
HeaderTest = Callable[[list[str]], bool]
csv.field_size_limit(max(csv.field_size_limit(), 2 * MAX_RECORD))


class Row(NamedTuple):
    line: int
    cells: dict[str, str]


def column_key(name: str) -> str:
    """The name in lower case with underscores, so that `Recipe Name ` and `recipe_name` are one column."""
    return re.sub(r"[\W_]+", "_", unicodedata.normalize("NFKC", name.strip()[:200]).casefold()).strip("_")


def _cells(line: str, separator: str) -> list[str]:
    return next(csv.reader([line], delimiter=separator, skipinitialspace=True))


def find_header(
    lines: list[str], is_header: HeaderTest, separators: str = SEPARATORS
) -> tuple[int, str] | None:
    """The index of the header's line and the separator, or None."""
    top = enumerate(lines[:HEADER_WITHIN_LINES])
    splits = ((index, mark) for index, line in top for mark in sorted(separators, key=line.count)[::-1])
    return next((it for it in splits if is_header([*map(column_key, _cells(lines[it[0]], it[1]))])), None)


class Table:
    """The rows below the first line whose keys pass `is_header`. `expected` describes it for the error."""

    def __init__(
        self, name: str, lines: Iterable[str], is_header: HeaderTest, expected: str, separator: Any = None
    ) -> None:
        lines, preview = itertools.tee(lines)
        top, marks = [*itertools.islice(preview, HEADER_WITHIN_LINES), ""], separator or SEPARATORS
        header = find_header(top, is_header, marks)
        index, self.separator = header or find_header(top, lambda keys: any(keys[1:]), marks) or (0, ",")
        self.name, self.columns = name, [column_key(cell) for cell in _cells(top[index], self.separator)]
        self._lines = itertools.tee(itertools.islice(enumerate(lines, start=1), index + 1, None))[0]
        if not header:
            found = ", ".join(repr(key[:30]) for key in self.columns[:20]) or "none"
            raise UnreadableFile(name, "unknown columns", f"Found {found}. Expected {expected}")

    def rows(self, skipped: SkipLog | None = None) -> Iterator[Row]:
        """Rows that hold something. A broken one is added to `skipped`, or else raises UserError."""
        for number, line in self._lines:
            # A row is read from a copy of the lines, so that an open quote cannot swallow the rows below.
            below = (f"{text}\n" for _, text in itertools.chain([(0, line)], itertools.tee(self._lines)[1]))
            reader = csv.reader(below, delimiter=self.separator, skipinitialspace=True, strict=True)
            try:
                cells, fault = next(reader), ""
            except csv.Error:  # harmless in a row such as: "Best" pie, flour
                cells = _cells(line, self.separator)
                fault = "a quote that is not closed" if reader.line_num > 1 or line.count('"') % 2 else ""
            if "".join(cells[len(self.columns) :]).strip():
                fault = fault or "more cells than the header has columns"
            if fault := TOO_LONG if max(len(line), sum(map(len, cells))) > MAX_RECORD else fault:
                (skipped or SkipLog(strict=True)).add(fault, f"{self.name}, line {number}")
                continue
            list(itertools.islice(self._lines, reader.line_num - 1))
            filled = [(key, it) for key, it in zip(self.columns, map(str.strip, cells), strict=False) if it]
            # Joined files repeat their header, and Markdown adds fences and a rule under it.
            if any(column_key(cell) not in (key, "") for key, cell in filled) and not line.startswith("```"):
                yield Row(number, dict.fromkeys(self.columns, "") | dict(reversed(filled)))


def read_table(path: FilePath, is_header: HeaderTest, expected: str, separator: str | None = None) -> Table:
    return Table(display_name(path), split_lines(read_pieces(path)), is_header, expected, separator)
