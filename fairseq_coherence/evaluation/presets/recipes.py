"""Table 1 of Bosselut et al. 2018, the scores of any document, and the use of the ingredients."""

from collections.abc import Sequence

import simplemma

from fairseq_coherence.errors import UserError
from fairseq_coherence.evaluation.presets.base import EvaluationSettings
from fairseq_coherence.evaluation.presets.documents import (
    OVERLAP_SCORES,
    DocumentsPreset,
    Texts,
    overlap_statistics,
)
from fairseq_coherence.evaluation.systems import System, read_recipes_for
from fairseq_coherence.metrics.ingredients import extra_ingredients, ingredient_coverage, ingredient_keys
from fairseq_coherence.metrics.statistics import Statistic, mean
from fairseq_coherence.recipes.lexicon import load_lexicon
from fairseq_coherence.recipes.recipe import Recipe


class RecipesPreset(DocumentsPreset):
    scores = (
        *(level + name for level in ("", "action_", "state_") for name in OVERLAP_SCORES),
        *("cider", "order_f1", "inverted", "repeated_sentences", "length_ratio"),
        *("ingredient_coverage", "extra_ingredients"),
    )
    accepts = ("train", "recipes", "lexicon", "cider_sigma", "tokenize")
    tokenizers = ("recipe", "none")

    def __init__(
        self, systems: Sequence[System], references: Sequence[str], settings: EvaluationSettings
    ) -> None:
        super().__init__(systems, references, settings)
        self._lexicon = load_lexicon(settings.lexicon)
        self._gold_events = self._events(self.gold_words)
        self._recipes = (
            read_recipes_for(settings.recipes, len(references), references) if settings.recipes else None
        )
        if settings.only and self._recipes is None and self.wants("ingredient_coverage", "extra_ingredients"):
            raise UserError("the ingredient scores need --recipes")
        self.signature = {
            "tok": self.signature.pop("tok"),
            "lexicon": f"{'user' if settings.lexicon else 'model-labelled'}-{self._lexicon.fingerprint}",
            "lemmas": f"simplemma-{simplemma.__version__}",
            **self.signature,
        }
        self.counts["references_without_action"] = sum(not actions for actions in self._gold_events["action"])

    def measure_words(self, texts: Texts) -> dict[str, Statistic]:
        measured = super().measure_words(texts)
        for level, events in self._events(texts).items():
            gold = self._gold_events[level]
            for name, statistic in overlap_statistics(events, gold, list(map(bool, gold))).items():
                measured[f"{level}_{name}"] = statistic
        if self._recipes is not None:
            measured.update(_ingredient_statistics(self._recipes, texts))
        return measured

    def _events(self, texts: Texts) -> dict[str, Texts]:
        """The texts as actions and as state changes."""
        actions = [self._lexicon.actions(words) for words in texts]
        return {"action": actions, "state": list(map(self._lexicon.state_changes, actions))}


def _ingredient_statistics(recipes: Sequence[Recipe], texts: Texts) -> dict[str, Statistic]:
    pairs = list(zip(recipes, texts, strict=True))
    counted = [bool(ingredient_keys(recipe.ingredients)) for recipe in recipes]
    covered = [ingredient_coverage(recipe.ingredients, words) for recipe, words in pairs]
    extra = [len(extra_ingredients(recipe.ingredients, words, recipe.title)) for recipe, words in pairs]
    return {"ingredient_coverage": mean(covered, 100, counted), "extra_ingredients": mean(extra, 1, counted)}
