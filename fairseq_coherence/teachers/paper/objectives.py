"""What a teacher minimises. Each function gives one loss for each window, and calls the encoder once."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional as F

from fairseq_coherence.devices import to_device
from fairseq_coherence.teachers.paper.network import Documents
from fairseq_coherence.teachers.paper.windows import Windows

WORD_DROPOUT = 0.3
TEMPERATURE = 0.1

Encoder = Callable[..., Tensor]  # as OrderEncoder.forward


def reversal_loss(
    encoder: Encoder, documents: Documents, windows: Windows, generator: torch.Generator | None = None
) -> Tensor:
    """The cosine between the forward and the reverse reading (Bosselut et al. 2018, Eq. 4 and 6)."""
    forward, reverse = windows.last(encoder(documents, torch.cat([windows.forward(), windows.reverse()])))
    return F.cosine_similarity(forward, reverse, dim=1)


def contrastive_loss(
    encoder: Encoder, documents: Documents, windows: Windows, generator: torch.Generator | None = None
) -> Tensor:
    """InfoNCE: a window's two thinned views must be closer than its reversal, shuffle and the others."""
    words, offsets, counts = documents
    twice = Documents(words.repeat(2), torch.cat([offsets, offsets + len(words)]), counts.repeat(2))
    kept = to_device(torch.rand(len(twice.words), generator=generator) >= WORD_DROPOUT, words.device)
    second_view = torch.cat([windows.forward(), windows.reverse(), windows.shuffled(generator)]) + len(
        offsets
    )
    states = encoder(twice, torch.cat([windows.forward(), second_view]), kept)
    anchor, partner, reverse, shuffled = F.normalize(windows.last(states), dim=2)

    # A window that was drawn twice is not its own negative.
    same = (windows.starts.unsqueeze(1) == windows.starts) & (windows.lengths.unsqueeze(1) == windows.lengths)
    with torch.autocast(anchor.device.type, enabled=False):  # as exact as the three beside them
        others = (anchor @ partner.t()).masked_fill(same, -torch.inf)  # (windows, windows)
    own = torch.stack([(anchor * view).sum(1) for view in (partner, reverse, shuffled)], dim=1)
    return -F.log_softmax(torch.cat([own, others], dim=1) / TEMPERATURE, dim=1)[:, 0]


def follows_common_direction(encoder: Encoder, documents: Documents, windows: Windows) -> Tensor:
    """(windows,): whether the teacher tells a window from its reverse as it does the other texts' windows.

    This needs no reference, so unlike the reward it shows whether one sense of order holds across texts.
    """
    states = encoder(documents, torch.cat([windows.forward(), windows.reverse()]))
    forward, reverse = F.normalize(windows.last(states), dim=2)
    text = torch.repeat_interleave(documents.counts)[windows.starts]
    agreement = (forward - reverse) @ (forward - reverse).t()
    return agreement.masked_fill(text.unsqueeze(1) == text, 0).sum(1) > 0


OBJECTIVES = {"reversal": reversal_loss, "contrastive": contrastive_loss}
