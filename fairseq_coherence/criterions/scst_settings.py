"""The flags of `scst_teacher`, and their defaults, which follow the teacher and the model."""

from collections.abc import Collection
from dataclasses import asdict, dataclass
from typing import Any, Optional

from fairseq.dataclass import ChoiceEnum, FairseqDataclass
from omegaconf import II

from fairseq_coherence.errors import UserError, flag, require_range
from fairseq_coherence.flags import option
from fairseq_coherence.rewards.credit import CREDITS
from fairseq_coherence.rewards.formula import parse_formula

Baseline: Any = ChoiceEnum(["greedy", "leave_one_out"])
Credit: Any = ChoiceEnum(["siblings", *CREDITS])

UNLIKELIHOOD_WEIGHT = 4.0  # at SIBLINGS_RL_WEIGHT. With no likelihood, it leads a model to gibberish.
SIBLINGS_RL_WEIGHT = 0.7
PAPERS_REWARD = "relative_order+bleu4"
# Terms that compare a text with its reference.
REFERENCE_TERMS = ("absolute_order", "relative_order", "bleu1", "bleu4", "rouge_l", "cider", "chrf")


@dataclass
class SelfCriticalConfig(FairseqDataclass):
    reward: Optional[str] = option(
        None,
        "terms joined by +, each with an optional weight: 0.5*bleu4 "
        f"(next_step with such a --teacher, else {PAPERS_REWARD})",
    )
    teacher: Optional[str] = option(
        "", "a teacher's checkpoint or name; repeat the flag for teachers of other orders"
    )
    teacher_bf16: bool = option(
        False, "halves the time of --teacher english, on a processor with bfloat16 instructions"
    )
    credit: Optional[Credit] = option(
        None,
        "which reward a token gets; sentence is the paper's Eq. 15 "
        "(siblings for next_step and a left-to-right model, else sequence)",
    )
    rl_weight: Optional[float] = option(
        None, "gamma of Eq. 16; the rest goes to the likelihood (0.7 with siblings, else 0.97)"
    )
    baseline: Optional[Baseline] = option(None, "what a whole text has to beat (greedy)")
    samples: Optional[int] = option(
        None, "siblings at each fork (4), or samples for each input (1 with greedy, 4 with leave_one_out)"
    )
    sample_temperature: Optional[float] = option(None, "1 / beta of the paper's appendix (0.5)")
    end_bias: Optional[float] = option(
        None, "with siblings, added to the teacher's logit of ending: higher gives shorter texts (-1.5)"
    )
    unlikelihood_weight: Optional[float] = option(
        None,
        "with siblings, the weight of a loss on the copied tokens of a repeat "
        f"({UNLIKELIHOOD_WEIGHT:g}, falling to 0 as --rl-weight rises to 1)",
    )
    kl_weight: float = option(0.0, "a penalty for leaving the starting model")
    cider_sigma: Optional[float] = option(
        None, "width of CIDEr-D's length penalty (0.6 of the references' mean length, and at least 6)"
    )
    max_rollout_tokens: Optional[int] = option(
        None, "cut texts here (1.25 times the training texts' 99th percentile, or 128 with prompts alone)"
    )
    supervised_oracle: Optional[str] = option(
        "", "for a tree policy (the oracle of --finetune-from-model, with coaching for annealed)"
    )
    reward_module: Optional[str] = option(
        "", "a Python file or module that calls register_reward or register_oracle"
    )
    dump_samples: Optional[str] = option("", "append texts and their rewards to this JSON Lines file")
    finetune_from_model: Optional[str] = II("checkpoint.finetune_from_model")
    sentence_avg: bool = II("optimization.sentence_avg")


@dataclass(frozen=True)
class Settings:
    """The flags whose defaults depend on others, as a run uses them."""

    reward: str
    credit: str
    rl_weight: float
    baseline: str
    samples: int
    sample_temperature: float
    unlikelihood_weight: float | None  # None unless siblings learn from next_step

    @classmethod
    def of(
        cls, cfg: SelfCriticalConfig, teachers: Collection[str], left_to_right: bool, has_references: bool
    ) -> "Settings":
        """Fill in the defaults, and refuse what does not go together. `teachers` are their orders."""
        reward = cfg.reward or ("next_step" if "next_step" in teachers else PAPERS_REWARD)
        terms = parse_formula(reward)
        credit = str(cfg.credit or ("siblings" if "next_step" in terms and left_to_right else "sequence"))
        baseline = str(cfg.baseline or "greedy")
        _check_method(cfg, credit, terms, left_to_right)
        rl_weight = cfg.rl_weight
        if not has_references:
            _check_needs_no_references(cfg, terms)
            rl_weight = 1.0
        has_siblings = credit == "siblings"
        if rl_weight is None:
            rl_weight = SIBLINGS_RL_WEIGHT if has_siblings else 0.97
        unlikelihood = cfg.unlikelihood_weight
        if unlikelihood is None and has_siblings and "next_step" in terms:
            unlikelihood = UNLIKELIHOOD_WEIGHT * min((1 - rl_weight) / (1 - SIBLINGS_RL_WEIGHT), 1)
        return cls(
            reward,
            credit,
            rl_weight,
            baseline,
            cfg.samples or (4 if has_siblings or baseline == "leave_one_out" else 1),
            cfg.sample_temperature or 0.5,
            unlikelihood,
        )

    def advice_on_collapse(self, has_references: bool) -> str:
        """Only what this run can change."""
        changes = ["lower --lr", "raise --kl-weight"]
        if has_references:
            changes += ["lower --rl-weight", "add an overlap reward such as bleu1"]
        if self.credit == "siblings" and "next_step" in self.reward:
            changes.append("lower --end-bias for longer texts")
        if self.credit in ("sentence", "to_go"):
            changes.append("use --credit sequence")
        return f"You can {', '.join(changes[:-1])}, or {changes[-1]}."

    def as_flags(self) -> dict[str, Any]:
        """What would give these settings again. Siblings take no --baseline unless one was given."""
        return {
            name: value
            for name, value in asdict(self).items()
            if (name, self.credit) != ("baseline", "siblings")
        }


def check_ranges(cfg: SelfCriticalConfig) -> None:
    ranges = {
        "rl_weight": (0, 1),
        "sample_temperature": (1e-3,),
        "kl_weight": (0,),
        "cider_sigma": (1e-3,),
        "max_rollout_tokens": (1,),
        "samples": (1,),
        "end_bias": (-100, 100),
        "unlikelihood_weight": (0,),
    }
    for name, bounds in ranges.items():
        if getattr(cfg, name) is not None:
            require_range(cfg, name, *bounds)


def _check_method(cfg: SelfCriticalConfig, credit: str, terms: Collection[str], left_to_right: bool) -> None:
    if not left_to_right and credit != "sequence":
        raise UserError(
            f"--credit {credit} needs a model that writes from left to right: use --credit sequence"
        )
    if cfg.supervised_oracle and left_to_right:
        raise UserError("--supervised-oracle is for tree policies")
    if cfg.samples == 1 and (credit == "siblings" or str(cfg.baseline) == "leave_one_out"):
        method = "--credit siblings" if credit == "siblings" else "--baseline leave_one_out"
        raise UserError(f"{method} compares samples with each other: it needs --samples 2 or more")
    if credit == "siblings" and str(cfg.baseline) == "greedy" and set(terms) == {"next_step"}:
        raise UserError("siblings are each other's baseline: leave out --baseline, or add --credit sequence")
    for name in ("end_bias", "unlikelihood_weight"):
        if getattr(cfg, name) is not None and not (credit == "siblings" and "next_step" in terms):
            raise UserError(f"{flag(name)} needs --credit siblings, and next_step in --reward")


def _check_needs_no_references(cfg: SelfCriticalConfig, terms: Collection[str]) -> None:
    if compared := [name for name in terms if name in REFERENCE_TERMS]:
        raise UserError(
            f"--reward {compared[0]} compares with a reference, but the corpus holds only prompts: "
            "use --reward next_step, or a reward of your own"
        )
    if cfg.rl_weight not in (None, 1):
        raise UserError(
            "--rl-weight under 1 trains on the references, but the corpus holds only prompts: "
            "leave it out, and hold the model with --kl-weight"
        )
