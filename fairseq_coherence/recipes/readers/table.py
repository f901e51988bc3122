"""CSV and TSV: RecipeNLG, Food.com, and any table with a title and instructions."""

import logging
from collections.abc import Iterable, Iterator

from fairseq_coherence.files.tables import SEPARATORS, Table, find_header
from fairseq_coherence.files.text import split_lines
from fairseq_coherence.recipes.options import ReadOptions
from fairseq_coherence.recipes.readers.base import Reading
from fairseq_coherence.recipes.readers.fields import USUAL_NAMES, find_fields, missing_field, recipe_of
from fairseq_coherence.recipes.recipe import Recipe

logger = logging.getLogger(__name__)


def has_header(head: str, options: ReadOptions) -> bool:
    separators = options.separator or SEPARATORS
    return bool(find_header(head.split("\n"), lambda keys: not missing_field(keys, options), separators))


def resembles(head: str, options: ReadOptions) -> bool:
    """Whether this is a table, though of unknown columns."""
    lines = [line for line in head.split("\n")[:20] if line.strip()]
    separators = options.separator or SEPARATORS
    found = ([separator in line for line in lines] for separator in separators)
    return any(all(within[:2]) or 2 * sum(within) > len(lines) for within in found)


def read(pieces: Iterable[str], reading: Reading) -> Iterator[Recipe]:
    options = reading.options
    names = ", ".join(repr(getattr(options, f"{field}_column") or field) for field in USUAL_NAMES)
    expected = f"{names}. Name others with --title-column, --ingredients-column and --instructions-column"
    table = Table(
        reading.name,
        split_lines(pieces),
        lambda keys: not missing_field(keys, options),
        expected,
        options.separator,
    )
    if "ingredients" not in find_fields(tuple(table.columns), options):
        logger.warning(f"{reading.name} has no column of ingredients: --ingredients-column names one")
    for row in table.rows(reading.skipped):
        yield from reading.attempt(row.line, recipe_of, row.cells, options)
