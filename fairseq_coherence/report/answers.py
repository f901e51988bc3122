"""The page about a table of texts: a chart of its systems, and their answers side by side."""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import TYPE_CHECKING

from markupsafe import Markup

from fairseq_coherence.report.marking import marked_html
from fairseq_coherence.scoring.tally import Summary
from fairseq_coherence.teachers.scores import TextScore

if TYPE_CHECKING:
    from fairseq_coherence.scoring.judge import Judge, Scored

# The answers to one source, by system.
Answers = dict[str, list["Scored"]]


@dataclass(frozen=True)
class ShownAnswer:
    system: str
    score: TextScore
    html: Markup


@dataclass(frozen=True)
class ShownQuestion:
    id: int
    source: str
    answers: list[ShownAnswer]


def by_question(results: Iterable["Scored"], summary: Summary) -> list[Answers]:
    """In the order in which the sources first come. Each row is added to `summary`."""
    questions: defaultdict[Hashable, Answers] = defaultdict(dict)
    for number, scored in enumerate(results):
        summary.add(*scored)
        if system := summary.system_of(scored.document):
            question = summary.question_of(scored.document) if summary.system_field else None
            slim = scored._replace(document=replace(scored.document, row={}))  # other columns may be large
            questions[question or number].setdefault(system, []).append(slim)
    return list(questions.values())


def source_of(answers: Answers) -> str:
    return next(iter(answers.values()))[0].document.source or ""


def mean_rewards(questions: Sequence[Answers], system: str) -> list[float]:
    """For each question, NaN if the system has no answer to it that was judged."""
    scores = (
        [score for _, score in answers.get(system, []) if not score.not_judged] for answers in questions
    )
    return [fmean(score.reward for score in own) if own else math.nan for own in scores]


def shown_question(id: int, answers: Answers, systems: Iterable[str], judge: "Judge") -> ShownQuestion:
    shown: list[ShownAnswer] = []
    for system in systems:
        for scored in answers.get(system, []):
            text = scored.document.text
            whole = text if isinstance(text, str) else "\n".join(text)
            sentences = (
                judge.as_typed(scored) if scored.score.sentences and not scored.score.not_judged else []
            )
            html = marked_html(whole, sentences, scored.score, f"t{id}-{len(shown)}")
            shown.append(ShownAnswer(system, scored.score, html))
    return ShownQuestion(id, source_of(answers), shown)
