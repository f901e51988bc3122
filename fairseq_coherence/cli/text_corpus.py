"""What `prepare parallel` and `prepare iwslt14` share."""

import argparse
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from fairseq_coherence.cli.corpus_output import (
    add_output_arguments,
    run_pipeline,
    settings_of,
)
from fairseq_coherence.cli.values import positive_number, whole_number
from fairseq_coherence.corpora.settings import CorpusExample, FileNames
from fairseq_coherence.files.skips import SkipLog
from fairseq_coherence.files.sources import FilePath


def add_pair_arguments(parser: argparse.ArgumentParser) -> None:
    add_output_arguments(parser)
    parser.add_argument(
        "--bpe",
        choices=["sentencepiece", "none"],
        default="sentencepiece",
        help="subwords learned on both languages (the default), or whole words",
    )
    parser.add_argument(
        "--vocab-size",
        type=whole_number(5),
        metavar="N",
        help="number of subwords (10000), or with --bpe none of words in each dictionary (all)",
    )
    parser.add_argument(
        "--joined-dictionary", action="store_true", help="one dictionary, for --share-all-embeddings"
    )


def add_filter_arguments(parser: argparse.ArgumentParser, max_words: int, max_ratio: float) -> None:
    parser.add_argument(
        "--max-words",
        type=whole_number(1),
        default=max_words,
        metavar="N",
        help="skip longer training pairs (%(default)s)",
    )
    parser.add_argument(
        "--max-ratio",
        type=positive_number,
        default=max_ratio,
        metavar="R",
        help="skip training pairs with one side over R times as long as the other (%(default)g)",
    )


def prepare_pairs(
    args: argparse.Namespace,
    languages: Sequence[str],
    read_splits: Callable[[SkipLog], Mapping[str, Iterable[tuple[str, str]]]],
    files: Mapping[str, Sequence[FilePath]] | None = None,
    **manifest: Any,
) -> None:
    """Make a parallel corpus. A command without --keep-duplicates keeps its splits exactly as they are."""
    skipped = SkipLog()
    settings = settings_of(
        args,
        layout=FileNames.of_pair(*languages),
        subwords=args.bpe == "sentencepiece",
        keep_duplicates=vars(args).get("keep_duplicates", True),
        max_words=None,  # `read_splits` applies it, to both sides and to training pairs alone
    )
    manifest.update(kind="parallel", source_lang=languages[0], target_lang=languages[1], bpe=args.bpe)
    streams = {split: map(CorpusExample.of_pair, pairs) for split, pairs in read_splits(skipped).items()}
    run_pipeline(args, files or {}, streams, settings, skipped, manifest)
