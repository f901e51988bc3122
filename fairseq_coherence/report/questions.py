"""What human judges are asked: the paper's questions, general ones, or the user's own."""

import re
from collections.abc import Iterable

from fairseq_coherence.errors import UserError
from fairseq_coherence.files.tables import column_key

RECIPE_COLUMNS = ("item", "title", "ingredients", "recipe_a", "recipe_b")
TEXT_COLUMNS = ("item", "source", "text_a", "text_b")
QUESTIONS = {
    "fluency": "Which recipe reads more fluently?",
    "ingredient_use": "Which recipe uses more of the ingredients correctly?",
    "title_completion": "Which recipe better makes the dish that the title names?",
    "action_order": "Which recipe better links its steps, in an order that works?",
}
_TEXT_QUESTIONS = {
    "fluency": "Which text reads more fluently?",
    "coherence": "Which text holds together better, in an order that makes sense?",
}
_RELEVANCE = {"relevance": "Which text better fits the source?"}
_NAMED = re.compile(r"([\w-]+) ?[=:] ?(\S.*)")


def default_questions(cooking: bool, has_sources: bool) -> dict[str, str]:
    """Questions by the names of their columns."""
    if cooking:
        return QUESTIONS
    return _TEXT_QUESTIONS | _RELEVANCE if has_sources else _TEXT_QUESTIONS


def parse_questions(typed: Iterable[tuple[str, str]]) -> dict[str, str]:
    """The user's questions by their columns. `name=Question?` names its column, and any other heads it.

    Args:
        typed: for each question, where it stands (for messages) and its text
    """
    questions = {}
    taken = {*RECIPE_COLUMNS, *TEXT_COLUMNS}
    for place, text in typed:
        text = " ".join(text.split())
        named = _NAMED.fullmatch(text)
        column, question = named.groups() if named else (text, text)
        if not column_key(column):
            raise UserError(f"{place}: {text[:40]!r} is no question")
        if column_key(column) in taken:
            raise UserError(f"{place}: the sheet already has a column {column[:40]!r}")
        taken.add(column_key(column))
        questions[column] = question
    return questions
