"""The two order rewards (Bosselut et al. 2018, Eq. 12 and 13), for many texts in one pass of the teacher.

In both, `documents` holds the references and then the hypotheses, none of them empty, and `reference_of`
(hypotheses,) gives each hypothesis's reference. So a reference is encoded once for all its samples.
"""

import torch
from torch import Tensor
from torch.nn import functional as F

from fairseq_coherence.teachers.paper.network import Documents, OrderEncoder
from fairseq_coherence.teachers.paper.windows import Windows


def absolute_rewards(encoder: OrderEncoder, documents: Documents, reference_of: Tensor) -> Tensor:
    """Eq. 12: (hypotheses,)."""
    texts = Windows.whole(documents)
    references = len(documents.counts) - len(reference_of)
    states = encoder(documents, torch.cat([texts.forward(), texts.reverse()[:references]]))
    lengths = torch.cat([texts.lengths, texts.lengths[:references]])
    encodings = F.normalize(states[torch.arange(len(states), device=states.device), lengths - 1], dim=1)
    gold, hypotheses, reverse = encodings.split([references, len(reference_of), references])
    rewards = (hypotheses * (gold - reverse)[reference_of]).sum(1)
    return rewards * (documents.counts[reference_of] > 1)  # one sentence is its own reverse


def relative_rewards(
    encoder: OrderEncoder, documents: Documents, reference_of: Tensor, shortest: int, longest: int
) -> Tensor:
    """Eq. 13 for every sentence of every hypothesis, end to end. None may be longer than its reference.

    A window is a prefix of the reading that starts at its first sentence, and its reverse a prefix of the
    reading that runs back from its last. One reading for each sentence therefore serves every length.
    """
    device, sentences = documents.counts.device, len(documents.offsets)
    references = len(documents.counts) - len(reference_of)
    numbers, steps = torch.arange(sentences, device=device), torch.arange(longest, device=device)
    text = torch.repeat_interleave(documents.counts)  # (sentences,)
    gold_sentences = int(documents.starts[references])
    onward = (numbers.unsqueeze(1) + steps).clamp(max=sentences - 1)
    backward = (numbers[:gold_sentences].unsqueeze(1) - steps).clamp(min=0)
    states = F.normalize(encoder(documents, torch.cat([onward, backward])), dim=2)

    end, text = numbers[gold_sentences:].unsqueeze(1), text[gold_sentences:]
    position = end - documents.starts[text].unsqueeze(1)  # j
    gold_end = documents.starts[reference_of[text - references]].unsqueeze(1) + position
    span = steps[shortest - 1 :].minimum(position)  # (sentences, lengths): l - 1, cut at the text's start
    direction = states[gold_end - span, span] - states[sentences + gold_end, span]
    return ((states[end - span, span] * direction).sum(2) * (span > 0)).mean(1)
