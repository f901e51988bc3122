"""A tree policy as self-critical training sees it (`policy.protocol.Policy`)."""

import torch
import torch.nn.functional as F
from torch import Tensor

from fairseq_coherence.devices import to_device, to_lists, without_gradients
from fairseq_coherence.policy.protocol import Rollouts
from fairseq_coherence.tree.decoding import Distribution
from fairseq_coherence.tree.networks.base import TreeNetwork
from fairseq_coherence.tree.policy import PolicyOnBatch
from fairseq_coherence.tree.slots.constraints import AllWords, AnyWords, Rules
from fairseq_coherence.tree.slots.scoring import Scorer
from fairseq_coherence.tree.slots.single_path import Greedy, Sampler, single_path
from fairseq_coherence.tree.structure import EDGE, END, PAD, UNKNOWN, GrowingTree
from fairseq_coherence.tree.trajectories import is_word, sentences_of, stack_trees
from fairseq_coherence.tree.vocabulary import OutputVocabulary

FORCED_END = EDGE  # in `Rollouts.actions`: an `<end>` that the length limit left no choice about


class TreePolicy(PolicyOnBatch[TreeNetwork]):
    @without_gradients()
    def roll_out(self, inputs: Tensor, sampled: int, temperature: float, max_tokens: int) -> Rollouts:
        vocabulary = OutputVocabulary(self.network.options.vocabulary)
        encoded = self.network.encode(self.source)
        seeds = torch.randint(1 << 62, (sampled,)).tolist()
        choosers: list[Greedy] = [Sampler(vocabulary, seed) for seed in seeds]
        choosers += [Greedy(vocabulary)] * (len(inputs) - sampled)
        rules: list[Rules] = [AnyWords(max_tokens)] * len(inputs)
        if self.use_all_words:
            rules = [AllWords(bag) for bag in sentences_of(self.source[inputs])]
        # The temperature changes no greedy choice, so both kinds of row share each pass.
        distribution = Distribution(temperature, self.end_threshold)
        scorer = Scorer(self.network, encoded.select(inputs), rules, vocabulary, distribution, shortlist=None)
        end_head = self.network.options.end_head
        searches = [
            single_path(rule, chooser, end_head) for rule, chooser in zip(rules, choosers, strict=True)
        ]
        trees = [hypotheses[0].tree for hypotheses in scorer.run(searches)]
        actions = to_device(stack_trees(trees)[1], inputs.device)
        if not self.use_all_words:
            full = is_word(actions).cumsum(1) >= max_tokens
            actions = actions.masked_fill(full & (actions == END), FORCED_END)
        return Rollouts(inputs, actions, (actions != PAD).sum(1), [tree.read() for tree in trees])

    def log_probs(self, rollouts: Rollouts, temperature: float) -> Tensor:
        forced = rollouts.actions == FORCED_END
        rows, lengths = to_lists(rollouts.actions.masked_fill(forced, END).int(), rollouts.lengths)
        trees = [GrowingTree.from_actions(row[:length]) for row, length in zip(rows, lengths, strict=True)]
        slots, actions = (to_device(tensor, self.source.device) for tensor in stack_trees(trees))
        encoded = self.network.encode(self.source).select(rollouts.inputs)
        real = (actions != PAD).nonzero(as_tuple=True)
        features = self.network(encoded, slots)[real]
        if self.use_all_words:
            log_probs = self._log_probs_within_bags(features, actions, real, rollouts.inputs, temperature)
        else:
            log_probs = self._free_log_probs(features, actions[real], temperature)
        return log_probs.new_zeros(forced.shape).index_put(real, log_probs).masked_fill(forced, 0.0)

    def _free_log_probs(self, features: Tensor, taken: Tensor, temperature: float) -> Tensor:
        """The log-probability of each action `taken` (real steps,), where any word is allowed."""
        steps = is_word(taken).nonzero()[:, 0]
        closing, words = self.network.score(
            features, steps, taken[steps, None], temperature, self.end_threshold
        )
        return closing.index_copy(0, steps, words[:, 0])

    def _log_probs_within_bags(
        self, features: Tensor, actions: Tensor, real: tuple[Tensor, ...], inputs: Tensor, temperature: float
    ) -> Tensor:
        """(real steps,), renormalised over what each bag still allows. A forced action costs nothing."""
        network, bags, taken = self.network, self.source[inputs], actions[real]
        unused = _unused_words(actions, bags)[real]  # (real steps, bag)
        may_go_on = unused.any(1)
        may_close = (_open_slots(actions)[real] > 1) | ~may_go_on

        # Where the words compete with `<end>`, closing steps need their mass too.
        needs_words = may_go_on if network.end_head is None else is_word(taken)
        steps = needs_words.nonzero()[:, 0]
        columns = torch.cat([taken[steps, None], bags[real[0][steps]]], 1).clamp(min=UNKNOWN)
        closing, words = network.score(features, steps, columns, temperature, self.end_threshold)
        mass = words[:, 1:].masked_fill(~unused[steps], -torch.inf).logsumexp(1)
        if network.end_head is None:
            total = torch.where(may_close[steps], torch.logaddexp(mass, closing[steps]), mass)
            chosen, closing = words[:, 0] - total, closing.index_add(0, steps, -total)
        else:
            go_on = F.logsigmoid(-network.end_logits(features[steps], temperature, self.end_threshold))
            chosen = words[:, 0] - mass + torch.where(may_close[steps], go_on, 0.0)
        at_words = torch.zeros_like(closing).index_copy(0, steps, chosen)
        return torch.where(taken == END, torch.where(may_go_on, closing, 0.0), at_words)


def _open_slots(actions: Tensor) -> Tensor:
    """The slots open before each action: (rows, steps). An action fills one, and a word opens two."""
    placed = is_word(actions).long()
    words_before = placed.cumsum(1) - placed
    return 1 + 2 * words_before - torch.arange(actions.size(1), device=actions.device)


def _unused_words(actions: Tensor, bags: Tensor) -> Tensor:
    """(rows, steps, bag): before each action, true at the next unused copy of each word of the bag."""
    is_taken = (actions[:, :, None] == bags[:, None]).long()
    times_taken = is_taken.cumsum(1) - is_taken
    earlier_copies = (bags[:, :, None] == bags[:, None]).tril(-1).sum(2)
    return (times_taken == earlier_copies[:, None]) & (bags >= UNKNOWN)[:, None]
