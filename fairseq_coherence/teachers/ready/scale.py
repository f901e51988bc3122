"""From the probabilities of faults to the scores of sentences and of texts.

Every number here is set by scripts/english/calibrate.py, and stored with the weights.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from fairseq_coherence.teachers.ready.head import SIGNALS, loops
from fairseq_coherence.teachers.scores import KINDS, LOWEST

VERDICTS = [name for name in SIGNALS if name.startswith("verdict_")]
SURPRISES = ["surprise", "surprise_of_rarest"]

# Each setting, with its size.
SETTINGS = {
    "severities": len(KINDS),  # the cost of a fault that is certain
    "copying": 1,  # the further cost of a repeat that is word for word, and of a loop
    "sureness": len(KINDS),  # in a text's score, the power of a probability: a doubtful fault costs little
    "strictness": len(VERDICTS),  # added to the log-odds of the order network's verdicts
    "plainest": len(SURPRISES),  # under which wording gains nothing: people seldom write more plainly
    "surprise_weights": len(SURPRISES),
    "opening_surprise": 1,  # which a first sentence may have besides, for want of context
    "circling": 2,  # the share of its own word pairs that a statement may say twice, and the weight of more
    "entry_excuse": 1,  # the share of its roughness that an entry of a list or a table is spared
    "benefit_of_doubt": 1,  # the share that a sentence's own score is spared, if no fault is likely
    "usual_roughness": 1,  # of people's prose. Under it, the cost is near 0.
    "roughness_weight": 1,
    "content_range": 2,  # the probabilities of saying something at which content is 0 and 1
    "silence": 2,  # the cost of having no content, in a sentence's score and in its text's
    "vagueness_range": 2,  # the log-odds of filler at which a cost starts, and is greatest
    "vagueness_weight": 1,
    "padding_range": 2,  # as the vagueness's, for a cost that no length of the answer dilutes
    "padding_weight": 1,
    "doubt": 2,  # the cost and the words with which every text starts
    "answering": 2,  # the likeness that a text should reach to its prompt, and the cost of what it lacks
    "specific_prompt": 2,  # the logs of the lengths at which that starts to count, and counts in full
}


class Costs(NamedTuple):
    """Those with no shape given are (sentences,).

    Attributes:
        probabilities: (sentences, kinds)
        severities: (sentences, kinds)
        roughness: how far it is from reading smoothly in its place
        circling: more roughness, for saying its phrases twice. Only a sentence's own score counts it, since
            a sound text may be parallel on purpose.
        content: from 0 to 1, whether it says something, and for the first time
        vagueness: in an answer, the cost of seeming like filler, so that filler which passes gains nothing
        padding: the same, for each sentence and not for each word
        unanswered: the cost of the text so far for keeping away from its prompt
    """

    probabilities: Tensor
    severities: Tensor
    roughness: Tensor
    circling: Tensor
    content: Tensor
    vagueness: Tensor
    padding: Tensor
    unanswered: Tensor
    words: Tensor


class Scale(nn.Module):
    """It stays on the CPU."""

    def __init__(self) -> None:
        super().__init__()
        for name, size in SETTINGS.items():
            self.register_buffer(name, torch.linspace(0.1, 0.5, size))

    def __getitem__(self, setting: str) -> Tensor:
        return self.get_buffer(setting)

    def costs(self, signals: Tensor, probabilities: Tensor) -> Costs:
        """Of signals (sentences, signals), and their faults' probabilities (sentences, kinds)."""
        signal = dict(zip(SIGNALS, signals.unbind(1), strict=True))
        severities = self["severities"].repeat(len(signals), 1)
        severities[:, KINDS.index("repeat")] += self["copying"] * signal["is_copy"]
        severities[:, KINDS.index("garbled")] += self["copying"] * loops(signals)

        verdicts = torch.stack([signal[name] for name in VERDICTS], 1)
        misfit = F.softplus((verdicts + self["strictness"]).logsumexp(1))  # -log P(it comes next)
        surprises = torch.stack([signal[name] for name in SURPRISES], 1)
        expected = self["plainest"] + self["opening_surprise"] * signal["is_first"].unsqueeze(1)
        surprise = (surprises - expected).relu() @ self["surprise_weights"]
        unexcused = 1 - self["entry_excuse"] * signal["role_entry"]
        roughness = (misfit + surprise) * unexcused
        allowed, circling_weight = self["circling"]
        circling = (
            circling_weight * (signal["looping"] - allowed).relu() * signal["role_statement"] * unexcused
        )

        says = signal["role_statement"] + signal["role_entry"] + signal["role_verse"]
        says += signal["role_request"] * (1 - signal["words_of_source"])  # unless it only echoes the prompt
        content = _ramp(says, self["content_range"]) * (1 - signal["is_copy"]) * (1 - loops(signals))
        is_vague = _ramp(signal["filler_odds"], self["vagueness_range"]) * content
        vagueness = self["vagueness_weight"] * is_vague * signal["source_asks"]
        is_padding = _ramp(signal["filler_odds"], self["padding_range"])
        padding = self["padding_weight"] * is_padding * signal["source_asks"]

        enough, weight = self["answering"]
        is_specific = signal["source_asks"] * _ramp(signal["source_length"], self["specific_prompt"])
        unanswered = weight * is_specific * (enough - signal["text_like_source"]).relu()
        words = signal["length"].exp()
        return Costs(
            probabilities, severities, roughness, circling, content, vagueness, padding, unanswered, words
        )

    def sentence_scores(self, costs: Costs) -> Tensor:
        faults = (costs.severities * costs.probabilities.square()).sum(1)
        spared = self["benefit_of_doubt"] * (1 - costs.probabilities.amax(1))
        rough = costs.content * (1 - spared) * self._cost_of(costs.roughness + costs.circling)
        silent = (1 - costs.content) * self["silence"][0]
        return _compressed(faults + rough + silent)

    def text_score(self, costs: Costs) -> Tensor:
        """From the faults for each word that says something, those words' roughness, and the prompt.

        Padding adds cost and no content. The doubt weighs more on a shorter text, so stopping early costs.
        """
        faults = (costs.severities * costs.probabilities ** self["sureness"]).sum(1)
        silent = (1 - costs.content) * self["silence"][1] + costs.vagueness
        saying = costs.words * costs.content
        doubt, first_words = self["doubt"]
        for_each_word = (doubt + costs.words @ (faults + silent)) / (first_words + saying.sum())
        shares = saying / saying.sum().clamp(min=1)
        rough = self._cost_of(shares @ costs.roughness)
        return _compressed(for_each_word + rough + costs.padding.sum() + costs.unanswered[-1])

    def _cost_of(self, roughness: Tensor) -> Tensor:
        return self["roughness_weight"] * F.softplus(roughness - self["usual_roughness"])


def _ramp(values: Tensor, bounds: Tensor) -> Tensor:
    low, high = bounds
    return ((values - low) / (high - low)).clamp(0, 1)


def _compressed(cost: Tensor) -> Tensor:
    """A score from -8 to 0, in which large costs still differ."""
    return LOWEST * torch.tanh(cost / -LOWEST)
