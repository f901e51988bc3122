"""The next-step network: does the text end after this prefix, and if not, does this sentence fit?"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from fairseq_coherence.devices import to_device
from fairseq_coherence.teachers.small.inputs import Inputs, PrefixTree
from fairseq_coherence.teachers.small.plan import Plan

# A word's recency is 3 if the last sentence has it, 2 for the one before, 1 for earlier ones, and else 0.
LAST_SENTENCE = 3
WORD_STATES = 2 * (LAST_SENTENCE + 1)  # each recency, for words in the source and not
WORD_CHANNELS = 8
HISTORY = 16  # sentences with which a candidate is compared one by one
HEADS, HEAD_SIZE = 4, 12
PAIR_SIZE = 64
ITEM_SIZE, ITEM_FEATURES = 32, 6
FULL_ITEMS = 40  # more items share the weight of so many, so that their sum cannot swamp the state


@dataclass
class Encoded:
    """A batch's sentences and sources, before any is put after another.

    Attributes:
        vectors: (sentences, hidden)
        cosines: (sentences, sentences)
        has_stem: (sentences, stems), and `in_source`: (sources, stems); 0 or 1
        word_features: (words * WORD_STATES, WORD_CHANNELS), what a word adds in each of its states
        item_weights: (sources, items, words), how well each word identifies its item
        item_vectors: (sources, items, ITEM_SIZE)
    """

    inputs: Inputs
    vectors: Tensor
    cosines: Tensor
    has_stem: Tensor
    in_source: Tensor
    word_features: Tensor
    item_weights: Tensor
    item_vectors: Tensor


class Prefixes(NamedTuple):
    """What the network remembers of each text so far.

    Attributes:
        source: (prefixes,)
        state: (prefixes, hidden), the GRU's
        recency: (prefixes, stems)
        history: (prefixes, up to HISTORY) sentence numbers, the latest first, padded with the source's head
    """

    source: Tensor
    state: Tensor
    recency: Tensor
    history: Tensor

    def select(self, rows: Tensor) -> "Prefixes":
        return Prefixes(*(column.index_select(0, rows) for column in self))


class StepLogits(NamedTuple):
    """Logits: `end` (prefixes,) that the text ends, and `fit` (prefixes, candidates) that each comes next."""

    end: Tensor
    fit: Tensor
    query: Tensor  # (prefixes, PAIR_SIZE)
    key: Tensor  # (prefixes, candidates, PAIR_SIZE)

    def sentence_log_probs(self) -> Tensor:
        """(prefixes, candidates): that the text goes on, and that the candidate is right."""
        return F.logsigmoid(-self.end).unsqueeze(1) + F.logsigmoid(self.fit)

    def step_log_probs(self, ends: Tensor) -> Tensor:
        """(prefixes,): of the end where `ends` is true, and elsewhere of the first candidate."""
        return torch.where(ends, F.logsigmoid(self.end), self.sentence_log_probs()[:, 0])


class WordEmbedding(nn.Embedding):
    """Learned from the corpus. `PretrainedEmbedding` is the alternative."""

    sentence_size = 0

    def __init__(self, words: int, size: int) -> None:
        super().__init__(words, size)
        nn.init.normal_(self.weight, std=0.3)

    def sentence_vectors(self, texts: list[str]) -> Tensor | None:
        return None


class NextStepNetwork(nn.Module):
    reads_whole_sources: Tensor

    def __init__(self, embedding: nn.Module, embed_size: int, hidden_size: int, dropout: float) -> None:
        super().__init__()
        self.embedding: WordEmbedding = embedding  # type: ignore[assignment]
        self.dropout = nn.Dropout(dropout)
        self.repeated = nn.Parameter(torch.zeros(embed_size))  # marks the second bacon of "bacon and bacon"
        self.trigram = nn.Linear(3 * embed_size, hidden_size)
        self.sentence = nn.Linear(3 * hidden_size + self.embedding.sentence_size, hidden_size)
        self.sentence_norm = nn.LayerNorm(hidden_size)
        self.word_features = nn.Linear(hidden_size, WORD_STATES * WORD_CHANNELS)
        self.item = nn.Linear(embed_size, 1 + ITEM_SIZE)

        self.first_state = nn.Linear(hidden_size + ITEM_SIZE, hidden_size)
        self.gru = nn.GRUCell(hidden_size, hidden_size)
        self.context = nn.Linear(2 * hidden_size + 2 * ITEM_SIZE + 3, hidden_size)
        self.end = nn.Linear(hidden_size, 1)

        self.query = nn.Linear(hidden_size, 2 * PAIR_SIZE)
        self.key = nn.Linear(hidden_size, 2 * PAIR_SIZE + HEADS * HEAD_SIZE)
        self.past_key = nn.Linear(hidden_size, HEADS * HEAD_SIZE)
        features = PAIR_SIZE + 2 * WORD_CHANNELS + 2 * (HEADS + 1) + ITEM_FEATURES
        self.pair = nn.Linear(features, PAIR_SIZE)
        self.fit = nn.Linear(PAIR_SIZE + features, 1)

        self.precedence_key = nn.Linear(2 * hidden_size, 4 * PAIR_SIZE)
        self.precedence_out = nn.Linear(2 * PAIR_SIZE, 1, bias=False)

        # A pretrained encoder's pieces are too many, and too rare in one corpus, to be predicted.
        self.plan = Plan(embedding.num_embeddings) if isinstance(embedding, WordEmbedding) else None
        self.register_buffer("reads_whole_sources", torch.tensor(True))

    def _load_from_state_dict(self, state_dict: dict[str, Tensor], prefix: str, *args: Any) -> None:
        """A stored teacher that lacks these two parts goes on scoring as it was trained to."""
        state_dict.setdefault(f"{prefix}reads_whole_sources", torch.tensor(False))
        if f"{prefix}plan.source_bag" not in state_dict:
            self.plan = None
        super()._load_from_state_dict(state_dict, prefix, *args)

    @property
    def device(self) -> torch.device:
        return self.end.weight.device

    def encode(self, tree: PrefixTree) -> Encoded:
        inputs = Inputs.of(tree, self.device)
        lengths, sentence_of_word = inputs.lengths, inputs.sentence_of_word
        embedded = self.embedding(inputs.words) + inputs.repeated.unsqueeze(1) * self.repeated
        joined = (sentence_of_word[1:] == sentence_of_word[:-1]).unsqueeze(1)
        left, right = F.pad(embedded[:-1] * joined, (0, 0, 1, 0)), F.pad(embedded[1:] * joined, (0, 0, 0, 1))
        hidden = F.relu(self.trigram(torch.cat([left, embedded, right], 1)))  # (words, hidden)

        strongest = torch.segment_reduce(hidden, "max", lengths=lengths, unsafe=True)
        total = torch.zeros_like(strongest).index_add(0, sentence_of_word, hidden)
        first_word = hidden.index_select(0, lengths.cumsum(0) - lengths)
        pooled = [strongest, total * lengths.unsqueeze(1).to(total).rsqrt(), first_word]
        pretrained = self.embedding.sentence_vectors(inputs.texts)
        pooled += [] if pretrained is None else [pretrained.to(total)]
        vectors = self.sentence_norm(self.sentence(self.dropout(torch.cat(pooled, 1))))
        directions = F.normalize((strongest if pretrained is None else pretrained).detach(), dim=1)

        has_stem = lengths.new_zeros(len(lengths), inputs.stem_count, dtype=torch.uint8)
        has_stem[sentence_of_word, inputs.stems] = 1
        item_weights, item_vectors = self._encode_items(inputs)
        return Encoded(
            inputs,
            vectors,
            directions @ directions.t(),
            has_stem,
            in_source=has_stem[inputs.heads].scatter(1, inputs.item_stems.flatten(1), 1),
            word_features=self.word_features(hidden).view(-1, WORD_CHANNELS),
            item_weights=item_weights,
            item_vectors=item_vectors,
        )

    def _encode_items(self, inputs: Inputs) -> tuple[Tensor, Tensor]:
        """Each word's weight in its item, and each item's vector: the weighted mean of its words'."""
        sources, items, width = inputs.item_stems.shape
        projected = self.item(self.embedding(inputs.item_words))  # (words of all items, 1 + ITEM_SIZE)
        weights = F.softplus(projected[:, :1])
        weighted = torch.cat([weights, weights * projected[:, 1:]], 1)
        sums = weighted.new_zeros(sources * items, 1 + ITEM_SIZE).index_add(
            0, inputs.item_places // width, weighted
        )
        padded = weights.new_zeros(sources * items * width).index_add(0, inputs.item_places, weights[:, 0])
        vectors = (sums[:, 1:] / (sums[:, :1] + 0.1)).view(sources, items, -1)
        counts = (inputs.item_stems[:, :, :1] > 0).sum(1, keepdim=True)  # (sources, 1, 1)
        share = FULL_ITEMS / counts.clamp(min=FULL_ITEMS)
        return padded.view(sources, items, width), vectors * share.to(vectors)

    def start(self, encoded: Encoded, longest: int) -> Prefixes:
        """The empty prefix of each source. It may grow to `longest` sentences."""
        heads = encoded.inputs.heads
        source = torch.cat([encoded.vectors[heads], 0.3 * encoded.item_vectors.sum(1)], 1)
        return Prefixes(
            torch.arange(len(heads), device=heads.device),
            torch.tanh(self.first_state(source)),
            torch.zeros_like(encoded.in_source),
            heads.unsqueeze(1).expand(-1, min(longest + 1, HISTORY)),
        )

    def advance(self, encoded: Encoded, prefixes: Prefixes, sentences: Tensor) -> Prefixes:
        """Each prefix, followed by its one of `sentences` (prefixes,)."""
        faded = prefixes.recency - (prefixes.recency >> 1)  # 3, 2, 1, 0 become 2, 1, 1, 0
        return Prefixes(
            prefixes.source,
            self.gru(encoded.vectors.index_select(0, sentences), prefixes.state),
            torch.maximum(faded, encoded.has_stem.index_select(0, sentences) * LAST_SENTENCE),
            torch.cat([sentences.unsqueeze(1), prefixes.history[:, :-1]], 1),
        )

    def read(self, encoded: Encoded, tree: PrefixTree) -> Prefixes:
        """Every prefix of the tree, in the order of `tree.rows`."""
        levels = [self.start(encoded, len(tree.levels))]
        for level in tree.levels:
            parents, sentences = to_device(list(level), self.device).unbind(1)
            levels.append(self.advance(encoded, levels[-1].select(parents), sentences))
        return Prefixes(*map(torch.cat, zip(*levels, strict=True)))

    def forward(self, encoded: Encoded, prefixes: Prefixes, candidates: Tensor) -> StepLogits:
        """Judge `candidates` (prefixes, candidates), which are sentence numbers. The result is in float32."""
        # The checklist: how far each item of the source has been mentioned. (prefixes, items)
        stems = encoded.inputs.item_stems.index_select(0, prefixes.source)
        weights = encoded.item_weights.index_select(0, prefixes.source)
        recency = prefixes.recency.gather(1, stems.flatten(1)).view_as(stems)
        used, listed = _mentioned(weights, recency > 0), stems[:, :, 0] > 0
        unused = (1 - used) * listed
        due = unused * torch.exp(unused - unused.cumsum(1))  # highest for the first unused item
        wanted = torch.stack([0.5 * unused, due], 1) @ encoded.item_vectors.index_select(0, prefixes.source)
        counts = torch.stack([unused.sum(1), used.sum(1), listed[:, 0].to(used)], 1).log1p()
        last = encoded.vectors.index_select(0, prefixes.history[:, 0])
        context = F.relu(self.context(torch.cat([prefixes.state, last, wanted.flatten(1), counts], 1)))

        query, query_bias = self.query(context).unsqueeze(1).chunk(2, dim=2)
        keys = F.embedding(candidates, self.key(encoded.vectors))
        key, key_bias, probe = keys.split([PAIR_SIZE, PAIR_SIZE, HEADS * HEAD_SIZE], dim=2)
        mentions = _mentioned(
            weights.unsqueeze(1), encoded.has_stem[candidates[:, :, None, None], stems[:, None]]
        )
        just_used = _mentioned(weights, recency == LAST_SENTENCE)
        features = torch.cat(
            [
                query * key,
                _word_features(encoded, prefixes, candidates),
                self._likeness_to_past(encoded, prefixes.history, candidates, probe),
                _item_features(mentions, *(each.unsqueeze(1) for each in (used, just_used, unused))),
            ],
            dim=2,
        )
        hidden = F.relu(self.pair(features) + query_bias + key_bias)
        fit = self.fit(torch.cat([hidden, features], 2)).squeeze(2)
        end = self.end(context).squeeze(1)
        return StepLogits(end.float(), fit.float(), query.squeeze(1), key)

    def _likeness_to_past(
        self, encoded: Encoded, history: Tensor, candidates: Tensor, probe: Tensor
    ) -> Tensor:
        """Each candidate beside the last sentence, and beside the closest of the recent ones."""
        past = F.embedding(history, self.past_key(encoded.vectors)).unflatten(2, (HEADS, HEAD_SIZE))
        learned = (
            torch.einsum("pchd,pthd->pcht", probe.unflatten(2, (HEADS, HEAD_SIZE)), past) / HEAD_SIZE**0.5
        )
        cosines = encoded.cosines[candidates.unsqueeze(2), history.unsqueeze(1)].unsqueeze(2)
        likeness = torch.cat([learned, 4 * cosines.to(learned) ** 3], 2)  # cubed, so that repeats stand out
        return torch.cat([likeness[..., 0], likeness.max(3).values], 2)

    def precedence(self, sentences: Tensor, whole_text: Tensor, first: Tensor, second: Tensor) -> Tensor:
        """The logit that `first` comes anywhere before `second`. Only sorting uses it.

        Args:
            sentences: (sentences, hidden), which `first` and `second` index
            whole_text: (sentences, hidden), the mean vector of each one's text
        """
        keys = self.precedence_key(torch.cat([sentences, whole_text], 1))
        one, other = F.embedding(first, keys), F.embedding(second, keys)

        def in_order(early: Tensor, late: Tensor) -> Tensor:
            (bias, factor, _, _), (_, _, late_bias, late_factor) = early.chunk(4, -1), late.chunk(4, -1)
            product = factor * late_factor
            return self.precedence_out(torch.cat([F.relu(bias + late_bias + product), product], -1))

        return (in_order(one, other) - in_order(other, one)).squeeze(-1).float()


def _mentioned(weights: Tensor, found: Tensor) -> Tensor:
    """From 0 to 1 for each item, by the weights (..., items, words) of those of its words that were found."""
    return 1 - torch.exp(-2 * (weights * found).sum(-1))


def _item_features(mentions: Tensor, used: Tensor, just_used: Tensor, unused: Tensor) -> Tensor:
    """(prefixes, candidates, ITEM_FEATURES): what a candidate takes from the checklist, and what it skips."""
    new, left = mentions * unused, (1 - mentions) * unused
    skipped = left.cumsum(2)
    each = [new, left, mentions * used, mentions * just_used, new * torch.exp(-skipped), new * skipped]
    return torch.stack([feature.sum(2) for feature in each], 2).log1p()


def _word_features(encoded: Encoded, prefixes: Prefixes, candidates: Tensor) -> Tensor:
    """The sum and mean over a candidate's words, each by whether the source has it and when the text did."""
    lengths = encoded.inputs.lengths[candidates].flatten()  # (pairs,)
    offsets = lengths.cumsum(0) - lengths
    pair, word = encoded.inputs.words_of(candidates.flatten())
    states = prefixes.recency * 2 + encoded.in_source.index_select(0, prefixes.source)
    state = states[pair // candidates.size(1), encoded.inputs.stems.index_select(0, word)]
    total = F.embedding_bag(word * WORD_STATES + state, encoded.word_features, offsets, mode="sum")
    return torch.cat([total / 2, 3 * total / lengths.unsqueeze(1)], 1).unflatten(0, candidates.shape)
