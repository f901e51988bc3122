"""How likely a small language model finds a sentence's new words, after the text so far."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from fairseq_coherence.devices import to_device
from fairseq_coherence.teachers.ready.base_models import open_model, open_tokenizer
from fairseq_coherence.teachers.ready.reading import as_written

PIECE_TOKENS = 96  # a longer sentence is read in pieces
WINDOW_TOKENS = 384  # when the text so far outgrows this, the model starts again from the last piece
TOKENS_AT_ONCE = 512
PREDICTED_AT_ONCE = 128  # each prediction is a row of the vocabulary
WORST_TOKEN = -12.0  # so that one rare name does not decide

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

    def add(self, window: Window) -> None:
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

    def mask(self) -> Tensor:
        """(tokens, tokens): true where the row's token may attend to the column's."""
        visible = torch.zeros(len(self.tokens), len(self.tokens), dtype=torch.bool)
        for window, path in self.paths.items():
            if window:
                visible[path[-len(window[-1])] : path[-1] + 1, path] = True
        return visible.tril()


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

    def forward(self, prefixes: Sequence[Sequence[str]], candidates: Sequence[str]) -> list[float]:
        """For each row, the mean log-probability of the candidate's tokens.

        A token that follows the same token as it did earlier is left out, or repeating oneself would pay.
        """
        pieces: dict[tuple[str, bool], list[Piece]] = {}
        rows = [
            self._windows(prefix, candidate, pieces)
            for prefix, candidate in zip(prefixes, candidates, strict=True)
        ]
        log_probs = self._log_probs(list(dict.fromkeys(window for windows in rows for window in windows)))
        means = []
        for windows in rows:
            new = [value for window in windows for value in _of_new_tokens(window, log_probs[window])]
            means.append(sum(new) / len(new) if new else WORST_TOKEN)
        return means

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

    def _log_probs(self, windows: list[Window]) -> dict[Window, list[float]]:
        """Of the tokens of each window's last piece."""
        found: dict[Window, list[float]] = {}
        forest = Forest()
        waiting: list[Window] = []
        for window in windows:
            starts_anew = window[:2] not in forest.paths
            if len(forest.tokens) > TOKENS_AT_ONCE * (1 if starts_anew else 2):
                found |= self._read(forest, waiting)
                forest, waiting = Forest(), []
            forest.add(window)
            waiting.append(window)
        return found | self._read(forest, waiting) if waiting else found

    def _read(self, forest: Forest, windows: list[Window]) -> dict[Window, list[float]]:
        weight = self.output.weight
        tokens, positions = to_device([forest.tokens, forest.positions], weight.device)
        bias = torch.where(to_device(forest.mask(), weight.device), 0.0, torch.finfo(weight.dtype).min)
        states = self.decoder(
            input_ids=tokens[None],
            position_ids=positions[None],
            attention_mask=bias[None, None],
            use_cache=False,
        ).last_hidden_state[0]

        # Each token is predicted from the one before it in its own window.
        lengths = [len(window[-1]) for window in windows]
        steps = [
            step
            for window, length in zip(windows, lengths, strict=True)
            for step in pairwise(forest.paths[window][-length - 1 :])
        ]
        losses = [
            F.cross_entropy(self.output(states[part[:, 0]]), tokens[part[:, 1]], reduction="none")
            for part in to_device(steps, weight.device).split(PREDICTED_AT_ONCE)
        ]
        log_probs = (-torch.cat(losses)).clamp(min=WORST_TOKEN).cpu().split(lengths)
        return {window: values.tolist() for window, values in zip(windows, log_probs, strict=True)}


def _of_new_tokens(window: Window, log_probs: list[float]) -> list[float]:
    seen = {pair for piece in window[:-1] for pair in pairwise((-1, *piece))}
    new = []
    for pair, log_prob in zip(pairwise((-1, *window[-1])), log_probs, strict=True):
        if pair not in seen:
            new.append(log_prob)
        seen.add(pair)
    return new
