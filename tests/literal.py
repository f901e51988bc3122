"""The equations of Bosselut et al. 2018, one sentence at a time. Texts are lists of sentences."""

import torch


def f(encoder, sentences):
    """Eq. 1 to 3."""
    h = torch.zeros(1, encoder.gru.hidden_size)
    for words in sentences:
        s = encoder.embedding.weight[list(words)].sum(0)
        _, h = encoder.gru(s.unsqueeze(0), h)
    return h[0]


def cosine(a, b):
    return a @ b / (a.norm() * b.norm())


def reversal_loss(encoder, sentences):
    """Eq. 4 and 6."""
    return cosine(f(encoder, sentences), f(encoder, sentences[::-1]))


def absolute_reward(encoder, text, gold):
    """Eq. 12."""
    if not text or not gold:
        return 0.0
    written = f(encoder, text)
    return float(cosine(written, f(encoder, gold)) - cosine(written, f(encoder, gold[::-1])))


def relative_rewards(encoder, text, gold, shortest=3, longest=6):
    """Eq. 13 for each sentence."""
    rewards = []
    for j in range(len(text)):
        total = 0.0
        for length in range(shortest, longest + 1) if j < len(gold) else []:
            window = slice(max(0, j - length + 1), j + 1)
            total += absolute_reward(encoder, text[window], gold[window])
        rewards.append(total / (longest - shortest + 1))
    return rewards
