"""The two ways to search, behind one interface: slot by slot for the paper's policies, or on tensors."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from fairseq_coherence.devices import to_device, to_lists
from fairseq_coherence.errors import UserError
from fairseq_coherence.tree.decoding import Distribution, Request, Written
from fairseq_coherence.tree.imitation import Imitation
from fairseq_coherence.tree.insertion.beam import beam_search
from fairseq_coherence.tree.insertion.level import ActionModel
from fairseq_coherence.tree.insertion.likelihood import action_log_probs
from fairseq_coherence.tree.insertion.network import InsertionNetwork
from fairseq_coherence.tree.insertion.rollin import complete_by_oracle, complete_by_policy
from fairseq_coherence.tree.insertion.sampling import TreeSampling
from fairseq_coherence.tree.insertion.single_path import grow
from fairseq_coherence.tree.insertion.trees import Trees
from fairseq_coherence.tree.networks.ensemble import ensemble_of
from fairseq_coherence.tree.oracles import Oracle
from fairseq_coherence.tree.slots.beam import BeamSearch
from fairseq_coherence.tree.slots.constraints import AllWords, AnyWords, Rules, Template
from fairseq_coherence.tree.slots.hypothesis import PartialTree
from fairseq_coherence.tree.slots.rollin import roll_in_oracle, roll_in_policy
from fairseq_coherence.tree.slots.scoring import Scorer
from fairseq_coherence.tree.slots.single_path import Greedy, Sampler, single_path
from fairseq_coherence.tree.structure import END, GAP, PAD, UNKNOWN
from fairseq_coherence.tree.trajectories import is_word, stack_trees
from fairseq_coherence.tree.vocabulary import OutputVocabulary


class Found(NamedTuple):
    tree: Written
    passes: int
    fixed: Sequence[int]  # where the template's fixed words stand
    actions: tuple[int, ...] | None = None  # in level order, for the paper's policies


@dataclass
class TreeSearch:
    """`source` is always (rows, length), with one row for each request or target."""

    networks: Sequence[Any]
    vocabulary: OutputVocabulary
    distribution: Distribution
    length_penalty: float
    fixed_first: bool = False

    def greedy(self, source: Tensor, requests: Sequence[Request]) -> list[Found]:
        raise NotImplementedError

    def sample(
        self, source: Tensor, requests: Sequence[Request], seeds: Sequence[int], top_k: int, top_p: float
    ) -> list[Found]:
        """The same number of samples for each request, one for each seed."""
        raise NotImplementedError

    def beam(
        self, source: Tensor, requests: Sequence[Request], width: int, nbest: int, every: bool
    ) -> list[list[Found]]:
        """`nbest` different sentences for each request, best first. With `every`, all that the beam found."""
        raise NotImplementedError

    def likeliest(
        self, source: Tensor, requests: Sequence[Request], width: int, nbest: int, every: bool
    ) -> list[list[Found]]:
        """As `beam`, which at a width of 1 is `greedy`."""
        if width == 1:
            return [[found] for found in self.greedy(source, requests)]
        return self.beam(source, requests, width, nbest, every)

    def score(self, source: Tensor, targets: Tensor, oracle: Oracle) -> list[Found]:
        """Each target's tree under a fixed oracle. Under one that uses the policy, the first model's own."""
        raise NotImplementedError


def search_for(networks: Sequence[Any]) -> type[TreeSearch]:
    kinds = {isinstance(network, InsertionNetwork) for network in networks}
    if len(kinds) > 1:
        raise UserError("an ensemble cannot mix insertion_tree with other architectures: check --path")
    if not kinds.pop():
        return SlotSearch
    if len({network.gaps_in_turn for network in networks}) > 1:
        raise UserError("the models of an ensemble must have the same --gap-order: check --path")
    return LevelSearch


def _repeated_rows(source: Tensor, requests: Sequence[Request], total: int) -> tuple[Tensor, list[Request]]:
    count = total // len(requests)
    rows = torch.arange(total, device=source.device) // count
    return rows, [request for request in requests for _ in range(count)]


class SlotSearch(TreeSearch):
    """For tree_lstm and tree_transformer."""

    def greedy(self, source: Tensor, requests: Sequence[Request]) -> list[Found]:
        choosers = [Greedy(self.vocabulary) for _ in requests]
        return self._single_paths(ensemble_of(self.networks).encode(source), requests, choosers, 1)

    def sample(
        self, source: Tensor, requests: Sequence[Request], seeds: Sequence[int], top_k: int, top_p: float
    ) -> list[Found]:
        rows, requests = _repeated_rows(source, requests, len(seeds))
        choosers = [Sampler(self.vocabulary, seed, top_k, top_p) for seed in seeds]
        return self._single_paths(
            ensemble_of(self.networks).encode(source).select(rows), requests, choosers, None
        )

    def beam(
        self, source: Tensor, requests: Sequence[Request], width: int, nbest: int, every: bool
    ) -> list[list[Found]]:
        network, vocabulary = ensemble_of(self.networks), self.vocabulary
        rules = [self._rules(request, vocabulary) for request in requests]
        nbest = width if every else nbest
        searches = [BeamSearch(rule, vocabulary, width, nbest, self.length_penalty).run() for rule in rules]
        scorer = Scorer(network, network.encode(source), rules, self.vocabulary, self.distribution, width)
        return [list(map(self._found, hypotheses)) for hypotheses in scorer.run(searches)]

    def score(self, source: Tensor, targets: Tensor, oracle: Oracle) -> list[Found]:
        network, first = ensemble_of(self.networks), self.networks[0]
        if oracle.uses_policy:
            trees = roll_in_policy(first, first.encode(source), targets, rho=0.0)
        else:
            trees = roll_in_oracle(targets.cpu(), oracle, torch.Generator())
        slots, actions = (to_device(tensor, source.device) for tensor in stack_trees(trees))
        taken = actions[actions != PAD]
        word_steps = is_word(taken).nonzero()[:, 0]
        closing, words = network.score(
            network(network.encode(source), slots)[actions != PAD],
            word_steps,
            taken[word_steps, None],
            self.distribution.temperature,
            self.distribution.end_threshold,
        )
        values = iter(closing.index_copy(0, word_steps, words[:, 0]).tolist())
        return [
            self._found(
                PartialTree(tree, log_probs=tuple(next(values) for _ in tree.actions), passes=1), False
            )
            for tree in trees
        ]

    def _single_paths(
        self, encoded: Any, requests: Sequence[Request], choosers: Sequence[Greedy], shortlist: int | None
    ) -> list[Found]:
        network = ensemble_of(self.networks)
        rules = [self._rules(request, self.vocabulary) for request in requests]
        pairs = zip(rules, choosers, strict=True)
        searches = [single_path(rule, chooser, network.options.end_head) for rule, chooser in pairs]
        scorer = Scorer(network, encoded, rules, self.vocabulary, self.distribution, shortlist)
        return [self._found(hypotheses[0]) for hypotheses in scorer.run(searches)]

    def _rules(self, request: Request, vocabulary: OutputVocabulary) -> Rules:
        if request.bag is not None:
            return AllWords(request.bag)
        fewest, most = request.limits()
        if set(request.template) == {GAP}:
            return AnyWords(most, fewest, unknown=request.unknown)
        return Template(request.template, vocabulary, most, fewest, self.fixed_first)

    @staticmethod
    def _found(hypothesis: PartialTree, may_hold_template: bool = True) -> Found:
        tree, log_probs = hypothesis.tree, hypothesis.log_probs
        order = tree.reading_order()
        written = Written(
            [tree.actions[step] for step in order],
            [tree.slots[step].depth + 1 for step in order],
            [log_probs[step] for step in order],
            sum(value for value, action in zip(log_probs, tree.actions, strict=True) if action == END),
        )
        # A word's left child ends at the word's position, which is odd for a template's fixed words.
        left_child = dict(zip(sorted(order), tree.slots[1::2], strict=True))
        fixed = [at for at, step in enumerate(order) if may_hold_template and left_child[step].before % 2]
        return Found(written, hypothesis.passes, fixed, tree.actions)


class LevelSearch(TreeSearch):
    """For insertion_tree."""

    def greedy(self, source: Tensor, requests: Sequence[Request]) -> list[Found]:
        return list(map(self._found, grow(self._model, self._encode(source), requests), requests))

    def sample(
        self, source: Tensor, requests: Sequence[Request], seeds: Sequence[int], top_k: int, top_p: float
    ) -> list[Found]:
        rows, requests = _repeated_rows(source, requests, len(seeds))
        encoded = [each.select(rows) for each in self._encode(source)]
        sampling = TreeSampling(to_device(seeds, source.device)[:, None], top_k, top_p)
        return list(map(self._found, grow(self._model, encoded, requests, sampling), requests))

    def beam(
        self, source: Tensor, requests: Sequence[Request], width: int, nbest: int, every: bool
    ) -> list[list[Found]]:
        found = beam_search(self._model, self._encode(source), requests, width, nbest, self.length_penalty)
        kept = None if every else nbest
        return [
            [self._found(tree, request) for tree in trees[:kept]]
            for trees, request in zip(found, requests, strict=True)
        ]

    def score(self, source: Tensor, targets: Tensor, oracle: Oracle) -> list[Found]:
        encoded, trees = self._encode(source), Trees.unstarted(targets)
        if oracle.uses_policy:
            trees = complete_by_policy(self.networks[0], encoded[0], trees, Imitation(oracle))
        else:
            trees = complete_by_oracle(trees, oracle, torch.Generator(targets.device))
        model = ActionModel(self.networks, replace(self.distribution, penalties=None))
        log_probs = action_log_probs(model, encoded, trees)
        columns = (
            trees.written.sum(1),
            targets,
            trees.levels,
            log_probs[:, :, 0],
            log_probs[:, :, 1:].sum((1, 2)),
        )
        return [
            Found(Written(words[:length], levels[:length], values[:length], closing), 1, ())
            for length, words, levels, values, closing in zip(*to_lists(*columns), strict=True)
        ]

    @property
    def _model(self) -> ActionModel:
        return ActionModel(self.networks, self.distribution)

    def _encode(self, source: Tensor) -> list[Any]:
        return [network.encode(source) for network in self.networks]

    def _found(self, tree: Written, request: Request) -> Found:
        if request.bag:  # the network cannot tell a bag's unknown words apart, so they keep the bag's order
            size = self.vocabulary.size
            unknown = (word for word in request.bag if word == UNKNOWN or word >= size)
            tree = tree._replace(words=[next(unknown) if word == UNKNOWN else word for word in tree.words])
        fixed, passes = [at for at, level in enumerate(tree.levels) if not level], tree.passes
        if self.networks[0].gaps_in_turn:  # each gap after the last word written took a pass, to close
            last = max((at for at, level in enumerate(tree.levels) if level), default=-1)
            ends = zip([*fixed, len(tree.words)], request.level_zero(), strict=True)
            passes += max(sum(gap and at > last for at, (_, gap) in ends) - 1, 0)
        return Found(tree, passes, fixed)
