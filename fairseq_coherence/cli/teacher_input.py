"""What `score`, `sort`, `audit` and `rerank` share: the teacher, and the texts with their sources."""

import argparse
import dataclasses
import itertools
import logging
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from fairseq_coherence.cli.text_input import add_input_arguments, fields_of
from fairseq_coherence.corpora.documents import Document, documents_in, read_documents
from fairseq_coherence.corpora.losses import explained_skips
from fairseq_coherence.corpora.typed_records import typed_records
from fairseq_coherence.errors import UserError, counted
from fairseq_coherence.evaluation.generate_output import Sample, is_fairseq_output, samples_of
from fairseq_coherence.files.records import OpenFile
from fairseq_coherence.files.skips import SkipLog
from fairseq_coherence.files.sources import display_name
from fairseq_coherence.files.text import read_lines
from fairseq_coherence.text.splitting import split_text

logger = logging.getLogger(__name__)

DEFAULT_TEACHER = "english"
_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]+")
_JSON_RECORD = re.compile(r'\s*\{\s*"[^"]*"\s*:')


@dataclasses.dataclass
class Texts:
    """A file's texts.

    Attributes:
        documents: a stream, to be read once
        samples: if the file is fairseq's output, what it says of each document
    """

    name: str
    documents: Iterator[Document]
    samples: list[Sample] | None = None


def add_teacher_arguments(parser: argparse.ArgumentParser) -> None:
    """`--teacher`, `--src` and the input flags."""
    parser.add_argument(
        "--teacher", metavar="T", help=f"a teacher's checkpoint (default: {DEFAULT_TEACHER}, the ready one)"
    )
    add_input_arguments(parser).add_argument(
        "--src",
        metavar="S",
        help="for a next_step teacher: one source a line, as typed into fairseq-interactive, or a prepared "
        "corpus's SPLIT.jsonl (default: the S- lines of fairseq-generate output)",
    )


def add_file_argument(parser: argparse.ArgumentParser, flag: str | None = "--hyp") -> None:
    """FILE, which may also be given with `flag`. `file_of` finds it."""
    what = "texts, in any format of `prepare documents`, or fairseq-generate output; - is standard input"
    parser.add_argument("file", nargs="?" if flag else None, metavar="FILE", help=what)
    if flag:
        parser.add_argument(flag, dest="file_by_flag", metavar="FILE", help="another way to give FILE")


def file_of(args: argparse.Namespace) -> str:
    given = [path for path in (args.file, getattr(args, "file_by_flag", None)) if path]
    if len(given) != 1:
        raise UserError(f"give one FILE of texts, not {' and '.join(given) or 'none'}")
    return given[0]


def read_texts(args: argparse.Namespace, path: str, by_line: bool = False, gold: bool = False) -> Texts:
    """Every row of `path`, even an empty one, with its source from the input flags or `--src`.

    Args:
        by_line: whether another file is to be matched line by line, so that blank lines count
        gold: of fairseq's output, take the references and not the best hypotheses
    """
    name = display_name(path)
    by_line = by_line or bool(args.src)
    fields = dataclasses.replace(
        fields_of(args), keep_empty=True, blank_lines=by_line or args.format == "text"
    )
    skipped = SkipLog(args.strict or by_line)  # a skipped row would shift the rest
    file = None if os.path.isdir(path) else OpenFile.at(path)
    samples = None
    if file is None:
        documents = read_documents(path, fields, args.format, skipped)
    elif args.format in (None, "text") and is_fairseq_output(file.head) and not file.is_json:
        if args.text_field or args.source_field:
            raise UserError(f"{name} is fairseq's output: leave out --text-field and --source-field")
        samples = samples_of(list(file.lines()), name)
        documents = (_document_of(sample, name, gold) for sample in samples)
    else:
        documents = documents_in(file, fields, args.format, skipped)
    documents = _checked(documents, name, skipped)
    if args.src:
        documents = iter(_with_sources(list(documents), _read_sources(args.src), name, args.src))
    first = next(documents)  # so that a wrong field is named before the teacher loads
    return Texts(name, itertools.chain([first], documents), samples)


def _document_of(sample: Sample, name: str, gold: bool) -> Document:
    text = sample.reference if gold else sample.hypotheses[0].text
    if text is None:
        raise UserError(f"{name} is fairseq output without T- lines, so it holds no references")
    row = {"id": sample.id, "source": sample.source, "text": text}
    return Document(text, sample.source, f"{name}, sample {sample.id}", row, is_line=True)


def _checked(documents: Iterable[Document], name: str, skipped: SkipLog) -> Iterator[Document]:
    """The documents, with tabs as sentence ends in a plain line. What was skipped is reported at the end."""
    count = 0
    for document in documents:
        count += 1
        if document.is_line and isinstance(document.text, str):
            document = dataclasses.replace(document, text=tabbed_sentences(document.text))
        yield document
    if not count:
        raise UserError("; ".join([f"{name} holds no text", *explained_skips(skipped)]))
    if skipped.counts.total() > count:
        raise UserError(f"most of {name} cannot be read: {'; '.join(explained_skips(skipped))}")
    for line in explained_skips(skipped):
        logger.warning(line)


def tabbed_sentences(line: str) -> str | list[str]:
    """A line's sentences if tabs separate them, or else the line, for the teacher to split."""
    line = line.strip()
    return [sentence.strip() for sentence in line.split("\t") if sentence.strip()] if "\t" in line else line


def _read_sources(path: str) -> list[str]:
    lines = list(read_lines(path))
    if lines and _JSON_RECORD.match(lines[0]):
        lines = [source for source, _ in typed_records(filter(str.strip, lines), path)]
    return [line.strip() for line in lines]


def _with_sources(documents: list[Document], sources: list[str], name: str, path: str) -> list[Document]:
    """Line by line, where only blank lines may be left over. Failing that, without any blank line."""
    count = min(len(documents), len(sources))
    if any(sources[count:]) or not all(map(_is_blank_line, documents[count:])):
        filled = [document for document in documents if not _is_blank_line(document)]
        if len(filled) != sum(map(bool, sources)):
            raise _uneven(name, len(documents), path, len(sources))
        documents, sources = filled, list(filter(None, sources))
    if not documents or not sources:
        raise UserError(f"--src {path} holds no source")
    return [
        dataclasses.replace(each, source=source) for each, source in zip(documents, sources, strict=False)
    ]


def _is_blank_line(document: Document) -> bool:
    return document.is_line and not document.text and "id" not in document.row


def open_teacher(args: argparse.Namespace, sources_group_rows: bool = False) -> Any:
    """The teacher of `--teacher`. A flag that gives it sources is refused if it cannot read them.

    Args:
        sources_group_rows: whether `--source-field` has a use even then
    """
    from fairseq_coherence.teachers.loading import load_teacher  # slow, so the files' mistakes come first

    name = args.teacher or DEFAULT_TEACHER
    teacher: Any = load_teacher(name)
    flag = "--src" if args.src else "--source-field" if args.source_field and not sources_group_rows else None
    if flag and teacher.order != "next_step":
        raise UserError(f"{flag} needs a teacher of --order next_step, but {name} is {teacher.order}")
    if flag and not teacher.reads_source:
        raise UserError(f"{name} was trained on texts with no source, so it cannot read {flag}")
    if args.language and teacher.order != "next_step":
        if teacher.preparation is None or teacher.preparation.tokenizer != "prose":
            raise UserError(f"{name} splits texts at its corpus's delimiters: leave out --language")
        teacher.preparation = dataclasses.replace(teacher.preparation, language=args.language)
    return teacher


def sentences_of(teacher: Any, document: Document, language: str | None) -> list[str]:
    """The sentences that a next-step teacher will judge. `language` overrides its own."""
    text = document.text
    try:
        return teacher.split(split_text(text, language) if language and isinstance(text, str) else text)
    except UserError as error:
        raise UserError(f"{document.place}: {error}") from None


def typed_sentences_of(teacher: Any, document: Document, language: str | None) -> list[str]:
    """The same, with no change to their case or tokens."""
    if not isinstance(document.text, str):
        return document.text
    return split_text(document.text, language) if language else teacher.split_as_typed(document.text)


def running_text(document: Document) -> str:
    return document.text if isinstance(document.text, str) else " ".join(document.text)


def on_one_line(text: str) -> str:
    """For printing: with spaces for line breaks and tabs, and no control character or half of a pair."""
    return _UNPRINTABLE.sub(" ", text).strip()


def read_sources(args: argparse.Namespace, own: Sequence[str | None], texts_path: str) -> list[str | None]:
    """One source for each text of a system: from `--src`, or else `own`, those that its file gave."""
    if not args.src:
        return list(own)
    sources = _read_sources(args.src)
    if len(sources) < len(own) or any(sources[len(own) :]):
        raise _uneven(texts_path, len(own), args.src, len(sources))
    return list(sources[: len(own)])


def _uneven(name: str, texts: int, path: str, sources: int) -> UserError:
    return UserError(
        f"{name} has {counted(texts, 'text')}, but --src {path} has {counted(sources, 'source')}"
    )
