"""Put a file's documents before a teacher of any kind."""

import contextlib
import dataclasses
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from fairseq_coherence.corpora.documents import Document
from fairseq_coherence.devices import choose_device
from fairseq_coherence.errors import UserError
from fairseq_coherence.files.skips import SkipLog
from fairseq_coherence.scoring.job import Job
from fairseq_coherence.teachers import loading
from fairseq_coherence.teachers.limits import MAX_SCORED, MAX_SORTED
from fairseq_coherence.teachers.next_step import NextStepTeacher
from fairseq_coherence.teachers.paper.teacher import PaperTeacher
from fairseq_coherence.teachers.scores import Finding, PastLimit, TextScore
from fairseq_coherence.text.asides import with_open_reasoning
from fairseq_coherence.text.chat import Text
from fairseq_coherence.text.splitting import split_text

TOO_LONG = f"over the limit of {MAX_SCORED:,} sentences"
FAILED = "its request failed"


class Scored(NamedTuple):
    document: Document
    score: TextScore


@dataclass(frozen=True)
class Judge:
    """
    Attributes:
        language: of the sentence splitter, in place of the teacher's
        strict: whether a text past a limit is an error
    """

    teacher: NextStepTeacher | PaperTeacher
    language: str | None = None
    strict: bool = False

    def __post_init__(self) -> None:
        if self.language and isinstance(self.teacher, PaperTeacher):
            preparation = self.teacher.preparation
            if preparation is None or preparation.tokenizer != "prose":
                raise UserError(
                    f"{self.teacher.name} splits texts at its corpus's delimiters: leave out --language"
                )
            self.teacher.preparation = dataclasses.replace(preparation, language=self.language)

    @property
    def needs_references(self) -> bool:
        return isinstance(self.teacher, PaperTeacher)

    @property
    def kinds(self) -> tuple[str, ...]:
        """Of the findings that the teacher can give."""
        return () if isinstance(self.teacher, PaperTeacher) else self.teacher.kinds

    @property
    def signature(self) -> str:
        return self.teacher.signature + (f"|language:{self.language}" if self.language else "")

    def next_step_teacher(self, purpose: str) -> NextStepTeacher:
        """The teacher, which `purpose`, such as a flag, needs to be of that kind."""
        if isinstance(self.teacher, PaperTeacher):
            raise UserError(
                f"{purpose} needs a teacher of --order next_step, "
                f"but {self.teacher.name} is {self.teacher.order}"
            )
        return self.teacher

    def text_of(self, document: Document) -> Text:
        """What the teacher is given."""
        if isinstance(self.teacher, PaperTeacher):
            return document.running_text
        text = with_open_reasoning(document.prompt or document.source, document.text)
        return split_text(text, self.language) if self.language and isinstance(text, str) else text

    def typed_sentences(self, document: Document) -> list[str]:
        """With no change to their case or tokens."""
        if not isinstance(document.text, str):
            return document.text
        if self.language or isinstance(self.teacher, PaperTeacher):
            return split_text(document.text, self.language or "en")
        return self.teacher.split_as_typed(document.text)

    def as_typed(self, scored: Scored) -> list[str]:
        """The sentences of a score as typed, or as they were judged if those do not match one for one."""
        typed, judged = self.typed_sentences(scored.document), scored.score.sentences
        return typed if len(typed) == len(judged) else [sentence for sentence, _ in judged]

    def score(self, documents: Iterable[Document], job: Job) -> Iterator[Scored]:
        """Each document with its score. One past a limit is not judged."""
        for document, fields in job.map(self._score, documents, _inputs, ["score", self.signature]):
            if document.has_failed:
                yield Scored(document, TextScore(float("nan"), [], not_judged=FAILED))
                continue
            score = TextScore(**fields)
            score.findings = [Finding(**finding) for finding in fields["findings"]]
            score.sentences = [(sentence, reward) for sentence, reward in fields["sentences"]]
            if self.strict and score.not_judged == TOO_LONG:
                raise UserError(f"{document.place}: {TOO_LONG}")
            yield Scored(document, score)

    def sort(self, documents: Iterable[Document], job: Job) -> Iterator[tuple[Document, list[str] | None]]:
        """Each document with its sentences in order, or with None if it has too many."""
        teacher = self.next_step_teacher("sorting")

        def in_order(batch: list[Document]) -> list[list[str] | None]:
            texts = ((self.typed_sentences(document), document.source) for document in batch)
            return [teacher.sort(text, source) if len(text) <= MAX_SORTED else None for text, source in texts]

        return job.map(in_order, documents, _inputs, ["sort", self.signature], rows_at_once=1)

    def within_limits(self, documents: list[Document]) -> list[Document]:
        """Those that are not too long. The others are counted in a warning."""
        if isinstance(self.teacher, PaperTeacher):
            return documents
        texts, skipped = self._split(self.teacher, documents), SkipLog(self.strict)
        for row, document in enumerate(documents):
            if row not in texts:
                skipped.add(TOO_LONG, document.place)
        skipped.report()
        return [documents[row] for row in texts]

    def _split(self, teacher: NextStepTeacher, documents: list[Document]) -> dict[int, list[str]]:
        """By its row, the sentences of each document that is not too long."""
        texts = {}
        for row, document in enumerate(documents):
            with contextlib.suppress(PastLimit):
                texts[row] = teacher.split(self.text_of(document))
        return texts

    def _score(self, documents: list[Document]) -> list[dict[str, Any]]:
        """The fields of each one's TextScore."""
        if isinstance(self.teacher, PaperTeacher):
            hypotheses = [document.running_text for document in documents]
            references = [document.reference or "" for document in documents]
            return list(map(dataclasses.asdict, self.teacher.score_sentences(hypotheses, references)))
        texts = self._split(self.teacher, documents)
        sources = [documents[row].source for row in texts]
        scores = dict(zip(texts, self.teacher.score_sentences(list(texts.values()), sources), strict=True))
        too_long = TextScore(float("nan"), [], not_judged=TOO_LONG)
        return [dataclasses.asdict(scores.get(row, too_long)) for row in range(len(documents))]


def load_judge(
    name: str, device: str | None = None, language: str | None = None, strict: bool = False
) -> Judge:
    """The teacher `name` on `device`, which is by default a GPU if there is one."""
    chosen = choose_device(device)
    return Judge(loading.load_teacher(name).to(chosen), language, strict)


def _inputs(document: Document) -> object:
    text = with_open_reasoning(document.prompt or document.source, document.text)
    return [text, document.source, document.reference]
