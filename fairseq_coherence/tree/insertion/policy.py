"""An insertion tree as self-critical training sees it (`policy.protocol.Policy`).

Every open slot draws whether to go on, and if it does, a word. The constraints then overrule some draws: at
the length limit, or where two slots drew a bag's last copy of a word. The actions record the draws
themselves, so their log-probabilities are exactly those of what was sampled.
"""

from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

from fairseq_coherence.devices import to_device, without_gradients
from fairseq_coherence.policy.protocol import Rollouts
from fairseq_coherence.tree.decoding import Distribution, Request
from fairseq_coherence.tree.insertion.constraints import Constraints, start_trees
from fairseq_coherence.tree.insertion.level import ActionModel, Packing
from fairseq_coherence.tree.insertion.network import InsertionNetwork
from fairseq_coherence.tree.insertion.sampling import TreeSampling
from fairseq_coherence.tree.insertion.single_path import Decisions, grow
from fairseq_coherence.tree.policy import PolicyOnBatch
from fairseq_coherence.tree.structure import END
from fairseq_coherence.tree.trajectories import sentences_of

# An action is a word, or END, times `_WORD`, plus these flags.
_PLACED, _WISHED, _WORD = 1, 2, 4


class InsertionPolicy(PolicyOnBatch[InsertionNetwork]):
    @without_gradients()
    def roll_out(self, inputs: Tensor, sampled: int, temperature: float, max_tokens: int) -> Rollouts:
        model = ActionModel([self.network], Distribution(temperature, self.end_threshold))
        encoded, requests = self.network.encode(self.source), self._requests(inputs, max_tokens)
        steps = 2 * max(request.limits()[1] for request in requests) + 1
        actions = inputs.new_zeros(
            len(inputs), steps + 1
        )  # the last column takes the slots that were not open
        seeds = torch.randint(1 << 62, (sampled, 1), device=inputs.device)
        texts = []
        for rows, sampling in ((slice(0, sampled), TreeSampling(seeds)), (slice(sampled, None), None)):
            if requests[rows]:
                record = partial(_record, actions[rows])
                trees = grow(model, [encoded.select(inputs[rows])], requests[rows], sampling, record)
                texts += [tree.words for tree in trees]
        lengths = [2 * len(words) + 1 for words in texts]
        return Rollouts(inputs, actions[:, : max(lengths)], to_device(lengths, inputs.device), texts)

    def log_probs(self, rollouts: Rollouts, temperature: float) -> Tensor:
        """Grows the trees again by their recorded actions, now with gradients."""
        model = ActionModel([self.network], Distribution(temperature, self.end_threshold))
        spare = rollouts.actions.size(1)
        actions, requests = F.pad(rollouts.actions, (0, 1)), self._requests(rollouts.inputs, spare)
        constraints = Constraints.of(requests, self.network)
        encoded = self.network.encode(self.source).select(rollouts.inputs)
        growth = start_trees(requests, model.decoders([encoded]))
        log_probs, steps_taken = (
            torch.zeros_like(actions, dtype=torch.float32),
            torch.zeros_like(growth.length),
        )
        while True:
            open_so_far = growth.open.cumsum(1)
            steps, steps_taken = (
                (steps_taken + open_so_far - 1).where(growth.open, spare),
                steps_taken + open_so_far[:, -1:],
            )
            taken = actions.gather(1, steps)
            words, wished = taken // _WORD, (taken & _WISHED) > 0
            close, go_on = model.end_log_probs(growth.features)
            # A draw that could change nothing is left out: it would only add noise.
            forced = (growth.length >= constraints.most) | (
                (growth.length < constraints.fewest) & (open_so_far[:, -1:] == 1)
            )
            values = torch.where(wished, go_on, close).masked_fill(forced, 0.0)
            packing = Packing.of(words != END)
            if packing is None:
                return log_probs.scatter_add(1, steps, values)[:, :spare]
            options = model.word_log_probs([packing.listed(growth.features[0])])
            if self.use_all_words:
                options = constraints.mask_words(
                    options, packing.rows, constraints.left_in_bags(growth)
                ).log_softmax(1)
            chosen = options.gather(1, packing.listed(words)[:, None])[:, 0]
            log_probs = log_probs.scatter_add(
                1, steps, values + packing.on_slots(packing.as_grid(chosen), values)
            )
            placed = (taken.gather(1, packing.slots) & _PLACED) > 0
            growth.insert(packing.slots, words.gather(1, packing.slots), placed, len(packing.rows))

    def _requests(self, inputs: Tensor, max_words: int) -> list[Request]:
        if self.use_all_words:
            return [Request(max_words, bag=bag) for bag in sentences_of(self.source[inputs])]
        return [Request(max_words)] * len(inputs)


def _record(actions: Tensor, level: Decisions) -> None:
    actions[level.numbers[:, None], level.steps] = (
        level.words * _WORD + level.wishes * _WISHED + level.placed * _PLACED
    )
