"""How likely a small language model finds a sentence's new words, after the text so far."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from fairseq_coherence.devices import to_device
from fairseq_coherence.teachers.ready.base_models import open_model, open_tokenizer
from fairseq_coherence.teachers.ready.batching import Memory, by_length, padded
from fairseq_coherence.teachers.ready.reading import as_written

PIECE_TOKENS = 96  # a longer sentence is read in pieces
WINDOW_TOKENS = 384  # when the text so far outgrows this, the model starts again from the last piece
PREDICTED_AT_ONCE = 128  # each prediction is a row of the vocabulary
WORST_TOKEN = -12.0  # so that one rare name does not decide
RAREST_TOKENS = 3

Piece = tuple[int, ...]
Window = tuple[Piece, ...]  # the last piece is judged, and the others are its context


@dataclass
class Forest:
    """Windows in one row of tokens. Those that start alike share their start, and a mask keeps them apart."""

    tokens: list[int] = field(default_factory=list)
    positions: list[int] = field(default_factory=list)
    paths: dict[Window, list[int]] = field(
        default_factory=lambda: {(): []}
    )  # the places of a window's tokens
    judged: list[Window] = field(default_factory=list)

    def add(self, window: Window) -> None:
        self.judged.append(window)
        for length in range(1, len(window) + 1):
            if window[:length] not in self.paths:
                before = self.paths[window[: length - 1]]
                piece = window[length - 1]
                self.paths[window[:length]] = [
                    *before,
                    *range(len(self.tokens), len(self.tokens) + len(piece)),
                ]
                self.tokens += piece
                self.positions += range(len(before), len(before) + len(piece))

    def mask(self, width: int) -> Tensor:
        """(width, width): true where the row's token may attend to the column's. Padding sees itself."""
        visible = torch.eye(width, dtype=torch.bool)
        for window, path in self.paths.items():
            if window:
                visible[path[-len(window[-1])] : path[-1] + 1, path] = True
        return visible.tril()


class Likelihood(NamedTuple):
    """Of a sentence. A token is old if it follows the same token as it did earlier.

    Attributes:
        mean: the mean log-probability of its new tokens, or repeating oneself would pay
        rarest: that of its least likely tokens
        old: the share of old tokens
    """

    mean: float
    rarest: float
    old: float


class Fluency(nn.Module):
    def __init__(self, folder: Path) -> None:
        super().__init__()
        model = open_model(folder, "AutoModelForCausalLM")
        # Kept out of the module tree: transformers looks for a parameter whenever the mode is set.
        self.decoder: Any
        self.layers = nn.ModuleList(model.base_model.children())
        self.output = model.get_output_embeddings()
        self.__dict__["decoder"] = model.base_model
        self.start: Piece = (model.config.bos_token_id,)
        self.tokenizer = open_tokenizer(folder)
        self.memory = Memory(self._log_probs)

    def forward(self, prefixes: Sequence[Sequence[str]], candidates: Sequence[str]) -> list[Likelihood]:
        """For each row, that of the candidate after the prefix."""
        pieces: dict[tuple[str, bool], list[Piece]] = {}
        rows = [
            self._windows(prefix, candidate, pieces)
            for prefix, candidate in zip(prefixes, candidates, strict=True)
        ]
        found = iter(self.memory([window for windows in rows for window in windows]))
        likelihoods = []
        for windows in rows:
            log_probs = np.concatenate([next(found)[: len(window[-1])] for window in windows])
            is_new = np.concatenate([_are_new(window) for window in windows])
            new = np.sort(log_probs[is_new] if is_new.any() else log_probs)
            likelihoods.append(Likelihood(new.mean(), new[:RAREST_TOKENS].mean(), 1 - is_new.mean()))
        return likelihoods

    def _windows(
        self, prefix: Sequence[str], candidate: str, pieces: dict[tuple[str, bool], list[Piece]]
    ) -> list[Window]:
        """One for each piece of the candidate. `pieces` remembers the sentences that were tokenised."""
        window: Window = (self.start,)
        for place, sentence in enumerate([*prefix, candidate]):
            key = sentence, place > 0
            if key not in pieces:
                pieces[key] = self._pieces(*key)
            windows = []
            for piece in pieces[key]:
                if sum(map(len, window)) + len(piece) > WINDOW_TOKENS:
                    window = (self.start, window[-1])
                window = (*window, piece)
                windows.append(window)
        return windows

    def _pieces(self, sentence: str, follows_another: bool) -> list[Piece]:
        text = " " * follows_another + (as_written(sentence) or ".")
        ids = self.tokenizer.encode(text, add_special_tokens=False).ids
        return [tuple(ids[start : start + PIECE_TOKENS]) for start in range(0, len(ids), PIECE_TOKENS)]

    def _log_probs(self, windows: list[Window]) -> Tensor:
        """(windows, PIECE_TOKENS): of the tokens of each window's last piece, and then padding."""
        forests: list[Forest] = []
        for window in sorted(windows):  # so that those with the same start are neighbours
            shares_its_start = forests and window[:2] in forests[-1].paths
            if not shares_its_start or len(forests[-1].tokens) > 1.5 * WINDOW_TOKENS:
                forests.append(Forest())
            forests[-1].add(window)

        device = self.output.weight.device
        lengths = [len(forest.tokens) for forest in forests]
        batches = [[forests[place] for place in batch] for batch in by_length(lengths, device)]
        log_probs = torch.cat([self._read(batch) for batch in batches])  # (tokens,)
        starts, start = {}, 0
        for window in (window for batch in batches for forest in batch for window in forest.judged):
            starts[window] = start
            start += len(window[-1])
        places = np.array([starts[window] for window in windows])[:, None] + np.arange(PIECE_TOKENS)
        return log_probs[to_device(places.clip(max=start - 1), device)]

    def _read(self, forests: list[Forest]) -> Tensor:
        """(tokens,): of the last piece of each judged window, one after another."""
        device = self.output.weight.device
        tokens, _ = padded([forest.tokens for forest in forests], device)
        positions, _ = padded([forest.positions for forest in forests], device)
        width = tokens.size(1)
        visible = to_device(torch.stack([forest.mask(width) for forest in forests]), device)
        bias = torch.where(visible, 0.0, torch.finfo(torch.float32).min).unsqueeze(1)
        decoded = self.decoder(input_ids=tokens, position_ids=positions, attention_mask=bias, use_cache=False)
        states = decoded.last_hidden_state.flatten(0, 1)  # (forests * width, hidden)

        # Each token is predicted from the one before it in its own window.
        steps = [
            (row * width + before, row * width + place)
            for row, forest in enumerate(forests)
            for window in forest.judged
            for before, place in pairwise(forest.paths[window][-len(window[-1]) - 1 :])
        ]
        losses = [
            F.cross_entropy(self.output(states[part[:, 0]]), tokens.flatten()[part[:, 1]], reduction="none")
            for part in to_device(steps, device).split(PREDICTED_AT_ONCE)
        ]
        return (-torch.cat(losses)).clamp(min=WORST_TOKEN)


def _are_new(window: Window) -> list[bool]:
    seen = {pair for piece in window[:-1] for pair in pairwise((-1, *piece))}
    are_new = []
    for pair in pairwise((-1, *window[-1])):
        are_new.append(pair not in seen)
        seen.add(pair)
    return are_new
