"""Find recipes that were read without a fault and still look wrong."""

import dataclasses
import re

from fairseq_coherence.recipes.recipe import Recipe

_LETTER = re.compile(r"[^\W\d_¼-¾⅐-⅞]")
_SENTENCE_END = re.compile(r"(?<=[.!?])\s+|\n")
# In letters and digits. A shorter text may say the same thing twice on purpose.
_SHORTEST_COPY = 16


def checked(recipe: Recipe) -> tuple[Recipe, list[str]]:
    """The recipe, with a doubled text cut to one copy, and a phrase for each thing that looks wrong."""
    doubts = []
    if not recipe.ingredients:
        doubts.append("no ingredients")
    elif 2 * sum(not _LETTER.search(item) for item in recipe.ingredients) > len(recipe.ingredients):
        doubts.append("ingredients that are only numbers")
    text = recipe.instructions
    if not _LETTER.search(text):
        doubts.append("instructions that are only numbers")
    elif _may_repeat(text):
        if copy := _one_copy(text):
            recipe = dataclasses.replace(recipe, instructions=copy)
            doubts.append("a text that is there twice, of which one copy is kept")
        elif _mostly_repeats(text):
            doubts.append("a text with most of its sentences there twice")
    return recipe, doubts


def _may_repeat(text: str) -> bool:
    """A quick test that spares most texts the others: two words in five are repeats."""
    words = text.replace(".", " ").split()
    return 5 * len(set(words)) <= 3 * len(words)


def _one_copy(text: str) -> str | None:
    """If the text is two copies of one, the copy that has more lines. Spaces and punctuation may differ."""
    letters = re.sub(r"\W+", "", text)
    half = len(letters) // 2
    # A text that loops more often than twice is left as it is.
    if half < _SHORTEST_COPY or len(letters) % 2 or (letters * 2).find(letters, 1) != half:
        return None
    middle = [letter.start() for letter in re.finditer(r"\w", text)][half]
    middle -= len(re.split(r"[\s\w.!?)]", text[:middle])[-1])  # an opening bracket goes with the second copy
    return max(text[:middle].strip(), text[middle:].strip(), key=lambda copy: copy.count("\n"))


def _mostly_repeats(text: str) -> bool:
    sentences = [sentence for sentence in _SENTENCE_END.split(text) if len(sentence) >= _SHORTEST_COPY]
    repeats = len(sentences) - len(set(sentences))
    return repeats >= 2 and repeats >= 0.4 * len(sentences)
