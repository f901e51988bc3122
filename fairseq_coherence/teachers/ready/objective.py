"""What the ready teacher minimises: name each candidate's kind, and rank the true one above the wrong."""

from collections.abc import Sequence

from torch import Tensor
from torch.nn import functional as F

from fairseq_coherence.devices import to_device
from fairseq_coherence.teachers.ready.network import PairNetwork
from fairseq_coherence.teachers.ready.questions import Question
from fairseq_coherence.teachers.ready.reading import PairReader

END_WEIGHT = 0.5


def pair_loss(
    network: PairNetwork, questions: Sequence[Question], reader: PairReader
) -> tuple[Tensor, dict[str, Tensor | int]]:
    """The loss, summed over the questions, and counts for the log."""
    true_steps = [question.true for question in questions]
    wrong_steps = [step for question in questions for step in question.wrong]
    steps = true_steps + wrong_steps
    judgement = network([reader.pairs(step.prefix, step.candidate)[0] for step in steps])

    device = network.device
    verdicts = to_device([step.verdict for step in steps], device)
    # A true step weighs as much as its wrong ones together, so that a fit of 0 means even odds.
    weights = [max(1, len(question.wrong)) for question in questions] + [1] * len(wrong_steps)
    naming = F.cross_entropy(judgement.verdicts, verdicts, reduction="none") * to_device(weights, device)

    rivals = [row for row, question in enumerate(questions) for _ in question.wrong]
    fit = judgement.fit
    margins = fit[to_device(rivals, device, verdicts.dtype)] - fit[len(questions) :]

    ends = to_device([question.ends for question in questions], device, fit.dtype)
    ending = F.binary_cross_entropy_with_logits(judgement.end[: len(questions)], ends, reduction="sum")

    loss = 0.5 * naming.sum() + F.softplus(-margins).sum() + END_WEIGHT * ending
    margins = margins.detach()
    return loss, {"won": (margins > 0).sum(), "margin": margins.sum(), "compared": len(rivals)}
