"""The flags, the run and the summary that every `prepare` command shares."""

import argparse
import dataclasses
import json
import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from fairseq_coherence.cli.values import whole_number
from fairseq_coherence.corpora.losses import explained_skips
from fairseq_coherence.corpora.settings import CorpusExample, CorpusSettings
from fairseq_coherence.files.skips import SkipLog
from fairseq_coherence.files.sources import FilePath

logger = logging.getLogger(__name__)

MIN_VOCABULARY = 10


def add_output_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--destdir", required=True, metavar="D", help="where to write the corpus")
    parser.add_argument("--allow-skips", action="store_true", help="go on if most of an input is skipped")


def add_split_arguments(parser: argparse.ArgumentParser, held_out: int) -> None:
    parser.add_argument(
        "--held-out",
        type=whole_number(1),
        default=held_out,
        metavar="N",
        help="size of a validation or test set that is not given, at most 5%% of the data (%(default)s)",
    )
    parser.add_argument("--seed", type=int, default=1, help="for drawing those sets (%(default)s)")
    parser.add_argument(
        "--keep-duplicates",
        action="store_true",
        help="skip nothing for being a copy, not even a training example that is also held out",
    )


def add_file_arguments(parser: argparse.ArgumentParser, what: str, held_out: int) -> None:
    parser.add_argument("files", nargs="+", metavar="FILE", help=f"{what}; - is standard input")
    add_output_arguments(parser)
    parser.add_argument("--valid", metavar="F", help="the validation set (by default, drawn from FILE)")
    parser.add_argument("--test", metavar="F", help="the test set (by default, drawn from FILE)")
    add_split_arguments(parser, held_out)


def add_corpus_arguments(parser: argparse.ArgumentParser) -> None:
    """The flags of a corpus of recipes or documents."""
    add_file_arguments(parser, "the training data", held_out=1000)
    parser.add_argument(
        "--max-words", type=whole_number(1), metavar="N", help="keep texts of at most N tokens"
    )
    parser.add_argument(
        "--vocab-size",
        type=whole_number(MIN_VOCABULARY),
        metavar="N",
        help="at most N symbols in each dictionary",
    )


def files_by_split(args: argparse.Namespace) -> dict[str, list[str]]:
    """The values of `add_file_arguments`, without the splits that are to be drawn."""
    held_out = {"valid": args.valid, "test": args.test}
    return {"train": args.files} | {split: [path] for split, path in held_out.items() if path}


def settings_of(args: argparse.Namespace, **others: Any) -> CorpusSettings:
    flags = {
        each.name: vars(args)[each.name] for each in dataclasses.fields(CorpusSettings) if each.name in args
    }
    return CorpusSettings(**flags | others)


def prepare(
    args: argparse.Namespace,
    read: Callable[[Sequence[str]], Iterable[CorpusExample]],
    skipped: SkipLog,
    reserved_source: Sequence[str] = (),
    **manifest: Any,
) -> None:
    """Make a corpus of recipes or documents from the flags of `add_corpus_arguments`."""
    files = files_by_split(args)
    settings = settings_of(args, reserved_source=reserved_source, reserved_target=manifest["delimiters"])
    settings.joined_dictionary = settings.prompts  # with no targets, their dictionary is the sources'
    run_pipeline(
        args, files, {split: read(paths) for split, paths in files.items()}, settings, skipped, manifest
    )


def run_pipeline(
    args: argparse.Namespace,
    files: Mapping[str, Sequence[FilePath]],
    streams: Mapping[str, Iterable[CorpusExample]],
    settings: CorpusSettings,
    skipped: SkipLog,
    manifest: Mapping[str, Any],
) -> None:
    """Write --destdir from each split's examples, which come from its `files`, and print the summary."""
    from fairseq_coherence.data import corpus, preparing  # here, so that --help does not wait for fairseq

    inputs = [path for paths in files.values() for path in paths]
    with corpus.new_corpus(args.destdir, inputs=inputs, **manifest) as folder:
        counts = preparing.write_corpus(folder, streams, settings, skipped)
    splits = {split: counts[split] for split in corpus.SPLITS}
    print_summary(
        args, {**counts, "splits": splits, "vocabulary": settings.layout.vocabulary(counts)}, skipped
    )


def print_summary(args: argparse.Namespace, sizes: dict[str, Any], skipped: SkipLog) -> None:
    for line in explained_skips(skipped):
        logger.warning(line)
    if getattr(args, "quiet", False):
        return
    if args.json:
        doubts = {"skipped": dict(skipped.counts), "suspect": dict(skipped.suspects)}
        print(json.dumps({"destdir": args.destdir, **sizes, **doubts}))
        return
    vocabulary = sizes["vocabulary"]
    if isinstance(vocabulary, dict):
        vocabulary = ", ".join(f"{side} {size}" for side, size in vocabulary.items())
    counts = ", ".join(f"{size:,} {split}" for split, size in sizes["splits"].items())
    print(f"{args.destdir}: {counts}; {skipped.counts.total():,} skipped; vocabulary {vocabulary}")
