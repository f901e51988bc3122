"""The texts that a teacher is to judge: every row of a file, with its source or its reference."""

import dataclasses
import itertools
import logging
import os
import re
from collections.abc import Iterable, Iterator

from fairseq_coherence.corpora.documents import Document, Fields, documents_in, read_documents
from fairseq_coherence.corpora.losses import explained_skips
from fairseq_coherence.corpora.typed_records import typed_records
from fairseq_coherence.errors import UserError, counted
from fairseq_coherence.evaluation.generate_output import (
    Sample,
    ScoredText,
    is_fairseq_output,
    line_up,
    own_references,
    read_references,
    samples_of,
)
from fairseq_coherence.files.records import OpenFile
from fairseq_coherence.files.skips import SkipLog
from fairseq_coherence.files.sources import display_name
from fairseq_coherence.files.text import read_lines

logger = logging.getLogger(__name__)

_JSON_RECORD = re.compile(r'\s*\{\s*"[^"]*"\s*:')


@dataclasses.dataclass(frozen=True)
class InputTexts:
    """
    Attributes:
        documents: a stream, to be read once
        samples: if the file is fairseq's output, what it says of each document
    """

    name: str
    first: Document
    documents: Iterator[Document]
    samples: list[Sample] | None = None


@dataclasses.dataclass(frozen=True)
class TextFile:
    """
    Attributes:
        sources: a file with the source of each text
        strict: whether a bad record is an error
    """

    path: str
    fields: Fields
    format: str | None = None
    sources: str | None = None
    strict: bool = False

    def read(self, by_line: bool = False, gold: bool = False) -> InputTexts:
        """Every row, even an empty one.

        Args:
            by_line: whether another file is to be matched line by line, so that blank lines count
            gold: of fairseq's output, take the references and not the best hypotheses
        """
        name = display_name(self.path)
        by_line = by_line or bool(self.sources)
        fields = dataclasses.replace(
            self.fields, keep_empty=True, blank_lines=by_line or self.format == "text"
        )
        skipped = SkipLog(self.strict or by_line)  # a skipped row would shift the rest
        file = None if os.path.isdir(self.path) else OpenFile.at(self.path)
        samples = None
        if file is None:
            documents = read_documents(self.path, fields, self.format, skipped)
        elif self.format in (None, "text") and is_fairseq_output(file.head) and not file.is_json:
            if fields.text or fields.source:
                raise UserError(f"{name} is fairseq's output: leave out --text-field and --source-field")
            samples = samples_of(list(file.lines()), name)
            documents = (_document_of(sample, name, gold) for sample in samples)
        else:
            documents = documents_in(file, fields, self.format, skipped)
        documents = _checked(documents, name, skipped)
        if self.sources:
            documents = iter(_with_sources(list(documents), _read_sources(self.sources), name, self.sources))
        first = next(documents)  # so that a wrong field is named before the teacher loads
        return InputTexts(name, first, itertools.chain([first], documents), samples)


def with_references(texts: InputTexts, path: str | None) -> Iterator[Document]:
    """The documents, each with its line of `path`, or else with its T- line."""
    documents = list(texts.documents)
    written = (ScoredText(document.running_text, document.running_text) for document in documents)
    samples = texts.samples or [Sample(id, hypotheses=[text]) for id, text in enumerate(written)]
    references = read_references(path) if path else own_references(samples, texts.name)
    _, references = line_up(samples, references, texts.name, path or texts.name)
    return (
        dataclasses.replace(each, reference=gold) for each, gold in zip(documents, references, strict=False)
    )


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
        dataclasses.replace(each, source=source, prompt=None)
        for each, source in zip(documents, sources, strict=False)
    ]


def _is_blank_line(document: Document) -> bool:
    return document.is_line and not document.text and "id" not in document.row


def read_sources(path: str, count: int, texts_path: str) -> list[str | None]:
    """One source from `path` for each of the `count` texts of `texts_path`."""
    sources = _read_sources(path)
    if len(sources) < count or any(sources[count:]):
        raise _uneven(texts_path, count, path, len(sources))
    return list(sources[:count])


def _uneven(name: str, texts: int, path: str, sources: int) -> UserError:
    return UserError(
        f"{name} has {counted(texts, 'text')}, but --src {path} has {counted(sources, 'source')}"
    )
