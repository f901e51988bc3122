"""The recipe generator of Bosselut et al. 2018, section 3."""

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pack_padded_sequence

from fairseq_coherence.devices import to_device
from fairseq_coherence.recipes.networks.gated_gru import GatedGRU

TITLE = 0
NO_PHRASE = -1


def number_phrases(tokens: Tensor, separators: Tensor, ignored: Tensor) -> Tensor:
    """(batch, source): 0 for a title's word, k for a word of the k-th ingredient, and -1 for the rest."""
    separates = torch.isin(tokens, separators)
    return separates.cumsum(1).masked_fill(separates | torch.isin(tokens, ignored), NO_PHRASE)


def word_embedding(words: int, size: int) -> nn.Embedding:
    embedding = nn.Embedding(words, size)
    nn.init.normal_(embedding.weight, std=0.1)
    return embedding


class RecipeEncoder(nn.Module):
    """Section 3.2: h^e = [g, e], the title's bag of words and a two-way GRU over the ingredients' bags."""

    def __init__(self, words: int, embed_size: int, hidden_size: int, dropout: float) -> None:
        super().__init__()
        self.title_embedding = word_embedding(words, embed_size)
        self.ingredient_embedding = word_embedding(words, embed_size)
        self.gru = nn.GRU(embed_size, hidden_size, batch_first=True, bidirectional=True)
        self.dropout = nn.Dropout(dropout)
        self.output_size = embed_size + 2 * hidden_size

    def forward(self, tokens: Tensor, phrases: Tensor) -> Tensor:
        """(batch, output), from `tokens` and their `number_phrases`, both (batch, source)."""
        counts = phrases.amax(1).clamp(min=0)  # (batch,) ingredients
        lengths, order = counts.clamp(min=1).cpu().sort(descending=True)  # the one wait for the device
        title = (self.title_embedding(tokens) * (phrases == TITLE).unsqueeze(2)).sum(1)
        bags = _bags(self.ingredient_embedding(tokens), phrases.clamp(min=TITLE), 1 + int(lengths[0]))
        bags = self.dropout(bags[:, 1:])  # the first holds all that is no ingredient

        longest_first, back = to_device(torch.stack([order, order.argsort()]), tokens.device)
        _, last = self.gru(pack_padded_sequence(bags[longest_first], lengths, batch_first=True))
        ingredients = torch.cat([last[0], last[1]], dim=1)[back] * (counts > 0).unsqueeze(1)
        return self.dropout(torch.cat([title, ingredients], dim=1))


def _bags(vectors: Tensor, bag_of_vector: Tensor, count: int) -> Tensor:
    """Sum `vectors` (batch, source, size) into `count` bags for each row: (batch, count, size)."""
    batch, _, size = vectors.shape
    index = bag_of_vector + count * torch.arange(batch, device=vectors.device).unsqueeze(1)
    sums = vectors.new_zeros(batch * count, size).index_add(0, index.flatten(), vectors.flatten(0, 1))
    return sums.view(batch, count, size)


class RecipeDecoder(nn.Module):
    """Section 3.3."""

    def __init__(
        self, words: int, embed_size: int, context_size: int, hidden_size: int, dropout: float
    ) -> None:
        super().__init__()
        self.embedding = word_embedding(words, embed_size)
        self.to_first_state = nn.Linear(context_size, hidden_size)
        self.gru = GatedGRU(embed_size, context_size, hidden_size)
        self.to_words = nn.Linear(hidden_size, words)
        self.dropout = nn.Dropout(dropout)

    def first_state(self, context: Tensor) -> Tensor:
        return self.to_first_state(context).tanh()

    def forward(
        self, inputs: Tensor, lengths: Tensor, context: Tensor, state: Tensor | None = None
    ) -> Tensor:
        """The state after each embedded token: (batch, time, hidden), 0 past `lengths`.

        `state` (batch, hidden) is the one before the first token, where that does not start the text.
        """
        batch, time, _ = inputs.shape
        positions = torch.arange(batch * time).view(batch, time)
        packed = pack_padded_sequence(positions, lengths.cpu(), batch_first=True, enforce_sorted=False)
        longest_first = to_device(packed.sorted_indices, inputs.device)
        context = context[longest_first]
        state = self.first_state(context) if state is None else state[longest_first]
        real = to_device(packed.data, inputs.device)  # the positions that are no padding, step after step
        inputs = self.dropout(inputs.flatten(0, 1).index_select(0, real))
        states = self.gru(inputs, packed.batch_sizes.tolist(), context, state)
        padded = states.new_zeros(batch * time, states.size(1))
        return padded.index_copy(0, real, self.dropout(states)).view(batch, time, -1)

    def step(self, inputs: Tensor, context: Tensor, state: Tensor) -> Tensor:
        """The state after one more embedded token, (batch, embed)."""
        return self.gru.step(self.dropout(inputs), context, state)
