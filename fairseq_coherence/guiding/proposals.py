"""Run guided decoding on any decoder. It writes one greedy candidate, and others that stray from it."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from fairseq_coherence.devices import to_device, to_lists
from fairseq_coherence.guiding.search import Candidate, Context, Decoded, Guide, GuidedSearch, Proposal
from fairseq_coherence.sampling import draw, top_words

SHORTLIST = 10  # the other candidates draw from this many likeliest tokens
FIRST_WORD_TEMPERATURE = 1.0
LATER_TEMPERATURE = 0.5
AVOIDANCE = 1000.0  # in nats
SEARCHED_FOR_WORDS = 256  # likeliest tokens


class GuidedDecoder(Protocol):
    """A generator in the middle of writing. At first, row n holds input n."""

    def log_probs(self) -> Tensor:
        """(rows, vocabulary) of the next token, less what the caller's options forbid."""

    def stops(self, rows: Tensor, tokens: Tensor) -> Tensor:
        """(candidates,): whether a limit cuts each of `rows` once it has written its one of `tokens`."""

    def extend(self, rows: list[int], tokens: list[int]) -> None:
        """Go on with `rows`, which may repeat or leave out any, each with one more token."""


@dataclass
class Sampling:
    """All candidates are true samples. A limit of 0 or less is none."""

    top_k: int = 0
    top_p: float = 0.0


def write_guided(
    guide: Guide, decoder: GuidedDecoder, starts: Sequence[Context], sampling: Sampling | None
) -> list[Decoded]:
    """The text that the search chooses for each of `starts`, which are the decoder's inputs."""
    search = GuidedSearch(guide, starts)
    step = 0
    while search.rows:
        log_probs = decoder.log_probs()
        if search.undecided:
            rows = to_device([row.decoder_row for row in search.undecided], log_probs.device)
            search.close_sentences(log_probs[rows].argmax(1).tolist())
        if not search.rows:
            break
        extensions = search.advance(_propose(guide, decoder, search.rows, log_probs, step, sampling))
        if extensions:
            decoder.extend([row for row, _ in extensions], [token for _, token in extensions])
        step += 1
    return search.texts()


def _propose(
    guide: Guide,
    decoder: GuidedDecoder,
    candidates: list[Candidate],
    log_probs: Tensor,
    step: int,
    sampling: Sampling | None,
) -> Iterator[Proposal]:
    """One for each candidate. `log_probs` (decoder rows, vocabulary) is overwritten."""
    device = log_probs.device
    facts = np.array([[each.decoder_row for each in candidates], [each.rank for each in candidates]])
    rows, ranks = to_device(facts, device)
    states = np.zeros((2, len(log_probs)), dtype=bool)
    states[0, [each.decoder_row for each in candidates if not each.tokens]] = True
    states[1, [each.decoder_row for each in candidates if not each.has_word]] = True
    opening, wordless = to_device(states, device)

    # The end is a candidate of its own, so a sentence opens with it only if nothing else is allowed.
    ends = to_device(sorted(guide.ends), device, torch.long)
    each_end = log_probs[:, ends]  # (decoder rows, ends)
    log_probs[:, ends] = each_end.masked_fill(opening.unsqueeze(1), -torch.inf)
    if sampling:
        tokens = draw(log_probs[rows], 1.0, sampling.top_k, sampling.top_p)
    else:
        avoided = _copying(candidates, device) if guide.continues_source else None
        tokens = varied_tokens(log_probs, wordless, rows, ranks, step, guide.candidates, avoided)
    for place, candidate in enumerate(candidates):
        if candidate.needs_word and (words := _likely_words(guide, log_probs[candidate.decoder_row])):
            tokens[place] = words[(candidate.rank - 1) % len(words)]
    chosen = log_probs[rows, tokens]

    if guide.ends:
        end_log_probs, which_end = each_end[rows].max(1)
        end_tokens = ends[which_end]
        must_end = chosen == -torch.inf
        tokens = torch.where(must_end, end_tokens, tokens)
        chosen = torch.where(must_end, end_log_probs, chosen)
    else:
        end_log_probs, end_tokens = torch.full_like(chosen, -torch.inf), tokens
    if sampling and guide.end_bias is None:
        prefers_end = torch.rand_like(chosen) < each_end[rows].exp().sum(1)
    else:
        prefers_end = end_log_probs > chosen

    # One table, so that the host waits once.
    columns = [tokens, chosen, decoder.stops(rows, tokens), end_tokens, end_log_probs, prefers_end]
    table = torch.stack([column.float() for column in columns]).tolist()
    return map(Proposal, map(int, table[0]), table[1], table[2], map(int, table[3]), table[4], table[5])


def _copying(candidates: list[Candidate], device: torch.device) -> Tensor:
    """(candidates, most): the tokens that each should avoid, padded with -1."""
    tokens = [candidate.copying() for candidate in candidates]
    most = max(map(len, tokens))
    return to_device([each + [-1] * (most - len(each)) for each in tokens], device, torch.long)


def _likely_words(guide: Guide, log_probs: Tensor) -> list[int]:
    """Those of one row's likeliest tokens that are words, and allowed."""
    values, tokens = to_lists(*log_probs.topk(min(SEARCHED_FOR_WORDS, len(log_probs))))
    allowed = (token for value, token in zip(values, tokens, strict=True) if value > -math.inf)
    return [token for token in allowed if token not in guide.ends and guide.sentence_ends.is_word(token)]


def varied_tokens(
    log_probs: Tensor,
    wordless: Tensor,
    rows: Tensor,
    ranks: Tensor,
    step: int,
    width: int,
    avoided: Tensor | None = None,
) -> Tensor:
    """(candidates,): the likeliest token for a rank of 0, and a draw from the shortlist for the others.

    The noise depends on the rank and the step alone, so a text depends on neither its batch nor a seed.

    Args:
        log_probs: (rows, vocabulary)
        wordless: (rows,), true until a sentence has its first word, which blanks may precede
        rows, ranks: (candidates,), each one's row and its rank, which is under `width`
        avoided: (candidates, any), tokens that are drawn only if no other is allowed
    """
    shortlist, tokens = top_words(log_probs, min(SHORTLIST, log_probs.size(1)))
    tempered = shortlist / torch.where(wordless, FIRST_WORD_TEMPERATURE, LATER_TEMPERATURE).unsqueeze(1)
    noise = _gumbel_noise(step, width, log_probs.device)[ranks, : tokens.size(1)]
    scores = tempered[rows] + noise
    if avoided is not None:
        scores -= AVOIDANCE * (tokens[rows, :, None] == avoided[:, None]).any(2)
    return tokens[rows, scores.argmax(1)]


@lru_cache(maxsize=4096)
def _gumbel_noise(step: int, width: int, device: torch.device) -> Tensor:
    """(width, shortlist), with none for the first candidate."""
    uniform = torch.rand(width, SHORTLIST, generator=torch.Generator().manual_seed(step))
    noise = -(-uniform.clamp(min=1e-20).log()).log()
    noise[0] = 0
    return to_device(noise, device)
