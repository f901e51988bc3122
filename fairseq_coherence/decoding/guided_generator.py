"""`--guide`: guided decoding as a generator that `fairseq-generate` and `fairseq-interactive` call."""

import logging
import math
import os
from argparse import Namespace
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Optional

import numpy as np
import torch
from fairseq.dataclass import FairseqDataclass
from torch import Tensor

from fairseq_coherence.compat.ngrams import block_repeated_ngrams
from fairseq_coherence.decoding.generation_flags import (
    DEFAULTS,
    bans_unknown,
    complete_flags,
    refuse_other_flags,
)
from fairseq_coherence.devices import to_device, without_gradients
from fairseq_coherence.errors import UserError, flag
from fairseq_coherence.flags import option
from fairseq_coherence.guiding.proposals import Sampling, write_guided
from fairseq_coherence.guiding.search import (
    CANDIDATES,
    MARGIN,
    WEIGHT,
    Context,
    Decoded,
    Guide,
    GuideOptions,
)
from fairseq_coherence.models.left_to_right import Stepper
from fairseq_coherence.teachers import loading
from fairseq_coherence.teachers.next_step import NextStepTeacher

logger = logging.getLogger(__name__)

HONOURED_FLAGS = (
    "beam lenpen max_len_a max_len_b min_len no_repeat_ngram_size retain_dropout retain_dropout_modules "
    "sampling sampling_topk sampling_topp temperature unkpen unnormalized"
).split()


@dataclass
class GuideConfig(FairseqDataclass):
    guide: Optional[str] = option(
        None, "a next_step teacher, or english, that helps to choose each sentence in decoding"
    )
    guide_candidates: Optional[int] = option(
        None, f"candidates for each sentence ({CANDIDATES}); with no --guide, the generator chooses alone"
    )
    guide_weight: Optional[float] = option(
        None, f"weight of the generator's mean log-probability beside the teacher's ({WEIGHT:g})"
    )
    guide_end_bias: Optional[float] = option(
        None,
        "added to the score of ending: lower gives longer texts (-7 for a teacher with a plan, -3.5 for "
        "another, 0 with no --guide; english lets the generator decide)",
    )
    guide_margin: Optional[float] = option(
        None,
        f"by which another candidate must beat the greedy one ({MARGIN:g}; 0 with --sampling or no --guide)",
    )


def with_guide(task: Any, args: Any, generator: Any) -> Any:
    """The guided generator if the task's flags ask for one, and otherwise fairseq's own `generator`."""
    cfg = task.cfg
    if not cfg.guide and cfg.guide_candidates is None:
        for name in ("guide_weight", "guide_end_bias", "guide_margin"):
            if getattr(cfg, name) is not None:
                raise UserError(f"{flag(name)} needs --guide or --guide-candidates")
        return generator
    flags = complete_flags(args)
    _check_flags(cfg, flags)
    teacher = _teacher(cfg.guide) if cfg.guide else None
    if teacher is not None and not isinstance(teacher, NextStepTeacher):
        raise UserError(
            f"--guide {cfg.guide} is a teacher of --order {teacher.order}, which needs a reference. "
            "Train one with --order next_step."
        )
    return GuidedGenerator(task, teacher, flags, generator)


def _teacher(path: str) -> loading.AnyTeacher:
    """`generate(guide=...)` builds a generator at each call. The last teacher is kept until it changes."""
    status = os.stat(path) if os.path.isfile(path) else None
    return _load_version(path, status and (status.st_dev, status.st_ino, status.st_mtime_ns))


@lru_cache(maxsize=1)
def _load_version(path: str, version: object) -> loading.AnyTeacher:
    return loading.load_teacher(path)


def _options(cfg: GuideConfig) -> GuideOptions:
    return GuideOptions(cfg.guide_candidates, cfg.guide_weight, cfg.guide_end_bias, cfg.guide_margin)


def _check_flags(cfg: GuideConfig, flags: Namespace) -> None:
    _options(cfg).check(has_teacher=bool(cfg.guide), spelled=lambda name: flag(f"guide_{name}"))
    refuse_other_flags(flags, HONOURED_FLAGS, "guided decoding")
    if flags.beam == DEFAULTS["beam"]:  # as when nobody chose it
        logger.warning("guided decoding keeps one text, not a beam of 5: --guide-candidates sets its width")
    elif flags.beam != 1:
        raise UserError(f"guided decoding has no --beam {flags.beam}: set its width with --guide-candidates")


class _Ensemble:
    """fairseq's models as the decoder of the search, under the limits and penalties of `plain`."""

    def __init__(
        self, models: list[Any], inputs: dict[str, Tensor], plain: Any, ngram_size: int, unk_penalty: float
    ) -> None:
        self.plain = plain
        self.ngram_size = ngram_size
        self.unk_penalty = unk_penalty
        self.steppers = [Stepper(model, model.encoder.forward_torchscript(inputs)) for model in models]
        limits = [self._length_limit(length) for length in inputs["src_lengths"].tolist()]
        device = inputs["src_tokens"].device
        self.lowest_limit = min(limits)
        self.limits = to_device(limits, device)  # (rows,)
        self.prefixes = torch.full((len(limits), 1), plain.eos, device=device)  # as fairseq's decoders start

    def log_probs(self) -> Tensor:
        plain, written = self.plain, self.prefixes[:, 1:]
        each = [self._tempered(stepper.logits(self.prefixes)) for stepper in self.steppers]
        log_probs = each[0] if len(each) == 1 else torch.stack(each).logsumexp(0) - math.log(len(each))
        if plain.pad != plain.eos:
            log_probs[:, plain.pad] = -torch.inf
        log_probs[:, plain.unk] -= self.unk_penalty
        if self.ngram_size > 0:
            log_probs = block_repeated_ngrams(written, log_probs, self.ngram_size)
        if written.size(1) < plain.min_len:
            log_probs[:, plain.eos] = -torch.inf
        if written.size(1) >= self.lowest_limit:
            is_word = torch.arange(log_probs.size(1), device=log_probs.device) != plain.eos
            is_full = (self.limits <= written.size(1)).unsqueeze(1)
            log_probs.masked_fill_(is_full & is_word, -torch.inf)
        return log_probs

    def stops(self, rows: Tensor, tokens: Tensor) -> Tensor:
        """Never: at its limit, a text can only write the end symbol."""
        return torch.zeros_like(rows)

    def extend(self, rows: list[int], tokens: list[int]) -> None:
        parents, new_tokens = to_device(np.array([rows, tokens]), self.prefixes.device)
        self.prefixes = torch.cat([self.prefixes[parents], new_tokens.unsqueeze(1)], 1)
        self.limits = self.limits[parents]
        for stepper in self.steppers:
            stepper.keep(parents)

    def _tempered(self, logits: Tensor) -> Tensor:
        if self.plain.temperature != 1:
            logits = logits.float() / self.plain.temperature
        return logits.log_softmax(1, dtype=torch.float32)

    def _length_limit(self, source_length: int) -> int:
        limit = min(int(self.plain.max_len_a * source_length + self.plain.max_len_b), self.plain.max_len - 1)
        if self.plain.min_len > limit:
            raise UserError("--min-len is over the limit of --max-len-a and --max-len-b")
        return limit


class GuidedGenerator:
    """Takes its limits and penalties from `plain`, the generator that fairseq built from the same flags."""

    def __init__(self, task: Any, teacher: NextStepTeacher | None, flags: Namespace, plain: Any) -> None:
        dictionary = task.target_dictionary
        self.task = task
        self.teacher = teacher
        self.plain = plain
        self.eos = dictionary.eos()
        self.symbols_to_strip_from_output = plain.symbols_to_strip_from_output
        self.ngram_size = flags.no_repeat_ngram_size
        self.unk_penalty = math.inf if bans_unknown(flags, dictionary) else flags.unkpen
        self.sampling = Sampling(flags.sampling_topk, flags.sampling_topp) if flags.sampling else None
        options: Any = _options(task.cfg).completed(teacher, flags.sampling)
        self.guide = Guide(
            teacher.next_log_probs if teacher else None,
            **options._asdict(),
            ends={self.eos},
            sentence_ends=task.sides.sentence_ends(),
            continues_source=task.sides.continues_source,
        )
        if teacher and not teacher.is_slow:  # then a call costs far more than one more sentence in it
            self.guide.steps_between_judging = 4
            self.guide.judges_rivals_together = True

    def generate(
        self, models: list[Any], sample: dict[str, Any], **kwargs: Any
    ) -> list[list[dict[str, Any]]]:
        inputs = sample["net_input"]
        if self.teacher:
            self.teacher.follow(inputs["src_tokens"].device)
        starts = [
            Context(self.task.plain_text(ids, "source") or None, tokens=ids)
            for ids in inputs["src_tokens"].tolist()
        ]
        with without_gradients():
            decoder = _Ensemble(models, inputs, self.plain, self.ngram_size, self.unk_penalty)
            texts = write_guided(self.guide, decoder, starts, self.sampling)
        return [[self._hypothesis(text)] for text in texts]

    def _hypothesis(self, text: Decoded) -> dict[str, Any]:
        log_probs = torch.tensor(text.log_probs)
        length = len(text.tokens) ** self.plain.len_penalty if self.plain.normalize_scores else 1
        return {
            "tokens": torch.tensor(text.tokens),
            "score": log_probs.sum() / length,
            "attention": None,
            "alignment": torch.empty(0),
            "positional_scores": log_probs,
        }
