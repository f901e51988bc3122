"""A neural checklist (after Kiddon et al. 2016) on the recipe generator.

As there, a soft record says which ingredients are used, the unused ones feed the GRU, and a three-way gate
chooses between plain language, a new ingredient and a used one. Two things differ. The record follows the
words that were written, not the attention, so it needs no loop and cannot drift from the text. And the two
attentions point at the ingredients' own words, which takes far fewer updates to learn.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from fairseq_coherence.recipes.networks.generator import TITLE, word_embedding

NEVER = -1e4  # a logit of no probability that float16 can hold
EPSILON = 1e-3  # added to the record, so that its logarithm's slope fits in float16


class Agenda(NamedTuple):
    """The ingredients of each recipe, by source position.

    Attributes:
        words: (batch, source), the target dictionary's id for each word that can be copied, and otherwise -1
        members: (batch, source, ingredients), 1 where such a word belongs to an ingredient
        evidence: (batch, source), minus the log of the chance that an ingredient stays unused after the word
        keys: (batch, source, size)
        items: (batch, ingredients, size)
    """

    words: Tensor
    members: Tensor
    evidence: Tensor
    keys: Tensor
    items: Tensor


class AgendaEncoder(nn.Module):
    def __init__(self, words: int, size: int) -> None:
        super().__init__()
        self.embedding = word_embedding(words, size)
        self.to_evidence = nn.Linear(size, 1)
        self.to_keys = nn.Linear(3 * size + 1, size)

    def forward(self, tokens: Tensor, phrases: Tensor, target_ids: Tensor) -> Agenda:
        """All are (batch, source). `target_ids` is -1 for words that the decoder does not know."""
        inside = phrases > TITLE
        words = target_ids.masked_fill(~inside, -1)
        vectors = self.embedding(tokens) * inside.unsqueeze(2)
        numbers = torch.arange(1, max(1, int(phrases.max())) + 1, device=tokens.device)
        members = ((phrases.unsqueeze(2) == numbers) & (words >= 0).unsqueeze(2)).to(vectors.dtype)
        # "butter" tells that its ingredient is used, and "chopped" hardly does. Which is which is learned.
        evidence = F.softplus(4 * self.to_evidence(vectors).squeeze(2))
        items = members.transpose(1, 2) @ vectors
        before = F.pad(vectors[:, :-1], (0, 0, 1, 0))
        # Cooks list ingredients in order of use.
        place = (phrases * inside).unsqueeze(2).to(vectors.dtype) / 10
        keys = self.to_keys(torch.cat([vectors, before, members @ items, place], dim=2)).tanh()
        return Agenda(words, members, evidence, keys, items)


def gathered_evidence(agenda: Agenda, tokens: Tensor, earlier: Tensor | None = None) -> Tensor:
    """After each of `tokens` (batch, time): (batch, time, ingredients). The record is 1 - exp(-evidence)."""
    mentions = (tokens.unsqueeze(2) == agenda.words.unsqueeze(1)) * agenda.evidence.unsqueeze(1)
    evidence = (mentions @ agenda.members).float().cumsum(1)
    return evidence if earlier is None else evidence + earlier


class Checklist(nn.Module):
    def __init__(self, size: int, embed_size: int, hidden_size: int) -> None:
        super().__init__()
        self.to_input = nn.Linear(size, embed_size, bias=False)
        self.to_queries = nn.Linear(hidden_size + embed_size, 2 * size)
        self.to_features = nn.Linear(2 * size, hidden_size, bias=False)
        self.to_gate = nn.Linear(hidden_size + 2 * size, 3)

    def reminder(self, agenda: Agenda, evidence: Tensor) -> Tensor:
        """What is still to be used, to add to the GRU's input: (batch, time, embed)."""
        return self.to_input((-evidence).exp().to(agenda.items.dtype) @ agenda.items / 4)

    def attend(
        self, agenda: Agenda, evidence: Tensor, states: Tensor, embedded: Tensor
    ) -> tuple[Tensor, Tensor]:
        """From the GRU's states and the last words' embeddings, both (batch, time, size).

        Returns:
            features: (batch, time, hidden), for the plain-language softmax
            odds: (batch, time, source), the chance of copying each word over that of plain language
        """
        batch, time, _ = states.shape
        copyable = (agenda.words >= 0).unsqueeze(1)
        log_new, log_used = -evidence, torch.log(EPSILON - torch.expm1(-evidence))
        record = torch.stack([log_new, log_used], dim=2)
        prior = record.flatten(1, 2).clamp(min=-30).to(states.dtype) @ agenda.members.transpose(1, 2)
        queries = self.to_queries(torch.cat([states, embedded], dim=2)).view(batch, 2 * time, -1)
        scores = (queries @ agenda.keys.transpose(1, 2) + prior).masked_fill(~copyable, NEVER)
        attention = scores.softmax(2) * copyable  # (batch, time * 2, source), all 0 with no ingredients
        contexts = (attention @ agenda.keys).view(batch, time, -1)
        gate = self.to_gate(torch.cat([states, contexts], dim=2)).float()
        gate_odds = (gate[..., 1:] - gate[..., :1]).clamp(max=20).exp()
        odds = (gate_odds.unsqueeze(3) * attention.view(batch, time, 2, -1)).sum(2)
        return states + self.to_features(contexts), odds


def mix_in_copies(logits: Tensor, odds: Tensor, words: Tensor) -> Tensor:
    """Logits, (batch, time, vocabulary), whose softmax is the gated mixture of plain language and copies."""
    log_probs = logits.log_softmax(2, dtype=torch.float32)
    columns, (batch, source) = words.clamp(min=0), words.shape
    # A word may stand in several ingredients. Its odds are summed at the first of its positions.
    positions = torch.arange(source, device=words.device).expand_as(words).masked_fill(words < 0, source - 1)
    earliest = words.new_full((batch, logits.size(2)), source - 1).scatter_reduce_(
        1, columns, positions, "amin"
    )
    earliest = earliest.gather(1, columns)
    first, odds = (earliest == positions) & (words >= 0), odds.float() * (words >= 0).unsqueeze(1)
    copied = torch.zeros_like(odds).scatter_add(2, earliest.unsqueeze(1).expand_as(odds), odds)
    columns = columns.unsqueeze(1).expand_as(odds)
    raised = F.softplus(copied.clamp(min=1e-30).log() - log_probs.gather(2, columns))
    return log_probs.scatter_add(2, columns, raised * first.unsqueeze(1))
