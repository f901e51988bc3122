"""Table 1 of Bosselut et al. 2018, and the checks that show how a gain was made."""

import re
from collections.abc import Sequence

import simplemma

from fairseq_coherence.errors import UserError
from fairseq_coherence.evaluation.presets.base import Preset, Settings, fingerprint
from fairseq_coherence.evaluation.systems import System, read_recipes_for, read_training_texts
from fairseq_coherence.metrics.cider import CiderD
from fairseq_coherence.metrics.ingredients import extra_ingredients, ingredient_coverage, ingredient_keys
from fairseq_coherence.metrics.overlap import bleu_batch, rouge_l_batch
from fairseq_coherence.metrics.statistics import Statistic, mean, ratio
from fairseq_coherence.metrics.unknown_words import mask_hypothesis, mask_reference
from fairseq_coherence.recipes.cleaning import tokenize
from fairseq_coherence.recipes.lexicon import load_lexicon
from fairseq_coherence.sentences import split_sentences

Texts = Sequence[Sequence[str]]
_RAW_ENDING = re.compile(r"\w[.!?][\"')]*$")


def is_raw(texts: Sequence[str]) -> bool:
    """Whether most texts end as people write them, with the full stop on the word."""
    return 2 * sum(bool(_RAW_ENDING.search(text[-20:])) for text in texts) > sum(map(bool, texts))


class RecipesPreset(Preset):
    scores = (
        *(level + name for level in ("", "action_", "state_") for name in ("bleu1", "bleu4", "rouge_l")),
        *("cider", "repeated_sentences", "length_ratio", "ingredient_coverage", "extra_ingredients"),
    )
    accepts = ("train", "recipes", "lexicon", "cider_sigma", "tokenize")
    tokenizers = ("recipe", "none")

    def __init__(self, systems: Sequence[System], references: Sequence[str], settings: Settings) -> None:
        super().__init__(systems, references, settings)
        raw = any(map(is_raw, [references, *(system.texts for system in systems)]))
        tokenizer = settings.tokenize or ("recipe" if raw else "none")
        self._split = tokenize if tokenizer == "recipe" else str.split
        self._lexicon = load_lexicon(settings.lexicon)
        self._gold = self._levels([self._split(mask_reference(text)) for text in references])
        self._recipes = (
            read_recipes_for(settings.recipes, len(references), references) if settings.recipes else None
        )
        if settings.only and self._recipes is None and self.wants("ingredient_coverage", "extra_ingredients"):
            raise UserError("the ingredient scores need --recipes")
        self.signature.update(
            tok=tokenizer,
            lexicon=f"{'user' if settings.lexicon else 'model-labelled'}-{self._lexicon.fingerprint}",
            lemmas=f"simplemma-{simplemma.__version__}",
        )
        self.counts["references_without_action"] = sum(not actions for actions in self._gold["action_"])
        self._cider = self._prepare_cider() if self.wants("cider") else None

    def measure(self, system: System) -> dict[str, Statistic]:
        texts = [self._split(mask_hypothesis(text)) for text in system.texts]
        measured = {}
        for level, ours in self._levels(texts).items():
            gold = self._gold[level]
            counted = [bool(events) for events in gold] if level else None
            measured[f"{level}bleu1"] = mean(bleu_batch(ours, gold, 1), 100, counted)
            measured[f"{level}bleu4"] = mean(bleu_batch(ours, gold, 4), 100, counted)
            measured[f"{level}rouge_l"] = mean(rouge_l_batch(ours, gold), 100, counted)
        if self._cider:
            measured["cider"] = mean(self._cider.score_batch(texts, self._gold[""]), 10)
        sentences = [list(map(tuple, split_sentences(words))) for words in texts]
        repeats = [len(text) - len(set(text)) for text in sentences]
        measured["repeated_sentences"] = ratio(repeats, [max(len(text), 1) for text in sentences], 100)
        measured["length_ratio"] = ratio(list(map(len, texts)), list(map(len, self._gold[""])))
        if self._recipes is not None:
            pairs = list(zip(self._recipes, texts, strict=True))
            counted = [bool(ingredient_keys(recipe.ingredients)) for recipe in self._recipes]
            covered = [ingredient_coverage(recipe.ingredients, words) for recipe, words in pairs]
            extra = [
                len(extra_ingredients(recipe.ingredients, words, recipe.title)) for recipe, words in pairs
            ]
            measured["ingredient_coverage"] = mean(covered, 100, counted)
            measured["extra_ingredients"] = mean(extra, 1, counted)
        return measured

    def _levels(self, texts: Texts) -> dict[str, Texts]:
        """The texts as words, as actions and as state changes, by the prefix of their scores."""
        actions = [self._lexicon.actions(words) for words in texts]
        return {"": texts, "action_": actions, "state_": list(map(self._lexicon.state_changes, actions))}

    def _prepare_cider(self) -> CiderD:
        self.signature["cider-sigma"] = f"{self.settings.cider_sigma:g}"
        if not self.settings.train:
            self.signature["cider-df"] = "refs"
            return CiderD(self._gold[""], self.settings.cider_sigma)
        texts = read_training_texts(self.settings.train)
        self.signature["cider-df"] = f"train-{fingerprint(texts)}"
        return CiderD(map(tokenize if is_raw(texts) else str.split, texts), self.settings.cider_sigma)
