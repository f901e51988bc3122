"""Hold a text to the plan: a sentence should bring expected words in their turn, and a text be particular.

The weights were fitted on validation recipes, to what a sentence adds to the text that is finished from it.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from fairseq_coherence.devices import to_device
from fairseq_coherence.teachers.small.inputs import Inputs, PrefixTree
from fairseq_coherence.teachers.small.plan import Forecast, Plan
from fairseq_coherence.teachers.word_ids import UNKNOWN

COMMON = 1 / 3  # a word that more of all texts use says nothing of this one
# What a new word earns by its chance of standing anywhere in the text, and of coming next.
EXPECTED, TIMELY = 2.0, 4.0
# The source's own words earn less, or a sentence would do best to list them all at once.
EXPECTED_IF_LISTED, TIMELY_IF_LISTED = 1.0, 1.0
BREAK_EVEN = 1.2  # a word that the source lacks costs so many times the mean chance of a gold text's words
TOO_SOON, TOO_LATE = 6.0, 9.0
COMPARED_WORDS = 48  # the likeliest of a text, before or after which a new word is out of turn
CROWDING = 0.1  # grows with the square of what a sentence says, so that two steps are better apart
NAMED_AGAIN = 2.0  # for a word of the source that a sentence has twice, as in "garlic and garlic"
ENOUGH = 3.5  # past this merit, more of it counts for less and less
PARTICULARITY_SLOPE = 6.0


class Merit:
    """`is_word` tells of each of the vocabulary's symbols whether it is a word, and no mark or number."""

    def __init__(self, plan: Plan, is_word: Sequence[bool]) -> None:
        self.plan = plan
        self.is_word = torch.tensor(is_word[: plan.words])

    def of_sentences(
        self, tree: PrefixTree, inputs: Inputs, prefixes: list[int], sentences: Tensor
    ) -> Tensor:
        """(rows,), under 0: how well each of `sentences` keeps to the plan after its one of `prefixes`."""
        plan = self.plan
        has_word = plan.words_in(inputs)
        forecast = plan.forecast(inputs, has_word)
        distinct, prefix = (
            to_device(each, has_word.device) for each in np.unique(prefixes, return_inverse=True)
        )
        progress = plan.progress(tree, has_word).select(distinct)
        next_logits = plan.next_logits(forecast.select(progress.source), progress)
        is_content = (plan.usual_logits().sigmoid() < COMMON) & to_device(self.is_word, has_word.device)
        chances = forecast.logits.sigmoid() * is_content  # (sources, words)
        unlisted = chances * ~forecast.is_listed
        cost = BREAK_EVEN * unlisted.square().sum(1) / unlisted.sum(1).clamp(min=1e-6)

        # From here on, there is an entry for each new word of each sentence.
        said, saying = progress.said.index_select(0, prefix), has_word.index_select(0, sentences)
        row, word = (saying & is_content & ~said).nonzero().unbind(1)
        source_of_row = progress.source[prefix]
        source = source_of_row[row]
        chance, chance_now = chances[source, word], next_logits[prefix[row], word].sigmoid()
        # Or a generator steers towards rare passages whose next words are sure, such as lists of calories.
        chance_now = torch.minimum(chance_now, chance)
        earned = torch.where(
            forecast.is_listed[source, word],
            EXPECTED_IF_LISTED * chance + TIMELY_IF_LISTED * chance_now,
            EXPECTED * (chance - cost[source]) + TIMELY * chance_now,
        )
        others, weights = _likeliest(chances)
        lead = _lead(forecast, source, word, others)  # (new words, COMPARED_WORDS)
        is_said, is_being_said = (each[row.unsqueeze(1), others[source]] for each in (said, saying))
        out_of_turn = (
            TOO_SOON * lead.relu() * ~(is_said | is_being_said) + TOO_LATE * (-lead).relu() * is_said
        )
        earned = earned - chance * (out_of_turn * weights[source]).sum(1)

        merit, amount = (each.new_zeros(len(sentences)).index_add_(0, row, each) for each in (earned, chance))
        merit = merit - EXPECTED * cost[source_of_row] * _junk_words(inputs)[sentences]
        is_name = (forecast.is_listed & is_content).index_select(0, source_of_row)
        merit = merit - NAMED_AGAIN * (plan.repeats_in(inputs).index_select(0, sentences) * is_name).sum(1)
        return -F.softplus(ENOUGH + CROWDING * amount.square() - merit, beta=0.5)

    def of_texts(self, tree: PrefixTree, inputs: Inputs, texts: Tensor) -> Tensor:
        """(texts,): the log-probability that each is written for its source, and not for any.

        A stock text is made of words that are likely anywhere. What counts is how much likelier its source
        makes them, beside what a gold text would reach. `texts` are rows of the tree.
        """
        plan = self.plan
        has_word = plan.words_in(inputs)
        whole = plan.progress(tree, has_word).select(texts)
        forecast = plan.forecast(inputs, has_word).select(whole.source)
        chances = forecast.logits.sigmoid()
        excess = (chances - plan.usual_logits().sigmoid()) * ~forecast.is_listed
        reached, expected = (excess * whole.said).sum(1), (excess * chances).sum(1).clamp(min=0)
        return F.logsigmoid(PARTICULARITY_SLOPE * (reached - expected / 2) / (expected + 1))


def _junk_words(inputs: Inputs) -> Tensor:
    """(sentences,): the unknown words after the first, which a real sentence may well have."""
    is_junk = (inputs.words == UNKNOWN) & inputs.repeated
    return torch.segment_reduce(is_junk.float(), "sum", lengths=inputs.lengths, unsafe=True)


def _likeliest(chances: Tensor) -> tuple[Tensor, Tensor]:
    """(sources, COMPARED_WORDS) twice: each source's likeliest words, and their shares of their chances."""
    top, words = chances.topk(min(COMPARED_WORDS, chances.size(1)))
    return words, top / top.sum(1, keepdim=True).clamp(min=1e-6)


def _lead(forecast: Forecast, source: Tensor, word: Tensor, others: Tensor) -> Tensor:
    """From -1 to 1: how surely each of its source's `others` should come before the word."""
    gaps = forecast.positions[source, word].unsqueeze(1) - forecast.positions.gather(1, others)[source]
    return torch.tanh(gaps / 2)
