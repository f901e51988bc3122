"""fairseq-coherence prepare dialogues"""

import argparse
from collections.abc import Iterator, Sequence

from fairseq_coherence.cli.corpus_output import add_file_arguments, files_by_split, run_pipeline, settings_of
from fairseq_coherence.cli.values import whole_number
from fairseq_coherence.corpora.dialogues import DialogueSettings, read_utterances
from fairseq_coherence.corpora.settings import SENTENCES, CorpusExample
from fairseq_coherence.files.skips import SkipLog


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_file_arguments(parser, "ParlAI text, or one sentence a line", held_out=2000)
    parser.add_argument("--format", choices=["auto", "parlai", "plain"], default="auto", help="of every file")
    parser.add_argument("--personas", action="store_true", help="also take the sentences of the personas")
    parser.add_argument("--keep-case", action="store_true", help="do not lower-case")
    parser.add_argument(
        "--tokenizer",
        choices=["punctuation", "none"],
        default="punctuation",
        help="split punctuation from words (the default), or split at spaces only",
    )
    parser.add_argument(
        "--max-words", type=whole_number(1), default=250, metavar="N", help="skip longer sentences (250)"
    )
    parser.add_argument("--vocab-size", type=whole_number(5), metavar="N", help="cap the dictionary")
    parser.add_argument("--strict", action="store_true", help="stop at the first broken line")


def run(args: argparse.Namespace) -> None:
    reading = DialogueSettings(args.format, args.tokenizer != "none", not args.keep_case, args.personas)
    skipped = SkipLog(args.strict)

    def read(paths: Sequence[str]) -> Iterator[CorpusExample]:
        for path in paths:
            for text, place in read_utterances(path, reading, skipped):
                if text.count(" ") < args.max_words:
                    yield CorpusExample.of_sentence(text)
                else:
                    skipped.add(f"over --max-words {args.max_words}", place, fault=False)

    files = files_by_split(args)
    streams = {split: read(paths) for split, paths in files.items()}
    manifest = {"kind": "dialogues", "tokenizer": args.tokenizer, "lowercase": reading.lowercase}
    run_pipeline(args, files, streams, settings_of(args, layout=SENTENCES), skipped, manifest)
