import itertools
import subprocess
import sys

import pytest
import torch

from fairseq_coherence.tree.drawing import draw
from fairseq_coherence.tree.structure import EDGE, END, GrowingTree, Tree
from fairseq_coherence.tree.trajectories import depths_and_spans, stack_trees
from tests.tree.small_trees import all_trees

HOW, ARE, YOU, MARK = 4, 5, 6, 7
POSTER = GrowingTree.from_actions([ARE, HOW, MARK, END, END, YOU, END, END, END])


def test_the_posters_tree():
    shape = POSTER.shape()
    assert POSTER.read() == [HOW, ARE, YOU, MARK]
    assert (shape.pairs, shape.order, shape.depth, shape.mean_span) == (
        ((1, 0), (1, 3), (3, 2)),
        [1, 0, 3, 2],
        3,
        1.5,
    )
    assert POSTER.slots[5][:4] == (ARE, MARK, 2, 0b10)  # right, then left
    assert POSTER.slots[3][:2] == (EDGE, HOW)


@pytest.mark.parametrize(("length", "catalan"), list(enumerate([1, 1, 2, 5, 14, 42])))
def test_every_tree_reads_back_and_survives_its_alignment_line(length, catalan):
    words = list(range(4, 4 + length))
    trees = all_trees(words)
    assert len({tree.actions for tree in trees}) == catalan
    depths, spans = depths_and_spans(*stack_trees(trees + [POSTER]))
    for tree, depth, span in zip(trees, depths, spans, strict=False):
        shape = tree.shape()
        assert tree.read() == words and len(tree.actions) == 2 * length + 1
        assert Tree.from_alignment(" ".join(f"{a}-{b}" for a, b in shape.pairs), length) == shape
        assert [words[at] for at in shape.order] == [action for action in tree.actions if action != END]
        assert (depth, span) == (shape.depth, torch.tensor(shape.mean_span or 0))


def test_only_trees_parse():
    pairs = [f"{a}-{b}" for a in range(4) for b in range(4)]
    parsed = 0
    for chosen in itertools.combinations_with_replacement(pairs, 3):
        try:
            parsed += not Tree.from_alignment(" ".join(chosen)).fixed
        except ValueError:
            continue
    assert parsed == 14


@pytest.mark.parametrize(("text", "size"), [("0-1", 3), ("a-b", 2), ("0-7", 2), ("0-1", 0), ("-1-0", 2)])
def test_other_alignments_are_refused(text, size):
    with pytest.raises(ValueError, match="tree|pair"):
        Tree.from_alignment(text, size)


def test_a_long_chain_needs_no_recursion():
    chain = GrowingTree.from_actions([4, END] * 1500 + [END])
    assert Tree.from_alignment(" ".join(f"{a}-{b}" for a, b in chain.shape().pairs)).depth == 1500


def test_drawing():
    assert draw(POSTER.shape(), ["how", "are", "you", "?"]) == [
        "       are(1)",
        "  ┌──────┴────────────┐",
        "how(2)               ?(3)",
        "                ┌─────┘",
        "              you(4)",
    ]
    assert draw(Tree(2, ((0, 1),)), ["日本", "\x1b"]) == ["日本(1)", "   └───────┐", "        \\x1b(2)"]


def test_drawing_needs_no_torch():
    code = "import sys, fairseq_coherence.cli.trees; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
