"""Hold a sentence to the plan: it should bring the words that are expected, in their turn.

    gain = the sum, over its new content words, of (chance * turn - word_cost)
    term = scale * log sigmoid(slope * gain - offset)

`chance` is the mean of the plan's two for the word: that the text has it, and that the next sentence does.
`turn` runs from -1 to 1: how surely the words that were said belong before it, and the unsaid ones after it.
A word that is unknown, or that its sentence has had before, has no chance.
"""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from fairseq_coherence.devices import to_device
from fairseq_coherence.teachers.small.inputs import Inputs, PrefixTree
from fairseq_coherence.teachers.small.plan import ORDERED_WORDS, Forecast, Plan, RewardSettings
from fairseq_coherence.teachers.word_ids import UNKNOWN, Source

REMEMBERED_SOURCES = 256


class PlanReward:
    """`is_word` tells of each of the vocabulary's symbols whether it is a word, and no mark or number."""

    def __init__(self, plan: Plan, is_word: list[bool]) -> None:
        self.plan = plan
        self.settings = RewardSettings(*plan.reward_settings.tolist())
        is_rare = plan.usual_logits().sigmoid().cpu() < self.settings.common_share
        self.is_content = torch.tensor(is_word[: plan.words]) & is_rare  # (words,)
        self.forecasts: dict[tuple[Source, torch.device], tuple[Tensor, ...]] = {}

    def terms(self, tree: PrefixTree, inputs: Inputs, prefixes: list[int], sentences: Tensor) -> Tensor:
        """(rows,), under 0: for each of `sentences` after its one of `prefixes`, rows of the tree."""
        settings = self.settings
        gains = self.gains(tree, inputs, prefixes, sentences)
        return settings.scale * F.logsigmoid(settings.slope * gains - settings.offset)

    def gains(self, tree: PrefixTree, inputs: Inputs, prefixes: list[int], sentences: Tensor) -> Tensor:
        """(rows,). With no source nothing is expected, so no word can gain."""
        plan, device = self.plan, sentences.device
        is_content = to_device(self.is_content, device)
        has_word = plan.words_in(inputs)  # (sentences, words)
        forecast, others, weights = self._expected(tree, inputs, has_word)
        distinct, prefix_of_row = (
            to_device(each, device) for each in np.unique(prefixes, return_inverse=True)
        )
        progress = plan.progress(tree, has_word).select(distinct)
        next_logits = plan.next_logits(forecast.select(progress.source), progress)  # (prefixes, words)

        # From here on, there is an entry for each word of each sentence.
        row, place = inputs.words_of(sentences)
        word, prefix = plan.planned(inputs.words[place]), prefix_of_row[row]
        source = progress.source[prefix]
        is_new = is_content[word] & ~progress.said[prefix, word]
        has_source = inputs.item_stems[source, 0, 0] > 0
        chance = (forecast.logits[source, word].sigmoid() + next_logits[prefix, word].sigmoid()) / 2
        chance = chance * (is_new & ~inputs.repeated[place] & has_source)

        others, weights = others[source], weights[source]  # (entries, ORDERED_WORDS)
        gaps = forecast.positions[source, word].unsqueeze(1) - forecast.positions[source.unsqueeze(1), others]
        comes_after = torch.tanh(gaps / 2)  # twice the probability, less 1
        is_said = progress.said[prefix.unsqueeze(1), others]
        is_to_come = ~is_said & ~has_word[sentences[row].unsqueeze(1), others]
        turn = (comes_after * weights * (is_said.float() - is_to_come.float())).sum(1)

        earned = chance * turn - self.settings.word_cost * (is_new | (word == UNKNOWN))
        return earned.new_zeros(len(sentences)).index_add_(0, row, earned)

    def _expected(
        self, tree: PrefixTree, inputs: Inputs, has_word: Tensor
    ) -> tuple[Forecast, Tensor, Tensor]:
        """The sources' forecast and `_likeliest` words. A guide asks about the same sources at every step."""
        keys = [(source, has_word.device) for source in tree.sources]
        if not all(key in self.forecasts for key in keys):
            if len(self.forecasts) > REMEMBERED_SOURCES:
                self.forecasts.clear()
            forecast = self.plan.forecast(inputs, has_word)
            likeliest = _likeliest(forecast, to_device(self.is_content, has_word.device))
            self.forecasts.update(zip(keys, zip(*forecast, *likeliest, strict=True), strict=True))
        rows = [self.forecasts[key] for key in keys]
        *columns, others, weights = map(torch.stack, zip(*rows, strict=True))
        return Forecast(*columns), others, weights


def _likeliest(forecast: Forecast, is_content: Tensor) -> tuple[Tensor, Tensor]:
    """(sources, ORDERED_WORDS) twice: each source's likeliest content words, and their chances' shares."""
    chances = forecast.logits.sigmoid() * is_content
    top, words = chances.topk(min(ORDERED_WORDS, chances.size(1)))
    return words, top / top.sum(1, keepdim=True).clamp(min=1e-6)
