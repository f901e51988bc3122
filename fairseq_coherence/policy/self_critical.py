"""One batch of self-critical training (Bosselut et al. 2018, section 4), for any policy."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial

import torch
from torch import Tensor

from fairseq_coherence.devices import to_device, without_gradients
from fairseq_coherence.policy import gradient
from fairseq_coherence.policy.protocol import Policy, Rollouts
from fairseq_coherence.rewards.credit import advantages
from fairseq_coherence.rewards.formula import Formula, Rewards
from fairseq_coherence.rewards.texts import Texts, Words
from fairseq_coherence.text.subwords import PlainText, WordReader


@dataclass
class Batch:
    """One batch's inputs. The two lists of prose are for a model that writes more than its words show."""

    sources: list[Words]
    references: list[Words]
    max_tokens: int
    device: torch.device
    source_prose: list[str] = field(default_factory=list)
    reference_prose: list[str] = field(default_factory=list)


class _ProseTexts(Texts):
    """Rewards that take strings get them as a pretrained model wrote them, capitals and spacing included."""

    def __init__(self, texts: Texts, batch: Batch, written: Sequence[PlainText]) -> None:
        super().__init__(texts.sources, texts.references, texts.hypotheses, texts.inputs, texts.delimiters)
        self.batch, self.written = batch, written

    def strings(self) -> tuple[list[str], list[str], list[str]]:
        return (
            [self.batch.source_prose[row] for row in self.inputs],
            [text.text for text in self.written],
            [self.batch.reference_prose[row] for row in self.inputs],
        )

    @cached_property
    def sentence_strings(self) -> list[list[str]]:
        # A teacher with delimiters of its own may split a text elsewhere than its prose was split.
        return [
            text.prose if text.prose and len(text.prose) == len(sentences) else list(map(" ".join, sentences))
            for text, sentences in zip(self.written, self.sentences, strict=True)
        ]


@dataclass
class Judged:
    """Rewarded texts: `sampled` rows of samples, and then the greedy ones, if any."""

    texts: Texts
    rewards: Rewards
    sampled: int


@dataclass
class Episode(Judged):
    """With the actions that wrote them."""

    rollouts: Rollouts
    word_of_token: list[list[int]]


@dataclass
class SelfCritical:
    formula: Formula
    vocabulary: WordReader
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
        blocks = samples + (not explore or self.baseline == "greedy")
        rows = torch.arange(size, device=batch.device).repeat(blocks)
        rollouts = policy.roll_out(rows, samples * size, self.temperature, batch.max_tokens)
        written = [self.vocabulary.read(ids) for ids in rollouts.texts]
        texts = self.texts(batch, written, list(range(size)) * blocks)
        word_of_token = [text.word_of_token for text in written]
        return Episode(texts, self.formula(texts), samples * size, rollouts, word_of_token)

    def texts(self, batch: Batch, written: Sequence[PlainText], inputs: list[int]) -> Texts:
        """What a reward reads of `written`. `inputs` gives each one's position in the batch."""
        hypotheses = [text.words for text in written]
        texts = Texts(batch.sources, batch.references, hypotheses, inputs, self.delimiters)
        return _ProseTexts(texts, batch, written) if batch.reference_prose else texts

    def loss(
        self, policy: Policy, episode: Episode, start: Policy | None = None
    ) -> tuple[Tensor, dict[str, Tensor]]:
        """Eq. 11, and sums to log. `start` is the model before fine-tuning, for the KL penalty."""
        lengths = episode.rollouts.lengths.tolist()
        samples = episode.rollouts.first(episode.sampled, steps=max(lengths[: episode.sampled]))
        log_probs = policy.log_probs(samples, self.temperature)
        baseline = gradient.minus_greedy if self.baseline == "greedy" else gradient.minus_other_samples
        advantage = advantages(
            self.credit,
            episode.rewards,
            episode.texts,
            episode.word_of_token,
            lengths,
            partial(baseline, batch=len(episode.texts.references)),
        )
        advantage = to_device(advantage[:, : log_probs.size(1)], log_probs.device)
        # The mean surprise of the sampled actions estimates the entropy, and costs nothing.
        sums = {"actions": samples.lengths.sum(), "entropy": -log_probs.detach().sum()}
        if start is not None:
            with without_gradients():
                drift = gradient.drift_to_go(log_probs, start.log_probs(samples, self.temperature))
            advantage = advantage - self.kl_weight * drift
            sums["kl"] = drift[:, 0].sum()
        return gradient.policy_gradient_loss(log_probs, advantage, samples.lengths), sums
