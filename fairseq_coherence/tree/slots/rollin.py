"""Roll-in: grow one tree for each target sentence, never leaving the valid actions."""

import math
import random
from collections.abc import Sequence
from typing import Any, Literal

import torch
from torch import Tensor

from fairseq_coherence.devices import to_device, without_gradients
from fairseq_coherence.tree.networks.base import EncodedSource, SlotRange, TreeNetwork
from fairseq_coherence.tree.oracles import Choices, Oracle, previous_occurrences, valid_words
from fairseq_coherence.tree.structure import GrowingTree
from fairseq_coherence.tree.trajectories import sentences_of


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


class _RollIn:
    """One sentence's roll-in. It stops only where the policy or the prior has a choice to make."""

    def __init__(
        self, sentence: list[int], rho: float, sample: bool, has_prior: bool, seed: int, depth_cost: float
    ) -> None:
        self.sentence, self.rho, self.sample, self.has_prior = sentence, rho, sample, has_prior
        self.rng, self.depth_cost = random.Random(seed), depth_cost
        self.tree = GrowingTree.empty(len(sentence))
        self.state: Any = None
        self.read = 0  # how many slots the network has read
        # By step, for each position of the sentence.
        self.logits: dict[int, list[float]] = {}
        self.prior_weights: dict[int, list[float]] = {}
        self.waits_for: Literal["policy", "prior"] | None = None

    def advance(self) -> None:
        """Fill slots until the tree is finished, or the next one `waits_for` scores."""
        while self.tree.open_count:
            slot = self.tree.next_slot
            if slot.after + 1 == slot.before:
                self.tree = self.tree.close()
                continue
            leftmost = {self.sentence[at]: at for at in range(slot.before - 1, slot.after, -1)}
            valid = sorted(leftmost.values())
            position = self.rng.choice(valid) if len(valid) == 1 else self._choose(valid)
            if position is None:
                return
            self.waits_for = None
            self.tree = self.tree.place(self.sentence[position], position)

    def _choose(self, valid: list[int]) -> int | None:
        """One of the `valid` positions, or None if the scores that decide are not known yet."""
        step = len(self.tree.actions)
        self.waits_for = self.waits_for or ("prior" if self.rng.random() < self.rho else "policy")
        if self.waits_for == "prior":
            if not self.has_prior:
                return self.rng.choice(valid)
            weights = self.prior_weights.get(step)
            return None if weights is None else self.rng.choices(valid, [weights[at] for at in valid])[0]
        logits = self.logits.pop(step, None)
        if logits is None:
            return None
        if self.depth_cost:  # as `oracles.less_depth_cost`
            middle = (valid[0] + valid[-1]) / 2
            logits = [value - self.depth_cost * abs(at - middle) for at, value in enumerate(logits)]
        if self.sample:  # the Gumbel-max trick
            return max(valid, key=lambda at: logits[at] - math.log(self.rng.expovariate(1) + 1e-30))
        return max(valid, key=logits.__getitem__)


def _advance_to_policy(
    roll_ins: list[_RollIn], targets: Tensor, prior: Oracle | None, vocabulary: Sequence[str]
) -> None:
    """Advance until each tree is finished or waits for the policy. The prior weighs many slots at once."""
    waiting = list(enumerate(roll_ins))
    while waiting:
        for _, roll_in in waiting:
            roll_in.advance()
        waiting = [(row, roll_in) for row, roll_in in waiting if roll_in.waits_for == "prior"]
        spans = [
            (row, step, slot.after, slot.before)
            for row, roll_in in waiting
            for step, slot in enumerate(roll_in.tree.slots)
            if step >= len(roll_in.tree.actions) and slot.before - slot.after > 2
        ]
        if spans and prior is not None:
            rows, _, after, before = torch.tensor(spans).unbind(1)
            valid = valid_words(previous_occurrences(targets)[rows], after, before)
            weights = prior.distribution(Choices(targets[rows], valid, vocabulary=vocabulary))
            for (row, step, _, _), values in zip(spans, weights.tolist(), strict=True):
                roll_ins[row].prior_weights[step] = values


@without_gradients()
def roll_in_policy(
    network: TreeNetwork,
    encoded: EncodedSource,
    targets: Tensor,
    rho: float,
    sample: bool = False,
    prior: Oracle | None = None,
    vocabulary: Sequence[str] = (),
    depth_cost: float = 0.0,
) -> list[GrowingTree]:
    """Take the prior's word with probability `rho`, and otherwise the policy's best, or its sample.

    Without a `prior`, all valid words are alike. Forced actions (`<end>`, a span of one word) cost no pass of
    their own, and only the sentence's own words are scored.
    """
    seeds, host_targets = torch.randint(1 << 62, (len(targets),)).tolist(), targets.cpu()
    has_prior = prior is not None and prior.name != "uniform"
    roll_ins = [
        _RollIn(sentence, rho, sample, has_prior, seed, depth_cost)
        for sentence, seed in zip(sentences_of(host_targets), seeds, strict=True)
    ]
    reader, score_words = network.reader(encoded), network.word_scorer(targets)
    while True:
        _advance_to_policy(roll_ins, host_targets, prior, vocabulary)
        requests = []
        for row, roll_in in enumerate(roll_ins):
            if roll_in.tree.open_count:
                stop = network.readable(roll_in.tree) if reader.reads_many else roll_in.read + 1
                requests.append(SlotRange(row, roll_in.state, roll_in.tree, roll_in.read, stop))
        if not requests:
            return [roll_in.tree for roll_in in roll_ins]
        features, states = reader.read(requests)
        wanted, offset = [], 0
        for (row, _, tree, start, stop), state in zip(requests, states, strict=True):
            roll_ins[row].state, roll_ins[row].read = state, stop
            wanted += [(offset + step - start, row, step) for step in range(len(tree.actions), stop)]
            offset += stop - start
        if wanted:
            index, rows, _ = to_device(wanted, targets.device).unbind(1)
            for (_, row, step), logits in zip(
                wanted, score_words(features[index], rows).tolist(), strict=True
            ):
                roll_ins[row].logits[step] = logits
