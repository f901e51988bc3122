"""Write one rollout for each input, and at its sentence starts several siblings, all in one pass."""

from collections.abc import Callable
from dataclasses import dataclass, field

import torch
from torch import Tensor

from fairseq_coherence.devices import to_device
from fairseq_coherence.policy.rollout import Steppable
from fairseq_coherence.sampling import draw

ROLLOUT_TEMPERATURE = 0.02  # so that a rollout meets the states that greedy decoding will
LONGEST_SIBLING = 80  # tokens
ROOM_FOR_A_SENTENCE = 16


@dataclass
class Branching:
    """How to fork.

    Attributes:
        siblings: at each fork
        temperature: of the siblings
        ends_sentence: whether these tokens, from a sentence's start, are a whole sentence
        room: no fork but the first starts with fewer tokens left, since the limit would cut its siblings
    """

    siblings: int
    temperature: float
    ends_sentence: Callable[[list[int]], bool]
    room: int = 0


@dataclass(eq=False)
class Fork:
    """A place in a rollout where a sentence starts or the text ends, and the sentences that were tried there.

    Attributes:
        input: the rollout's position in the batch
        sentences: how many of the rollout's come before it, and `start` how many of its tokens
    """

    input: int
    sentences: int
    start: int
    siblings: list[list[int]] = field(default_factory=list)


@dataclass
class Family:
    """`rollouts` holds each input's text as the tokens of each of its sentences, with no end symbol."""

    rollouts: list[list[list[int]]]
    forks: list[Fork]

    @property
    def texts(self) -> list[list[int]]:
        return [[token for sentence in rollout for token in sentence] for rollout in self.rollouts]

    @property
    def siblings(self) -> list[tuple[Fork, list[int]]]:
        return [(fork, tokens) for fork in self.forks for tokens in fork.siblings]


@dataclass
class _Row:
    """A sentence that is being written: a rollout's, or with `fork` a sibling."""

    input: int
    tokens: list[int]
    fork: Fork | None = None


def grow(
    stepper: Steppable,
    inputs: int,
    branching: Branching,
    max_tokens: int,
    end: int,
    banned: Tensor,
    most_forks: int | None = None,
) -> Family:
    """Decode rollouts and siblings on one cache. A sibling cannot end the text.

    Args:
        stepper: has one row for each of the `inputs`
        most_forks: keep only so many of a rollout's forks, each with the same chance
    """
    device = banned.device
    rollouts: list[list[list[int]]] = [[] for _ in range(inputs)]
    forks: list[list[Fork]] = [[] for _ in range(inputs)]
    rows = [_Row(number, []) for number in range(inputs)]  # the rollouts always come first
    prefixes = torch.full((inputs, 1), end, device=device)  # fairseq's decoders start from the end symbol
    for step in range(max_tokens):
        logits = stepper.logits(prefixes).index_fill_(1, banned, -torch.inf)
        parents = list(range(len(rows)))
        rollout_rows = [row for row in rows if row.fork is None]
        for number, row in enumerate(rollout_rows):
            if row.tokens or (step and step + branching.room > max_tokens):
                continue
            fork = Fork(row.input, len(rollouts[row.input]), step)
            if _keep_fork(fork, forks[row.input], most_forks):
                fork.siblings = [[] for _ in range(branching.siblings)]
                rows += [_Row(row.input, tokens, fork) for tokens in fork.siblings]
                parents += [number] * branching.siblings

        tokens = _draw_tokens(logits, parents, len(rollout_rows), branching.temperature, end)
        going = []
        for number, (row, token) in enumerate(zip(rows, tokens.tolist(), strict=True)):
            if _extend(row, token, end, branching, rollouts[row.input]):
                going.append(number)
        if not going:
            break
        kept = [parents[number] for number in going]
        _keep_rows(stepper, kept, len(prefixes), device)
        kept_rows, going_rows = to_device([kept, going], device)
        prefixes = torch.cat([prefixes[kept_rows], tokens[going_rows].unsqueeze(1)], dim=1)
        rows = [rows[number] for number in going]
    else:
        for row in rows:
            if row.fork is None and row.tokens:  # a rollout that was cut short
                rollouts[row.input].append(row.tokens)
    return Family(rollouts, [fork for of_input in forks for fork in of_input])


def _keep_fork(fork: Fork, kept: list[Fork], most: int | None) -> bool:
    """Reservoir sampling, since the number of a rollout's sentences is not known while it is written."""
    if most is None or len(kept) < most:
        kept.append(fork)
        return True
    place = int(torch.randint(fork.sentences + 1, ()))
    if place < most:
        kept[place] = fork
    return place < most


def _draw_tokens(logits: Tensor, parents: list[int], rollouts: int, temperature: float, end: int) -> Tensor:
    """One token for each of `parents`, which are rows of `logits`. The first `rollouts` may end the text."""
    if len(parents) > len(logits):
        logits = logits.index_select(0, to_device(parents, logits.device))
    logits = logits.float()
    logits[:rollouts] *= temperature / ROLLOUT_TEMPERATURE
    logits[rollouts:, end] = -torch.inf
    return draw(logits, temperature)


def _extend(row: _Row, token: int, end: int, branching: Branching, rollout: list[list[int]]) -> bool:
    """Add the token, and tell whether the row goes on. A rollout's finished sentence moves into `rollout`."""
    if token != end:
        row.tokens.append(token)
    is_over = token == end or branching.ends_sentence(row.tokens)
    if row.fork is not None:
        return not is_over and len(row.tokens) < LONGEST_SIBLING
    if is_over and row.tokens:
        rollout.append(row.tokens)
        row.tokens = []
    return token != end


def _keep_rows(stepper: Steppable, kept: list[int], rows: int, device: torch.device) -> None:
    if kept == list(range(rows)):
        return
    if len(kept) == rows:
        # fairseq's attention reorders its cache of the source only when the number of rows changes.
        stepper.keep(to_device([*kept, 0], device))
        kept = list(range(rows))
    stepper.keep(to_device(kept, device))
