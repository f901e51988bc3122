import math
import random
from statistics import fmean

import pytest
import torch

from fairseq_coherence.guiding import proposals
from fairseq_coherence.guiding.search import REPEAT_PENALTY, Context, Guide, GuidedSearch, Proposal
from fairseq_coherence.guiding.sentence_ends import DelimiterEnds, ProseEnds

END, STOP, LIMIT = 0, 1, 30


def noise(*key):
    return -3 * random.Random(repr(key)).random()


def propose(source, tokens, rank):
    """A generator whose every decision is an arbitrary function of what it has written."""
    opening = not tokens or tokens[-1] == STOP
    choices = [2, 3, 4] if opening else [STOP] * 8 + [2, 3, 4] * 6 + [END]
    token = END if len(tokens) >= LIMIT else random.Random(repr((source, tokens, rank))).choice(choices)
    end_log_prob = noise(source, tokens, END) if tokens else -math.inf
    return Proposal(token, noise(source, tokens, token), False, END, end_log_prob, end_log_prob > -0.3)


def judge(sources, prefixes, candidates):
    return [noise(*row) for row in zip(sources, prefixes, candidates, strict=True)]


def one_sentence_at_a_time(guide, source):
    tokens, sentences = [], []
    while tokens[-1:] != [END]:
        first = propose(source, tokens, 0)
        if first.token == END or (guide.end_bias is None and first.prefers_end):
            return [*tokens, END]
        may_end = tokens and guide.end_bias is not None
        options = [([END], [first.end_log_prob], None, 0)] if may_end else []
        for rank in range(guide.candidates):
            written, log_probs = [], []
            while written[-1:] not in ([STOP], [END]):
                token, log_prob, *_ = propose(source, tokens + written, rank)
                written.append(token)
                log_probs.append(log_prob)
            options.append((written, log_probs, str([token for token in written if token != END]), rank))
        scores = [
            judge([source], [sentences], [text])[0]
            + guide.weight * fmean(each)
            + (guide.end_bias or 0) * (END in written)
            - REPEAT_PENALTY * (text in sentences)
            - guide.margin * (rank > 0)
            for written, each, text, rank in options
        ]
        if max(scores) < -REPEAT_PENALTY and guide.end_bias is None:
            return [*tokens, END]
        written, _, text, _ = options[scores.index(max(scores))]
        tokens, sentences = tokens + written, [*sentences, text]
    return tokens


class LookingAhead(DelimiterEnds):
    looks_ahead = True


def searched(guide, sources):
    search = GuidedSearch(guide, [Context(source) for source in sources])
    caches = [(source, []) for source in sources]  # as a decoder's, they follow only what `advance` returns
    while search.rows:
        search.close_sentences([2] * len(search.undecided))
        extensions = search.advance([propose(*caches[row.decoder_row], row.rank) for row in search.rows])
        caches = [(caches[row][0], [*caches[row][1], token]) for row, token in extensions]
    return [text.tokens for text in search.texts()]


@pytest.mark.parametrize("kind", [DelimiterEnds, LookingAhead])
@pytest.mark.parametrize(
    ("candidates", "weight", "end_bias"), [(1, 1, -2), (4, 0.5, -1), (7, 0, 0), (1, 1, None), (4, 1, None)]
)
def test_writing_ahead_of_a_choice_gives_the_texts_of_choosing_in_turn(kind, candidates, weight, end_bias):
    guide = Guide(judge, candidates, weight, end_bias, 0.3, {END}, kind({STOP}, lambda ids: ids and str(ids)))
    sources = [f"source {number}" for number in range(40)]
    texts = searched(guide, sources)
    assert texts == [one_sentence_at_a_time(guide, source) for source in sources]
    assert max(text.count(STOP) for text in texts) > 3
    guide.steps_between_judging = 1
    assert searched(guide, sources) == texts
    guide.judges_rivals_together = True
    assert searched(guide, sources) == texts
    guide.steps_between_judging = 4  # as `--guide` has it for a small teacher
    assert searched(guide, sources) == texts


def test_the_judge_is_not_asked_about_a_candidate_without_a_rival_or_a_chance():
    def asked(candidates, margin):
        questions = []

        def counting(sources, prefixes, sentences):
            questions.extend(sentences)
            return [-0.1] * len(sentences)

        guide = Guide(counting, candidates, 0, None, margin, {END}, DelimiterEnds({STOP}, str))
        searched(guide, [f"source {number}" for number in range(40)])
        return len(questions)

    assert asked(1, 0) < asked(4, 0) / 20  # only a repeat has the end for a rival
    assert asked(4, 0.5) < asked(4, 0) * 0.8


@pytest.mark.parametrize(
    ("pieces", "is_over"),
    [
        (["It ran", ".", " Then"], True),
        (["It ran", ".", "\n"], True),
        (["It ran to Mr", ".", " Lee"], False),
        (["It ran to Mr", ".", " "], False),
        (["It cost 3", ".", "5"], False),
        (["It cost 3", ".", " She"], True),
        (['He said, "Go', ".", '"'], False),
        (['He said, "Go.', '"', " She"], True),
        (['"Why', '?"', " she"], False),
        (["Wait", ".", ".."], False),
        (["1", ".", " Peel"], False),
        (["- Peel it", "\n", "-"], True),
        (["<think>It ran", ".", " Then"], False),
        (["猫在睡觉", "。", "狗"], True),
    ],
)
def test_a_sentence_of_prose_ends_where_the_splitter_says(pieces, is_over):
    ends = ProseEnds(lambda tokens: "".join(pieces[token] for token in tokens))
    assert ends.may_end(1)
    assert ends.is_over([0, 1], 2) == is_over


def test_the_first_candidate_is_greedy_and_the_others_follow_the_shortlist():
    log_probs = torch.tensor([0.5, 0.3, 0.2, 0]).log().unsqueeze(0)
    opening, rows, ranks = torch.tensor([True]), torch.zeros(200, dtype=torch.long), torch.arange(200)
    drawn = torch.stack(
        [proposals.varied_tokens(log_probs, opening, rows, ranks, step, 200) for step in range(20)]
    )
    assert drawn[:, 0].tolist() == [0] * 20
    shares = drawn[:, 1:].flatten().bincount(minlength=4) / drawn[:, 1:].numel()
    assert shares.tolist() == pytest.approx([0.5, 0.3, 0.2, 0], abs=0.03)
