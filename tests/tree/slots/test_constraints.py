"""Walk every allowed action: the outputs are exactly the right ones, and no path is a dead end."""

import itertools
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fairseq_coherence.tree.slots.constraints import AllWords, AnyWords, Template
from fairseq_coherence.tree.structure import GAP
from fairseq_coherence.tree.vocabulary import OutputVocabulary
from tests.tree.small_trees import all_sentences, all_trees

A, B, TYPED = 4, 5, 6
SPECIAL = ["<s>", "<pad>", "</s>", "<unk>"]
WORDS = OutputVocabulary(6)


def reachable(rules, vocabulary=WORDS):
    finished, stack = set(), [rules.start()]
    while stack:
        tree = stack.pop()
        if not tree.open_count:
            finished.add(tree.actions)
            continue
        options = rules.options(tree)
        moves = [tree.place(w, at) for w in (A, B, TYPED) for at in vocabulary.positions(w, options)]
        moves += [tree.close()] * options.close
        assert moves, f"a dead end after {tree.actions}"
        stack += moves
    return finished


def trees_of(sentences):
    return {tree.actions for sentence in sentences for tree in all_trees(sentence)}


def fillings(items, longest, shortest, gap="[45]*"):
    pattern = re.compile("".join(gap if item == GAP else str(item) for item in items))
    sentences = all_sentences([A, B, TYPED], longest, shortest if GAP in items else 0)
    return [sentence for sentence in sentences if pattern.fullmatch("".join(map(str, sentence)))]


@pytest.mark.parametrize(("shortest", "longest"), [(0, 0), (0, 3), (2, 3)])
def test_free_words_keep_to_the_length_limits(shortest, longest):
    assert reachable(AnyWords(longest, shortest)) == trees_of(all_sentences([A, B], longest, shortest))


@given(st.lists(st.sampled_from([A, B, TYPED]), max_size=4))
@settings(max_examples=25)
def test_a_bag_allows_its_permutations(bag):
    assert reachable(AllWords(bag)) == trees_of(set(itertools.permutations(bag)))


TEMPLATES = st.lists(st.sampled_from([A, TYPED, GAP]), max_size=5).filter(
    lambda items: len(items) - items.count(GAP) < 4
)


@given(TEMPLATES, st.integers(0, 4), st.integers(3, 4))
def test_a_template_allows_its_fillings(items, shortest, longest):
    expected = fillings(items, longest, min(shortest, longest))
    assert reachable(Template(items, WORDS, longest, shortest)) == trees_of(expected)


@given(TEMPLATES)
@settings(max_examples=20)
def test_fixed_words_first_loses_trees_but_no_sentence(items):
    trees = reachable(Template(items, WORDS, 4, fixed_first=True))
    assert trees <= trees_of(fillings(items, 4, 0))
    assert all(trees & trees_of([sentence]) for sentence in fillings(items, 4, 0))


@pytest.mark.parametrize(("pieces", "gap"), [(["▁a", "b"], "(4[45]*)?"), (["a", "b@@"], "([45]*4)?")])
@given(items=TEMPLATES, shortest=st.integers(0, 3))
@settings(max_examples=30)
def test_a_gap_holds_whole_words(pieces, gap, items, shortest):
    scheme = OutputVocabulary.of(SPECIAL + pieces * 2)
    vocabulary = OutputVocabulary(6, scheme.joining, scheme.to_left)
    expected = fillings(items, 4, shortest, gap)
    assert reachable(Template(items, vocabulary, 4, shortest), vocabulary) == trees_of(expected)
