"""What the next-step teacher minimises.

After each prefix of a gold text it tells the end from going on, and the true next sentence from distractors:
the text's later and earlier sentences, garbled ones, and other texts'. Whole texts must also outscore their
corrupted copies. A last term teaches which of two sentences comes first, for sorting.
"""

import random
from collections.abc import Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor
from torch.nn import functional as F

from fairseq_coherence.devices import to_device
from fairseq_coherence.teachers import corruptions
from fairseq_coherence.teachers.next_step.inputs import END, Example, Prefix, PrefixTree, Sentence, Source
from fairseq_coherence.teachers.next_step.network import Encoded, NextStepNetwork, Prefixes

CANDIDATES = 8  # after each prefix
LATER = 4  # at most so many of them are the text's later sentences
SOURCE_DROPOUT = 0.1  # so that a teacher also works when it is given no source
RANKING_SCALE = 5.0  # a corruption changes a text's mean by a fraction of a nat
ALWAYS = (corruptions.neighbours_swapped, corruptions.step_missing)  # the two that are hardest to notice
SOMETIMES = [corrupt for corrupt in corruptions.CORRUPTIONS.values() if corrupt not in ALWAYS]


@dataclass
class Questions:
    """One batch. The first four lists have an entry for each prefix of each gold text.

    Attributes:
        candidates: the true next sentence, then `later` of the text's later ones, then other distractors
        ends: whether the text ends there; if so, every candidate is a distractor
        copies: the prefixes and sentences of each corrupted copy, and the number of its gold text
    """

    tree: PrefixTree = field(default_factory=PrefixTree)
    prefixes: list[Prefix] = field(default_factory=list)
    candidates: list[list[int]] = field(default_factory=list)
    later: list[int] = field(default_factory=list)
    ends: list[bool] = field(default_factory=list)
    copies: list[tuple[list[Prefix], list[int], int]] = field(default_factory=list)


def ask(examples: Sequence[Example], no_source: Source, draw: random.Random) -> Questions:
    """Draw the distractors and corrupted copies. `no_source` takes the place of some of the sources."""
    questions = Questions()
    tree = questions.tree
    texts = [[tree.number(sentence) for sentence in example.sentences] for example in examples]
    foreign = range(len(tree.sentences))
    for row, (example, text) in enumerate(zip(examples, texts, strict=True)):
        source = no_source if draw.random() < SOURCE_DROPOUT else example.source
        other = texts[row - 1]
        generated = [tree.number(sentence) for sentence in example.generated]
        # One sentence is garbled in its own place, and comes again in other words after it.
        chosen = draw.randrange(len(text))
        garbled = tree.number(_garble(example.sentences[chosen], examples[row - 1].sentences, draw))
        reworded = tree.number(_reword(example.sentences[chosen], example.sentences, draw))
        for place in range(len(text) + 1):
            later = text[place + 2 :]
            later = text[place + 1 : place + 2] + draw.sample(later, min(len(later), LATER - 1))
            row_candidates = text[place : place + 1] + later
            if place:
                row_candidates.append(draw.choice(text[:place]))
            if place >= chosen:
                row_candidates.append(garbled if place == chosen else reworded)
            row_candidates += generated[place : place + 1]
            row_candidates += draw.choices(foreign, k=max(0, CANDIDATES - len(row_candidates)))
            questions.candidates.append(row_candidates[:CANDIDATES])
            questions.later.append(len(later))
            questions.ends.append(place == len(text))
        questions.prefixes += tree.add(source, text)
        copies = [corrupt(text, other, draw) for corrupt in (*ALWAYS, draw.choice(SOMETIMES))]
        if source.items == () and other in copies:  # with no source, another text is as good as this one
            copies.remove(other)
        for copy in [*copies, generated]:
            if copy and copy != text:
                questions.copies.append((tree.add(source, copy), copy, row))
    return questions


def _splice(*parts: tuple[Sentence, int, int | None]) -> Sentence:
    """A sentence made of these spans of others."""
    words = tuple(word for sentence, start, stop in parts for word in sentence.words[start:stop])
    stems = tuple(stem for sentence, start, stop in parts for stem in sentence.stems[start:stop])
    return Sentence(words, stems)


def _garble(sentence: Sentence, others: Sequence[Sentence], draw: random.Random) -> Sentence:
    """The sentence with a generator's faults: a phrase twice, or a second half about something else."""
    other = draw.choice(others)
    if sentence.text:  # a frozen encoder would have to embed each new sentence
        return other
    cut = draw.randint(1, len(sentence.words))
    if draw.random() < 0.5:
        return _splice((sentence, 0, cut), (sentence, max(0, cut - draw.randint(2, 5)), None))
    return _splice((sentence, 0, (cut + 1) // 2), (other, len(other.words) // 3, None))


def _reword(sentence: Sentence, own: Sequence[Sentence], draw: random.Random) -> Sentence:
    """Most of the sentence, with another opening or ending."""
    if sentence.text:
        return sentence
    other, kept = draw.choice(own), (2 * len(sentence.words) + 2) // 3
    if draw.random() < 0.5:
        return _splice((other, 0, draw.randint(0, 2)), (sentence, -kept, None))
    return _splice((sentence, 0, kept), (other, len(other.words) - draw.randint(0, 3), None))


def next_step_loss(network: NextStepNetwork, questions: Questions) -> tuple[Tensor, dict[str, Tensor]]:
    """The loss, summed over the gold prefixes, and counts for the log."""
    tree, device = questions.tree, network.device
    encoded = network.encode(tree)
    prefixes = network.read(encoded, tree)
    rows, candidates, later, ends = (
        to_device(column, device)
        for column in (tree.rows(questions.prefixes), questions.candidates, questions.later, questions.ends)
    )
    judgement = network(encoded, prefixes.select(rows), candidates)
    # A distractor may happen to be the true sentence again.
    right = (candidates == candidates[:, :1]) & ~ends.unsqueeze(1)
    is_later = (torch.arange(CANDIDATES, device=device) <= later.unsqueeze(1)) & ~right & ~ends.unsqueeze(1)
    among_remaining = judgement.fit.masked_fill(~F.pad(is_later[:, 1:], (1, 0), value=True), -torch.inf)

    text = ends.cumsum(0) - ends.long()  # (prefixes,)
    margins = _margins(network, encoded, prefixes, questions, judgement.step_log_probs(ends))
    loss = (
        F.binary_cross_entropy_with_logits(judgement.end, ends.float(), reduction="sum")
        + 0.5 * F.binary_cross_entropy_with_logits(judgement.fit, right.float(), reduction="sum")
        - F.log_softmax(among_remaining, 1)[:, 0].sum()
        + F.softplus(-RANKING_SCALE * margins).sum()
        + 0.5 * _precedence_loss(network, encoded, candidates, is_later, ends, text, sum(questions.ends))
    )
    margins = margins.detach()
    return loss, {"won": (margins > 0).sum(), "margin": margins.sum()}


def _means(values: Tensor, group: Tensor, groups: int, weights: Tensor | None = None) -> Tensor:
    """The mean of the rows of `values` in each group."""
    weights = torch.ones_like(values) if weights is None else weights.to(values)
    total, count = (
        each.new_zeros(groups, *each.shape[1:]).index_add(0, group, each)
        for each in (values * weights, weights)
    )
    return total / count


def _margins(
    network: NextStepNetwork, encoded: Encoded, prefixes: Prefixes, questions: Questions, gold_steps: Tensor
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
    judgement = network(encoded, prefixes.select(rows), following.clamp(min=0).unsqueeze(1))
    steps = torch.cat([gold_steps, judgement.step_log_probs(following == END)])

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
