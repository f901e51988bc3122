"""One batch of self-critical training (Bosselut et al. 2018, section 4), for any policy."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from fairseq_coherence.policy import gradient
from fairseq_coherence.policy.protocol import Policy, Rollouts
from fairseq_coherence.rewards.credit import advantages
from fairseq_coherence.rewards.formula import Formula, Rewards
from fairseq_coherence.rewards.texts import Texts, Words
from fairseq_coherence.subwords import Vocabulary


@dataclass
class Batch:
    sources: list[Words]
    references: list[Words]
    max_tokens: int
    device: torch.device


@dataclass
class Episode:
    """Decoded and rewarded texts: `sampled` rows of samples, and then the greedy ones, if any."""

    rollouts: Rollouts
    texts: Texts
    rewards: Rewards
    word_of_token: list[list[int]]
    sampled: int


@dataclass
class SelfCritical:
    formula: Formula
    vocabulary: Vocabulary
    delimiters: Sequence[str]
    credit: str = "sequence"
    baseline: str = "greedy"
    samples: int = 1
    temperature: float = 0.5
    kl_weight: float = 0.0

    def play(self, policy: Policy, batch: Batch, explore: bool) -> Episode:
        """Decode and reward. Without `explore`, as in validation, there are greedy texts alone."""
        size = len(batch.references)
        samples = self.samples if explore else 0
        inputs = list(range(size)) * (samples + (not explore or self.baseline == "greedy"))
        rows = torch.tensor(inputs, device=batch.device)
        rollouts = policy.roll_out(rows, samples * size, self.temperature, batch.max_tokens)
        written = [self.vocabulary.words(ids) for ids in rollouts.texts]
        texts = Texts(
            batch.sources, batch.references, [words for words, _ in written], inputs, self.delimiters
        )
        return Episode(
            rollouts, texts, self.formula(texts), [positions for _, positions in written], samples * size
        )

    def loss(
        self, policy: Policy, episode: Episode, start: Policy | None = None
    ) -> tuple[Tensor, dict[str, Tensor]]:
        """Eq. 11, and sums to log. `start` is the model before fine-tuning, for the KL penalty."""
        samples = episode.rollouts.first(episode.sampled)
        log_probs = policy.log_probs(samples, self.temperature)
        baseline = gradient.minus_greedy if self.baseline == "greedy" else gradient.minus_other_samples
        advantage = advantages(
            self.credit,
            episode.rewards,
            episode.texts,
            episode.word_of_token,
            episode.rollouts.lengths.tolist(),
            partial(baseline, batch=len(episode.texts.references)),
        )[:, : log_probs.size(1)].to(log_probs.device)
        # The mean surprise of the sampled actions estimates the entropy, and costs nothing.
        sums = {"actions": samples.lengths.sum(), "entropy": -log_probs.detach().sum()}
        if start is not None:
            with torch.no_grad():
                drift = gradient.drift_to_go(log_probs, start.log_probs(samples, self.temperature))
            advantage = advantage - self.kl_weight * drift
            sums["kl"] = drift[:, 0].sum()
        return gradient.policy_gradient_loss(log_probs, advantage, samples.lengths), sums
