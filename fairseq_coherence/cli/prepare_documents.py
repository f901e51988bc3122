"""`fairseq-coherence prepare documents`"""

import argparse
from collections.abc import Iterator, Sequence

from tqdm import tqdm

from fairseq_coherence.cli.corpus_output import add_corpus_arguments, prepare
from fairseq_coherence.data.preparing import Example
from fairseq_coherence.errors import UserError
from fairseq_coherence.files.skips import SkipLog
from fairseq_coherence.files.text import read_lines
from fairseq_coherence.recipes.cleaning import tokenize
from fairseq_coherence.sentences import DELIMITERS


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_corpus_arguments(parser)
    parser.add_argument(
        "--delimiters", nargs="+", default=DELIMITERS, metavar="TOKEN", help="what ends a sentence (. ! ?)"
    )
    parser.add_argument("--tokenized", action="store_true", help="split at spaces only, and keep the case")


def run(args: argparse.Namespace) -> None:
    split = str.split if args.tokenized else tokenize
    delimiters = _delimiters(args.delimiters, args.tokenized)

    def read(paths: Sequence[str]) -> Iterator[Example]:
        for path in paths:
            for line in tqdm(read_lines(path), path, unit=" texts", leave=False, disable=None):
                words = split(line)
                yield Example(None, words, " ".join(words), {"text": line})

    prepare(args, read, SkipLog(), kind="documents", cleaned=not args.tokenized, delimiters=delimiters)


def _delimiters(given: Sequence[str], tokenized: bool) -> list[str]:
    delimiters = " ".join(given).split()
    if not tokenized:
        # Cleaning makes each mark a token of its own, so ".!?" can only mean three delimiters.
        marks = [
            mark for token in delimiters for mark in ([token] if any(map(str.isalnum, token)) else token)
        ]
        for mark in marks:
            if len(tokenize(mark)) != 1:
                raise UserError(f"--delimiters {mark}: cleaning splits this token, so pass --tokenized too")
        delimiters = [tokenize(mark)[0] for mark in marks]
    if not delimiters:
        raise UserError("--delimiters is empty")
    return list(dict.fromkeys(delimiters))
