"""What the next-step teacher minimises.

After each prefix of a gold text it tells the end from going on, and the true next sentence from distractors:
the text's later and earlier sentences, garbled ones, and other texts'. Whole texts must also outscore their
corrupted copies and a stock text. Two more terms teach the plan, and, for sorting, which of two
sentences comes first.
"""

import torch
from torch import Tensor
from torch.nn import functional as F

from fairseq_coherence.devices import to_device
from fairseq_coherence.teachers.small.inputs import END
from fairseq_coherence.teachers.small.network import Encoded, NextStepNetwork, Prefixes, StepLogits
from fairseq_coherence.teachers.small.questions import CANDIDATES, LATER, Group, Questions

RANKING_SCALE = 5.0  # a corruption changes a text's mean by a fraction of a nat
FOREIGN_WEIGHT = 3.0  # the few sentences of other texts stand for a great many
PLAN_WEIGHT = 0.05  # its loss is a sum over the vocabulary


def next_step_loss(network: NextStepNetwork, questions: Questions) -> tuple[Tensor, dict[str, Tensor]]:
    """The loss, summed over the gold prefixes, and counts for the log."""
    losses, margins = zip(*(_group_loss(network, group) for group in questions.groups), strict=True)
    margin = torch.cat(margins).detach()
    return torch.stack(losses).sum(), {"won": (margin > 0).sum(), "margin": margin.sum()}


def _group_loss(network: NextStepNetwork, questions: Group) -> tuple[Tensor, Tensor]:
    """The loss, and the margin of each gold text over each of its copies."""
    tree, device = questions.tree, network.device
    encoded = network.encode(tree)
    prefixes = network.read(encoded, tree)
    rows, candidates, later, ends = (
        to_device(column, device)
        for column in (tree.rows(questions.prefixes), questions.candidates, questions.later, questions.ends)
    )
    gold = prefixes.select(rows)
    predicted = network(encoded, gold, candidates)
    slots = torch.arange(CANDIDATES, device=device)
    # A distractor may happen to be the true sentence again.
    right = (candidates == candidates[:, :1]) & ~ends.unsqueeze(1)
    is_later = (slots <= later.unsqueeze(1)) & ~right & ~ends.unsqueeze(1)
    among_remaining = predicted.fit.masked_fill(~F.pad(is_later[:, 1:], (1, 0), value=True), -torch.inf)

    is_foreign = slots >= to_device(questions.first_foreign, device).unsqueeze(1)
    weights = torch.where(is_foreign & ~right, FOREIGN_WEIGHT, 1.0)

    text = ends.cumsum(0) - ends.long()  # (prefixes,)
    margins = _margins(network, encoded, prefixes, questions, predicted.step_log_probs(ends))
    text_ends = ends & ~to_device(questions.is_cut, device)
    loss = (
        F.binary_cross_entropy_with_logits(predicted.end, text_ends.float(), reduction="sum")
        + 0.5 * F.binary_cross_entropy_with_logits(predicted.fit, right.float(), weights, reduction="sum")
        + 0.5 * _batch_loss(predicted, candidates[:, 0], ends, text)
        - F.log_softmax(among_remaining, 1)[:, 0].sum()
        + F.softplus(-RANKING_SCALE * margins).sum()
        + 0.5 * _precedence_loss(network, encoded, candidates, is_later, ends, text, sum(questions.ends))
    )
    if network.plan is not None:
        plan_loss = network.plan.loss(tree, encoded.inputs, rows, candidates[:, 0], questions.ends)
        loss = loss + PLAN_WEIGHT * plan_loss
    return loss, margins


def _batch_loss(predicted: StepLogits, following: Tensor, ends: Tensor, text: Tensor) -> Tensor:
    """Pick the next sentence from all other texts' by query and key alone: a cheap lesson in topics."""
    logits = (predicted.query @ predicted.key[:, 0].t()).float()  # (prefixes, prefixes)
    is_rival = (text.unsqueeze(1) != text) & (following.unsqueeze(1) != following) & ~ends
    logits = logits.masked_fill(~is_rival.fill_diagonal_(True), -torch.inf)
    return -(F.log_softmax(logits, 1).diagonal() * ~ends).sum()


def _means(values: Tensor, group: Tensor, groups: int, weights: Tensor | None = None) -> Tensor:
    """The mean of the rows of `values` in each group."""
    weights = torch.ones_like(values) if weights is None else weights.to(values)
    total, count = (
        each.new_zeros(groups, *each.shape[1:]).index_add(0, group, each)
        for each in (values * weights, weights)
    )
    return total / count


def _margins(
    network: NextStepNetwork, encoded: Encoded, prefixes: Prefixes, questions: Group, gold_steps: Tensor
) -> Tensor:
    """(copies,): by how much each gold text outscores its corrupted copy.

    A copy starts as its gold text does, so only the steps that no gold text has are judged anew.
    """
    if not questions.copies:
        return gold_steps[:0]
    gold = [
        (prefix, END if ends else candidates[0])
        for prefix, candidates, ends in zip(
            questions.prefixes, questions.candidates, questions.ends, strict=True
        )
    ]
    paths, copies, originals = zip(*questions.copies, strict=True)
    asked = [
        step
        for path, copy in zip(paths, copies, strict=True)
        for step in zip(path, [*copy, END], strict=True)
    ]
    known = set(gold)
    new = [step for step in dict.fromkeys(asked) if step not in known] or gold[:1]
    place = {step: row for row, step in enumerate(gold + new)}
    rows, following = to_device(
        [questions.tree.rows(prefix for prefix, _ in new), [number for _, number in new]], network.device
    )
    prefixes = prefixes.select(rows)
    predicted = network(encoded, prefixes, following.clamp(min=0).unsqueeze(1))
    steps = torch.cat([gold_steps, predicted.step_log_probs(following == END)])

    every = gold + asked
    places, ends = to_device(
        [[place[step] for step in every], [step[1] == END for step in every]], network.device
    )
    scores = _means(steps.index_select(0, places), ends.cumsum(0) - ends, sum(questions.ends) + len(copies))
    return scores[to_device(originals, network.device)] - scores[-len(copies) :]


def _precedence_loss(
    network: NextStepNetwork,
    encoded: Encoded,
    candidates: Tensor,
    is_later: Tensor,
    ends: Tensor,
    text: Tensor,
    texts: int,
) -> Tensor:
    """Each sentence comes before the next LATER of its text. Row i stands for the sentence after prefix i."""
    sentences = encoded.vectors.index_select(0, candidates[:, 0])
    whole_text = _means(sentences, text, texts, ~ends.unsqueeze(1)).index_select(0, text)
    first = torch.arange(len(text), device=text.device).unsqueeze(1)
    second = (first + torch.arange(1, LATER + 1, device=text.device)).clamp(max=len(text) - 1)
    logits = network.precedence(sentences, whole_text, first, second)
    return (F.softplus(-logits) * is_later[:, 1 : LATER + 1]).sum()
