"""Roll-in: grow one tree for each target sentence, never leaving the valid actions."""

import math
import random
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from fairseq_coherence.devices import without_gradients
from fairseq_coherence.tree.networks.base import Encoded, Request, TreeNetwork
from fairseq_coherence.tree.oracles import Choices, Oracle, previous_occurrences, valid_words
from fairseq_coherence.tree.structure import UNKNOWN, GrowingTree


def sentences_of(targets: Tensor) -> list[list[int]]:
    """The words of each row of `targets` (batch, length), without its end symbol and padding."""
    return [[word for word in row if word >= UNKNOWN] for row in targets.tolist()]


def roll_in_oracle(
    targets: Tensor, oracle: Oracle, generator: torch.Generator | None = None, vocabulary: Sequence[str] = ()
) -> list[GrowingTree]:
    """Draw every action from an oracle that needs no model, a level of the whole batch at a time."""
    sentences = sentences_of(targets)
    previous = previous_occurrences(targets)
    trees = [GrowingTree.empty(len(sentence)) for sentence in sentences]
    while any(tree.open_count for tree in trees):
        spans = [
            (row, slot.after, slot.before)
            for row, tree in enumerate(trees)
            for slot in tree.slots[len(tree.actions) :]
            if slot.before - slot.after > 1
        ]
        drawn = []
        if spans:
            rows, after, before = torch.tensor(spans).unbind(1)
            choices = Choices(
                targets[rows], valid_words(previous[rows], after, before), vocabulary=vocabulary
            )
            drawn = torch.multinomial(oracle.distribution(choices), 1, generator=generator)[:, 0].tolist()
        positions = iter(drawn)
        for row, tree in enumerate(trees):
            for slot in tree.slots[len(tree.actions) :]:
                if slot.before - slot.after > 1:
                    position = next(positions)
                    tree = tree.place(sentences[row][position], position)
                else:
                    tree = tree.close()
            trees[row] = tree
    return trees


class _Walk:
    """One sentence's roll-in. It stops only where the policy has a choice to make."""

    def __init__(self, sentence: list[int], rho: float, sample: bool, rng: random.Random) -> None:
        self.sentence, self.rho, self.sample, self.rng = sentence, rho, sample, rng
        self.tree = GrowingTree.empty(len(sentence))
        self.state: Any = None
        self.read = 0  # how many slots the network has read
        self.logits: dict[int, list[float]] = {}  # by step, for each position of the sentence
        self.waiting = False

    def advance(self) -> None:
        while self.tree.open_count:
            slot, step = self.tree.next_slot, len(self.tree.actions)
            first = slot.after + 1
            if first == slot.before:
                self.tree = self.tree.close()
                continue
            leftmost = {self.sentence[at]: at for at in range(slot.before - 1, first - 1, -1)}
            valid = sorted(leftmost.values())
            if len(valid) == 1 or (not self.waiting and self.rng.random() < self.rho):
                position = self.rng.choice(valid)
            elif step in self.logits:
                position = self._by_policy(valid, self.logits.pop(step))
            else:
                self.waiting = True
                return
            self.waiting = False
            self.tree = self.tree.place(self.sentence[position], position)

    def _by_policy(self, valid: list[int], logits: list[float]) -> int:
        if self.sample:  # the Gumbel-max trick
            return max(valid, key=lambda at: logits[at] - math.log(self.rng.expovariate(1) + 1e-30))
        return max(valid, key=logits.__getitem__)


@without_gradients()
def roll_in_policy(
    network: TreeNetwork, encoded: Encoded, targets: Tensor, rho: float, sample: bool = False
) -> list[GrowingTree]:
    """Take a uniform valid word with probability `rho`, and otherwise the policy's best, or its sample.

    Forced actions (`<end>`, a span of one word) cost no pass of their own, and only the sentence's own
    words are scored.
    """
    seeds = torch.randint(1 << 62, (len(targets),)).tolist()
    walks = [
        _Walk(sentence, rho, sample, random.Random(seed))
        for sentence, seed in zip(sentences_of(targets), seeds, strict=True)
    ]
    reader = network.reader(encoded)
    weights, biases = network.output_parameters(targets)
    while True:
        requests = []
        for row, walk in enumerate(walks):
            walk.advance()
            if walk.tree.open_count:
                stop = network.readable(walk.tree) if reader.reads_many else walk.read + 1
                requests.append(Request(row, walk.state, walk.tree, walk.read, stop))
        if not requests:
            return [walk.tree for walk in walks]
        features, states = reader.read(requests)
        wanted, offset = [], 0
        for (row, _, tree, start, stop), state in zip(requests, states, strict=True):
            walks[row].state, walks[row].read = state, stop
            wanted += [(offset + step - start, row, step) for step in range(len(tree.actions), stop)]
            offset += stop - start
        if wanted:
            index, rows, _ = torch.tensor(wanted, device=targets.device).unbind(1)
            logits = (weights[rows] * features[index, None]).sum(2) + biases[rows]
            for (_, row, step), values in zip(wanted, logits.tolist(), strict=True):
                walks[row].logits[step] = values
