"""The flags and the summary that `prepare recipes` and `prepare documents` share."""

import argparse
import json
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any

from fairseq_coherence.errors import UserError
from fairseq_coherence.files.skips import SkipLog

if TYPE_CHECKING:
    from fairseq_coherence.data.preparing import Example

MIN_VOCABULARY = 10


def add_corpus_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("files", nargs="+", metavar="FILE", help="the training data; - is standard input")
    parser.add_argument("--destdir", required=True, metavar="D", help="the corpus folder")
    parser.add_argument("--valid", metavar="F", help="validation data (default: 5%% of FILE, at most 1,000)")
    parser.add_argument("--test", metavar="F", help="test data (default: as for --valid)")
    parser.add_argument("--max-words", type=int, metavar="N", help="keep texts of at most N tokens")
    parser.add_argument("--vocab-size", type=int, metavar="N", help="at most N symbols in each dictionary")
    parser.add_argument("--seed", type=int, default=1, help="chooses the held-out texts")


def prepare(
    args: argparse.Namespace,
    read: Callable[[Sequence[str]], Iterable["Example"]],
    skipped: SkipLog,
    reserved_source: Sequence[str] = (),
    **manifest: Any,
) -> None:
    if args.max_words is not None and args.max_words < 1:
        raise UserError("--max-words must be at least 1")
    if args.vocab_size is not None and args.vocab_size < MIN_VOCABULARY:
        raise UserError(f"--vocab-size must be at least {MIN_VOCABULARY}")
    from fairseq_coherence.data import corpus, preparing

    paths = {"train": args.files, "valid": args.valid and [args.valid], "test": args.test and [args.test]}
    streams = {split: read(files) for split, files in paths.items() if files}
    settings = preparing.Settings(
        args.max_words, args.vocab_size, args.seed, reserved_source, manifest["delimiters"]
    )
    with corpus.new_corpus(args.destdir, **manifest) as folder:
        counts = preparing.write_corpus(folder, streams, settings, skipped)
    skipped.report()
    if args.json:
        print(json.dumps({**counts, "skipped": dict(skipped.counts)}))
    else:
        sizes = ", ".join(f"{counts[split]:,} {split}" for split in corpus.SPLITS)
        print(f"{args.destdir}: {sizes}; {sum(skipped.counts.values()):,} skipped")
