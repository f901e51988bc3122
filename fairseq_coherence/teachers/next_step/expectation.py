"""Which words a text still owes its reader, and how many of them a sentence brings.

A teacher that only tells true sentences from false ones is content with any sentence that is not wrong, so
a generator that it trains learns to say little. This part predicts the words that the text has yet to use:
in its next sentence, and anywhere later. A sentence earns by the new words that were expected of it,
beyond those of the source.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from fairseq_coherence.teachers.next_step.inputs import Inputs

HORIZONS = 2  # the next sentence, and the whole rest of the text
KEY_SIZE = 48
HIDDEN_SIZE = 256
PLACES = 3  # what `Outlook.places` tells of a word

NEXT_SHARE = 0.5  # of a word's worth; the rest is for its coming at all
SENTENCE_COST = 8  # in words, so that a sentence of two sure words does not beat a full one
# The worth for each word at which a sentence is as likely as not to say enough, and the slope there.
ENOUGH, SLOPE = 0.06, 50.0


class Outlook(NamedTuple):
    """What is expected after each prefix.

    Attributes:
        queries: (prefixes, HORIZONS, 2 * KEY_SIZE + PLACES)
        places: (prefixes, stems, PLACES): whether the source has the word, and two measures of how near it
            stands to the first item that is still unused
        is_new: (prefixes, stems), whether the text has yet to use the word
    """

    queries: Tensor
    places: Tensor
    is_new: Tensor


class Expectation(nn.Module):
    def __init__(self, embed_size: int, summary_size: int) -> None:
        super().__init__()
        self.hidden = nn.Linear(summary_size + embed_size, HIDDEN_SIZE)
        self.query = nn.Linear(HIDDEN_SIZE, HORIZONS * (2 * KEY_SIZE + PLACES))
        self.key = nn.Linear(embed_size, KEY_SIZE + 2 * HORIZONS)

    def source_vectors(self, inputs: Inputs, embedding: nn.Module) -> Tensor:
        """(sources, embed): the bag of each source's listed words."""
        sources, items, width = inputs.item_stems.shape
        embedded = embedding(inputs.item_words)
        owner = inputs.item_places // (items * width)
        bags = embedded.new_zeros(sources, embedded.size(1)).index_add(0, owner, embedded)
        return F.layer_norm(bags, bags.shape[1:])

    def queries(self, summary: Tensor) -> Tensor:
        """(prefixes, HORIZONS, 2 * KEY_SIZE + PLACES), from what is known of each prefix and its source."""
        return self.query(F.relu(self.hidden(summary))).unflatten(1, (HORIZONS, -1))

    def logits_of_all(self, outlook: Outlook, embedded: Tensor, stems: Tensor) -> Tensor:
        """(prefixes, HORIZONS, words), for every one of the words (words, embed) after every prefix."""
        keys, bias, listed_bias = self._keys(embedded)
        plain, listed, by_place = outlook.queries.split([KEY_SIZE, KEY_SIZE, PLACES], dim=2)
        places = outlook.places.index_select(1, stems).transpose(1, 2)  # (prefixes, PLACES, words)
        if_listed = listed @ keys.t() + listed_bias.t()
        return (plain @ keys.t() + bias.t() + places[:, :1] * if_listed + by_place @ places).float()

    def logits_of_pairs(self, outlook: Outlook, rows: Tensor, embedded: Tensor, stems: Tensor) -> Tensor:
        """(words, HORIZONS), for each of the words (words, embed) after its own prefix in `rows` (words,)."""
        keys, bias, listed_bias = self._keys(embedded)
        places = outlook.places[rows, stems]
        features = torch.cat([keys, places[:, :1] * keys, places], dim=1)
        products = (outlook.queries.index_select(0, rows) * features.unsqueeze(1)).sum(2)
        return (products + bias + places[:, :1] * listed_bias).float()

    def _keys(self, embedded: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        keys, bias, listed_bias = self.key(embedded).split([KEY_SIZE, HORIZONS, HORIZONS], dim=1)
        return keys / 2, 2 * bias - 4, listed_bias + 3  # most words are rare, and listed ones are not


def worth_of_words(logits: Tensor) -> Tensor:
    """(words,) from 0 to 1, of `logits` (words, HORIZONS)."""
    in_next, at_all = logits.sigmoid().unbind(1)
    return NEXT_SHARE * in_next + (1 - NEXT_SHARE) * at_all


def says_enough(worth: Tensor, lengths: Tensor) -> Tensor:
    """The log-probability that sentences of these lengths, whose new words have this worth, say enough."""
    return F.logsigmoid(SLOPE * (worth / (lengths + SENTENCE_COST) - ENOUGH))
