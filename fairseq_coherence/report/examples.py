"""The samples that the report shows: texts side by side, and trees."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from rapidfuzz.distance import LCSseq

from fairseq_coherence.errors import UserError
from fairseq_coherence.evaluation.generate_output import Sample, ScoredText
from fairseq_coherence.evaluation.systems import System
from fairseq_coherence.recipes.lexicon import Lexicon
from fairseq_coherence.recipes.recipe import Recipe
from fairseq_coherence.report.drawing import TreeDrawing, draw_tree
from fairseq_coherence.report.picking import choose_ids
from fairseq_coherence.text.listed_source import TITLE_END, ingredients_of
from fairseq_coherence.text.recipe_cleaning import tokenize
from fairseq_coherence.tree.structure import Tree

if TYPE_CHECKING:
    from fairseq_coherence.teachers.scores import TextScore

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Column:
    name: str
    text: str
    score: "TextScore | None"
    actions: list[tuple[str, bool]] | None  # each, and whether it is in the gold's order
    is_gold: bool = False
    ranked_by: float | None = None  # its value of the score that the examples were picked by


@dataclass(frozen=True)
class ShownExample:
    id: int
    title: str
    ingredients: Sequence[str]
    columns: list[Column]


@dataclass(frozen=True)
class TreeExample:
    id: int
    source: str | None
    text: str
    reference: str | None
    drawing: TreeDrawing


def describe_input(
    id: int, systems: Sequence[System], recipes: Sequence[Recipe] | None, cooking: bool = True
) -> tuple[str, Sequence[str]]:
    """A title and ingredients. For other tasks the title is the whole source."""
    if recipes:
        return recipes[id].title, recipes[id].ingredients
    source = next((text for system in systems if (text := system.samples[id].source)), "")
    return (source.partition(TITLE_END)[0].strip(), ingredients_of(source)) if cooking else (source, ())


def in_gold_order(actions: Sequence[str], gold: Sequence[str]) -> list[tuple[str, bool]]:
    """Mark the actions in a longest common subsequence, which is what action ROUGE-L counts."""
    blocks = LCSseq.editops(actions, gold).as_matching_blocks()
    common = {block.a + offset for block in blocks for offset in range(block.size)}
    return [(action, position in common) for position, action in enumerate(actions)]


def side_by_side(
    ids: Sequence[int],
    systems: Sequence[System],
    references: Sequence[str] | None,
    recipes: Sequence[Recipe] | None,
    lexicon: Lexicon | None,
    rewards: Mapping[str, "Sequence[TextScore]"],
    gold_rewards: Mapping[int, "TextScore"] | None = None,
    ranked_by: Sequence[Sequence[float]] | None = None,
    cooking: bool = True,
) -> list[ShownExample]:
    """For each of `ids`, a column for each system and one for the reference.

    Args:
        rewards: each system's teacher scores under its path, or empty
        gold_rewards: the references' teacher scores, by id
        ranked_by: (systems, samples), the score that `ids` were picked by
    """
    examples = []
    for id in ids:
        gold = lexicon.actions(tokenize(references[id])) if lexicon and references else []
        columns = []
        for number, system in enumerate(systems):
            text = system.samples[id].hypotheses[0].text
            actions = in_gold_order(lexicon.actions(tokenize(text)), gold) if lexicon else None
            reward = rewards[system.path][id] if rewards else None
            value = ranked_by[number][id] if ranked_by else None
            columns.append(Column(system.name, text, reward, actions, ranked_by=value))
        if references:
            actions = [(action, True) for action in gold] if lexicon else None
            reward = gold_rewards[id] if gold_rewards else None
            columns.append(Column("gold", references[id], reward, actions, is_gold=True))
        examples.append(ShownExample(id, *describe_input(id, systems, recipes, cooking), columns))
    return examples


def has_trees(system: System) -> bool:
    """Whether every A- line is a tree. Those of fairseq's own models are word alignments."""
    try:
        trees = [system.tree(sample, sample.hypotheses[0]) for sample in system.samples]
    except UserError:
        return False
    # A monotone word alignment reads as a template with nothing filled in.
    return None not in trees and any(tree and len(tree.fixed) < tree.size for tree in trees)


def trees_fit_words(system: System) -> bool:
    """Whether each sample has a tree with a node for each word, which --post-process may undo."""
    best = ((sample, sample.hypotheses[0]) for sample in system.samples)
    return all(_fitting_tree(system, *pair) is not None for pair in best)


def _fitting_tree(system: System, sample: Sample, hypothesis: ScoredText) -> Tree | None:
    tree = system.tree(sample, hypothesis)
    return tree if tree is not None and tree.size == len(hypothesis.tokenised.split()) else None


def grown_trees(
    system: System,
    count: int,
    seed: int,
    ids: Sequence[int] | None = None,
    references: Sequence[str] | None = None,
) -> list[TreeExample]:
    """Drawings of the trees of `ids`, or else of `count` trees drawn at random.

    Without `references`, a tree is shown beside its sample's T- line.
    """
    if all(sample.hypotheses[0].alignment is None for sample in system.samples):
        raise UserError(f"{system.path} has no trees (A- lines): decode with --print-alignment")
    drawable = {}
    for sample in system.samples:
        best = sample.hypotheses[0]
        if (tree := _fitting_tree(system, sample, best)) is not None:
            drawable[sample.id] = (sample, best, tree)
    if left_out := len(system.samples) - len(drawable):
        logger.warning(
            f"{system.path}: {left_out:,} trees do not fit their words, so they are not drawn "
            "and no order is measured: decode without --post-process to see trees of subwords"
        )
    if ids is None:
        candidates = list(drawable)
        ids = [candidates[row] for row in choose_ids(len(candidates), count, seed)]
    chosen = (drawable[id] for id in ids if id in drawable)
    return [
        TreeExample(
            sample.id,
            sample.source,
            best.text,
            references[sample.id] if references else sample.reference,
            draw_tree(tree, best.tokenised.split()),
        )
        for sample, best, tree in chosen
    ]
