"""Read CSV and TSV files as people and spreadsheets save them."""

import csv
import itertools
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from fairseq_coherence.files.skips import SkipLog
from fairseq_coherence.files.sources import FilePath, UnreadableFile, display_name
from fairseq_coherence.files.text import MAX_RECORD, TOO_LONG, read_pieces, split_lines

SEPARATORS = ",;\t|"
HEADER_WITHIN_LINES = 50  # titles and export details may stand above the header
HeaderTest = Callable[[list[str]], bool]
csv.field_size_limit(max(csv.field_size_limit(), 2 * MAX_RECORD))


class Row(NamedTuple):
    line: int
    cells: dict[str, str]  # stripped, by `column_key`
    typed: dict[str, str]  # as they stand, by the header's own names


def column_key(name: str) -> str:
    """The name in lower case with underscores, so that `Recipe Name ` and `recipe_name` are one column."""
    folded = unicodedata.normalize("NFKC", name.strip()[:200]).casefold()
    return re.sub(r"[\W_]+", "_", folded).strip("_")


def _cells(line: str, separator: str) -> list[str]:
    return next(csv.reader([line], delimiter=separator, skipinitialspace=True))


def find_header(
    lines: list[str], is_header: HeaderTest, separators: str = SEPARATORS
) -> tuple[int, str] | None:
    """The index of the header's line and the separator, or None."""
    for index, line in enumerate(lines[:HEADER_WITHIN_LINES]):
        for separator in sorted(separators, key=line.count)[::-1]:
            if is_header([column_key(cell) for cell in _cells(line, separator)]):
                return index, separator
    return None


def _distinct(names: list[str]) -> list[str]:
    """A name that comes again is numbered, as pandas does it: `note`, `note.1`."""
    distinct: dict[str, None] = {}
    for name in names:
        numbered = (f"{name}.{number}" for number in itertools.count(1))
        distinct[next(each for each in itertools.chain([name], numbered) if each not in distinct)] = None
    return list(distinct)


class Table:
    """The rows below the first line whose keys pass `is_header`. `expected` describes it for the error."""

    def __init__(
        self,
        name: str,
        lines: Iterable[str],
        is_header: HeaderTest,
        expected: str,
        separator: str | None = None,
    ) -> None:
        lines, preview = itertools.tee(lines)
        top = [*itertools.islice(preview, HEADER_WITHIN_LINES), ""]
        separators = separator or SEPARATORS
        header = find_header(top, is_header, separators)
        first_row_of_several_cells = find_header(top, lambda keys: any(keys[1:]), separators)
        index, self.separator = header or first_row_of_several_cells or (0, ",")
        names = [cell.strip() for cell in _cells(top[index], self.separator)]
        self.name = name
        self.columns = list(map(column_key, names))
        if not header:
            found = ", ".join(repr(key[:30]) for key in self.columns[:20]) or "none"
            raise UnreadableFile(name, "unknown columns", f"Found {found}. Expected {expected}")
        self._names = _distinct(names)
        below_header = itertools.islice(enumerate(lines, start=1), index + 1, None)
        self._lines = itertools.tee(below_header)[0]  # a tee, so that it can be copied

    def rows(self, skipped: SkipLog | None = None) -> Iterator[Row]:
        """Rows that hold something. A broken one is added to `skipped`, or else raises UserError."""
        skipped = skipped or SkipLog(strict=True)
        for number, line in self._lines:
            cells, line_count, fault = self._parse(line)
            if fault:
                skipped.add(fault, f"{self.name}, line {number}")
                continue
            for _ in range(line_count - 1):
                next(self._lines)
            cells += [""] * (len(self.columns) - len(cells))
            by_key = dict.fromkeys(self.columns, "")
            for key, cell in zip(self.columns, cells, strict=False):
                by_key[key] = by_key[key] or cell.strip()
            if self._holds_data(cells) and not line.startswith("```"):
                yield Row(number, by_key, dict(zip(self._names, cells, strict=False)))

    def _parse(self, line: str) -> tuple[list[str], int, str]:
        """The cells of the row that starts with `line`, its number of lines, and its fault, if any."""
        # The row is read from a copy of the lines, so that an open quote cannot swallow the rows below.
        below = (text for _, text in itertools.tee(self._lines)[1])
        with_ends = (f"{text}\n" for text in itertools.chain([line], below))
        reader = csv.reader(with_ends, delimiter=self.separator, skipinitialspace=True, strict=True)
        fault = ""
        try:
            cells = next(reader)
        except csv.Error:  # harmless in a row such as: "Best" pie, flour
            unquoted = line.split("\t")
            if self.separator == "\t" and len(unquoted) == len(self.columns) and len(line) <= MAX_RECORD:
                return unquoted, 1, ""  # many programs write TSV with no quoting, so the quotes are text
            cells = _cells(line, self.separator)
            if reader.line_num > 1 or line.count('"') % 2:
                fault = "a quote that is not closed"
        if max(len(line), sum(map(len, cells))) > MAX_RECORD:
            fault = TOO_LONG
        elif not fault and "".join(cells[len(self.columns) :]).strip():
            fault = "more cells than the header has columns"
        return cells, reader.line_num, fault

    def _holds_data(self, cells: list[str]) -> bool:
        """Joined files repeat their header, and Markdown puts a rule under it."""
        return any(column_key(cell) not in (key, "") for key, cell in zip(self.columns, cells, strict=False))


def read_table(path: FilePath, is_header: HeaderTest, expected: str, separator: str | None = None) -> Table:
    """The table in a file. The arguments are those of `Table`."""
    return Table(display_name(path), split_lines(read_pieces(path)), is_header, expected, separator)
