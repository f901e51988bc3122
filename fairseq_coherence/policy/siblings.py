"""`--credit siblings`: sentences compete with others that were written after the very same prefix.

Each sibling's tokens get its advantage over the rest of its fork. Ending the text is not sampled, or short
texts would pay: at each fork, the generator's chance of ending is trained towards the teacher's.
"""

from dataclasses import dataclass, replace
from itertools import chain
from typing import cast

import torch
from torch import Tensor
from torch.nn import functional as F

from fairseq_coherence.devices import to_device, without_gradients
from fairseq_coherence.errors import UserError
from fairseq_coherence.policy import copying, gradient
from fairseq_coherence.policy.forks import Branching, Family
from fairseq_coherence.policy.protocol import ForkingPolicy
from fairseq_coherence.policy.self_critical import Batch, Judged, SelfCritical
from fairseq_coherence.rewards.next_sentences import judge_next_sentences
from fairseq_coherence.rewards.texts import Texts
from fairseq_coherence.teachers.next_step import NextStepTeacher
from fairseq_coherence.text.sentences import has_words
from fairseq_coherence.text.subwords import PlainText

SPREAD_FLOOR = 0.2  # added to the siblings' standard deviation, so that near ties teach little
ENDING_WEIGHT = 0.3
ENDING_SHARPNESS = 3.0  # greedy decoding ends a text or does not, so the target should be decided too
REPEAT_BIAS = 6.0  # added to the end's logit where every sibling repeats: there is nothing left to say
END_BIAS = -1.5  # a generator says in fewer words what a person would, and the teacher then lets it stop


@dataclass
class Groups:
    """One batch's siblings, a group at each fork, with what they earned.

    Attributes:
        rollouts: as whole texts, for the log
        scores: (forks, siblings)
        end_targets: (forks,), the chance of ending that is taught; None if no teacher knows it
        copies: (sibling, step) of each copied token in a sibling that repeats or loops
    """

    family: Family
    rollouts: Judged
    scores: Tensor
    end_targets: Tensor | None
    copies: list[tuple[int, int]]


@dataclass
class Siblings:
    """`whole` holds the reward, and trains those of its terms that judge only whole texts.

    Attributes:
        end_bias: added to the teacher's logit of ending. With None, ending is not taught.
        unlikelihood_weight: of the loss on copied tokens
    """

    whole: SelfCritical
    branching: Branching
    end_bias: float | None = END_BIAS
    unlikelihood_weight: float = 0.0

    @property
    def teacher(self) -> NextStepTeacher:
        return cast(NextStepTeacher, self.whole.formula.teachers["next_step"])

    def play(self, policy: ForkingPolicy, batch: Batch) -> Groups:
        """Write rollouts and siblings, and judge them."""
        family = policy.roll_out_forks(self.branching, batch.max_tokens)
        read = self.whole.vocabulary.read
        sentences = [[read(tokens) for tokens in rollout] for rollout in family.rollouts]
        size = len(family.rollouts)
        texts = self.whole.texts(batch, list(map(read, family.texts)), list(range(size)))
        rollouts = Judged(texts, self.whole.formula(texts), sampled=size)
        by_sentence = self.whole.formula.only(rollouts.rewards.sentence_terms)
        if not by_sentence.weights:
            raise UserError(
                "--credit siblings needs a term of --reward that judges each sentence, such as next_step: "
                "add one, or use --credit sequence"
            )
        if "next_step" in by_sentence.weights:
            _enter_rollouts(family, sentences, self.teacher)
        prefixes = [sentences[fork.input][: fork.sentences] for fork in family.forks]
        candidates = [list(map(read, fork.siblings)) for fork in family.forks]
        inputs = [fork.input for fork in family.forks]

        def texts_of(written: list[list[PlainText]], forks: list[int]) -> Texts:
            return self.whole.texts(batch, list(map(_joined, written)), [inputs[fork] for fork in forks])

        batch_sources = texts.strings()[0]
        sources = [batch_sources[row] for row in inputs]
        judged = judge_next_sentences(by_sentence, sources, prefixes, candidates, texts_of)
        end_targets = None
        if judged.end_logits is not None and self.end_bias is not None:
            end_logits = judged.end_logits + self.end_bias + REPEAT_BIAS * judged.repeats
            end_targets = torch.sigmoid(ENDING_SHARPNESS * end_logits)
        copies = self._copies(family, prefixes, candidates) if self.unlikelihood_weight else []
        return Groups(family, rollouts, judged.scores, end_targets, copies)

    def _copies(
        self, family: Family, prefixes: list[list[PlainText]], candidates: list[list[PlainText]]
    ) -> list[tuple[int, int]]:
        texts = family.texts
        rows = zip(_as_strings(prefixes), _as_strings(candidates), strict=True)
        are_stuck = [self.teacher.is_stuck(sentence, prefix) for prefix, row in rows for sentence in row]
        return [
            (row, step)
            for row, (fork, tokens) in enumerate(family.siblings)
            if are_stuck[row]
            for step in copying.copied_steps(texts[fork.input][: fork.start], tokens)
        ]

    def loss(
        self, policy: ForkingPolicy, groups: Groups, start: ForkingPolicy | None = None
    ) -> tuple[Tensor, dict[str, Tensor]]:
        """A mean over the siblings' tokens, and sums to log. `start` is the model before fine-tuning."""
        family, temperature = groups.family, self.branching.temperature
        log_probs, end_logits = policy.fork_log_probs(family, temperature)
        device = log_probs.device
        lengths = to_device([len(tokens) for _, tokens in family.siblings], device)
        advantages = to_device(sibling_advantages(groups.scores).view(-1, 1), device)
        sums = {"actions": lengths.sum(), "entropy": -log_probs.detach().sum()}
        ending = end_logits.new_zeros(())
        if groups.end_targets is not None:
            targets = to_device(groups.end_targets, device)
            ending = ENDING_WEIGHT * F.binary_cross_entropy_with_logits(end_logits, targets)
        if start is not None:
            with without_gradients():
                starting_log_probs, starting_end_logits = start.fork_log_probs(family, temperature)
            drift = gradient.drift_to_go(log_probs, starting_log_probs)
            advantages = advantages - self.whole.kl_weight * drift
            ending_drift = _binary_divergence(end_logits, starting_end_logits).sum()
            ending = ending + self.whole.kl_weight * ending_drift * self.branching.siblings / lengths.sum()
            sums["kl"] = drift[:, 0].sum() / self.branching.siblings + ending_drift.detach()
        loss = gradient.policy_gradient_loss(log_probs, advantages, lengths) + ending
        if groups.copies:
            copied = log_probs[to_device(groups.copies, device).unbind(1)]
            loss = loss + self.unlikelihood_weight * copying.unlikelihood(copied) / lengths.sum()
        return loss, sums

    def for_whole_texts(self, groups: Groups) -> SelfCritical | None:
        """Self-critical training on the reward's other terms, if it has any."""
        formula, judged = self.whole.formula, groups.rollouts.rewards.sentence_terms
        others = [name for name in formula.weights if name not in judged]
        return replace(self.whole, formula=formula.only(others)) if others else None


def sibling_advantages(scores: Tensor) -> Tensor:
    """(forks, siblings): each score less its fork's mean, over their standard deviation plus a floor."""
    return (scores - scores.mean(1, keepdim=True)) / (scores.std(1, keepdim=True) + SPREAD_FLOOR)


def _enter_rollouts(family: Family, sentences: list[list[PlainText]], teacher: NextStepTeacher) -> None:
    """A rollout's own sentence is one of the siblings, or half of them if it repeats, loops or has no word.

    On samples alone, a model escapes its faults by growing unsure, and greedy decoding still makes them.
    """
    written = _as_strings(sentences)
    for fork in family.forks:
        before, after = written[fork.input][: fork.sentences], written[fork.input][fork.sentences :]
        if after:
            is_stuck = teacher.is_stuck(after[0], before) or not has_words(after[0])
            count = len(fork.siblings) // 2 if is_stuck else 1
            fork.siblings[:count] = [family.rollouts[fork.input][fork.sentences]] * count


def _as_strings(rows: list[list[PlainText]]) -> list[list[str]]:
    return [[sentence.text for sentence in row] for row in rows]


def _binary_divergence(logits: Tensor, reference: Tensor) -> Tensor:
    """The KL divergence between two chances of ending, each given as a logit."""
    return logits.sigmoid() * (logits - reference) + F.logsigmoid(-logits) - F.logsigmoid(-reference)


def _joined(sentences: list[PlainText]) -> PlainText:
    words = list(chain.from_iterable(sentence.words for sentence in sentences))
    is_prose = sentences[0].prose is not None
    return PlainText(words, [], [sentence.text for sentence in sentences] if is_prose else None)
