"""fairseq-coherence prepare iwslt14"""

import argparse
from pathlib import Path

from fairseq_coherence.cli.text_corpus import add_filter_arguments, add_pair_arguments, prepare_pairs
from fairseq_coherence.corpora import iwslt14
from fairseq_coherence.corpora.download import default_cache, download
from fairseq_coherence.errors import UserError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "archive",
        nargs="?",
        metavar="ARCHIVE",
        help="de-en.tgz or its unpacked folder (by default, downloaded)",
    )
    add_pair_arguments(parser)
    add_filter_arguments(parser, iwslt14.MAX_WORDS, iwslt14.MAX_RATIO)
    parser.add_argument("--url", default=iwslt14.URL, help="where to download from (%(default)s)")
    parser.add_argument(
        "--cache-dir", type=Path, metavar="D", help="where to keep the download (~/.cache/fairseq-coherence)"
    )


def run(args: argparse.Namespace) -> None:
    release = _release(args)
    # Only the release's own files are read, so an unpacked folder may hold the corpus too.
    read = sorted(release.rglob("*de-en*.xml")) if release.is_dir() else [release]
    prepare_pairs(
        args,
        iwslt14.LANGUAGES,
        lambda skipped: iwslt14.read_release(release, skipped, args.max_words, args.max_ratio),
        {"train": read},
        tokenizer="moses",
        lowercase=True,
        dash_splits=False,
    )


def _release(args: argparse.Namespace) -> Path:
    if args.archive is not None:
        return Path(args.archive)
    try:
        return download(args.url, args.cache_dir or default_cache(), iwslt14.check_archive)
    except UserError as error:
        raise UserError(
            f"{error}. Get de-en.tgz another way and give its path as a local archive: "
            f"fairseq-coherence prepare iwslt14 de-en.tgz --destdir {args.destdir}"
        ) from None
