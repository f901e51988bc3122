"""What a generator reads: `title | ingredient ; ingredient`, as one list of tokens."""

from collections.abc import Iterable, Sequence

from fairseq_coherence.text.recipe_cleaning import tokenize

TITLE_END = "|"
INGREDIENT_END = ";"


def flatten(title: str, ingredients: Iterable[str]) -> list[str]:
    tokens = [*_phrase(title), TITLE_END]
    for phrase in filter(None, map(_phrase, ingredients)):
        tokens += phrase if tokens[-1] == TITLE_END else [INGREDIENT_END, *phrase]
    return tokens


def parse_typed(line: str) -> list[str]:
    """A line as a user types it. With no `|`, it is all title."""
    title, _, ingredients = line.partition(TITLE_END)
    return flatten(title, ingredients.split(INGREDIENT_END))


def ingredients_of(source: str) -> Sequence[str]:
    """The ingredient phrases of a flattened source."""
    phrases = source.partition(TITLE_END)[2].split(INGREDIENT_END)
    return [phrase.strip() for phrase in phrases if phrase.strip()]


def _phrase(text: str) -> list[str]:
    # The two separators must mean structure alone, and a phrase has no sentences.
    return [
        "," if token in (TITLE_END, INGREDIENT_END) else token for token in tokenize(text) if token != "."
    ]
