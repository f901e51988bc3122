"""Group the texts that compete for one source, rank them, and make preference pairs of them."""

import dataclasses
import logging
import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from fairseq_coherence.corpora.documents import Document
from fairseq_coherence.errors import UserError
from fairseq_coherence.files.skips import SkipLog
from fairseq_coherence.scoring.job import Job
from fairseq_coherence.scoring.texts import InputTexts
from fairseq_coherence.teachers.reranking import Overlap, consensus

if TYPE_CHECKING:
    from fairseq_coherence.scoring.judge import Judge

logger = logging.getLogger(__name__)

MAX_CANDIDATES = 200  # consensus scores every pair
_TIE = 1e-5  # one text's score varies by about this much with its batch


class Candidates(NamedTuple):
    """The texts for one source."""

    documents: list[Document]
    model_scores: list[float]

    @property
    def texts(self) -> list[str]:
        return [document.running_text for document in self.documents]


class Ranking(NamedTuple):
    """
    Attributes:
        totals: NaN for a text that was not judged
        coherence: the teacher's part of them before its weight, if there is a teacher
    """

    documents: list[Document]
    totals: np.ndarray
    coherence: list[float]

    @property
    def best(self) -> int | None:
        return None if np.isnan(self.totals).all() else int(np.nanargmax(self.totals))

    @property
    def pair(self) -> tuple[Document, Document] | None:
        """The best text and the worst, unless all score alike."""
        if self.best is None or np.nanmax(self.totals) - np.nanmin(self.totals) <= _TIE:
            return None
        return self.documents[self.best], self.documents[int(np.nanargmin(self.totals))]


def candidate_lists(texts: InputTexts) -> list[Candidates]:
    """fairseq's n-best lists, or a table's rows by source, in the order in which the sources first come."""
    lists = _rows_by_source(texts) if texts.samples is None else _nbest_lists(texts)
    if max(len(each.documents) for each in lists) < 2:
        raise UserError(
            f"{texts.name} has one candidate for each source: decode with --nbest 2 or more, or give a table "
            "with a row for each candidate. Rows whose earlier turns, tools or pictures differ do not compete"
        )
    return lists


def _nbest_lists(texts: InputTexts) -> list[Candidates]:
    lists = []
    for document, sample in zip(texts.documents, texts.samples or [], strict=True):
        documents = [
            dataclasses.replace(document, text=each.text, row={**document.row, "text": each.text})
            for each in sample.hypotheses
        ]
        lists.append(Candidates(documents, [each.score or 0.0 for each in sample.hypotheses]))
    return lists


def _rows_by_source(texts: InputTexts) -> list[Candidates]:
    groups: dict[bytes | None, list[Document]] = {}
    for document in texts.documents:
        groups.setdefault(document.question, []).append(document)
    sourceless = groups.pop(None, [])
    if not groups:
        raise UserError(
            f"{texts.name} does not say which texts compete: name the prompts' column with --source-field, "
            "or give fairseq-generate output with --nbest"
        )
    if sourceless:
        logger.warning(f"{len(sourceless):,} rows have no source, and are left out")
    return [Candidates(documents, [0.0] * len(documents)) for documents in groups.values()]


def preference_pair(chosen: Document, rejected: Document) -> dict[str, object]:
    """As typed, since TRL joins prompt and answer as they are. A conversation gives lists of messages."""
    is_conversation = isinstance(chosen.prompt, list)

    def answer(document: Document) -> object:
        if is_conversation and isinstance(document.answer, list):
            return document.answer
        text = document.answer if isinstance(document.answer, str) else document.running_text
        return [{"role": "assistant", "content": text}] if is_conversation else text

    return {"prompt": chosen.prompt or chosen.source, "chosen": answer(chosen), "rejected": answer(rejected)}


@dataclasses.dataclass(frozen=True)
class Ranker:
    """A candidate's total is the sum of its weighted scores.

    Attributes:
        overlap: one of OVERLAPS, for a candidate's mean overlap with the others
    """

    judge: "Judge | None"
    teacher_weight: float = 1.0
    model_weight: float = 0.0
    overlap: str | None = None

    def rank(self, lists: list[Candidates], job: Job, skipped: SkipLog) -> Iterator[Ranking]:
        """A ranking for each list. A candidate that was not judged is added to `skipped`."""
        most = max(len(each.documents) for each in lists)
        if most > MAX_CANDIDATES and (self.overlap or (self.judge and self.judge.needs_references)):
            raise UserError(f"one source has {most:,} candidates, but consensus takes {MAX_CANDIDATES}")
        for coherence, candidates in zip(self._coherence(lists, job, skipped), lists, strict=False):
            totals = self.model_weight * np.array(candidates.model_scores)
            if coherence:
                totals += self.teacher_weight * np.array(coherence)
            if self.overlap:
                totals += consensus(Overlap(self.overlap), candidates.texts)
            yield Ranking(candidates.documents, totals, coherence)

    def _coherence(self, lists: list[Candidates], job: Job, skipped: SkipLog) -> Iterator[list[float]]:
        """The teacher's scores for each list. A next-step teacher's batches run across the lists."""
        judge = self.judge
        if judge is None or judge.needs_references:
            for candidates in lists if job.leads else ():
                yield consensus(judge.teacher, candidates.texts) if judge else []
            return
        sizes = (len(candidates.documents) for candidates in lists)
        size, rewards = next(sizes), []
        for document, score in judge.score((each for group in lists for each in group.documents), job):
            if score.not_judged:
                skipped.add(f"not judged, {score.not_judged}", document.place, fault=False)
            rewards.append(math.nan if score.not_judged else score.reward)
            if len(rewards) == size:
                yield rewards
                size, rewards = next(sizes, 0), []
