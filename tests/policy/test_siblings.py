"""Sibling credit: its rollouts against plain decoding, and its gradient against enumeration."""

import itertools
from collections import Counter

import pytest
import torch

from fairseq_coherence.errors import UserError
from fairseq_coherence.policy import forks, siblings
from fairseq_coherence.policy.forks import Branching, grow
from fairseq_coherence.policy.self_critical import Batch, SelfCritical
from fairseq_coherence.policy.siblings import Siblings
from fairseq_coherence.rewards import registry
from fairseq_coherence.rewards.formula import Formula
from fairseq_coherence.rewards.terms import Resources
from fairseq_coherence.teachers.repeats import is_degenerate
from fairseq_coherence.teachers.scores import LOWEST, TextScore
from fairseq_coherence.text.subwords import Vocabulary

SYMBOLS = ["<unk>", "</s>", "a", "b", "."]
END, A, B, STOP = 1, 2, 3, 4
BANNED, TEMPERATURE = torch.tensor([0]), 0.7
VOCABULARY = Vocabulary(SYMBOLS)
NEVER = -1e4


def ends(tokens):
    return tokens[-1] == STOP


class TwoSentences:
    """Writes `a .` or `b .`, and then ends, or writes one more such sentence and ends.

    Row 0 of `table` holds the first word's logits, and rows 1 and 2 those after `a .` and `b .`.
    """

    def __init__(self, seed, inputs):
        self.table = (0.3 * torch.randn(3, 5, generator=torch.Generator().manual_seed(seed))).requires_grad_()
        self.inputs = inputs

    def after(self, tokens):
        logits = torch.full((5,), NEVER)
        if len(tokens) % 2 or len(tokens) == 4:
            return logits.index_fill(0, torch.tensor([STOP] if len(tokens) % 2 else [END]), 0)
        allowed = torch.tensor([False, bool(tokens), True, True, False])
        return torch.where(allowed, self.table[tokens[0] - 1 if tokens else 0], logits)

    def logits(self, prefixes):
        distinct, rows = prefixes.unique(dim=0, return_inverse=True)
        return torch.stack([self.after(row[1:]) for row in distinct.tolist()]).detach()[rows]

    def keep(self, rows):
        pass

    def roll_out_forks(self, branching, max_tokens):
        return grow(self, self.inputs, branching, max_tokens, END, BANNED)

    def word_log_probs(self, prefix):
        return (self.after(prefix)[[A, B]] / TEMPERATURE).log_softmax(0)

    def end_logit(self, prefix):
        return self.after(prefix)[END] - self.after(prefix)[[A, B]].logsumexp(0)

    def fork_log_probs(self, family, temperature):
        prefixes = [[], [A, STOP], [B, STOP]]
        texts = family.texts
        rows = torch.tensor([prefixes.index(texts[fork.input][: fork.start]) for fork in family.forks])
        words = torch.tensor([[tokens[0] - A for tokens in fork.siblings] for fork in family.forks])
        log_probs = torch.stack(list(map(self.word_log_probs, prefixes)))[rows[:, None], words]
        return log_probs.view(-1, 1), torch.stack(list(map(self.end_logit, prefixes)))[rows]


def value(prefix, word):
    """`a` is the better first sentence, and after that, the one that has not been said."""
    return 2.0 * (word == "a") if not prefix else -3.0 * (word == prefix[0])


def by_sentence(sources, texts, references):
    firsts = [text.split()[::2] for text in texts]
    return [[value(words[:place], word) for place, word in enumerate(words)] for words in firsts]


class Teacher:
    """Gives `value`, less 2, as the fit, and ends a text of one sentence with a logit of 0.4."""

    def next_log_probs(self, sources, prefixes, candidates):
        def step(prefix, candidate):
            end = torch.tensor(0.4 if prefix else -3.0)
            if candidate is None:
                return float(end.sigmoid().log())
            return float((-end).sigmoid().log()) + value([each[0] for each in prefix], candidate[0]) - 2

        return list(map(step, prefixes, candidates))

    is_stuck = staticmethod(is_degenerate)

    def score_sentences(self, texts, sources):
        return [TextScore(0.0, [(sentence, 0.0) for sentence in text], 0.0) for text in texts]


def method(reward, count, kl_weight=0.0, teacher=None):
    formula = Formula(reward, Resources({"next_step": teacher or Teacher()}, list, 6, False))
    whole = SelfCritical(formula, VOCABULARY, ["."], kl_weight=kl_weight)
    return Siblings(whole, Branching(count, TEMPERATURE, ends))


def batch(inputs):
    return Batch([[]] * inputs, [["a"]] * inputs, 4, torch.device("cpu"))


@pytest.mark.parametrize(("reward", "kl_weight"), [("toy", 0), ("next_step", 0), ("toy", 2.0)])
def test_the_gradient_approaches_the_one_that_enumeration_gives(monkeypatch, reward, kl_weight):
    monkeypatch.setitem(registry.REGISTERED, "toy", by_sentence)
    monkeypatch.setattr(siblings, "_enter_rollouts", lambda *_: None)  # those are entered, not sampled
    inputs, count = 3000, 3
    policy, start = TwoSentences(1, inputs), TwoSentences(2, inputs)

    first = (policy.after([])[[A, B]].detach() / forks.ROLLOUT_TEMPERATURE).softmax(0)
    tokens = 2 * count * 2  # of one input's siblings, at its two forks
    exact_loss = 0
    for prefix, reached in (([], 1), ([A, STOP], first[0]), ([B, STOP], first[1])):
        log_probs = policy.word_log_probs(prefix)
        for words in map(list, itertools.product([0, 1], repeat=count)):
            scores = torch.tensor([value([SYMBOLS[token] for token in prefix], "ab"[word]) for word in words])
            advantages = (scores - scores.mean()) / (scores.std() + 0.2)
            chance = log_probs[words].sum().exp().detach()
            exact_loss -= reached * chance * (advantages * log_probs[words]).sum() / tokens
        drift = (log_probs.exp() * (log_probs - start.word_log_probs(prefix))).sum()
        if prefix:
            ours, theirs = (each.end_logit(prefix).sigmoid() for each in (policy, start))
            drift = drift + ours * (ours / theirs).log() + (1 - ours) * ((1 - ours) / (1 - theirs)).log()
        exact_loss += reached * kl_weight * count * drift / tokens
        if reward == "next_step":
            target = torch.sigmoid(torch.tensor(3 * ((0.4 if prefix else -3.0) - 1.5)))
            ending = torch.nn.functional.binary_cross_entropy_with_logits(policy.end_logit(prefix), target)
            exact_loss += reached * 0.3 * ending / 2
    (exact,) = torch.autograd.grad(exact_loss, policy.table)

    torch.manual_seed(0)
    credit = method(reward, count, kl_weight)
    loss, _ = credit.loss(policy, credit.play(policy, batch(inputs)), start if kl_weight else None)
    (estimate,) = torch.autograd.grad(loss, policy.table)
    assert (estimate - exact).norm() < 0.06 * exact.norm()
    assert estimate[:, END].any() == (reward == "next_step" or kl_weight > 0)


def test_a_fork_whose_siblings_all_repeat_is_taught_to_end():
    class Bored(Teacher):
        def next_log_probs(self, sources, prefixes, candidates):
            steps = zip(prefixes, candidates, strict=True)
            return [-1.0 if candidate is None else LOWEST if prefix else -1.0 for prefix, candidate in steps]

    groups = method("next_step", 4, teacher=Bored()).play(TwoSentences(1, 1), batch(1))
    assert groups.end_targets[0] < 0.05 and groups.end_targets[1] > 0.95
    assert not siblings.sibling_advantages(groups.scores).any()


def test_a_rollouts_sentence_competes_with_the_siblings_and_its_repeat_twice(monkeypatch):
    monkeypatch.setattr(forks, "ROLLOUT_TEMPERATURE", 1)  # so that some rollouts repeat, and some do not
    torch.manual_seed(0)
    family = method("next_step", 4).play(TwoSentences(1, 60), batch(60)).family
    entered = {True: [], False: []}
    for fork in family.forks:
        first, *rest = family.rollouts[fork.input]
        if fork.sentences and rest:
            assert fork.siblings[0] == rest[0]
            entered[rest[0] == first].append(fork.siblings[:2] == rest * 2)
    assert entered[True] and all(entered[True]) and not all(entered[False])


def test_terms_of_whole_texts_are_set_apart_and_cannot_stand_alone():
    policy = TwoSentences(1, 2)
    credit = method("next_step+2*bleu1", 2)
    assert credit.for_whole_texts(credit.play(policy, batch(2))).formula.weights == {"bleu1": 2}
    with pytest.raises(UserError, match="judges each sentence"):
        method("bleu1", 2).play(policy, batch(2))


class FiveSentences:
    def logits(self, prefixes):
        step = prefixes.size(1) - 1
        row = torch.full((5,), NEVER)
        row[STOP if step % 2 else A] = 0
        row[END] = 99 if step >= 10 else NEVER
        return row.repeat(len(prefixes), 1)

    def keep(self, rows):
        pass


def test_no_fork_starts_where_the_limit_would_cut_its_siblings():
    for room, starts in [(0, [0, 2, 4, 6]), (3, [0, 2, 4]), (99, [0])]:
        family = grow(FiveSentences(), 1, Branching(2, 1.0, ends, room), 7, END, BANNED)
        assert [fork.start for fork in family.forks] == starts


def test_a_limit_keeps_every_fork_equally_often_and_siblings_never_end_the_text():
    torch.manual_seed(0)
    family = grow(FiveSentences(), 900, Branching(2, 1.0, ends), 20, END, BANNED, most_forks=2)
    assert family.rollouts == [[[A, STOP]] * 5] * 900
    assert all(fork.siblings == [[A, STOP]] * 2 and fork.start == 2 * fork.sentences for fork in family.forks)
    places = Counter(fork.sentences for fork in family.forks)
    assert [places[place] for place in range(6)] == pytest.approx([300] * 6, abs=50)
