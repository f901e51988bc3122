"""Write rows as CSV, TSV, JSON, JSON Lines or Parquet, by the file's name: whole or not at all."""

import contextlib
import csv
import importlib.util
import json
import math
import re
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, TextIO

from fairseq_coherence.errors import UserError
from fairseq_coherence.files.atomic import atomic_file
from fairseq_coherence.files.sources import FilePath

Row = Mapping[str, Any]

SUFFIXES = (".csv", ".tsv", ".jsonl", ".json", ".parquet")
_FORMULA = re.compile(r"[\t\r]|\s*[=+\-@＝＋－＠]")
_NUMBER = re.compile(r"[+-]?(?:\d+(?:[.,]\d*)?|\.\d+)(?:[eE][+-]?\d+)?%?")


def as_text_cell(cell: str) -> str:
    """With an apostrophe before what a spreadsheet would run as a formula."""
    return f"'{cell}" if _FORMULA.match(cell) and not _NUMBER.fullmatch(cell) else cell


def from_text_cell(cell: str) -> str:
    """Undo `as_text_cell`."""
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell, 1) else cell


@contextlib.contextmanager
def table_writer(path: FilePath) -> Iterator[Callable[[Row], None]]:
    """A function that adds a row. The file appears when the block succeeds, with the columns of all rows."""
    suffix = Path(path).suffix.lower()
    if suffix not in SUFFIXES:
        raise UserError(f"cannot tell the format of {path}: end its name with one of {', '.join(SUFFIXES)}")
    if suffix == ".parquet" and not importlib.util.find_spec("pyarrow"):
        raise UserError(f"writing {path} needs pyarrow: pip install pyarrow")
    columns: dict[str, None] = {}
    # A later row may bring a new column, so the rows wait on disk until the header is known.
    with atomic_file(path) as file, tempfile.TemporaryFile("w+", encoding="ascii") as spool:

        def add(row: Row) -> None:
            columns.update(dict.fromkeys(row))
            spool.write(json.dumps(row) + "\n")

        yield add
        spool.seek(0)
        rows = (json.loads(line, parse_constant=lambda _: None) for line in spool)  # NaN is no JSON
        if suffix == ".parquet":
            _write_parquet(file, list(columns), list(rows))
        elif suffix in (".csv", ".tsv"):
            _write_table(file, list(columns), rows, "," if suffix == ".csv" else "\t")
        elif suffix == ".jsonl":
            file.writelines(_as_json(row) + "\n" for row in rows)
        else:
            file.writelines(json_list(map(_as_json, rows), separator=",\n"))


def json_list(items: Iterable[str], separator: str = ", ") -> Iterator[str]:
    """The pieces of a JSON list, from its items in JSON. Nothing comes before the first item does."""
    opener = "["
    for item in items:
        yield opener + item
        opener = separator
    yield "[]\n" if opener == "[" else "]\n"


def _encodable(text: str) -> str:
    """JSON can hold half of a surrogate pair, which UTF-8 cannot."""
    return text.encode("utf-8", "backslashreplace").decode()


def _as_json(value: Any) -> str:
    return _encodable(json.dumps(value, ensure_ascii=False))


def _as_string(value: Any) -> str:
    return _encodable(value) if isinstance(value, str) else _as_json(value)


def _write_table(file: TextIO, columns: list[str], rows: Iterable[Row], separator: str) -> None:
    def cell(value: Any) -> str:
        return "" if value is None else as_text_cell(_as_string(value))

    # Quoted, or a spreadsheet that splits at semicolons could start a formula in the middle of a text.
    writer = csv.writer(file, delimiter=separator, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow(map(cell, columns))
    for row in rows:
        values = (row.get(column) for column in columns)
        writer.writerow(value if _is_number(value) else cell(value) for value in values)


def _is_number(value: Any) -> bool:
    return type(value) is int or (type(value) is float and math.isfinite(value))


def _write_parquet(file: TextIO, columns: list[str], rows: list[Row]) -> None:
    import pyarrow.parquet

    def array(values: list[Any]) -> Any:
        try:
            typed = pyarrow.array(values)
            if "struct<>" not in str(typed.type):  # which Parquet cannot hold
                return typed
        except (pyarrow.ArrowException, OverflowError, UnicodeError):  # a column of mixed types
            pass
        return pyarrow.array([None if value is None else _as_string(value) for value in values])

    table = pyarrow.table({_encodable(name): array([row.get(name) for row in rows]) for name in columns})
    pyarrow.parquet.write_table(table, file.buffer)
