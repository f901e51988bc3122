"""Which reward each token gets (`--credit`). Terms that judge the whole text always go to every token."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from fairseq_coherence.rewards.formula import Rewards
from fairseq_coherence.rewards.texts import Texts

CREDITS = ("sequence", "to_go", "sentence")  # of whole texts; policy/siblings.py has the fourth

# (rows, columns) for all decoded texts, to (samples, columns): each sample's values less its baseline's.
Baseline = Callable[[Tensor], Tensor]


def advantages(
    credit: str,
    rewards: Rewards,
    texts: Texts,
    word_of_token: Sequence[Sequence[int]],
    lengths: Sequence[int],
    subtract_baseline: Baseline,
) -> Tensor:
    """r(sampled y_t) - r(baseline y_t) of Eq. 11: (samples, steps), or (samples, 1) if all are alike.

    Args:
        word_of_token: for each row, the word that each token is part of, the end symbol left out
        lengths: each row's actions, the end of the text included unless it was cut short
    """
    if credit == "sequence":
        return subtract_baseline(torch.tensor(rewards.totals).unsqueeze(1))

    whole = subtract_baseline(torch.tensor(rewards.whole).unsqueeze(1))
    width = max(map(len, rewards.by_sentence)) + 1
    by_sentence = torch.tensor([each + [0.0] * (width - len(each)) for each in rewards.by_sentence])
    sentence_of_action = _sentence_of_action(
        texts, word_of_token, max(lengths), end_starts_sentence=credit == "to_go"
    )
    if credit == "sentence":  # Eq. 15, against the baseline's token at the same position
        acted = torch.arange(max(lengths)) < torch.tensor(lengths).unsqueeze(1)
        return whole + subtract_baseline(by_sentence.gather(1, sentence_of_action) * acted)

    to_go = by_sentence.flip(1).cumsum(1).flip(1) / torch.tensor(texts.gold_counts).clamp(min=1).unsqueeze(1)
    return whole + subtract_baseline(to_go).gather(1, sentence_of_action[: len(whole)])


def _sentence_of_action(
    texts: Texts, word_of_token: Sequence[Sequence[int]], steps: int, end_starts_sentence: bool
) -> Tensor:
    """(rows, steps). Steps past a text's tokens count as its end."""
    rows = []
    for sentences, positions in zip(texts.sentences, word_of_token, strict=True):
        of_word = [number for number, words in enumerate(sentences) for _ in words] or [0]
        closed = bool(sentences) and sentences[-1][-1] in texts.delimiters
        end = of_word[-1] + (closed and end_starts_sentence)
        rows.append([of_word[position] for position in positions] + [end] * (steps - len(positions)))
    return torch.tensor(rows)
