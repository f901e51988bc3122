"""Tell from a system's output what kind of task it is, where the user has named no preset."""

from collections.abc import Sequence

from fairseq_coherence.evaluation.systems import System
from fairseq_coherence.recipes.lexicon import load_lexicon
from fairseq_coherence.text.listed_source import TITLE_END
from fairseq_coherence.text.recipe_cleaning import tokenize
from fairseq_coherence.text.sentences import split_sentences

_TEXTS_READ = 200
_COOKING_SHARE = 0.25  # of the sentences: well under that of recipes, and far over that of stories


def are_recipes(systems: Sequence[System], references: Sequence[str] = ()) -> bool:
    """Whether every source is `title | ingredients` or, with no sources, the texts read like recipes."""
    sources = [sample.source for system in systems for sample in system.samples if sample.source]
    if sources:
        return all(TITLE_END in source for source in sources)
    texts = references or systems[0].texts
    openers = [words[0] for text in texts[:_TEXTS_READ] for words in split_sentences(tokenize(text))]
    return len(load_lexicon().actions(openers)) > _COOKING_SHARE * len(openers)


def guess_preset(systems: Sequence[System], references: Sequence[str]) -> str:
    """The preset for systems that are lined up with their `references`."""
    first = systems[0]
    if _most(["\t" in text for text in first.texts]):
        return "ordering"
    if are_recipes(systems, references):
        return "recipes"
    sources = [sample.source or "" for sample in first.samples]
    if not any(sources):
        return "documents"
    pairs = zip(sources, references, strict=True)
    if _most([sorted(source.split()) == sorted(reference.split()) for source, reference in pairs]):
        return "reordering"
    long = [len(split_sentences(tokenize(text))) > 1 for text in references[:_TEXTS_READ]]
    return "documents" if _most(long) else "translation"


def _most(truths: Sequence[bool]) -> bool:
    return 2 * sum(truths) > len(truths)
