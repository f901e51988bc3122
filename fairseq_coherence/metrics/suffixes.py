"""A suffix array and its longest common prefixes, for finding repeated runs of tokens."""

from collections.abc import Sequence


def sort_suffixes(tokens: Sequence[int]) -> list[int]:
    """The start of each suffix, in sorted order, by prefix doubling (Manber and Myers 1993).

    Tokens are numbers from 0 to below `len(tokens)`.
    """
    size = len(tokens)
    ranks, width = [token + 1 for token in tokens], 1  # 0 stands for the end of the text
    while True:
        following = ranks[width:] + [0] * min(width, size)
        keys = [rank * (size + 1) + next_rank for rank, next_rank in zip(ranks, following, strict=True)]
        rank_of = {key: rank for rank, key in enumerate(sorted(set(keys)), start=1)}
        if len(rank_of) == size:
            return sorted(range(size), key=keys.__getitem__)
        ranks, width = [rank_of[key] for key in keys], 2 * width


def shared_prefix_lengths(tokens: Sequence[int], starts: Sequence[int]) -> list[int]:
    """How many tokens each sorted suffix shares with the one before it, then a last 0 (Kasai et al. 2001)."""
    size = len(tokens)
    shared, length = [0] * (size + 1), 0
    for start, row in enumerate(sorted(range(size), key=starts.__getitem__)):
        previous = starts[row - 1] if row else size
        length = max(length - 1, 0) if row else 0
        while max(start, previous) + length < size and tokens[start + length] == tokens[previous + length]:
            length += 1
        shared[row] = length
    return shared
