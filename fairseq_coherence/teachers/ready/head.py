"""From signals to the probability of each kind of fault.

Every number here is fitted by scripts/english/calibrate.py, and stored with the weights.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from fairseq_coherence.teachers.ready.signals import LOOPING, Signals
from fairseq_coherence.teachers.scores import KINDS

UNITS = 6  # hidden, for each kind

# The signals that each kind reads. One with + can only raise its odds, and one with - only lower them, so
# that no extreme of a signal hides a fault. The others say what sort of place the sentence stands in.
_PLACE = (
    "is_first has_source source_asks asks_for_verse verse_so_far frame_before role_frame role_entry"
    " role_verse length"
)
READS = {
    "out_of_order": f"+verdict_earlier +verdict_later +verdict_foreign {_PLACE}",
    "off_topic": (
        "+verdict_foreign +surprise -like_source -text_like_source -nearest_to_source -like_text "
        "-like_opening -like_previous -like_nearest source_length statements_so_far "
        f"role_filler {_PLACE}"
    ),
    "repeat": (
        "+repeat +repeat_likeness +like_nearest +old_words +old_tokens -new_words -repeat_growth "
        f"+is_copy +copies_so_far -sums_up {_PLACE}"
    ),
    "contradiction": f"+contradiction contradiction_likeness {_PLACE}",
    "empty": (
        "+filler_odds +role_frame +role_request +filler_again +filler_so_far +frames_so_far "
        "+words_of_source -statements_so_far is_first source_asks"
    ),
    "garbled": (
        "+verdict_garbled +verdict_generated +verdict_repeated +surprise +surprise_of_rarest +looping "
        f"{_PLACE}"
    ),
}
_OF_THE_SCORE = "role_statement is_copy"
SIGNALS = sorted({name.lstrip("+-") for names in (*READS.values(), _OF_THE_SCORE) for name in names.split()})


def as_rows(signals: Sequence[Signals]) -> Tensor:
    """(sentences, signals)"""
    return torch.tensor([[each[name] for name in SIGNALS] for each in signals]).view(-1, len(SIGNALS))


def loops(signals: Tensor) -> Tensor:
    """(sentences,): whether a statement goes round in itself. A refrain or a table's row may.

    The networks cannot tell: each round makes a loop less surprising to them.
    """
    starts, is_sure = LOOPING
    looping = (signals[:, SIGNALS.index("looping")] - starts) / (is_sure - starts)
    return looping.clamp(0, 1) * signals[:, SIGNALS.index("role_statement")]


class FaultHead(nn.Module):
    """A small monotonic network for each kind. It stays on the CPU.

    Attributes:
        least: (signals,), below which a signal changes nothing: wording plainer than people's gains no more
        thresholds: (kinds,), the log-odds past which a fault is a finding
    """

    least: Tensor
    mean: Tensor
    deviation: Tensor
    thresholds: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.inputs = nn.Parameter(0.3 * torch.randn(len(KINDS), UNITS, len(SIGNALS)))
        self.input_biases = nn.Parameter(torch.randn(len(KINDS), UNITS))
        self.outputs = nn.Parameter(torch.zeros(len(KINDS), UNITS))
        self.output_biases = nn.Parameter(torch.full([len(KINDS)], -3.0))
        self.register_buffer("least", torch.full([len(SIGNALS)], -100.0))
        self.register_buffer("mean", torch.zeros(len(SIGNALS)))
        self.register_buffer("deviation", torch.ones(len(SIGNALS)))
        self.register_buffer("thresholds", torch.zeros(len(KINDS)))
        reads = [READS[kind].split() for kind in KINDS]
        self.rising, self.falling, self.free = (
            torch.tensor([[[sign + name in names for name in SIGNALS]] for names in reads])
            for sign in ("+", "-", "")
        )

    def weights(self) -> Tensor:
        """(kinds, units, signals), with the signs of READS."""
        return self.inputs.abs() * (self.rising.int() - self.falling.int()) + self.inputs * self.free

    def forward(self, signals: Tensor) -> Tensor:
        """(sentences, kinds): the log-odds of each fault against none."""
        scaled = (torch.maximum(signals, self.least) - self.mean) / self.deviation
        hidden = torch.einsum("ns,kus->nku", scaled, self.weights()) + self.input_biases
        return (hidden.asinh() * F.softplus(self.outputs)).sum(2) + self.output_biases

    def probabilities(self, signals: Tensor) -> Tensor:
        """(sentences, kinds): one half at the threshold."""
        probabilities = (self(signals) - self.thresholds).sigmoid()
        # A heading or a greeting is not meant to be a whole statement. It adds no content to a text's score.
        for kind in ("empty", "garbled"):
            probabilities[:, KINDS.index(kind)] *= 1 - signals[:, SIGNALS.index("role_frame")]
        probabilities[:, KINDS.index("garbled")].clamp_(min=loops(signals))
        return probabilities

    def found(self, signals: Tensor, probabilities: Tensor) -> dict[int, int]:
        """By sentence, its finding's place in KINDS: of the faults that pass, a loop or the likeliest."""
        passes = probabilities > 0.5
        odds = (probabilities.logit(1e-7) + self.thresholds).masked_fill(~passes, -torch.inf)
        garbled = KINDS.index("garbled")
        is_loop = passes[:, garbled] & (signals[:, SIGNALS.index("looping")] >= LOOPING[1])
        odds[is_loop, garbled] = torch.inf  # which is also why it seems off the topic
        return {place: kind for place, kind in enumerate(odds.argmax(1).tolist()) if passes[place].any()}
