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
from torch import Tensor

from fairseq_coherence.compat.lengths import length_limit_is_unset
from fairseq_coherence.data.typed_words import Respelling
from fairseq_coherence.decoding.generation_flags import DEFAULTS, complete_flags, refuse_other_flags
from fairseq_coherence.decoding.tree_drafts import has_words_and_gaps, search_with_drafts
from fairseq_coherence.decoding.tree_searches import Found, TreeSearch, search_for
from fairseq_coherence.devices import to_device
from fairseq_coherence.errors import UserError
from fairseq_coherence.tree.decoding import Distribution, Request, Written
from fairseq_coherence.tree.oracles import Oracle, find_oracle
from fairseq_coherence.tree.structure import EDGE, GAP, PAD, UNKNOWN, Tree
from fairseq_coherence.tree.trajectories import sentences_of
from fairseq_coherence.tree.vocabulary import OutputVocabulary

logger = logging.getLogger(__name__)

_MOST_HYPOTHESES = 1024  # at a time: --max-tokens does not count the beam, so it would not bound the cache
# A text has too many trees to sum over. It is scored by the likeliest of those that these oracles give.
REFERENCE_ORACLES = ("coaching", "left_right", "balanced", "phrases")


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
    score_reference: bool = False
    # No flags: these follow from which flags were given.
    has_length_limit: bool = True
    writes_unknown: bool = False

    @classmethod
    def flag_names(cls) -> list[str]:
        return [field.name for field in dataclasses.fields(cls) if field.name in DEFAULTS]

    @classmethod
    def from_flags(cls, args: Any) -> "SearchSettings":
        """Refuses, by name, any other flag that was set. `args` may leave flags out."""
        flags, names = complete_flags(args), cls.flag_names()
        refuse_other_flags(flags, {*names, "print_alignment", "print_step"}, "the tree generator")
        if str(flags.print_alignment) == "soft":
            raise UserError("the tree generator cannot honour --print-alignment soft")
        return cls(
            **{name: getattr(flags, name) for name in names},
            has_length_limit=not length_limit_is_unset(flags),
            writes_unknown=bool(flags.unkpen or flags.unkpen_given),
        )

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
    respellings: Sequence[Respelling] = ()

    @property
    def required_words(self) -> int:
        return len(self.bag or ()) + sum(item != GAP for item in self.template or ())


class Rescoring(NamedTuple):
    log_probs: Callable[..., list[list[float]]]  # `Rescorer.log_probs`
    weight: float


class TreeGenerator:
    eos = EDGE

    def __init__(
        self,
        symbols: Sequence[str],
        settings: SearchSettings,
        read_prompt: Callable[[list[int]], Prompt],
        max_words: int,
        longest_target: int = 0,
        end_threshold: float = 0.5,
        fixed_first: bool = False,
        find_oracle: Callable[[str], Oracle] = find_oracle,
        rescoring: Rescoring | None = None,
        gap_threshold: float | None = None,
    ) -> None:
        """
        Args:
            symbols: the model's own
            read_prompt: takes a row of `src_tokens` without its padding
            max_words: what the model's positions allow
            longest_target: of the training set, for which the default length limit leaves room
            gap_threshold: the end threshold around a template's words. With one, drafts are tried first.
        """
        self.settings = settings
        self.read_prompt = read_prompt
        self.max_words = max_words
        self.longest_target = longest_target
        self.end_threshold = end_threshold
        self.gap_threshold = gap_threshold
        self.fixed_first = fixed_first
        self.find_oracle = find_oracle
        self.rescoring = rescoring
        self.warns_of_cuts = True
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
        limit = int(self.settings.max_len_a * len(prompt.source) + self.settings.max_len_b)
        if not self.settings.has_length_limit:
            given = max(len(prompt.source), prompt.required_words)
            limit = max(limit, self.longest_target, 2 * given + 10)
        return min(limit, self.max_words)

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
        prompts = self.prompts_of(tokens)
        if self.settings.score_reference:
            return self._score_references(
                self._search_of(models, tokens.device), prompts, sample.get("target")
            )
        if "id" in sample and any(prompt.required_words > self.word_limit(prompt) for prompt in prompts):
            for number, prompt in zip(sample["id"].tolist(), prompts, strict=True):
                self.warn_if_over_limit(prompt, f"line {number + 1} (sample {number})")
        results = self.answer(models, prompts, tokens.device)
        if self.warns_of_cuts:
            self._warn_of_cuts(prompts, results)
        return results

    def prompts_of(self, src_tokens: Tensor) -> list[Prompt]:
        return [self.read_prompt([token for token in row if token != PAD]) for row in src_tokens.tolist()]

    def answer(
        self, models: Sequence[Any], prompts: list[Prompt], device: torch.device
    ) -> list[list[dict[str, Any]]]:
        """As `generate`, for prompts that are read already."""
        search = self._search_of(models, device)
        results, size = [], max(_MOST_HYPOTHESES // self.settings.beam, 1)
        for start in range(0, len(prompts), size):
            some = prompts[start : start + size]
            found = self._search(search, some, device)
            results += self._ranked(some, found, search.networks[0].embedding.weight)
        return results

    def _search_of(self, models: Sequence[Any], device: torch.device) -> TreeSearch:
        networks = [model.network for model in models]
        penalties = None if self.penalties is None else to_device(self.penalties, device)
        distribution = Distribution(self.settings.temperature, self.end_threshold, penalties)
        return search_for(networks)(
            networks, self.vocabulary, distribution, self.length_penalty, self.fixed_first
        )

    def _warn_of_cuts(self, prompts: list[Prompt], results: list[list[dict[str, Any]]]) -> None:
        cut = sum(
            prompt.bag is None and prompt.required_words < self.word_limit(prompt) <= len(best["tokens"]) - 1
            for prompt, (best, *_) in zip(prompts, results, strict=True)
        )
        if cut:
            logger.warning(
                f"{cut} of {len(prompts)} outputs reached the length limit, and may be cut short: "
                "--max-len-b sets it, up to --max-target-positions"
            )

    def _request(self, prompt: Prompt) -> Request:
        limits = self.word_limit(prompt), self.settings.min_len
        if prompt.template is None:
            unknown = self.settings.writes_unknown or prompt.bag is not None  # a bag's words must be placed
            return Request(*limits, bag=prompt.bag, unknown=unknown)
        return Request(*limits, prompt.template, unknown=False)

    @torch.inference_mode()
    def _search(self, search: TreeSearch, prompts: list[Prompt], device: torch.device) -> list[list[Found]]:
        settings, requests = self.settings, [self._request(prompt) for prompt in prompts]
        source = _batch([prompt.source for prompt in prompts], device)
        if settings.sampling:
            count = settings.beam if self.rescoring else settings.nbest
            seeds = list(itertools.islice(self._seeds, count * len(prompts)))
            drawn = search.sample(source, requests, seeds, settings.sampling_topk, settings.sampling_topp)
            return [drawn[start : start + count] for start in range(0, len(drawn), count)]
        sizes = settings.beam, settings.nbest
        if self.gap_threshold is not None and any(map(has_words_and_gaps, requests)):
            return search_with_drafts(search, self.gap_threshold, source, requests, *sizes)
        return search.likeliest(source, requests, *sizes, every=self.rescoring is not None)

    def _ranked(
        self, prompts: list[Prompt], found: list[list[Found]], weights: Tensor
    ) -> list[list[dict[str, Any]]]:
        """The n best of each input's candidates, by the policy's score or its mix with the rescorer's."""
        totals = [[each.tree.score for each in candidates] for candidates in found]
        if self.rescoring is not None:
            texts = [[each.tree.words for each in candidates] for candidates in found]
            others = self.rescoring.log_probs([prompt.source for prompt in prompts], texts, weights)
            share = self.rescoring.weight
            totals = [
                [(1 - share) * own + share * other for own, other in zip(*pair, strict=True)]
                for pair in zip(totals, others, strict=True)
            ]
        results = []
        for prompt, candidates, values in zip(prompts, found, totals, strict=True):
            scored = [
                (self._normalised(value, each), each) for value, each in zip(values, candidates, strict=True)
            ]
            best = sorted(scored, key=lambda pair: -pair[0])[: self.settings.nbest]
            results.append([self._describe(each, score, prompt.respellings) for score, each in best])
        return results

    def _score_references(
        self, search: TreeSearch, prompts: list[Prompt], targets: Tensor | None
    ) -> list[list[dict[str, Any]]]:
        if targets is None:
            raise UserError("--score-reference needs references, and this input has none")
        texts = sentences_of(targets)
        known = [[word if word < self.vocabulary.size else UNKNOWN for word in text] for text in texts]
        source, targets = (
            _batch([prompt.source for prompt in prompts], targets.device),
            _batch(known, targets.device),
        )
        with torch.inference_mode():
            trees = [search.score(source, targets, self.find_oracle(name)) for name in REFERENCE_ORACLES]
        results = []
        for text, *candidates in zip(texts, *trees, strict=True):
            best = max(candidates, key=lambda found: found.tree.score)
            best = best._replace(tree=best.tree._replace(words=text))
            results.append([self._describe(best, self._normalised(best.tree.score, best))])
        return results

    def _normalised(self, log_prob: float, found: Found) -> float:
        """As in fairseq, the length counts the words and one end."""
        return log_prob / (len(found.tree.words) + 1) ** self.length_penalty

    def _describe(self, found: Found, score: float, respellings: Sequence[Respelling] = ()) -> dict[str, Any]:
        written = _respelled(found, respellings) if respellings else found.tree
        tree = Tree.from_levels(written.levels)
        return {
            "tokens": torch.tensor([*written.words, EDGE]),
            "score": torch.tensor(score),
            # The end symbol carries all the `<end>` actions, so the scores add up to the tree's.
            "positional_scores": torch.tensor([*written.log_probs, float(written.closing)]),
            "alignment": tree.alignment,
            "tree": tree,
            "attention": None,
            "steps": found.passes + (self.rescoring is not None),
            "actions": found.actions,
        }


def _batch(texts: Sequence[Sequence[int]], device: torch.device) -> Tensor:
    width = max(map(len, texts))
    return to_device([[*text, EDGE, *[PAD] * (width - len(text))] for text in texts], device)


def _respelled(found: Found, respellings: Sequence[Respelling]) -> Written:
    """The tree with one token, as it was typed, in place of each run of fixed tokens that asks for it."""
    words, levels, log_probs = list(found.tree.words), list(found.tree.levels), list(found.tree.log_probs)
    for start, stop, word in reversed(respellings):
        run = slice(found.fixed[start], found.fixed[stop - 1] + 1)
        words[run], levels[run], log_probs[run] = [word], [min(levels[run])], [sum(log_probs[run])]
    return Written(words, levels, log_probs, found.tree.closing)
