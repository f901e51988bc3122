"""Which of a recipe's ingredients its text uses, and which others it brings in (after Kiddon et al. 2016).

Both rest on foods.json, a model-labelled list of English food words and of words that name nothing.
"""

import functools
import json
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

from fairseq_coherence.text.folding import fold

_WORD = re.compile(r"[^\W\d_]+")
_BRACKETED_OR_UNKNOWN = re.compile(r"\([^()]*\)|<+unk>+")
# What follows these says how an ingredient is prepared or used.
_CLAUSE_END = re.compile(r"[,;]|- ?-|\s-\s|\b(?:for|such as|to taste|with|in)\b")
_PLURALS = [
    (re.compile(plural), singular)
    for plural, singular in (
        (r"(?<=..)(?<!cook)(?<!brown)(?<!chil)(?<!chill)(?<!vegg)ies$", "y"),
        (r"(?<=chil)(l?)ies$", r"\1i"),
        (r"(?<=lea|hal|loa)ves$", "f"),
        (r"(?<=.o|ch|sh|ss|.x)es$", ""),
        (r"(?<=..[^su])s$", ""),
    )
]


@functools.lru_cache(maxsize=2**16)
def _stems(text: str) -> tuple[str, ...]:
    """The words of `text`, each in the singular."""
    return tuple(map(_singular, _WORD.findall(_BRACKETED_OR_UNKNOWN.sub(" ", fold(text)))))


@functools.lru_cache(maxsize=2**16)
def _singular(word: str) -> str:
    for plural, singular in _PLURALS:
        if plural.search(word):
            return plural.sub(singular, word)
    return word


_LISTS = json.loads(Path(__file__).with_name("foods.json").read_text(encoding="utf-8"))
_KINDS = {kind: frozenset(map(_singular, members)) for kind, members in _LISTS["kinds"].items()}
_FOODS = frozenset(map(_singular, _LISTS["other_foods"])).union(_KINDS, *_KINDS.values())
_NOT_NAMES = frozenset(map(_singular, _LISTS["not_names"]))


def ingredient_coverage(ingredients: Sequence[str], words: Sequence[str]) -> float:
    """The share of the ingredients that `words` mention, from 0 to 1. It is 1 if there are none.

    `ingredients` are lines of an ingredient list, as written or cleaned.
    """
    keys, mentioned = ingredient_keys(ingredients), _mentioned_stems(words)
    return sum(not mentioned.isdisjoint(names) for names in keys) / len(keys) if keys else 1.0


def extra_ingredients(ingredients: Sequence[str], words: Sequence[str], title: str = "") -> list[str]:
    """The distinct foods in `words` that neither the ingredients nor the title have."""
    listed = {_singular(word) for line in (*ingredients, title) for word in _WORD.findall(fold(line))}
    # "Add the cheese" brings in nothing new when the list has cheddar.
    return sorted(
        food
        for food in (_mentioned_stems(words) & _FOODS) - listed
        if listed.isdisjoint(_KINDS.get(food, ()))
    )


def ingredient_keys(ingredients: Sequence[str]) -> list[set[str]]:
    """For each line that names something, the words that count as a mention of it.

    Its last food word always counts. Its other words count if no other ingredient has them, so that
    "chicken" covers the chicken breasts and not the chicken broth as well.
    """
    names = [name for name in dict.fromkeys(map(_name, ingredients)) if name]
    names_with = Counter(word for name in names for word in set(name))
    keys = []
    for name in names:
        foods = [word for word in name if word in _FOODS] or [name[-1]]
        keys.append({foods[-1], *(word for word in (*foods, name[-1]) if names_with[word] == 1)})
    return keys


@functools.lru_cache(maxsize=2**16)
def _name(line: str) -> tuple[str, ...]:
    """An ingredient without its amount, unit and preparation. Empty for a heading such as "Sauce:"."""
    if line.rstrip().endswith(":"):
        return ()
    for clause in _CLAUSE_END.split(_BRACKETED_OR_UNKNOWN.sub(" ", line.lower())):
        if name := tuple(word for word in _stems(clause) if word not in _NOT_NAMES):
            return name
    return ()


def _mentioned_stems(words: Iterable[str]) -> set[str]:
    return {stem for word in set(words) for stem in _stems(word)}
