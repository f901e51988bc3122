"""A Hugging Face encoder under the next-step network (`--sentence-encoder`)."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from fairseq_coherence.devices import to_device, without_gradients
from fairseq_coherence.errors import UserError
from fairseq_coherence.files.atomic import atomic_file
from fairseq_coherence.pretrained.loading import load_pretrained
from fairseq_coherence.teachers.next_step.limits import MAX_ENCODER_TOKENS

SENTENCES_AT_ONCE = 64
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
        self.model = model.get_encoder() if model.config.is_encoder_decoder else model
        self.tokenizer, self.identity = tokenizer, identity
        self.size = 2 * model.config.hidden_size
        self.max_tokens = min(
            MAX_ENCODER_TOKENS, getattr(model.config, "max_position_embeddings", MAX_ENCODER_TOKENS + 2) - 2
        )
        self.cache: dict[str, Tensor] = {}
        self.keeps_everything = False
        self._saved = 0

    @classmethod
    def load(cls, identity: dict[str, Any]) -> "SentenceEncoder":
        loaded = load_pretrained(identity["name"], "encoder", "--sentence-encoder", identity["revision"])
        return cls(loaded.model, loaded.tokenizer, {**identity, "revision": loaded.revision})

    def embed(self, texts: Sequence[str]) -> Tensor:
        """(texts, size), in float32."""
        tokens = self.tokenizer(list(texts), truncation=True, max_length=self.max_tokens)["input_ids"]
        by_length = sorted(range(len(tokens)), key=lambda row: len(tokens[row]))
        batches = [
            by_length[start : start + SENTENCES_AT_ONCE] for start in range(0, len(texts), SENTENCES_AT_ONCE)
        ]
        vectors = torch.cat([self._pooled([tokens[row] or [0] for row in rows]) for rows in batches])
        return vectors[to_device(by_length, vectors.device).argsort()]

    def _pooled(self, tokens: list[list[int]]) -> Tensor:
        width, device, pad = max(map(len, tokens)), self.model.device, self.tokenizer.pad_token_id or 0
        ids = to_device([row + [pad] * (width - len(row)) for row in tokens], device)
        mask = torch.arange(width, device=device) < to_device(list(map(len, tokens)), device).unsqueeze(1)
        layers = self.model(
            input_ids=ids, attention_mask=mask.long(), output_hidden_states=True
        ).hidden_states
        sums = [
            (layer.float() * mask.unsqueeze(2)).sum(1) for layer in (layers[-1], layers[len(layers) // 2])
        ]
        return torch.cat([F.layer_norm(each, each.shape[1:]) for each in sums], 1)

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
                f"--sentence-cache {path} was made with another encoder, {identity}: name a new file"
            )
        self.cache.update(entries)
        self._saved = len(entries)

    def save_cache(self, path: Path) -> None:
        """Does nothing if the file has every vector already."""
        if len(self.cache) > self._saved:
            vectors = torch.stack(list(self.cache.values()))
            with atomic_file(path) as file:
                torch.save(
                    {"encoder": self.identity, "texts": list(self.cache), "vectors": vectors}, file.buffer
                )
            self._saved = len(self.cache)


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
