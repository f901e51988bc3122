"""A Hugging Face encoder under the next-step network (`--sentence-encoder`)."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from fairseq_coherence.devices import to_device, without_gradients
from fairseq_coherence.errors import UserError
from fairseq_coherence.files.atomic import atomic_file
from fairseq_coherence.pretrained.loading import folder_revision, load_pretrained
from fairseq_coherence.pretrained.network import position_limit

SENTENCES_AT_ONCE = 64
MOST_TOKENS = 512  # in one pass
_CUT_IN_RELEASE_0_1 = 128  # tokens
CACHED_AFTER_TRAINING = 2**15  # sentences


class SentenceEncoder:
    """Embeds each sentence as the mean of its tokens' states, in the last layer and in the middle one.

    The last layer of a model that was trained for search keeps mostly the topic. The middle one still has
    the tense and the pronouns, which tell where a sentence belongs.

    Attributes:
        identity: the model's name and revision
        keeps_everything: whether the cache may grow without limit, as it must in training
    """

    def __init__(self, model: Any, tokenizer: Any, identity: dict[str, str | None]) -> None:
        self.model = model.get_encoder() if _has_a_decoder_side(model) else model
        self.tokenizer = tokenizer
        self.identity = identity
        self.size = 2 * model.config.hidden_size
        self.max_tokens = min(MOST_TOKENS, position_limit(model.config, "encoder") - 2)  # RoBERTa skips two
        self.cache: dict[str, Tensor] = {}
        self.keeps_everything = False
        self._saved = 0

    @classmethod
    def load(cls, identity: dict[str, Any]) -> "SentenceEncoder":
        """The encoder that `identity` names. A folder's revision is a digest of its files."""
        name, revision = identity["name"], identity["revision"]
        is_folder = os.path.isdir(name)
        loaded = load_pretrained(name, "encoder", "--sentence-encoder", None if is_folder else revision)
        found = folder_revision(name) if is_folder else loaded.revision
        if is_folder and revision not in (None, found):
            raise UserError(
                f"--sentence-encoder {name} has changed since the teacher was trained on it: "
                "put the old encoder back, or train the teacher again"
            )
        try:
            encoder = cls(loaded.model, loaded.tokenizer, {**identity, "revision": found})
            with without_gradients():
                encoder._summed(encoder._tokenise(["It reads.", "It reads a longer one."]))
        except (AttributeError, TypeError, ValueError, IndexError, RuntimeError):
            raise UserError(
                f"--sentence-encoder {name} is a {loaded.model.config.model_type} model, which cannot encode "
                "sentences. Name a text encoder, such as sentence-transformers/all-MiniLM-L6-v2."
            ) from None
        return encoder

    def embed(self, texts: Sequence[str]) -> Tensor:
        """(texts, size), in float32. A sentence that is too long for the model is read in parts."""
        tokens, owners = [], []
        for number, (text, ids) in enumerate(zip(texts, self._tokenise(texts), strict=True)):
            parts = self._parts(text, ids)
            tokens += parts
            owners += [number] * len(parts)
        by_length = sorted(range(len(tokens)), key=lambda row: len(tokens[row]))
        batches = [
            by_length[start : start + SENTENCES_AT_ONCE] for start in range(0, len(tokens), SENTENCES_AT_ONCE)
        ]
        of_parts = torch.cat([self._summed([tokens[row] or [0] for row in rows]) for rows in batches])
        owner_of_part = to_device([owners[row] for row in by_length], of_parts.device)
        sums = of_parts.new_zeros(len(texts), *of_parts.shape[1:]).index_add(0, owner_of_part, of_parts)
        return F.layer_norm(sums, sums.shape[2:]).flatten(1)

    def _tokenise(self, texts: Sequence[str]) -> list[list[int]]:
        return self.tokenizer(list(texts), verbose=False)["input_ids"]

    def _parts(self, text: str, ids: list[int]) -> list[list[int]]:
        """The ids of `text`, which is halved, between words if it can be, until each part fits."""
        if len(ids) <= self.max_tokens or len(text) < 2:
            return [ids]
        middle = text.rfind(" ", len(text) // 4 + 1, len(text) // 2)
        middle = middle if middle > 0 else len(text) // 2
        halves = [text[:middle], text[middle:]]
        return [
            part for half in zip(halves, self._tokenise(halves), strict=True) for part in self._parts(*half)
        ]

    def _summed(self, tokens: list[list[int]]) -> Tensor:
        """(rows, 2, hidden): the sum of each row's states, in the last layer and in the middle one."""
        width = max(map(len, tokens))
        device = self.model.device
        pad = self.tokenizer.pad_token_id or 0
        ids = to_device([row + [pad] * (width - len(row)) for row in tokens], device)
        mask = torch.arange(width, device=device) < to_device(list(map(len, tokens)), device).unsqueeze(1)
        layers = self.model(
            input_ids=ids, attention_mask=mask.long(), output_hidden_states=True
        ).hidden_states
        sums = [
            (layer.float() * mask.unsqueeze(2)).sum(1) for layer in (layers[-1], layers[len(layers) // 2])
        ]
        return torch.stack(sums, 1)

    def cached(self, texts: Sequence[str]) -> Tensor:
        """As `embed`, on the CPU, running the model only on sentences that it has not seen."""
        if len(self.cache) > CACHED_AFTER_TRAINING and not self.keeps_everything:
            self.cache.clear()
        if new := [text for text in dict.fromkeys(texts) if text not in self.cache]:
            with without_gradients():
                self.cache.update(zip(new, self.embed(new).cpu(), strict=True))
        return torch.stack([self.cache[text] for text in texts])

    def load_cache(self, path: Path) -> None:
        try:
            saved = torch.load(path, weights_only=True)
            identity, entries = saved["encoder"], dict(zip(saved["texts"], saved["vectors"], strict=True))
        except Exception:  # torch raises many kinds, depending on where the bytes stop making sense
            raise UserError(
                f"--sentence-cache {path} is no cache of sentence vectors: name a new file"
            ) from None
        if identity != self.identity:
            raise UserError(
                f"--sentence-cache {path} was made with another encoder, {identity}, "
                "or before the encoder changed: name a new file"
            )
        if entries and not saved.get("whole_sentences"):
            lengths = dict(zip(entries, map(len, self._tokenise(list(entries))), strict=True))
            uncut = min(self.max_tokens, _CUT_IN_RELEASE_0_1)
            entries = {text: vector for text, vector in entries.items() if lengths[text] <= uncut}
        self.cache.update(entries)
        self._saved = len(entries)

    def save_cache(self, path: Path) -> None:
        """Does nothing if the file has every vector already."""
        if len(self.cache) > self._saved:
            vectors = torch.stack(list(self.cache.values()))
            saved = {"encoder": self.identity, "texts": list(self.cache), "vectors": vectors}
            with atomic_file(path) as file:
                try:
                    torch.save({**saved, "whole_sentences": True}, file.buffer)
                except RuntimeError as error:  # torch hides a failed write behind an error of its own
                    raise error.__context__ or error from None
            self._saved = len(self.cache)


def _has_a_decoder_side(model: Any) -> bool:
    """Whether the encoder is a part of `model`. A T5EncoderModel is built like T5, without the decoder."""
    return model.config.is_encoder_decoder or type(model).__name__.endswith("EncoderModel")


class PretrainedEmbedding(nn.Module):
    """Gives the network the encoder's sentence vectors, and its word embeddings at the network's size.

    A frozen encoder is no submodule, so it stays out of the optimiser and the checkpoint.
    """

    def __init__(self, encoder: SentenceEncoder, size: int, finetune: bool) -> None:
        super().__init__()
        self.encoder, self.sentence_size = encoder, encoder.size
        self.finetuned = encoder.model if finetune else None
        self.projection = nn.Linear(encoder.model.get_input_embeddings().embedding_dim, size)

    def forward(self, words: Tensor) -> Tensor:
        table = self._model_on_device().get_input_embeddings().weight.detach()
        embedded = F.layer_norm(F.embedding(words, table), table.shape[1:])
        return self.projection(embedded.to(self.projection.weight))

    def sentence_vectors(self, texts: list[str]) -> Tensor:
        device = self._model_on_device().device
        if self.finetuned is not None and self.projection.weight.requires_grad:  # its weights still change
            return self.encoder.embed(texts)
        return to_device(self.encoder.cached(texts), device)

    def _model_on_device(self) -> Any:
        model, device = self.encoder.model, self.projection.weight.device
        if model.device != device:
            with torch.inference_mode(False):
                model.to(device)
        return model
