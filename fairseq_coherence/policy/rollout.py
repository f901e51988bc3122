"""Left-to-right decoding for training: samples and greedy texts in one batch that shrinks as rows end."""

import contextlib
from collections.abc import Iterator
from typing import Protocol

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from fairseq_coherence.devices import to_device
from fairseq_coherence.sampling import draw

# To ask an accelerator which rows have ended drains its queue, which costs more than a few needless steps.
STEPS_BETWEEN_WAITS = 10


class Steppable(Protocol):
    def logits(self, prefixes: Tensor) -> Tensor:
        """(rows, vocabulary) for the token after `prefixes` (rows, time). The caller may overwrite it."""

    def keep(self, rows: Tensor) -> None:
        """Forget all other rows."""


def tempered_log_probs(logits: Tensor, actions: Tensor, temperature: float, banned: Tensor) -> Tensor:
    """(tokens,): the log-probability of each action under what `decode` samples from."""
    logits = (logits.float() / temperature).index_fill_(1, banned, -torch.inf)
    return -F.cross_entropy(logits, actions, reduction="none")


def decode(
    stepper: Steppable, rows: int, sampled: int, temperature: float, max_tokens: int, end: int, banned: Tensor
) -> tuple[Tensor, Tensor]:
    """Sample the first `sampled` rows, and decode the rest greedily.

    Returns:
        actions: (rows, steps), filled with `end`
        lengths: (rows,), with the end symbol unless the row was cut at `max_tokens`
    """
    device = banned.device
    # fairseq's decoders start from the end symbol.
    prefixes = torch.full((rows, max_tokens + 1), end, device=device)
    actions = prefixes[:, 1:].clone()
    live = torch.arange(rows, device=device)
    interval = 1 if banned.is_cpu else STEPS_BETWEEN_WAITS
    for step in range(max_tokens):
        logits = stepper.logits(prefixes[:, : step + 1]).index_fill_(1, banned, -torch.inf)
        chosen = prefixes[:, step + 1]
        if sampled:
            chosen[:sampled] = draw(logits[:sampled], temperature)
        if sampled < len(live):
            chosen[sampled:] = logits[sampled:].argmax(1)
        if step % interval:  # a row that ended since the last look stays ended
            chosen.masked_fill_(prefixes[:, step] == end, end)
        if (step + 1) % interval or step + 1 == max_tokens:
            continue
        going = (chosen != end).tolist()
        if not all(going):
            actions[live] = prefixes[:, 1:]
            if not any(going):
                break
            kept = to_device([row for row, goes in enumerate(going) if goes], device)
            sampled, live, prefixes = sum(going[:sampled]), live[kept], prefixes[kept]
            stepper.keep(kept)
    actions[live] = prefixes[:, 1:]
    lengths = ((actions != end).sum(1) + 1).clamp(max=max_tokens)
    return actions[:, : step + 1], lengths


@contextlib.contextmanager
def without_dropout(model: nn.Module) -> Iterator[None]:
    """Turn dropout off. Unlike `eval()`, this leaves RNNs in training mode, as cuDNN's gradients need."""
    was_training = model.training
    recurrent = [(module, module.dropout) for module in model.modules() if isinstance(module, nn.RNNBase)]
    model.eval()
    for module, _ in recurrent:
        module.training, module.dropout = was_training, 0.0
    try:
        yield
    finally:
        for module, dropout in recurrent:
            module.dropout = dropout
        model.train(was_training)
