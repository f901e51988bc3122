import math
import random
from statistics import fmean

import pytest
import torch

from fairseq_coherence.teachers import proposals
from fairseq_coherence.teachers.guiding import Guide, GuidedSearch, Proposal

END, STOP, LIMIT = 0, 1, 30


def noise(*key):
    return -3 * random.Random(repr(key)).random()


def propose(source, tokens, rank):
    """A generator whose every decision is an arbitrary function of what it has written."""
    opening = not tokens or tokens[-1] == STOP
    choices = [2, 3, 4] if opening else [STOP] * 8 + [2, 3, 4] * 6 + [END]
    token = END if len(tokens) >= LIMIT else random.Random(repr((source, tokens, rank))).choice(choices)
    return Proposal(token, noise(source, tokens, token), noise(source, tokens, END) if tokens else -math.inf)


def judge(sources, prefixes, candidates):
    return [noise(*row) for row in zip(sources, prefixes, candidates, strict=True)]


def one_sentence_at_a_time(guide, source):
    tokens, sentences = [], []
    while tokens[-1:] != [END]:
        end_log_prob = propose(source, tokens, 0).end_log_prob
        options = [([END], [end_log_prob], None, 0)] if tokens else []
        for rank in range(guide.candidates if len(tokens) < LIMIT else 0):
            written, log_probs = [], []
            while written[-1:] not in ([STOP], [END]):
                token, log_prob, _ = propose(source, tokens + written, rank)
                written.append(token)
                log_probs.append(log_prob)
            options.append((written, log_probs, str([token for token in written if token != END]), rank))
        scores = [
            judge([source], [sentences], [text])[0]
            + guide.weight * fmean(each)
            + guide.end_bias * (END in written)
            - guide.margin * (rank > 0)
            for written, each, text, rank in options
        ]
        written, _, text, _ = options[scores.index(max(scores))]
        tokens, sentences = tokens + written, [*sentences, text]
    return tokens


@pytest.mark.parametrize(("candidates", "weight", "end_bias"), [(1, 1, -2), (4, 0.5, -1), (7, 0, 0)])
def test_writing_ahead_of_a_choice_gives_the_texts_of_choosing_in_turn(candidates, weight, end_bias):
    guide = Guide(judge, candidates, weight, end_bias, 0.3, END, {STOP}, str)
    sources = [f"source {number}" for number in range(25)]
    search = GuidedSearch(guide, sources)
    caches = [[] for _ in search.rows]  # as a decoder's, they follow only what `advance` returns
    while search.rows:
        proposed = [
            propose(sources[r.input], cache, r.rank) for r, cache in zip(search.rows, caches, strict=True)
        ]
        caches = [caches[row] + [proposed[row].token] for row in search.advance(proposed)]
    texts = [text.tokens for text in search.texts()]
    assert texts == [one_sentence_at_a_time(guide, source) for source in sources]
    assert max(text.count(STOP) for text in texts) > 3


def test_the_first_candidate_is_greedy_and_the_others_follow_the_shortlist():
    log_probs = torch.tensor([0.5, 0.3, 0.2, 0]).log().unsqueeze(0)
    opening, rows, ranks = torch.tensor([True]), torch.zeros(200, dtype=torch.long), torch.arange(200)
    drawn = torch.stack(
        [proposals.varied_tokens(log_probs, opening, rows, ranks, step, 200) for step in range(20)]
    )
    assert drawn[:, 0].tolist() == [0] * 20
    shares = drawn[:, 1:].flatten().bincount(minlength=4) / drawn[:, 1:].numel()
    assert shares.tolist() == pytest.approx([0.5, 0.3, 0.2, 0], abs=0.03)


@pytest.mark.parametrize(
    ("limits", "allowed"), [({}, {0, 1, 2, 3}), ({"top_k": 3}, {0, 1, 3}), ({"top_p": 0.6}, {1, 3})]
)
def test_sampling_keeps_to_its_limits(limits, allowed):
    torch.manual_seed(0)
    log_probs = torch.tensor([0.2, 0.4, 0.1, 0.3]).log().expand(500, 4)
    assert (
        set(proposals.sampled_tokens(log_probs, torch.arange(500), proposals.Sampling(**limits)).tolist())
        == allowed
    )
