"""Trees as the tensors that a network reads."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from fairseq_coherence.tree.structure import EDGE, END, PAD, UNKNOWN, GrowingTree

PADDING_DEPTH = 1 << 20  # below every real level, so that no real slot attends to padding


class SlotColumns(NamedTuple):
    """The columns of a tensor of slots: the step, the action before it, then the fields of `Slot`."""

    step: Tensor
    previous: Tensor
    left: Tensor
    right: Tensor
    depth: Tensor
    path: Tensor
    after: Tensor
    before: Tensor

    @classmethod
    def of(cls, slots: Tensor) -> "SlotColumns":
        return cls(*slots.unbind(-1))


def slot_row(tree: GrowingTree, step: int) -> tuple[int, ...]:
    """One slot, laid out as `SlotColumns`. An action not yet taken reads as EDGE."""
    actions = tree.actions
    return (step, actions[step - 1] if 0 < step <= len(actions) else EDGE) + tree.slots[step]


def slot_rows(tree: GrowingTree, start: int, stop: int) -> list[tuple[int, ...]]:
    return [slot_row(tree, step) for step in range(start, stop)]


def stack_trees(trees: Sequence[GrowingTree]) -> tuple[Tensor, Tensor]:
    """The slots (batch, steps, columns) and the actions (batch, steps) of finished trees."""
    steps = max(len(tree.actions) for tree in trees)
    slots = np.empty((len(trees), steps, len(SlotColumns._fields)), dtype=np.int64)
    slots[:] = (0, PAD, PAD, PAD, PADDING_DEPTH, 0, 0, 0)
    actions = np.full((len(trees), steps), PAD, dtype=np.int64)
    for row, tree in enumerate(trees):
        length = len(tree.actions)
        slots[row, :length] = slot_rows(tree, 0, length)
        actions[row, :length] = tree.actions
    return torch.from_numpy(slots), torch.from_numpy(actions)


def sentences_of(targets: Tensor) -> list[list[int]]:
    """The words of each row of `targets` (batch, length), without its end symbol and padding."""
    return [[word for word in row if word >= UNKNOWN] for row in targets.tolist()]


def is_word(actions: Tensor) -> Tensor:
    return (actions != END) & (actions != PAD)


def depths_and_spans(slots: Tensor, actions: Tensor) -> tuple[Tensor, Tensor]:
    """Each tree's `Tree.depth` and `Tree.mean_span`, both (batch,). The span is 0 under two words."""
    depths = (SlotColumns.of(slots).depth * (actions != PAD)).amax(1)
    children = is_word(actions)[:, 1:].unflatten(1, (actions.size(1) // 2, 2)).sum(2)
    return depths, children.sum(1) / (children > 0).sum(1).clamp(min=1)
