"""Translate freely before filling a template, and keep the drafts that fit it.

A policy translates better than it fills gaps, and its own translation often has the given words already.
"""

from collections.abc import Sequence
from dataclasses import replace

from torch import Tensor

from fairseq_coherence.decoding.tree_searches import Found, TreeSearch
from fairseq_coherence.devices import to_device
from fairseq_coherence.tree.decoding import Request
from fairseq_coherence.tree.structure import GAP
from fairseq_coherence.tree.vocabulary import OutputVocabulary


def has_words_and_gaps(request: Request) -> bool:
    return GAP in request.template and any(item != GAP for item in request.template)


def fixed_places(
    words: Sequence[int], template: Sequence[int], vocabulary: OutputVocabulary
) -> tuple[int, ...] | None:
    """Where the template's fixed words stand in `words`, or None if the words do not fit it."""

    def are_whole_words(start: int, stop: int) -> bool:
        return start == stop or not vocabulary.sticks(words[start if vocabulary.to_left else stop - 1])

    ways: dict[int, tuple[int, ...]] = {0: ()}  # by how many words the template has covered so far
    for item in template:
        if item == GAP:
            ways = {
                stop: places
                for start, places in ways.items()
                for stop in range(start, len(words) + 1)
                if are_whole_words(start, stop)
            }
        else:
            ways = {at + 1: (*places, at) for at, places in ways.items() if item in words[at : at + 1]}
    return ways.get(len(words))


def search_with_drafts(
    search: TreeSearch,
    gap_threshold: float,
    source: Tensor,
    requests: Sequence[Request],
    width: int,
    nbest: int,
) -> list[list[Found]]:
    """Each request's candidates. Gaps are filled, under `gap_threshold`, where under `nbest` drafts fit."""
    freed = [each._replace(template=(GAP,)) if has_words_and_gaps(each) else each for each in requests]
    drafts = search.likeliest(source, freed, width, nbest, every=True)
    found, unfilled = list(drafts), []
    for row, request in enumerate(requests):
        if has_words_and_gaps(request):
            found[row] = _fitting(drafts[row], request.template, search.vocabulary)
            if len(found[row]) < nbest:
                unfilled.append(row)
    if not unfilled:
        return found

    filling = replace(search, distribution=replace(search.distribution, end_threshold=gap_threshold))
    sources = source[to_device(unfilled, source.device)]
    filled = filling.likeliest(sources, [requests[row] for row in unfilled], width, nbest, every=True)
    for row, candidates in zip(unfilled, filled, strict=True):
        spent = drafts[row][0].passes
        found[row] = [each._replace(passes=spent + each.passes) for each in candidates]
    return found


def _fitting(drafts: Sequence[Found], template: Sequence[int], vocabulary: OutputVocabulary) -> list[Found]:
    places = [fixed_places(draft.tree.words, template, vocabulary) for draft in drafts]
    return [draft._replace(fixed=fixed) for draft, fixed in zip(drafts, places, strict=True) if fixed]
