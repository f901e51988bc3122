"""fairseq-coherence prepare parallel"""

import argparse
import re
from collections.abc import Iterator
from pathlib import Path

from fairseq_coherence.cli.corpus_output import add_split_arguments
from fairseq_coherence.cli.text_corpus import add_filter_arguments, add_pair_arguments, prepare_pairs
from fairseq_coherence.corpora.parallel import (
    Pair,
    clean_pairs,
    make_tokeniser,
    read_pairs,
    refuse_tokenised,
    tokenise_pairs,
)
from fairseq_coherence.errors import UserError
from fairseq_coherence.files.skips import SkipLog


def add_arguments(parser: argparse.ArgumentParser) -> None:
    sides = ("SOURCE", "TARGET")
    parser.add_argument("source", metavar="SOURCE", help="training text, one sentence a line")
    parser.add_argument("target", metavar="TARGET", help="its translation, line by line")
    add_pair_arguments(parser)
    parser.add_argument("-s", "--source-lang", metavar="CODE", help="by default, SOURCE's extension")
    parser.add_argument("-t", "--target-lang", metavar="CODE", help="by default, TARGET's extension")
    parser.add_argument("--valid", nargs=2, metavar=sides, help="the validation set (by default, drawn)")
    parser.add_argument("--test", nargs=2, metavar=sides, help="the test set (by default, drawn)")
    add_split_arguments(parser, held_out=1000)
    parser.add_argument(
        "--tokenizer", choices=["moses", "none"], default="moses", help="none for text that is tokenised"
    )
    parser.add_argument("--lowercase", action="store_true", help="lower-case both sides")
    add_filter_arguments(parser, max_words=175, max_ratio=3.0)


def run(args: argparse.Namespace) -> None:
    languages = [
        _language(args.source_lang, args.source, "--source-lang"),
        _language(args.target_lang, args.target, "--target-lang"),
    ]
    if languages[0] == languages[1]:
        raise UserError(f"both sides are named {languages[0]}: give --source-lang and --target-lang")
    moses = args.tokenizer == "moses"
    tokenisers = [
        make_tokeniser(code, moses=moses, lowercase=args.lowercase, dash_splits=True) for code in languages
    ]

    given = {"train": [args.source, args.target], "valid": args.valid, "test": args.test}
    files = {split: paths for split, paths in given.items() if paths}

    def read(split: str, skipped: SkipLog) -> Iterator[Pair]:
        source, target = files[split]
        pairs = read_pairs(source, target)
        if moses:
            refuse_tokenised(pairs, files[split])
        pairs = tokenise_pairs(pairs, tokenisers, source)
        yield from clean_pairs(pairs, args.max_words, args.max_ratio, skipped) if split == "train" else pairs

    prepare_pairs(
        args,
        languages,
        lambda skipped: {split: read(split, skipped) for split in files},
        files,
        tokenizer=args.tokenizer,
        lowercase=args.lowercase,
        dash_splits=True,
    )


def _language(given: str | None, path: str, flag: str) -> str:
    if given is not None:
        # fairseq finds the languages again by splitting file names at dots and hyphens.
        if not re.fullmatch(r"[A-Za-z0-9_]+", given):
            raise UserError(f"{flag} {given}: use letters, digits and _ only")
        return given
    named = re.search(r"\.([a-z]{2}|src|tgt|trg)(\.txt)?$", re.sub(r"\.(gz|xz|bz2)$", "", Path(path).name))
    if named is None:
        raise UserError(f"cannot tell the language of {path} from its name: give {flag}")
    return named[1]
