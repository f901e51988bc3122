"""`fairseq-coherence prepare documents`"""

import argparse
from collections.abc import Iterator, Sequence

from tqdm import tqdm

from fairseq_coherence.cli.corpus_output import add_corpus_arguments, prepare
from fairseq_coherence.cli.values import whole_number
from fairseq_coherence.corpora.documents import FORMATS, Document, Fields, read_documents
from fairseq_coherence.corpora.preparation import Preparation
from fairseq_coherence.corpora.settings import Example
from fairseq_coherence.errors import UserError
from fairseq_coherence.files.skips import SkipLog
from fairseq_coherence.text.sentences import DELIMITERS, parse_delimiters


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_corpus_arguments(parser)
    parser.add_argument(
        "--format", choices=FORMATS, help="one text a line, JSON, or CSV and TSV (default: from each file)"
    )
    parser.add_argument(
        "--text-field",
        action="append",
        default=[],
        metavar="NAME",
        help="the key or column with the text, as a string or a list of sentences (default: text or "
        "sentences); repeat it for a field per sentence",
    )
    source = parser.add_mutually_exclusive_group()
    source.add_argument("--source-field", metavar="NAME", help="the key or column with the source")
    source.add_argument(
        "--source-sentences",
        type=whole_number(0),
        default=0,
        metavar="N",
        help="make each text's first N sentences its source",
    )
    parser.add_argument(
        "--delimiters",
        nargs="+",
        default=DELIMITERS,
        metavar="TOKENS",
        help="the tokens that end a sentence, such as '. ! ? ;' (default: '. ! ?')",
    )
    tokens = parser.add_mutually_exclusive_group()
    tokens.add_argument("--tokenized", action="store_true", help="split at spaces only, and keep the case")
    tokens.add_argument("--keep-case", action="store_true", help="do not lower-case")
    tokens.add_argument(
        "--recipe-cleaning",
        action="store_true",
        help="clean as `prepare recipes` does, which knows cooking abbreviations and drops step numbers",
    )
    parser.add_argument("--strict", action="store_true", help="stop at a bad record instead of skipping it")


def run(args: argparse.Namespace) -> None:
    preparation = _preparation(args)
    fields, skipped = Fields(args.text_field, args.source_field), SkipLog(args.strict)

    def read(paths: Sequence[str]) -> Iterator[Example]:
        for path in paths:
            documents = read_documents(path, fields, args.format, skipped)
            for document in tqdm(documents, path, unit=" texts", leave=False, disable=None):
                if example := _example(document, preparation, args.source_sentences, skipped):
                    yield example

    prepare(
        args,
        read,
        skipped,
        kind="documents",
        cleaned=not args.tokenized,
        tokenizer=preparation.tokenizer,
        lowercase=preparation.lowercase,
        delimiters=list(preparation.delimiters),
    )


def _example(
    document: Document, preparation: Preparation, source_sentences: int, skipped: SkipLog
) -> Example | None:
    text, source = document.text, document.source
    given = preparation.sentences(text) if isinstance(text, str) else text
    sentences = [sentence.strip() for sentence in given if preparation.sentence_words(sentence)]
    if source_sentences and sentences:
        if len(sentences) <= source_sentences:
            reason = f"no sentence left after --source-sentences {source_sentences}"
            skipped.add(reason, document.place, fault=False)
            return None
        source, sentences = " ".join(sentences[:source_sentences]), sentences[source_sentences:]
        text = sentences
    target = preparation.words(text)
    source_words = None if source is None else preparation.words(source, "source")
    record = {"source": source, "sentences": sentences, **({"text": text} if isinstance(text, str) else {})}
    return Example(source_words, target, "\t".join(map(" ".join, [source_words or [], target])), record)


def _preparation(args: argparse.Namespace) -> Preparation:
    if args.tokenized:
        delimiters = parse_delimiters(args.delimiters, _may_be_one_token)
        tokenizer, lowercase = "none", False
    else:
        tokenizer, lowercase = "recipe" if args.recipe_cleaning else "prose", not args.keep_case
        cleaning, delimiters = Preparation("documents", tokenizer, lowercase), []
        for delimiter in parse_delimiters(args.delimiters):
            if len(words := cleaning.words(delimiter)) != 1:
                raise UserError(f"--delimiters {delimiter}: cleaning splits this token, so pass --tokenized")
            delimiters += words
    if not delimiters:
        raise UserError("--delimiters is empty")
    return Preparation("documents", tokenizer, lowercase, tuple(dict.fromkeys(delimiters)))


def _may_be_one_token(marks: str) -> bool:
    """The user's own tokens are not known yet. "..." and "?!" can be one, but ".!?" is three."""
    return not ("." in marks and len(set(marks)) == len(marks))
