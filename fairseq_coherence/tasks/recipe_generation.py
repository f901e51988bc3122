"""`--task recipe_generation`: write a recipe's text from its title and ingredients."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from fairseq.tasks import register_task

from fairseq_coherence.pretrained.prose import join_sentences
from fairseq_coherence.tasks.generation_base import GenerationTask, GenerationTaskConfig
from fairseq_coherence.text.listed_source import INGREDIENT_END, TITLE_END

_SEPARATORS_AS_COMMAS = str.maketrans({TITLE_END: ",", INGREDIENT_END: ","})


@dataclass
class RecipeGenerationConfig(GenerationTaskConfig):
    pass


@register_task("recipe_generation", dataclass=RecipeGenerationConfig)
class RecipeGenerationTask(GenerationTask):
    name = "recipe_generation"
    corpus_kind = "recipes"
    has_ingredients = True

    def typed_source(self, line: str) -> str:
        title, _, ingredients = line.partition(TITLE_END)
        return _source(title, ingredients.split(INGREDIENT_END))

    def typed_pair(self, record: dict[str, Any]) -> tuple[str, str]:
        # A step on a line of its own is a sentence. A line in lower case goes on from the one before.
        steps: list[str] = []
        for line in filter(None, map(str.strip, record["instructions"].splitlines())):
            if steps and line[0].islower():
                steps[-1] += f" {line}"
            else:
                steps.append(line)
        return _source(record["title"], record["ingredients"]), join_sentences(steps)


def _source(title: str, ingredients: Iterable[str]) -> str:
    """`Title | ingredient ; ingredient`, with the words as they were written."""
    title, *phrases = (
        " ".join(text.translate(_SEPARATORS_AS_COMMAS).split()) for text in (title, *ingredients)
    )
    return f"{title} {TITLE_END} {f' {INGREDIENT_END} '.join(filter(None, phrases))}".strip()
