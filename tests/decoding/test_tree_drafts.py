import itertools
import re
from dataclasses import dataclass

import pytest
import torch

from fairseq_coherence.decoding.tree_drafts import fixed_places, search_with_drafts
from fairseq_coherence.decoding.tree_searches import Found, TreeSearch
from fairseq_coherence.tree.decoding import Distribution, Request, Written
from fairseq_coherence.tree.insertion.templates import TemplateDraw, as_templates
from fairseq_coherence.tree.structure import EDGE, GAP, PAD
from fairseq_coherence.tree.vocabulary import OutputVocabulary

WORDS = OutputVocabulary(10)


def test_a_text_fits_exactly_where_a_regular_expression_matches():
    for template in itertools.product([GAP, 4, 5], repeat=4):
        pattern = "".join(".*" if item == GAP else str(item) for item in template)
        for words in itertools.chain(*(itertools.product([4, 5, 6], repeat=length) for length in range(5))):
            places = fixed_places(words, template, WORDS)
            assert (places is not None) == bool(re.fullmatch(pattern, "".join(map(str, words))))
            if places is not None:
                assert [words[at] for at in places] == [item for item in template if item != GAP]
                assert list(places) == sorted(set(places))


@pytest.mark.parametrize(
    ("symbols", "text", "places"),
    [
        ("▁dog ▁a s", "▁a ▁dog ▁a s", (1,)),
        ("▁dog ▁a s", "▁a ▁dog s", None),
        ("dog a hot@@ x@@ y@@ z@@", "hot@@ a dog a", (2,)),
        ("dog a hot@@ x@@ y@@ z@@", "a hot@@ dog", None),
    ],
)
def test_a_given_word_is_not_found_inside_a_longer_one(symbols, text, places):
    symbols = ["<s>", "<pad>", "</s>", "<unk>", *symbols.split()]
    words = [symbols.index(symbol) for symbol in text.split()]
    assert fixed_places(words, [GAP, 4, GAP], OutputVocabulary.of(symbols)) == places


@dataclass
class Scripted(TreeSearch):
    """Its drafts are `4 5` and `4 6`. It fills gaps with the source's id and the threshold's tenths."""

    def beam(self, source, requests, width, nbest, every):
        tenths = round(10 * self.distribution.end_threshold)
        texts = [
            [[4, 5], [4, 6]] if request.template == (GAP,) else [[int(row[0]), tenths]]
            for row, request in zip(source, requests, strict=True)
        ]
        return [[Found(Written(words, [1, 2], [0, 0], 0), 3, ()) for words in some] for some in texts]


def test_gaps_are_filled_only_where_too_few_drafts_fit():
    search = Scripted([], WORDS, Distribution(end_threshold=0.5), 1)
    requests = [Request(9, template=each) for each in [(GAP,), (GAP, 6), (GAP, 7), (4, GAP)]]

    def found(nbest):
        results = search_with_drafts(search, 0.3, torch.arange(10, 14)[:, None], requests, 2, nbest)
        return [[(each.tree.words, each.fixed, each.passes) for each in some] for some in results]

    free, second, neither, both = found(nbest=1)
    assert free == [([4, 5], (), 3), ([4, 6], (), 3)]
    assert (second, neither) == ([([4, 6], (1,), 3)], [([12, 3], (), 6)])
    assert found(nbest=2) == [free, [([11, 3], (), 6)], neither, both] and len(both) == 2


def test_a_drawn_template_fits_its_own_target():
    targets = torch.tensor([[4, 5, 6, 7, 8, EDGE], [9, 4, EDGE, PAD, PAD, PAD]]).repeat(20, 1)
    draw = TemplateDraw(1.0, torch.zeros(10, dtype=torch.bool), True)
    templates = as_templates(draw(targets, torch.Generator().manual_seed(1)))
    assert all(map(fixed_places, [[4, 5, 6, 7, 8], [9, 4]] * 20, templates, [WORDS] * 40))
    assert sum(GAP in template for template in templates) > 30
