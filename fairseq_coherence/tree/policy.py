"""A tree policy as self-critical training sees it (`policy.protocol.Policy`)."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from fairseq_coherence.devices import without_gradients
from fairseq_coherence.policy.protocol import Rollouts
from fairseq_coherence.tree.networks.base import TreeNetwork
from fairseq_coherence.tree.rollin import sentences_of
from fairseq_coherence.tree.search.constraints import AllWords, AnyWords, OutputVocabulary, Rules
from fairseq_coherence.tree.search.scoring import Distribution, Scorer
from fairseq_coherence.tree.search.single_path import Greedy, Sampler, single_path
from fairseq_coherence.tree.structure import EDGE, END, PAD, UNKNOWN, GrowingTree
from fairseq_coherence.tree.trajectories import is_word, stack_trees

FORCED_END = EDGE  # in `Rollouts.actions`: an `<end>` that the length limit left no choice about


class TreePolicy:
    def __init__(
        self,
        network: TreeNetwork,
        source: Tensor,
        likelihood_loss: Callable[[], tuple[Tensor, int]],
        end_threshold: float = 0.5,
        use_all_words: bool = False,
    ) -> None:
        self.network, self.source, self.likelihood_loss = network, source, likelihood_loss
        self.end_threshold, self.use_all_words = end_threshold, use_all_words

    @without_gradients()
    def roll_out(self, inputs: Tensor, sampled: int, temperature: float, max_tokens: int) -> Rollouts:
        vocabulary = OutputVocabulary(self.network.options.vocabulary)
        encoded = self.network.encode(self.source)
        seeds = torch.randint(1 << 62, (sampled,)).tolist()
        choosers = [Sampler(vocabulary, seed) for seed in seeds] + [Greedy(vocabulary)] * (
            len(inputs) - sampled
        )
        bags = sentences_of(self.source[inputs])
        rules: list[Rules] = [AllWords(bag) if self.use_all_words else AnyWords(max_tokens) for bag in bags]
        # The temperature changes no greedy choice, so both kinds of row share each pass.
        distribution = Distribution(vocabulary, temperature, self.end_threshold)
        scorer = Scorer(self.network, encoded.select(inputs), rules, distribution, shortlist=None)
        end_head = self.network.options.end_head
        searches = [
            single_path(rule, chooser, end_head) for rule, chooser in zip(rules, choosers, strict=True)
        ]
        trees = [hypotheses[0].tree for hypotheses in scorer.run(searches)]
        actions = stack_trees(trees)[1].to(inputs.device)
        if not self.use_all_words:
            full = is_word(actions).cumsum(1) >= max_tokens
            actions = actions.masked_fill(full & (actions == END), FORCED_END)
        return Rollouts(inputs, actions, (actions != PAD).sum(1), [tree.read() for tree in trees])

    def log_probs(self, rollouts: Rollouts, temperature: float) -> Tensor:
        forced = rollouts.actions == FORCED_END
        pairs = zip(
            rollouts.actions.masked_fill(forced, END).tolist(), rollouts.lengths.tolist(), strict=True
        )
        trees = [GrowingTree.from_actions(actions[:length]) for actions, length in pairs]
        slots, actions = (tensor.to(self.source.device) for tensor in stack_trees(trees))
        encoded = self.network.encode(self.source).select(rollouts.inputs)
        real = actions != PAD
        log_probs = self._real_log_probs(
            self.network(encoded, slots)[real], actions, rollouts.inputs, temperature
        )
        padded = log_probs.new_zeros(actions.shape).masked_scatter(real, log_probs)
        return F.pad(padded, (0, rollouts.actions.size(1) - actions.size(1))).masked_fill(forced, 0.0)

    def _real_log_probs(
        self, features: Tensor, actions: Tensor, inputs: Tensor, temperature: float
    ) -> Tensor:
        """(real steps,), renormalised over what a bag allows. A forced action costs nothing."""
        network, real, placed = self.network, actions != PAD, is_word(actions)
        words_before = placed.cumsum(1) - placed.long()
        open_slots = 2 * words_before + 1 - torch.arange(actions.size(1), device=actions.device)
        may_close = may_go_on = torch.ones_like(real)
        if self.use_all_words:
            bag = self.source[inputs]
            used = (actions[:, :, None] == bag[:, None]).long()  # (rows, steps, bag)
            copy = (
                (bag[:, :, None] == bag[:, None]).tril().sum(2)
            )  # 1 for a word's first copy, 2 for its second
            left = (used.cumsum(1) - used + 1 == copy[:, None]) & (bag >= UNKNOWN)[:, None]
            may_go_on = left.any(2)
            may_close = (open_slots > 1) | ~may_go_on
        taken, may_close, may_go_on = actions[real], may_close[real], may_go_on[real]

        # Where the words compete with `<end>`, closing steps need their mass too.
        needs_words = may_go_on if self.use_all_words and network.end_head is None else is_word(taken)
        steps = needs_words.nonzero()[:, 0]
        columns = taken[steps, None].clamp(min=UNKNOWN)
        if self.use_all_words:
            columns = torch.cat([columns, bag[real.nonzero()[steps, 0]].clamp(min=UNKNOWN)], 1)
        closing, words = network.score(features, steps, columns, temperature, self.end_threshold)
        chosen = words[:, 0]
        if self.use_all_words:
            mass = words[:, 1:].masked_fill(~left[real][steps], -torch.inf).logsumexp(1)
            if network.end_head is None:
                total = torch.where(may_close[steps], torch.logaddexp(mass, closing[steps]), mass)
                chosen, closing = chosen - total, closing.index_add(0, steps, -total)
            else:
                go_on = F.logsigmoid(-network.end_logits(features[steps], temperature, self.end_threshold))
                chosen = chosen - mass + torch.where(may_close[steps], go_on, 0.0)
        at_words = torch.zeros_like(closing).index_copy(0, steps, chosen)
        return torch.where(taken == END, torch.where(may_go_on, closing, 0.0), at_words)
