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
    """One copy of a text that is there twice. Spaces and punctuation may differ between the copies."""
    lines = text.split("\n")
    if len(lines) > 2 and lines[::2] == lines[1::2] and len(set(lines)) > 1:  # step by step
        return "\n".join(lines[::2])
    if len(lines) > 2:  # whole on the first line, and then in steps, with a heading more or less
        shorter, longer = sorted([lines[0], "\n".join(lines[1:])], key=lambda copy: len(_letters(copy)))
        if _letters(shorter) in _letters(longer) and len(_letters(shorter)) >= 0.8 * len(_letters(longer)):
            return longer
    return _one_half(text)


def _letters(text: str) -> str:
    return re.sub(r"\W+", "", text)


def _one_half(text: str) -> str | None:
    """If the text's halves are the same, the one with more lines."""
    letters = _letters(text)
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
