"""The samples that the report shows: texts side by side, and trees."""

import logging
import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from rapidfuzz.distance import LCSseq

from fairseq_coherence.errors import UserError
from fairseq_coherence.evaluation.systems import System
from fairseq_coherence.recipes.cleaning import tokenize
from fairseq_coherence.recipes.lexicon import Lexicon
from fairseq_coherence.recipes.recipe import Recipe
from fairseq_coherence.recipes.source import TITLE_END, ingredients_of
from fairseq_coherence.report.drawing import TreeDrawing, draw_tree

if TYPE_CHECKING:
    from fairseq_coherence.teachers.teacher import TextScore

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Column:
    name: str
    text: str
    score: "TextScore | None"
    actions: list[tuple[str, bool]] | None  # each, and whether it is in the gold's order
    is_gold: bool = False


@dataclass(frozen=True)
class Example:
    id: int
    title: str
    ingredients: Sequence[str]
    columns: list[Column]


@dataclass(frozen=True)
class TreeExample:
    id: int
    source: str | None
    text: str
    drawing: TreeDrawing


def choose_ids(available: int, count: int, seed: int) -> list[int]:
    """By seed, not by eye."""
    return sorted(random.Random(seed).sample(range(available), min(count, available)))


def describe_input(
    id: int, systems: Sequence[System], recipes: Sequence[Recipe] | None
) -> tuple[str, Sequence[str]]:
    """A title and ingredients. For other tasks the title is the source sentence."""
    if recipes:
        return recipes[id].title, recipes[id].ingredients
    source = next((text for system in systems if (text := system.samples[id].source)), "")
    return source.partition(TITLE_END)[0].strip(), ingredients_of(source)


def in_gold_order(actions: Sequence[str], gold: Sequence[str]) -> list[tuple[str, bool]]:
    """Marks a longest common subsequence, which is what action ROUGE-L counts."""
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
) -> list[Example]:
    """`rewards` has each system's scores under its path, or is empty."""
    examples = []
    for id in ids:
        gold = lexicon.actions(tokenize(references[id])) if lexicon and references else []
        columns = []
        for system in systems:
            text = system.samples[id].hypotheses[0].text
            actions = in_gold_order(lexicon.actions(tokenize(text)), gold) if lexicon else None
            columns.append(Column(system.name, text, rewards[system.path][id] if rewards else None, actions))
        if references:
            actions = [(action, True) for action in gold] if lexicon else None
            columns.append(Column("gold", references[id], None, actions, is_gold=True))
        examples.append(Example(id, *describe_input(id, systems, recipes), columns))
    return examples


def has_trees(system: System) -> bool:
    """The A- lines of fairseq's own models are word alignments instead."""
    try:
        return all(system.tree(sample, sample.hypotheses[0]) is not None for sample in system.samples)
    except UserError:
        return False


def grown_trees(system: System, count: int, seed: int) -> list[TreeExample]:
    if all(sample.hypotheses[0].alignment is None for sample in system.samples):
        raise UserError(f"{system.path} has no trees (A- lines): decode with --print-alignment")
    drawable = []
    for sample in system.samples:
        best = sample.hypotheses[0]
        tree = system.tree(sample, best)
        if tree is not None and tree.size == len(best.tokenised.split()):
            drawable.append((sample, best, tree))
    if left_out := len(system.samples) - len(drawable):
        logger.warning(
            f"{system.path}: {left_out:,} trees do not fit their words and are not drawn: "
            "decode without --post-process to see trees of subwords"
        )
    chosen = (drawable[row] for row in choose_ids(len(drawable), count, seed))
    return [
        TreeExample(sample.id, sample.source, best.text, draw_tree(tree, best.tokenised.split()))
        for sample, best, tree in chosen
    ]
