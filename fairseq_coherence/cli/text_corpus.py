"""The flags and the summary that `prepare dialogues`, `parallel` and `iwslt14` share."""

import argparse
import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from fairseq_coherence.cli.values import whole_number
from fairseq_coherence.files.skips import SkipLog


def add_split_arguments(parser: argparse.ArgumentParser, held_out: int) -> None:
    parser.add_argument(
        "--held-out",
        type=whole_number(1),
        default=held_out,
        metavar="N",
        help="size of a validation or test set that is not given, at most 5%% of the data (%(default)s)",
    )
    parser.add_argument("--seed", type=int, default=1, help="for drawing those sets (%(default)s)")


def add_pair_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--destdir", required=True, metavar="D", help="where to write the corpus")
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


def prepare_pairs(
    args: argparse.Namespace,
    languages: Sequence[str],
    read_splits: Callable[[SkipLog], Mapping[str, Sequence[tuple[str, str]]]],
    **settings: Any,
) -> None:
    from fairseq_coherence.data import corpus, text_corpora  # here, so that --help does not wait for fairseq

    skipped = SkipLog()
    settings.update(source_lang=languages[0], target_lang=languages[1], bpe=args.bpe)
    with corpus.new_corpus(args.destdir, "parallel", **settings) as folder:
        sizes = text_corpora.write_pairs(
            read_splits(skipped),
            languages,
            folder,
            subwords=args.bpe == "sentencepiece",
            vocab_size=args.vocab_size,
            joined_dictionary=args.joined_dictionary,
        )
    print_summary(args, sizes, skipped)


def print_summary(args: argparse.Namespace, sizes: dict[str, Any], skipped: SkipLog) -> None:
    skipped.report()
    if args.json:
        print(json.dumps({"destdir": args.destdir, **sizes, "skipped": dict(skipped.counts)}))
        return
    vocabulary = sizes["vocabulary"]
    if isinstance(vocabulary, dict):
        vocabulary = ", ".join(f"{language} {size}" for language, size in vocabulary.items())
    counts = ", ".join(f"{size:,} {split}" for split, size in sizes["splits"].items())
    print(f"{args.destdir}: {counts}; vocabulary {vocabulary}")
