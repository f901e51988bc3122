"""fairseq-coherence prepare dialogues"""

import argparse
from collections.abc import Sequence

from fairseq_coherence.cli.text_corpus import add_split_arguments, print_summary
from fairseq_coherence.cli.values import whole_number
from fairseq_coherence.corpora.dialogues import DialogueSettings, read_utterances
from fairseq_coherence.corpora.splits import make_splits
from fairseq_coherence.errors import UserError
from fairseq_coherence.files.skips import SkipLog


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("files", nargs="+", metavar="FILE", help="ParlAI text, or one sentence a line")
    parser.add_argument("--destdir", required=True, metavar="D", help="where to write the corpus")
    parser.add_argument("--valid", metavar="F", help="the validation set (by default, drawn from FILE)")
    parser.add_argument("--test", metavar="F", help="the test set (by default, drawn from FILE)")
    add_split_arguments(parser, held_out=2000)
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
    settings = DialogueSettings(args.format, args.tokenizer != "none", not args.keep_case, args.personas)
    skipped = SkipLog(args.strict)

    def read(paths: Sequence[str]) -> list[str]:
        texts = []
        for path in paths:
            for text, place in read_utterances(path, settings, skipped):
                if text.count(" ") < args.max_words:
                    texts.append(text)
                else:
                    skipped.add(f"over --max-words {args.max_words}", place, fault=False)
        if not texts:
            raise UserError(f"{', '.join(paths)}: " + "; ".join(["no usable sentence", *skipped.summaries()]))
        return texts

    pool = read(args.files)
    valid, test = (read([path]) if path else None for path in (args.valid, args.test))
    splits = make_splits(pool, valid, test, args.held_out, args.seed, skipped)

    from fairseq_coherence.data import corpus, text_corpora  # here, so that mistakes do not wait for fairseq

    recorded = {"tokenizer": args.tokenizer, "lowercase": settings.lowercase}
    with corpus.new_corpus(args.destdir, "dialogues", **recorded) as folder:
        sizes = text_corpora.write_sentences(splits, folder, args.vocab_size)
    print_summary(args, sizes, skipped)
