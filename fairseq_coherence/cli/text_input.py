"""The flags with which every command finds the texts of a file, and their sentences."""

import argparse

from fairseq_coherence.cli.values import language_code
from fairseq_coherence.corpora.documents import FORMATS, Fields


def add_input_arguments(parser: argparse.ArgumentParser) -> argparse._MutuallyExclusiveGroup:
    """Returns the group of `--source-field`, for flags that give the source in another way."""
    parser.add_argument(
        "--format",
        choices=FORMATS,
        help="one text a line, paragraphs between blank lines, one text a file, JSON, or CSV and TSV "
        "(default: from each file)",
    )
    parser.add_argument(
        "--text-field",
        action="append",
        default=[],
        metavar="NAME",
        help="the key or column with the text: a string, a list of sentences or chat messages (default: "
        "text, sentences, messages or conversations); repeat it for a field per sentence",
    )
    parser.add_argument(
        "--language",
        type=language_code,
        metavar="CODE",
        help="of the sentence splitter, such as de (default: the teacher's, or else en)",
    )
    parser.add_argument("--strict", action="store_true", help="stop at a bad record instead of skipping it")
    source = parser.add_mutually_exclusive_group()
    source.add_argument("--source-field", metavar="NAME", help="the key or column with the source")
    return source


def fields_of(args: argparse.Namespace) -> Fields:
    return Fields(args.text_field, args.source_field)
