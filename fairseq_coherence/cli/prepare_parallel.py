"""fairseq-coherence prepare parallel"""

import argparse
import re
from pathlib import Path

from fairseq_coherence.cli.text_corpus import add_pair_arguments, add_split_arguments, prepare_pairs
from fairseq_coherence.cli.values import positive_number, whole_number
from fairseq_coherence.corpora.parallel import Pair, clean_pairs, make_tokeniser, read_pairs, tokenise_pairs
from fairseq_coherence.corpora.splits import make_splits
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
    parser.add_argument(
        "--max-words", type=whole_number(1), default=175, metavar="N", help="skip longer training pairs (175)"
    )
    parser.add_argument(
        "--max-ratio",
        type=positive_number,
        default=3.0,
        metavar="R",
        help="skip training pairs with one side over R times as long as the other (3)",
    )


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

    def read(source: str, target: str) -> list[Pair]:
        return tokenise_pairs(read_pairs(source, target), tokenisers, source)

    def read_splits(skipped: SkipLog) -> dict[str, list[Pair]]:
        valid, test = (read(*files) if files else None for files in (args.valid, args.test))
        pool = clean_pairs(read(args.source, args.target), args.max_words, args.max_ratio, skipped)
        if not pool:
            raise UserError(f"{args.source}: " + "; ".join(["no usable pair", *skipped.summaries()]))
        return make_splits(pool, valid, test, args.held_out, args.seed, skipped)

    prepare_pairs(
        args, languages, read_splits, tokenizer=args.tokenizer, lowercase=args.lowercase, dash_splits=True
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
