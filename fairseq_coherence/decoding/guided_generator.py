"""`--guide`: guided decoding as a generator that `fairseq-generate` and `fairseq-interactive` call."""

import logging
import math
import os
from argparse import Namespace
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any, Optional

import torch
from fairseq.dataclass import FairseqDataclass
from torch import Tensor

from fairseq_coherence.compat.ngrams import block_repeated_ngrams
from fairseq_coherence.decoding.generation_flags import DEFAULTS, complete_flags, refuse_other_flags
from fairseq_coherence.devices import to_device, without_gradients
from fairseq_coherence.errors import UserError, flag, require_range
from fairseq_coherence.flags import option
from fairseq_coherence.models.left_to_right import Stepper
from fairseq_coherence.teachers import loading, proposals
from fairseq_coherence.teachers.guiding import Guide, GuidedSearch, Proposal, Row, Text

logger = logging.getLogger(__name__)

CANDIDATES, WEIGHT, END_BIAS, MARGIN = 4, 1.0, -3.5, 0.5  # the best on the validation recipes
MOST_CANDIDATES = 256
HONOURED_FLAGS = (
    "beam lenpen max_len_a max_len_b min_len no_repeat_ngram_size retain_dropout retain_dropout_modules "
    "sampling sampling_topk sampling_topp temperature unkpen unnormalized"
).split()


@dataclass
class GuideConfig(FairseqDataclass):
    guide: Optional[str] = option(None, "a next_step teacher that helps to choose each sentence in decoding")
    guide_candidates: Optional[int] = option(
        None, f"candidates for each sentence ({CANDIDATES}); with no --guide, the generator chooses alone"
    )
    guide_weight: Optional[float] = option(
        None, f"weight of the generator's mean log-probability beside the teacher's ({WEIGHT:g})"
    )
    guide_end_bias: Optional[float] = option(
        None,
        f"added to the score of ending: lower gives longer texts ({END_BIAS:g}, or 0 with no --guide)",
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
    if teacher and teacher.order != "next_step":
        raise UserError(
            f"--guide {cfg.guide} is a teacher of --order {teacher.order}, which needs a reference. "
            "Train one with --order next_step."
        )
    return GuidedGenerator(task, teacher, flags, generator)


def _teacher(path: str) -> Any:
    """`generate(guide=...)` builds a generator at each call. The last teacher is kept until it changes."""
    status = os.stat(path) if os.path.isfile(path) else None
    return _load_version(path, status and (status.st_dev, status.st_ino, status.st_mtime_ns))


@lru_cache(maxsize=1)
def _load_version(path: str, version: object) -> Any:
    return loading.load_teacher(path)


def _check_flags(cfg: GuideConfig, flags: Namespace) -> None:
    limits = {
        "guide_candidates": (1, MOST_CANDIDATES),
        "guide_weight": (0 if cfg.guide else 1e-6, math.inf),
        "guide_end_bias": (-1000, 1000),
        "guide_margin": (0, 1000),
    }
    for name, (low, high) in limits.items():
        if getattr(cfg, name) is not None:
            require_range(cfg, name, low, high)
    refuse_other_flags(flags, HONOURED_FLAGS, "guided decoding")
    if flags.beam == DEFAULTS["beam"]:  # as when nobody chose it
        logger.warning("guided decoding keeps one text, not a beam of 5: --guide-candidates sets its width")
    elif flags.beam != 1:
        raise UserError(f"guided decoding has no --beam {flags.beam}: set its width with --guide-candidates")


class GuidedGenerator:
    """Takes its limits and penalties from `plain`, the generator that fairseq built from the same flags."""

    def __init__(self, task: Any, teacher: Any, flags: Namespace, plain: Any) -> None:
        cfg, dictionary = task.cfg, task.target_dictionary
        self.task, self.teacher, self.plain = task, teacher, plain
        self.eos, self.pad, self.unk = dictionary.eos(), dictionary.pad(), dictionary.unk()
        self.symbols_to_strip_from_output = plain.symbols_to_strip_from_output
        self.ngram_size = flags.no_repeat_ngram_size
        self.sampling = None
        if flags.sampling:
            self.sampling = proposals.Sampling(flags.sampling_topk, flags.sampling_topp)
        margin = MARGIN if teacher and not flags.sampling else 0.0  # among samples, none is the greedy one
        self.guide = Guide(
            teacher.next_log_probs if teacher else None,
            cfg.guide_candidates or CANDIDATES,
            WEIGHT if cfg.guide_weight is None else cfg.guide_weight,
            (END_BIAS if teacher else 0.0) if cfg.guide_end_bias is None else cfg.guide_end_bias,
            margin if cfg.guide_margin is None else cfg.guide_margin,
            self.eos,
            task.sentence_end_ids(),
            partial(task.plain_text, role="target"),
        )

    def generate(
        self, models: list[Any], sample: dict[str, Any], **kwargs: Any
    ) -> list[list[dict[str, Any]]]:
        inputs = sample["net_input"]
        device, source_ids = inputs["src_tokens"].device, inputs["src_tokens"].tolist()
        if self.teacher:
            self.teacher.to(device)
        sources = [self.task.plain_text(ids, "source") or None for ids in source_ids]
        limits = [self._length_limit(length) for length in inputs["src_lengths"].tolist()]
        search = GuidedSearch(self.guide, sources)
        with without_gradients():
            steppers = [Stepper(model, model.encoder.forward_torchscript(inputs)) for model in models]
            prefixes = torch.full((len(sources), 1), self.eos, device=device)  # as fairseq's decoders start
            # Candidates share a row of the decoder for as long as they write the same tokens.
            decoder_rows = [row.input for row in search.rows]
            while True:
                log_probs = self._log_probs(steppers, prefixes)
                proposed = self._propose(log_probs, prefixes.size(1) - 1, search.rows, decoder_rows, limits)
                extensions = [(decoder_rows[old], proposed[old].token) for old in search.advance(proposed)]
                if not extensions:
                    break
                numbers = {extension: row for row, extension in enumerate(dict.fromkeys(extensions))}
                decoder_rows = [numbers[extension] for extension in extensions]
                parents, tokens = to_device(list(numbers), device).unbind(1)
                prefixes = torch.cat([prefixes[parents], tokens.unsqueeze(1)], 1)
                for stepper in steppers:
                    stepper.keep(parents)
        return [[self._hypothesis(text)] for text in search.texts()]

    def _length_limit(self, source_length: int) -> int:
        limit = min(int(self.plain.max_len_a * source_length + self.plain.max_len_b), self.plain.max_len - 1)
        if self.plain.min_len > limit:
            raise UserError("--min-len is over the limit of --max-len-a and --max-len-b")
        return limit

    def _log_probs(self, steppers: list[Stepper], prefixes: Tensor) -> Tensor:
        """(rows, vocabulary) of the ensemble, less what the flags forbid."""
        each = [(s.logits(prefixes).float() / self.plain.temperature).log_softmax(1) for s in steppers]
        log_probs = each[0] if len(each) == 1 else torch.stack(each).logsumexp(0) - math.log(len(each))
        if self.pad != self.eos:
            log_probs[:, self.pad] = -torch.inf
        log_probs[:, self.unk] -= self.plain.unk_penalty
        if self.ngram_size > 0:
            log_probs = block_repeated_ngrams(prefixes[:, 1:], log_probs, self.ngram_size)
        if prefixes.size(1) <= self.plain.min_len:
            log_probs[:, self.eos] = -torch.inf
        return log_probs

    def _propose(
        self, log_probs: Tensor, step: int, rows: list[Row], decoder_rows: list[int], limits: list[int]
    ) -> list[Proposal]:
        """The next token of each candidate, from the (decoder rows, vocabulary) `log_probs`."""
        facts = [
            [decoder_row, row.rank, step >= limits[row.input]]
            for row, decoder_row in zip(rows, decoder_rows, strict=True)
        ]
        shared, ranks, at_limit = to_device(facts, log_probs.device).unbind(1)
        opens = dict(zip(decoder_rows, (row.opens_sentence for row in rows), strict=True))
        opening = to_device([opens[row] for row in range(len(log_probs))], log_probs.device)

        # The end is a candidate of its own, so a sentence opens with it only if nothing else is allowed.
        end_log_probs = log_probs[:, self.eos].clone()
        log_probs[:, self.eos] = end_log_probs.masked_fill(opening, -torch.inf)
        log_probs[:, self.eos] = log_probs[:, self.eos].masked_fill(log_probs.amax(1) == -torch.inf, 0.0)
        if self.sampling:
            tokens = proposals.sampled_tokens(log_probs, shared, self.sampling)
        else:
            tokens = proposals.varied_tokens(log_probs, opening, shared, ranks, step, self.guide.candidates)
        tokens = tokens.masked_fill(at_limit.bool(), self.eos)
        log_probs[:, self.eos] = end_log_probs
        table = torch.stack([tokens.float(), log_probs[shared, tokens], end_log_probs[shared]], 1)
        # One table, so that the host waits once.
        return [Proposal(int(token), log_prob, end) for token, log_prob, end in table.tolist()]

    def _hypothesis(self, text: Text) -> dict[str, Any]:
        log_probs = torch.tensor(text.log_probs)
        length = len(text.tokens) ** self.plain.len_penalty if self.plain.normalize_scores else 1
        return {
            "tokens": torch.tensor(text.tokens),
            "score": log_probs.sum() / length,
            "attention": None,
            "alignment": torch.empty(0),
            "positional_scores": log_probs,
        }
