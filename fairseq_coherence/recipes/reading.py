"""Stream recipes out of a user's files, whatever their formats."""

import itertools
import os
from collections.abc import Iterable, Iterator
from typing import Any

from tqdm import tqdm

from fairseq_coherence.errors import UserError
from fairseq_coherence.files.binary_tables import PARQUET_START, parquet_lines
from fairseq_coherence.files.skips import SkipLog
from fairseq_coherence.files.sources import (
    FilePath,
    InputFile,
    UnreadableFile,
    display_name,
    explained,
    files_under,
    sources_in,
)
from fairseq_coherence.files.text import decode_stream
from fairseq_coherence.recipes.formats import (
    FORMATS,
    HEAD_CHARACTERS,
    OTHER_NAMES,
    READERS,
    detect_format,
    legacy_encoding,
)
from fairseq_coherence.recipes.options import ReadOptions
from fairseq_coherence.recipes.readers.base import Reading
from fairseq_coherence.recipes.recipe import Recipe

__all__ = ["FORMATS", "ReadOptions", "read_recipes"]


def read_recipes(paths: Iterable[FilePath], options: ReadOptions, skipped: SkipLog) -> Iterator[Recipe]:
    """The recipes of files, folders and archives, in order. `-` is standard input.

    Bad records, and unusable files inside a folder or an archive, are added to `skipped`. An unusable file
    that is itself among `paths` raises UserError, and so does finding no recipe at all.
    """
    paths = list(paths)
    files = [(file, file == os.fspath(path)) for path in paths for file in files_under(path)]
    recipes = (recipe for file, named in files for recipe in _read_file(file, named, options, skipped))
    found = False
    for recipe in tqdm(recipes, desc="reading", unit=" recipes", disable=None):
        found = True
        yield recipe
    if not found:
        names = ", ".join(map(display_name, paths[:3])) + (", ..." if len(paths) > 3 else "")
        raise UserError("; ".join([f"no recipes in {names}", *skipped.summaries()[:3]]))


def _read_file(file: str, named_by_user: bool, options: ReadOptions, skipped: SkipLog) -> Iterator[Recipe]:
    def pass_over(error: UnreadableFile, fatal: bool) -> None:
        if fatal or skipped.strict:
            raise error
        skipped.add(f"unusable file: {error.reason}", error.name)

    try:
        for source in sources_in(file, named_by_user):
            try:
                yield from _read_source(source, options, skipped)
            except UnreadableFile as error:
                pass_over(error, fatal=source.named_by_user)
    except UnreadableFile as error:
        pass_over(error, fatal=named_by_user)


def _pieces(stream: Any, name: str, encoding: str | None) -> Iterator[str]:
    with explained(name):
        start = stream.peek(4096)
    if start.startswith(PARQUET_START):
        return parquet_lines(stream, name)
    return decode_stream(stream, name, encoding, legacy_encoding(start.decode("latin-1")))


def _read_source(source: InputFile, options: ReadOptions, skipped: SkipLog) -> Iterator[Recipe]:
    with source.open() as stream:
        pieces = _pieces(stream, source.name, options.encoding)
        head = ""
        for piece in pieces:
            head += piece
            if len(head) >= HEAD_CHARACTERS:
                break
        if not head.strip():
            raise UnreadableFile(source.name, "is empty")
        name = options.format or detect_format(head, options)
        if name is None:
            raise UnreadableFile(
                source.name, "is in no known recipe format", f"--format takes {', '.join(READERS)}"
            )
        read = READERS[OTHER_NAMES.get(name, name)]
        faults, empty = skipped.counts.total(), True
        for recipe in read(itertools.chain([head], pieces), Reading(source.name, options, skipped)):
            empty = False
            yield recipe
        if empty and skipped.counts.total() == faults:
            sought = "schema.org Recipe" if name == "html" else f"recipe in the {name} format"
            skipped.add(f"a file with no {sought}", source.name)
