"""Two guards for `--credit siblings`, against a generator that says the same things again.

A teacher reads one text at a time, so only `stale_shares` sees that a phrase is in every text.
The policy gradient barely moves a token that the model is sure of, as in a copy, so `unlikelihood` does.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import pairwise
from statistics import fmean

import torch
from torch import Tensor

from fairseq_coherence.teachers.repeats import wording, words_of

COPIED_TOKENS = 3  # so many in a row that came before are a copy
LEAST_DOUBT = 1e-4  # float32 cannot tell a surer token from a certain one

Pair = tuple[str, str]


def stale_shares(
    inputs: Sequence[int], contexts: Sequence[Sequence[str]], siblings: Sequence[Sequence[str]]
) -> Tensor:
    """(forks, siblings): how much of each one's wording is not its own, from 0 to 1.

    A pair of words counts in full if it came before in its text, and else by the share of the batch's other
    inputs whose siblings have it. So the mean does not depend on the batch's size.

    Args:
        inputs: each fork's place in the batch
        contexts: each fork's source, and the sentences before it
    """
    of_input: dict[int, set[Pair]] = defaultdict(set)
    for number, row in zip(inputs, siblings, strict=True):
        of_input[number].update(*(wording(sibling).pairs for sibling in row))
    holders = Counter(pair for pairs in of_input.values() for pair in pairs)
    others = max(len(of_input) - 1, 1)

    def share(sibling: str, context: Sequence[str]) -> float:
        said = {pair for sentence in context for pair in wording(sentence).pairs}
        costs = []
        for pair in pairwise(words_of(sibling)):
            costs.append(1.0 if pair in said else (holders[pair] - 1) / others)
            said.add(pair)
        return fmean(costs or [1.0])

    rows = zip(siblings, contexts, strict=True)
    return torch.tensor([[share(sibling, context) for sibling in row] for row, context in rows])


def copied_steps(prefix: list[int], tokens: list[int]) -> list[int]:
    """The places among `tokens` of those in a run that came before, in the prefix or in themselves."""
    text, seen, copied = prefix + tokens, set(), set[int]()
    for start in range(len(text) - COPIED_TOKENS + 1):
        run = tuple(text[start : start + COPIED_TOKENS])
        if run in seen:
            copied.update(range(start, start + COPIED_TOKENS))
        seen.add(run)
    return sorted(place - len(prefix) for place in copied if place >= len(prefix))


def unlikelihood(log_probs: Tensor) -> Tensor:
    """The sum of -log(1 - p) (Welleck et al. 2020, "Neural text generation with unlikelihood training")."""
    return -(-torch.expm1(log_probs)).clamp(min=LEAST_DOUBT).log().sum()
