"""What a text for this source should say: which words, in which order, and which of them next.

A teacher that only tells true sentences from false ones is content with any sentence that is not wrong, so
a generator that it trains learns to say little, and to say the same of every source. The plan is a model of
bags of words, which learns from the gold texts alone. `reward.py` holds a text to it.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from fairseq_coherence.devices import to_device
from fairseq_coherence.teachers.small.inputs import Inputs, PrefixTree
from fairseq_coherence.teachers.word_ids import UNKNOWN

MOST_WORDS = 4096  # a vocabulary's first words are its commonest. The plan is silent on the others.
HIDDEN_SIZE = 192
POSITION_SIZE = 48
ORDERED_WORDS = 48  # of a text, whose pairs teach the order
BIAS_SCALE = 4.0  # biases have far to go, and Adam's steps are small


class RewardSettings(NamedTuple):
    """What a new teacher stores with its plan. The first four are named in `reward.py`.

    Attributes:
        common_share: a word that more of all texts use is no content word
        end_share: of a text's score. Only sentences pay the term, so in a plain mean short texts would gain.
        end_bias: of guided decoding, for the same reason
    """

    word_cost: float = 0.1
    scale: float = 2.0
    slope: float = 2.5
    offset: float = 1.75
    common_share: float = 1 / 3
    end_share: float = 0.25
    end_bias: float = -7.0


class Forecast(NamedTuple):
    """For each source. All but `summary` are (sources, words).

    Attributes:
        logits: that the text uses the word
        positions: higher for a word that first comes later. A difference is a logit.
        is_listed: whether the source has the word
        item: the number of the first item that has it, from 1, or else 0
    """

    summary: Tensor
    logits: Tensor
    positions: Tensor
    is_listed: Tensor
    item: Tensor

    def select(self, rows: Tensor) -> "Forecast":
        return Forecast(*(column.index_select(0, rows) for column in self))


class Progress(NamedTuple):
    """How far each prefix has come.

    Attributes:
        source: (prefixes,)
        said, last: (prefixes, words), whether it has the word, and whether its last sentence has
    """

    source: Tensor
    said: Tensor
    last: Tensor

    def select(self, rows: Tensor) -> "Progress":
        return Progress(*(column.index_select(0, rows) for column in self))


class Plan(nn.Module):
    reward_settings: Tensor

    def __init__(self, words: int) -> None:
        super().__init__()
        self.words = min(words, MOST_WORDS)
        self.source_bag = nn.Parameter(0.2 * torch.randn(2 * self.words, HIDDEN_SIZE))
        self.prefix_bag = nn.Parameter(0.2 * torch.randn(2 * self.words, HIDDEN_SIZE))
        self.source_layers = _perceptron(HIDDEN_SIZE)
        self.prefix_layers = _perceptron(3 * HIDDEN_SIZE + 1)
        self.anywhere = nn.Linear(HIDDEN_SIZE, self.words, bias=False)
        self.position = nn.Sequential(
            nn.Linear(HIDDEN_SIZE, POSITION_SIZE), nn.Linear(POSITION_SIZE, self.words, bias=False)
        )
        self.position_if_listed = nn.Linear(HIDDEN_SIZE, 2)
        self.next = nn.Linear(HIDDEN_SIZE, self.words, bias=False)
        self.next_if_listed = nn.Linear(HIDDEN_SIZE, 3)
        names = "usual", "anywhere", "in_head", "in_items", "position", "next", "next_if_listed"
        self.biases = nn.ParameterDict({name: nn.Parameter(torch.zeros(self.words)) for name in names})
        self.register_buffer("reward_settings", torch.tensor(RewardSettings()))

    def _load_from_state_dict(self, state_dict: dict[str, Tensor], prefix: str, *args: Any) -> None:
        """Release 0.2 stored no settings."""
        state_dict.setdefault(f"{prefix}reward_settings", self.reward_settings)
        super()._load_from_state_dict(state_dict, prefix, *args)

    def usual_logits(self) -> Tensor:
        """(words,): that any text uses the word, if its source does not have it."""
        return self._bias("usual") - 4

    def words_in(self, inputs: Inputs) -> Tensor:
        """(sentences, words): whether each sentence has each word."""
        has_word = inputs.words.new_zeros(len(inputs.lengths), self.words, dtype=torch.bool)
        has_word[inputs.sentence_of_word, self.planned(inputs.words)] = True
        has_word[:, : UNKNOWN + 1] = False
        return has_word

    def progress(self, tree: PrefixTree, has_word: Tensor) -> Progress:
        """Of every prefix of the tree, in the order of `tree.rows`."""
        nothing = has_word.new_zeros(len(tree.sources), self.words)
        levels = [Progress(torch.arange(len(nothing), device=nothing.device), nothing, nothing)]
        for level in tree.levels:
            parents, sentences = to_device(list(level), nothing.device).unbind(1)
            source, said, _ = levels[-1]
            last = has_word.index_select(0, sentences)
            levels.append(Progress(source[parents], said.index_select(0, parents) | last, last))
        return Progress(*map(torch.cat, zip(*levels, strict=True)))

    def forecast(self, inputs: Inputs, has_word: Tensor) -> Forecast:
        item = self._first_items(inputs)
        in_head, in_items = has_word.index_select(0, inputs.heads), item > 0
        bag = _normalised(torch.cat([in_head, in_items], 1).to(self.source_bag) @ self.source_bag)
        summary = bag + self.source_layers(bag)
        logits = self.anywhere(summary) / 4 + self._bias("anywhere") - 4
        logits = logits + in_head * (self._bias("in_head") + 1) + in_items * (self._bias("in_items") + 3)

        # Things tend to be used in the order in which they are listed.
        place_in_list = item / item.amax(1, keepdim=True).clamp(min=1)
        shift, slope = self.position_if_listed(summary).unsqueeze(2).unbind(1)
        positions = self.position(summary) / 4 + self._bias("position")
        positions = positions + in_items * (shift + slope * place_in_list)
        return Forecast(summary, logits.float(), positions.float(), in_head | in_items, item)

    def next_logits(self, forecast: Forecast, progress: Progress) -> Tensor:
        """(prefixes, words): that the next sentence has the word. `forecast` has a row for each prefix."""
        logits = forecast.logits.detach()
        owed = logits.sigmoid() * ~progress.said
        said_bag, last_bag = self.prefix_bag.chunk(2)
        known = [
            forecast.summary,
            _normalised(progress.said.to(said_bag) @ said_bag),
            _normalised(progress.last.to(last_bag) @ last_bag),
            (owed.sum(1, keepdim=True) / logits.sigmoid().sum(1, keepdim=True)).to(said_bag),
        ]
        state = self.prefix_layers(torch.cat(known, 1))

        # How much is still owed of the items that are listed before a word's own.
        by_item = torch.zeros_like(owed).scatter_add_(1, forecast.item, owed * (forecast.item > 0))
        skipped = (by_item.cumsum(1) - by_item).gather(1, forecast.item)
        shift, near, far = self.next_if_listed(state).unsqueeze(2).unbind(1)
        if_listed = self._bias("next_if_listed") + shift + near / (1 + skipped) + far / (1 + skipped / 4)
        return (
            self.next(state) / 4 + self._bias("next") + logits / 2 - 3 + (forecast.item > 0) * if_listed
        ).float()

    def loss(
        self, tree: PrefixTree, inputs: Inputs, rows: Tensor, following: Tensor, ends: list[bool]
    ) -> Tensor:
        """Summed over gold texts.

        Args:
            rows: (prefixes,), in the tree, of each text's prefixes from the empty one to the whole
            following: (prefixes,), the sentence after each, unless the text `ends` there
        """
        has_word = self.words_in(inputs)
        forecast = self.forecast(inputs, has_word)
        progress = self.progress(tree, has_word).select(rows)
        inner, whole = (
            to_device([row for row, is_whole in enumerate(ends) if is_whole == wanted], rows.device)
            for wanted in (False, True)
        )
        prefixes, texts = progress.select(inner), progress.select(whole)
        next_logits = self.next_logits(forecast.select(prefixes.source), prefixes)
        next_loss = _word_loss(next_logits, has_word[following[inner]], ~prefixes.said)

        forecast = forecast.select(texts.source)
        usual_logits = self.usual_logits().float().expand_as(forecast.logits)
        text_of_prefix = torch.bucketize(inner, whole)
        first_mentions = torch.zeros_like(forecast.logits).index_add_(0, text_of_prefix, 1.0 * ~prefixes.said)
        return (
            _word_loss(forecast.logits, texts.said)
            + _word_loss(usual_logits, texts.said, ~forecast.is_listed)
            + _order_loss(forecast, texts.said, first_mentions) / 20
            + next_loss / 2
        )

    def _bias(self, name: str) -> Tensor:
        return BIAS_SCALE * self.biases[name]

    def planned(self, words: Tensor) -> Tensor:
        """With those that the plan is silent on as unknown."""
        return words.masked_fill(words >= self.words, UNKNOWN)

    def _first_items(self, inputs: Inputs) -> Tensor:
        """(sources, words), as `Forecast.item`."""
        sources, items, width = inputs.item_stems.shape
        source, item = inputs.item_places // (items * width), inputs.item_places // width % items
        places = source * self.words + self.planned(inputs.item_words)
        numbers = (item + 1).clamp(max=self.words - 1)
        first = places.new_zeros(sources * self.words)
        first = first.scatter_reduce_(0, places, numbers, "amin", include_self=False).view(sources, -1)
        first[:, : UNKNOWN + 1] = 0
        return first


def _perceptron(inputs: int) -> nn.Module:
    return nn.Sequential(
        nn.Linear(inputs, 2 * HIDDEN_SIZE), nn.ReLU(), nn.Linear(2 * HIDDEN_SIZE, HIDDEN_SIZE)
    )


def _normalised(bags: Tensor) -> Tensor:
    return F.layer_norm(bags, bags.shape[1:], eps=1e-2)


def _word_loss(logits: Tensor, has_word: Tensor, is_asked: Tensor | None = None) -> Tensor:
    weights = None if is_asked is None else is_asked.float()
    return F.binary_cross_entropy_with_logits(logits, has_word.float(), weights, reduction="sum")


def _order_loss(forecast: Forecast, has_word: Tensor, first_mentions: Tensor) -> Tensor:
    """Bradley and Terry's, over the pairs of each text's likeliest words. All are (texts, words)."""
    likeliest = forecast.logits.detach().masked_fill(~has_word, -torch.inf)
    words = likeliest.topk(min(ORDERED_WORDS, likeliest.size(1))).indices
    positions, mentions, is_used = (
        each.gather(1, words).unsqueeze(2) for each in (forecast.positions, first_mentions, has_word)
    )
    is_before = (mentions < mentions.mT) & is_used & is_used.mT  # (texts, words, words)
    return (F.softplus(positions - positions.mT) * is_before).sum()
