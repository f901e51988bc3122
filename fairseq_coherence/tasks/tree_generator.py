"""The tree sequence generator: what `fairseq-generate` and `fairseq-interactive` call."""

import dataclasses
import itertools
import logging
import math
import re
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import torch
from fairseq.dataclass.configs import GenerationConfig
from torch import Tensor

from fairseq_coherence.errors import UserError
from fairseq_coherence.tree.networks.base import TreeNetwork
from fairseq_coherence.tree.search.beam import BeamSearch, normalised_score
from fairseq_coherence.tree.search.constraints import (
    GAP,
    AllWords,
    AnyWords,
    OutputVocabulary,
    Rules,
    Template,
)
from fairseq_coherence.tree.search.scoring import Distribution, Hypothesis, Scorer
from fairseq_coherence.tree.search.single_path import Greedy, Sampler, single_path
from fairseq_coherence.tree.structure import EDGE, END, PAD, UNKNOWN

logger = logging.getLogger(__name__)

_MOST_HYPOTHESES = 1024  # at a time: --max-tokens does not count the beam, so it would not bound the cache
# Flags that change nothing that a generator does.
_HARMLESS = {"_name", "no_beamable_mm", "no_early_stop", "no_seed_provided", "sacrebleu", "print_step"}


@dataclasses.dataclass(frozen=True)
class SearchSettings:
    """The generation flags that the tree generator honours, with fairseq's names and defaults."""

    beam: int = 5
    nbest: int = 1
    max_len_a: float = 0.0
    max_len_b: int = 200
    min_len: int = 1
    lenpen: float = 1.0
    unnormalized: bool = False
    unkpen: float = 0.0
    sampling: bool = False
    sampling_topk: int = -1
    sampling_topp: float = -1.0
    temperature: float = 1.0

    @classmethod
    def from_flags(cls, args: Any) -> "SearchSettings":
        """Refuses, by name, any other flag that was set."""
        honoured = {field.name for field in dataclasses.fields(cls)}
        for field in dataclasses.fields(GenerationConfig):
            value = getattr(args, field.name, field.default)
            if field.name in honoured | _HARMLESS or value in (field.default, None):
                continue
            if field.name != "print_alignment" or str(value) == "soft":
                shown = " soft" if field.name == "print_alignment" else ""
                raise UserError(f"the tree generator cannot honour --{field.name.replace('_', '-')}{shown}")
        return cls(**{name: getattr(args, name) for name in honoured if hasattr(args, name)})

    def __post_init__(self) -> None:
        for holds, complaint in [
            (self.beam >= 1, "--beam must be 1 or more"),
            (1 <= self.nbest <= self.beam, f"--nbest must be from 1 to --beam ({self.beam})"),
            (0 < self.temperature < math.inf, "--temperature must be above 0"),
            (abs(self.lenpen) <= 50, "--lenpen must be from -50 to 50"),
            (
                0 <= self.max_len_a < math.inf and self.max_len_b >= 0,
                "--max-len-a and --max-len-b must be 0 or more",
            ),
            (
                self.max_len_a > 0 or self.min_len <= max(self.max_len_b, 1),
                "--min-len must not be over --max-len-b",
            ),
            (self.sampling or self.sampling_topk <= 0, "--sampling-topk needs --sampling"),
            (self.sampling or self.sampling_topp <= 0, "--sampling-topp needs --sampling"),
            (self.sampling_topp <= 1, "--sampling-topp must not be over 1"),
        ]:
            if not holds:
                raise UserError(complaint)


class Prompt(NamedTuple):
    """What one input asks for."""

    source: list[int]  # what the encoder reads, without an end symbol
    template: list[int] | None = None  # target ids and GAP
    bag: list[int] | None = None  # target ids that must all be used

    @property
    def required_words(self) -> int:
        return len(self.bag or ()) + sum(item != GAP for item in self.template or ())


class TreeGenerator:
    eos = EDGE

    def __init__(
        self,
        symbols: Sequence[str],
        settings: SearchSettings,
        read_prompt: Callable[[list[int]], Prompt],
        max_words: int,
        end_threshold: float = 0.5,
        fixed_first: bool = False,
    ) -> None:
        """`symbols` are the model's own. `read_prompt` takes a row of `src_tokens` without its padding."""
        self.settings, self.read_prompt, self.max_words = settings, read_prompt, max_words
        self.end_threshold, self.fixed_first = end_threshold, fixed_first
        self.vocabulary = OutputVocabulary.of(symbols)
        self.length_penalty = 0.0 if settings.unnormalized else settings.lenpen
        # fairseq-preprocess pads a dictionary with made-up words.
        penalties = torch.tensor([math.inf if re.fullmatch(r"madeupword\d{4}", s) else 0.0 for s in symbols])
        penalties[UNKNOWN] = settings.unkpen
        self.penalties = penalties if penalties.any() else None

    @cached_property
    def _seeds(self) -> Iterator[int]:
        """One for each sample, so that samples follow --seed whatever the batches are."""
        return itertools.count(int(torch.randint(1 << 62, ())))

    def word_limit(self, prompt: Prompt) -> int:
        return min(
            int(self.settings.max_len_a * len(prompt.source) + self.settings.max_len_b), self.max_words
        )

    def warn_if_over_limit(self, prompt: Prompt, place: str) -> None:
        if prompt.required_words > self.word_limit(prompt):
            logger.warning(
                f"{place} holds {prompt.required_words} words, but --max-len-a and --max-len-b allow "
                f"{self.word_limit(prompt)}: its output has all of them and no others"
            )

    def generate(
        self, models: Sequence[Any], sample: dict[str, Any], **unused: Any
    ) -> list[list[dict[str, Any]]]:
        """For each input, its hypotheses in fairseq's form, with the words in reading order."""
        tokens = sample["net_input"]["src_tokens"]
        prompts = [self.read_prompt([token for token in row if token != PAD]) for row in tokens.tolist()]
        if "id" in sample:
            for number, prompt in zip(sample["id"].tolist(), prompts, strict=True):
                self.warn_if_over_limit(prompt, f"line {number + 1} (sample {number})")
        found, size = [], max(_MOST_HYPOTHESES // self.settings.beam, 1)
        for start in range(0, len(prompts), size):
            some = prompts[start : start + size]
            width = max(len(prompt.source) for prompt in some)
            source = tokens.new_tensor([[*p.source, EDGE, *[PAD] * (width - len(p.source))] for p in some])
            found += self._search(models[0].network, source, [self._rules(prompt) for prompt in some])
        return [[self._describe(hypothesis) for hypothesis in hypotheses] for hypotheses in found]

    def _rules(self, prompt: Prompt) -> Rules:
        if prompt.bag is not None:
            return AllWords(prompt.bag)
        limit, shortest = max(self.word_limit(prompt), prompt.required_words), self.settings.min_len
        if prompt.template is None or set(prompt.template) == {GAP}:
            return AnyWords(limit, shortest)
        return Template(prompt.template, self.vocabulary, limit, shortest, self.fixed_first)

    @torch.inference_mode()
    def _search(self, network: TreeNetwork, source: Tensor, rules: list[Rules]) -> list[list[Hypothesis]]:
        settings, vocabulary, end_head = self.settings, self.vocabulary, network.options.end_head
        penalties = None if self.penalties is None else self.penalties.to(source.device)
        distribution = Distribution(vocabulary, settings.temperature, self.end_threshold, penalties)
        encoded = network.encode(source)
        if settings.sampling:
            count = settings.nbest
            encoded = encoded.select(torch.arange(len(rules), device=source.device).repeat_interleave(count))
            rules = [rule for rule in rules for _ in range(count)]
            seeds = [next(self._seeds) for _ in rules]
            samplers = [
                Sampler(vocabulary, seed, settings.sampling_topk, settings.sampling_topp) for seed in seeds
            ]
            searches = [
                single_path(rule, sampler, end_head) for rule, sampler in zip(rules, samplers, strict=True)
            ]
            drawn = [found[0] for found in Scorer(network, encoded, rules, distribution, None).run(searches)]
            groups = (drawn[start : start + count] for start in range(0, len(drawn), count))
            return [
                sorted(group, key=lambda h: -normalised_score(h, self.length_penalty)) for group in groups
            ]
        if settings.beam == 1:
            searches = [single_path(rule, Greedy(vocabulary), end_head) for rule in rules]
        else:
            searches = [
                BeamSearch(rule, vocabulary, settings.beam, settings.nbest, self.length_penalty).run()
                for rule in rules
            ]
        return Scorer(network, encoded, rules, distribution, settings.beam).run(searches)

    def _describe(self, hypothesis: Hypothesis) -> dict[str, Any]:
        tree, log_probs = hypothesis.tree, hypothesis.log_probs
        order = tree.reading_order()
        closing = sum(value for value, action in zip(log_probs, tree.actions, strict=True) if action == END)
        return {
            "tokens": torch.tensor([*(tree.actions[step] for step in order), EDGE]),
            "score": torch.tensor(normalised_score(hypothesis, self.length_penalty)),
            # The end symbol carries all the `<end>` actions, so the scores add up to the tree's.
            "positional_scores": torch.tensor([*(log_probs[step] for step in order), closing]),
            "alignment": list(tree.shape().pairs),
            "attention": None,
            "steps": hypothesis.passes,
            "actions": tree.actions,
        }
