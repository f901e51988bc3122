"""Count judges' answers, as in Tables 2 and 3 of Bosselut et al. 2018."""

import logging
import math
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from fairseq_coherence.errors import UserError
from fairseq_coherence.files.tables import column_key, read_table
from fairseq_coherence.report.sheets import Key

logger = logging.getLogger(__name__)

LONG_WORDS = 100
_ANSWERS = {
    **dict.fromkeys(("a", "1", "left", "first"), "a"),
    **dict.fromkeys(("b", "2", "right", "second"), "b"),
    **dict.fromkeys(("tie", "t", "=", "same", "equal", "both", "neither", "draw"), "tie"),
}
_BLANKS = ("", "-", "n/a", "na", "#n/a", "nan", "null")


@dataclass(frozen=True)
class Vote:
    code: str
    question: str
    lead: int  # 1 if the challenger won, -1 if the first system did, 0 for a tie


@dataclass(frozen=True)
class Shares:
    first: float
    second: float
    tie: float
    judgements: int
    p: float


@dataclass(frozen=True)
class Preference:
    systems: tuple[str, str]
    all: dict[str, Shares]  # by question
    long: dict[str, Shares]


def read_votes(path: str, key: Key) -> list[Vote]:
    """The answers in one filled sheet, unblinded."""
    questions = {column_key(question): question for question in key.questions}

    def is_header(columns: list[str]) -> bool:
        return "item" in columns and not questions.keys().isdisjoint(columns)

    table = read_table(path, is_header, f"the columns item, {', '.join(key.questions)}")
    votes, rows = [], Counter[str]()
    for row in table.rows():
        code = column_key(row.cells["item"])
        answers = {
            question: row.cells[column] for column, question in questions.items() if column in row.cells
        }
        if code not in key.items:
            if not any(answers.values()):  # a judge's remark under the table
                continue
            raise UserError(
                f"{path}, line {row.line}: item {code[:20]!r} is not in the key. Is it this sheet's?"
            )
        rows[code] += 1
        for question, side in _sides(answers, f"{path}, line {row.line}"):
            first_won = (side == "a") == key.items[code].first_is_a
            votes.append(Vote(code, question, 0 if side == "tie" else -1 if first_won else 1))
    if not votes:
        raise UserError(f"{path} has no answers: judges write A, B or tie under each question")
    if repeated := rows.total() - len(rows):
        logger.warning(f"{path}: {repeated:,} rows repeat an item, and count as further judges")
    if unanswered := (rows.total() + len(key.items) - len(rows)) * len(questions) - len(votes):
        logger.warning(f"{path}: {unanswered:,} questions have no answer, and are left out")
    return votes


def tally(votes: Sequence[Vote], key: Key, long_words: int = LONG_WORDS) -> list[Preference]:
    comparisons = []
    for challenger, name in enumerate(key.systems[1:], start=1):
        theirs = [vote for vote in votes if key.items[vote.code].challenger == challenger]
        long = [vote for vote in theirs if (key.items[vote.code].gold_words or 0) > long_words]
        comparisons.append(
            Preference((key.systems[0], name), _by_question(theirs, key), _by_question(long, key))
        )
    return comparisons


def sign_test(wins: int, losses: int) -> float:
    """The sign test's exact two-sided p-value."""
    tail = sum(math.comb(wins + losses, count) for count in range(min(wins, losses) + 1))
    return min(1.0, 2 * tail / 2 ** (wins + losses))


def _sides(answers: dict[str, str], place: str) -> Iterator[tuple[str, str]]:
    for question, typed in answers.items():
        answer = re.sub(
            r"^(recipe|text|story)[\s_]*(?=.)|\.0*$",
            "",
            unicodedata.normalize("NFKC", typed).lower().strip("'\" "),
        )
        if answer in _ANSWERS:
            yield question, _ANSWERS[answer]
        elif answer not in _BLANKS:
            raise UserError(f"{place}: {question} is {typed[:20]!r}. Expected A, B or tie")


def _by_question(votes: Sequence[Vote], key: Key) -> dict[str, Shares]:
    shares = {}
    for question in key.questions:
        if asked := [vote for vote in votes if vote.question == question]:
            counts, lead_of_item = Counter(vote.lead for vote in asked), Counter[str]()
            for vote in asked:
                lead_of_item[vote.code] += vote.lead
            # Judges of one item are not independent, so the test counts items.
            leads = lead_of_item.values()
            p = sign_test(sum(lead > 0 for lead in leads), sum(lead < 0 for lead in leads))
            first, second, tie = (counts[lead] / len(asked) for lead in (-1, 1, 0))
            shares[question] = Shares(first, second, tie, len(asked), p)
    return shares
