"""`fairseq-coherence prepare documents`"""

import argparse
from collections.abc import Iterator, Sequence
from typing import Any

from tqdm import tqdm

from fairseq_coherence.cli.corpus_output import add_corpus_arguments, prepare
from fairseq_coherence.cli.text_input import add_input_arguments, fields_of
from fairseq_coherence.cli.values import whole_number
from fairseq_coherence.corpora.documents import Document, Fields, read_documents
from fairseq_coherence.corpora.losses import HEADING
from fairseq_coherence.corpora.preparation import Preparation
from fairseq_coherence.corpora.settings import CorpusExample
from fairseq_coherence.errors import UserError
from fairseq_coherence.files.skips import SkipLog
from fairseq_coherence.text.chat import content_of
from fairseq_coherence.text.markup import WIKI_HEADING, plain_text
from fairseq_coherence.text.sentences import DELIMITERS, parse_delimiters


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_corpus_arguments(parser)
    add_text_arguments(parser)
    parser.add_argument(
        "--prompts",
        action="store_true",
        help="make a corpus of sources alone, for training with a reward that needs no reference",
    )


def add_text_arguments(parser: argparse.ArgumentParser) -> None:
    """The flags that say how texts are read and tokenised."""
    source = add_input_arguments(parser)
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


def prepare_quietly(flags: argparse.Namespace, destdir: str) -> None:
    """Write a corpus for another command, printing only warnings.

    Args:
        flags: `files`, and any others of this command. Those that are absent take their defaults.
    """
    parser = argparse.ArgumentParser()
    add_arguments(parser)
    defaults = vars(parser.parse_args(["FILE", "--destdir", "D"]))
    given = {name: value for name, value in vars(flags).items() if name in defaults}
    run(argparse.Namespace(**defaults | given | {"destdir": destdir, "quiet": True}))


def run(args: argparse.Namespace) -> None:
    preparation = _preparation(args)
    fields = _prompt_fields(args) if args.prompts else fields_of(args)
    skipped = SkipLog(args.strict)

    def read(paths: Sequence[str]) -> Iterator[CorpusExample]:
        for path in paths:
            documents = read_documents(path, fields, args.format, skipped)
            for document in tqdm(documents, path, unit=" texts", leave=False, disable=None):
                if args.prompts:
                    yield _prompt(document, preparation)
                elif example := _example(document, preparation, args.source_sentences, skipped):
                    yield example

    manifest: dict[str, Any] = {"prompts_only": True} if args.prompts else {}
    prepare(
        args,
        read,
        skipped,
        kind="documents",
        cleaned=not args.tokenized,
        tokenizer=preparation.tokenizer,
        lowercase=preparation.lowercase,
        delimiters=list(preparation.delimiters),
        language=preparation.language,
        **manifest,
    )


def _prompt_fields(args: argparse.Namespace) -> Fields:
    if args.source_sentences or (args.text_field and args.source_field):
        raise UserError("--prompts reads no text: give only --source-field, or one prompt a line")
    return Fields([args.source_field] if args.source_field else args.text_field, are_prompts=True)


def _prompt(document: Document, preparation: Preparation) -> CorpusExample:
    prompt = content_of(document.text, "user").strip()
    return CorpusExample(preparation.words(prompt, "source"), [], prompt, {"source": prompt, "sentences": []})


def _example(
    document: Document, preparation: Preparation, source_sentences: int, skipped: SkipLog
) -> CorpusExample | None:
    text, source = document.text, document.source
    if isinstance(text, str) and WIKI_HEADING.match(text.strip()):
        skipped.add(HEADING, document.place, fault=False)
        return None
    given = preparation.sentences(text) if isinstance(text, str) else text
    sentences = [sentence.strip() for sentence in given if preparation.sentence_words(sentence)]
    if isinstance(text, str) and preparation.tokenizer == "prose":
        sentences = list(map(plain_text, sentences))
    if source_sentences and sentences:
        if len(sentences) <= source_sentences:
            reason = f"no sentence left after --source-sentences {source_sentences}"
            skipped.add(reason, document.place, fault=False)
            return None
        source = " ".join(sentences[:source_sentences])
        text = sentences = sentences[source_sentences:]
    target = preparation.words(text) if sentences else []
    source_words = None if source is None else preparation.words(source, "source")
    identity = " ".join(source_words or []) + "\t" + " ".join(target)
    record = {"source": source, "sentences": sentences, **({"text": text} if isinstance(text, str) else {})}
    return CorpusExample(source_words, target, identity, record)


def _preparation(args: argparse.Namespace) -> Preparation:
    language = args.language or "en"
    if args.recipe_cleaning and language != "en":
        raise UserError(f"--recipe-cleaning knows only English: leave it out with --language {language}")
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
    return Preparation("documents", tokenizer, lowercase, tuple(dict.fromkeys(delimiters)), language=language)


def _may_be_one_token(marks: str) -> bool:
    """The user's own tokens are not known yet. "..." and "?!" can be one, but ".!?" is three."""
    return not ("." in marks and len(set(marks)) == len(marks))
