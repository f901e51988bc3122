"""CSV and TSV: RecipeNLG, Food.com, and any table with a title and instructions."""

import dataclasses
import functools
import itertools
import logging
from collections.abc import Iterable, Iterator

from fairseq_coherence.files.sources import UnreadableFile
from fairseq_coherence.files.tables import SEPARATORS, Table, find_header
from fairseq_coherence.files.text import split_lines
from fairseq_coherence.recipes.options import ReadOptions
from fairseq_coherence.recipes.readers.base import Reading
from fairseq_coherence.recipes.readers.fields import (
    USUAL_NAMES,
    find_fields,
    missing_field,
    recipe_of,
    text_keys,
)
from fairseq_coherence.recipes.recipe import Recipe

ROWS_EXAMINED = 20

logger = logging.getLogger(__name__)


def _is_header(options: ReadOptions, keys: list[str]) -> bool:
    """Beside a title and ingredients, the instructions may have any name."""
    found = find_fields(tuple(keys), options)
    unnamed_text = len(found) == 2 < len(keys) and "title" in found and not options.instructions_column
    return not missing_field(keys, options) or (unnamed_text and "ingredients" in found)


def has_header(head: str, options: ReadOptions) -> bool:
    separators = options.separator or SEPARATORS
    return bool(find_header(head.split("\n"), functools.partial(_is_header, options), separators))


def resembles(head: str, options: ReadOptions) -> bool:
    """Whether this is a table, though of unknown columns."""
    lines = [line for line in head.split("\n")[:20] if line.strip()]
    separators = options.separator or SEPARATORS
    if find_header(lines[:1], lambda keys: len(find_fields(tuple(keys), options)) > 1, separators):
        return True
    found = ([separator in line for line in lines] for separator in separators)
    return any(all(within[:2]) or 2 * sum(within) > len(lines) for within in found)


def read(pieces: Iterable[str], reading: Reading) -> Iterator[Recipe]:
    options = reading.options
    names = ", ".join(repr(getattr(options, f"{field}_column") or field) for field in USUAL_NAMES)
    expected = f"{names}. Name others with --title-column, --ingredients-column and --instructions-column"
    is_header = functools.partial(_is_header, options)
    table = Table(reading.name, split_lines(pieces), is_header, expected, options.separator)
    found, rows = find_fields(tuple(table.columns), options), table.rows(reading.skipped)
    if "ingredients" not in found:
        logger.warning(f"{reading.name} has no column of ingredients: --ingredients-column names one")
    if "instructions" not in found:
        first = list(itertools.islice(rows, ROWS_EXAMINED))
        keys = text_keys([row.cells for row in first], options)
        if set(table.columns) == {
            *found.values(),
            "description",
        }:  # often a blurb, but here there is nothing else
            keys = ["description"]
        if len(keys) != 1:
            columns = ", ".join(repr(key[:30]) for key in (keys or table.columns)[:20])
            reason = "several columns could be the instructions" if keys else "no column of instructions"
            raise UnreadableFile(
                reading.name, reason, f"Found {columns}. Name one with --instructions-column"
            )
        reading.note_text_key(keys[0])
        options, rows = (
            dataclasses.replace(options, instructions_column=keys[0]),
            itertools.chain(first, rows),
        )
    for row in rows:
        yield from reading.attempt(row.line, recipe_of, row.cells, options)
