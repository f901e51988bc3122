"""Stream recipes out of a user's files, whatever their formats."""

import itertools
import os
from collections.abc import Callable, Iterable, Iterator

from tqdm import tqdm

from fairseq_coherence.errors import UserError
from fairseq_coherence.files.decoding import decode_stream
from fairseq_coherence.files.skips import SkipLog
from fairseq_coherence.files.sources import (
    STANDARD_INPUT,
    FilePath,
    Source,
    UnreadableFile,
    display_name,
    files_under,
    sources_in,
)
from fairseq_coherence.recipes.formats import FORMATS, HEAD_CHARACTERS, OTHER_NAMES, READERS, detect_format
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
    sizes = [
        os.path.getsize(file) if file != STANDARD_INPUT and os.path.isfile(file) else 0 for file, _ in files
    ]
    found = False
    with tqdm(desc="reading", total=sum(sizes) or None, unit="B", unit_scale=True, disable=None) as progress:
        for (file, named_by_user), end in zip(files, itertools.accumulate(sizes), strict=True):
            for recipe in _read_file(file, named_by_user, options, skipped, progress.update):
                found = True
                yield recipe
            progress.update(max(end - progress.n, 0))
    if not found:
        names = ", ".join(map(display_name, paths[:3])) + (", ..." if len(paths) > 3 else "")
        raise UserError("; ".join([f"no recipes in {names}", *skipped.summaries()[:3]]))


def _read_file(
    file: str, named_by_user: bool, options: ReadOptions, skipped: SkipLog, on_read: Callable[[int], object]
) -> Iterator[Recipe]:
    def pass_over(error: UnreadableFile, fatal: bool) -> None:
        if fatal or skipped.strict:
            raise error
        skipped.add(f"unusable file: {error.reason}", error.name)

    try:
        for source in sources_in(file, named_by_user, on_read):
            try:
                yield from _read_source(source, options, skipped)
            except UnreadableFile as error:
                pass_over(error, fatal=source.named_by_user)
    except UnreadableFile as error:
        pass_over(error, fatal=named_by_user)


def _read_source(source: Source, options: ReadOptions, skipped: SkipLog) -> Iterator[Recipe]:
    with source.open() as stream:
        pieces = decode_stream(stream, source.name, options.encoding)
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
            sought = "schema.org Recipe in JSON-LD" if name == "html" else f"recipe in the {name} format"
            skipped.add(f"a file with no {sought}", source.name)
