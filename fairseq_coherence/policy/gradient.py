"""Baselines and the policy-gradient loss (Bosselut et al. 2018, section 4).

Rows come in blocks of one text for each input: one block for each sample, and then the greedy block, if any.
"""

from torch import Tensor


def minus_greedy(values: Tensor, batch: int) -> Tensor:
    """The self-critical baseline: ((samples + 1) * batch, columns) to (samples * batch, columns)."""
    blocks = values.unflatten(0, (-1, batch))
    return (blocks[:-1] - blocks[-1]).flatten(0, 1)


def minus_other_samples(values: Tensor, batch: int) -> Tensor:
    """The leave-one-out baseline, the mean of the input's other samples: (samples * batch, columns)."""
    blocks = values.unflatten(0, (-1, batch))
    return (blocks - (blocks.sum(0) - blocks) / (len(blocks) - 1)).flatten(0, 1)


def policy_gradient_loss(log_probs: Tensor, advantages: Tensor, lengths: Tensor) -> Tensor:
    """Eq. 11, as a mean over the sampled actions.

    Args:
        log_probs: (samples, steps), 0 past each row's end
        advantages: (samples, steps), or (samples, 1)
    """
    return -(advantages[:, : log_probs.size(1)] * log_probs).sum() / lengths.sum()


def drift_to_go(log_probs: Tensor, starting_log_probs: Tensor) -> Tensor:
    """(samples, steps): the log-ratio to the starting model from each step on.

    Taken from the advantages, it makes the loss's gradient that of the KL divergence between whole texts.
    """
    return (log_probs.detach() - starting_log_probs).flip(1).cumsum(1).flip(1)


def mixed_loss(reinforcement: Tensor, likelihood: Tensor, gamma: float) -> Tensor:
    """Eq. 16."""
    return gamma * reinforcement + (1 - gamma) * likelihood
