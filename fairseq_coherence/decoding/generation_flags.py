"""fairseq's generation flags: complete them, and refuse by name those that a generator cannot honour."""

import logging
import math
from argparse import Namespace
from collections.abc import Callable, Collection, Sequence
from dataclasses import fields
from typing import Any

from fairseq.data import Dictionary
from fairseq.dataclass.configs import GenerationConfig
from torch import Tensor, nn

from fairseq_coherence.compat.lengths import is_given
from fairseq_coherence.compat.search import TopKAndNucleusSampling, load_language_model
from fairseq_coherence.errors import UserError, flag, require_range
from fairseq_coherence.files.checkpoints import settings_of

logger = logging.getLogger(__name__)

DEFAULTS = {field.name: field.default for field in fields(GenerationConfig) if field.name != "_name"}
# Read by fairseq's commands and not by a generator, or by nothing at all.
OUTSIDE_THE_SEARCH = frozenset({"no_beamable_mm", "no_early_stop", "no_seed_provided", "sacrebleu"})
LEFT_TO_RIGHT = {
    *("score_reference", "print_alignment", "retain_dropout", "retain_dropout_modules"),
    *("beam", "nbest", "max_len_a", "max_len_b", "min_len", "match_source_len", "prefix_size", "constraints"),
    *("lenpen", "unnormalized", "unkpen", "temperature", "no_repeat_ngram_size", "lm_path", "lm_weight"),
    *("sampling", "sampling_topk", "sampling_topp"),
    *("diverse_beam_groups", "diverse_beam_strength", "diversity_rate"),
}
_NEEDS = {
    "sampling_topk": "sampling",
    "sampling_topp": "sampling",
    "diverse_beam_strength": "diverse_beam_groups",
    "lm_path": "lm_weight",
    "lm_weight": "lm_path",
    "retain_dropout_modules": "retain_dropout",
}
_SEARCHES = ("sampling", "diverse_beam_groups", "match_source_len", "diversity_rate", "constraints")
_PENALTY_UNDER_CONSTRAINTS = 100.0  # finite, since a constraint may be an unknown word


def complete_flags(args: Any) -> Namespace:
    """A configuration, a partial Namespace or None, as a Namespace with every generation flag."""
    given = vars(args) if isinstance(args, GenerationConfig) else settings_of(args)
    given = {name: value for name, value in given.items() if value is not None}
    typed = {f"{name}_given": is_given(args, name) for name in ("max_len_b", "unkpen")}
    return Namespace(**{**DEFAULTS, **given, **typed})


def bans_unknown(flags: Namespace, dictionary: Dictionary) -> bool:
    """`<unk>` is written only if --unkpen is given. A pretrained model's tokeniser never prints it."""
    return not (flags.unkpen or flags.unkpen_given or getattr(dictionary, "hides_unknown", False))


class _WithoutUnknown(nn.Module):
    """Rules out `<unk>`, unless a forced prefix leaves no other word.

    It stands in for the generator's n-gram blocker, which is the last to see each step's scores.
    """

    def __init__(self, unknown: int, blocker: nn.Module | None) -> None:
        super().__init__()
        self.unknown = unknown
        self.blocker = blocker

    def forward(self, tokens: Tensor, log_probs: Tensor, *sizes: int) -> Tensor:
        of_unknown = log_probs[:, self.unknown].clone()
        log_probs[:, self.unknown] = -math.inf
        has_other_words = log_probs.amax(1) > -math.inf
        log_probs[:, self.unknown] = of_unknown.masked_fill(has_other_words, -math.inf)
        return self.blocker(tokens, log_probs, *sizes) if self.blocker else log_probs


def changed_flags(flags: Namespace) -> list[str]:
    return [name for name, default in DEFAULTS.items() if getattr(flags, name) != default]


def flags_without_input(args: Any) -> Namespace:
    """The flags for a model that is given nothing. It samples, since a search writes one text each time."""
    flags = complete_flags(args)
    changed = set(changed_flags(flags))
    if changed & {"score_reference", "prefix_size"}:  # which read the references
        return flags
    if not (is_given(args, "beam") or changed & {"beam", *_SEARCHES} - {"sampling"}):
        flags.sampling, flags.beam = True, flags.nbest
    if not flags.sampling:
        logger.warning("with no source and no --sampling, every output is the same")
    return flags


def refuse_other_flags(flags: Namespace, honoured: Collection[str], generator: str) -> None:
    """Refuse a flag that is set but not `honoured`, and one that does nothing without another."""
    changed = changed_flags(flags)
    for name in changed:
        if name not in honoured and name not in OUTSIDE_THE_SEARCH:
            raise UserError(f"{generator} cannot honour {flag(name)}")
    for name, needed in _NEEDS.items():
        if name in changed and needed not in changed:
            raise UserError(f"{flag(name)} needs {flag(needed)}")


def check_left_to_right(flags: Namespace, vocabulary_size: int) -> None:
    """Refuse what fairseq's SequenceGenerator would ignore, or fail on without naming the flag."""
    refuse_other_flags(flags, LEFT_TO_RIGHT, "left-to-right decoding")
    if len(searches := [flag(name) for name in _SEARCHES if name in changed_flags(flags)]) > 1:
        raise UserError(f"{' and '.join(searches)} each choose a search: keep one")
    require_range(flags, "beam", 1)
    if not 1 <= flags.nbest <= flags.beam:
        raise UserError(f"--nbest must be from 1 to --beam ({flags.beam})")
    require_range(flags, "temperature", 1e-6)
    require_range(flags, "sampling_topk", -1, vocabulary_size)
    for name in ("max_len_a", "max_len_b", "no_repeat_ngram_size", "prefix_size"):
        require_range(flags, name, 0)
    if flags.diverse_beam_groups > 0 and flags.beam % flags.diverse_beam_groups:
        raise UserError(f"--diverse-beam-groups must divide --beam ({flags.beam})")


def checked_generator(
    build: Callable[..., Any], models: Sequence[Any], args: Any, dictionary: Dictionary
) -> Any:
    """What a task's `build` gives, with each flag honoured or refused. `args` may be partial."""
    flags = complete_flags(args)
    check_left_to_right(flags, len(dictionary))
    generator = build(models, flags)
    if flags.score_reference:
        return generator
    if flags.sampling_topk > 0 and flags.sampling_topp > 0:
        generator.search = TopKAndNucleusSampling(dictionary, flags.sampling_topk, flags.sampling_topp)
    if bans_unknown(flags, dictionary) and flags.constraints:
        generator.unk_penalty = _PENALTY_UNDER_CONSTRAINTS
    elif bans_unknown(flags, dictionary):
        generator.repeat_ngram_blocker = _WithoutUnknown(dictionary.unk(), generator.repeat_ngram_blocker)
    if flags.lm_path and generator.lm_model is None:
        generator.lm_model = load_language_model(flags.lm_path, dictionary).to(next(models[0].parameters()))
        generator.lm_weight = flags.lm_weight
    return generator
