"""YiSi-1 (Lo 2019) over a Hugging Face encoder, on single subwords and without semantic roles."""

import math
import os
from collections import Counter
from collections.abc import Sequence

import numpy as np

from fairseq_coherence.errors import UserError
from fairseq_coherence.metrics.missing import MissingMetric
from fairseq_coherence.metrics.unknown_words import IN_HYPOTHESIS, IN_REFERENCE

DEFAULT_ENCODER = "google-bert/bert-base-multilingual-cased"
RECALL_WEIGHT = 0.7
_PAIRS_AT_ONCE = 16
_MAX_WINDOW = 512


def yisi_score(
    similarity: np.ndarray, hypothesis_weights: np.ndarray, reference_weights: np.ndarray
) -> float:
    """The F-measure of one pair, in which each unit is matched with the most similar on the other side.

    Args:
        similarity: (hypothesis units, reference units), from 0 to 1
    """
    if similarity.size == 0:
        return 0.0
    precision = np.average(similarity.max(axis=1), weights=hypothesis_weights)
    recall = np.average(similarity.max(axis=0), weights=reference_weights)
    denominator = RECALL_WEIGHT * precision + (1 - RECALL_WEIGHT) * recall
    return float(precision * recall / denominator) if denominator else 0.0


class YiSi:
    """A scorer. `encoder` is a Hugging Face name or a folder, and `layer` three quarters up by default."""

    def __init__(self, encoder: str | None = None, layer: int | None = None) -> None:
        try:
            import transformers
        except ImportError:
            raise MissingMetric("install transformers with: pip install transformers") from None
        from fairseq_coherence.pretrained.loading import load_pretrained

        name = encoder or DEFAULT_ENCODER
        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        try:
            loaded = load_pretrained(name, "encoder", "--yisi-encoder")
        except UserError as error:
            raise error if encoder else MissingMetric(str(error)) from None
        self._tokenizer, self._model = loaded.tokenizer, loaded.model
        if (
            self._model.config.is_encoder_decoder
            or not self._tokenizer.is_fast
            or not self._tokenizer.pad_token
        ):
            raise UserError(f"--yisi-encoder {name} is not an encoder such as BERT")
        depth = self._model.config.num_hidden_layers
        self._layer = math.ceil(0.75 * depth) if layer is None else layer
        if self._layer > depth:
            raise UserError(f"--yisi-layer {layer}: {name} has {depth} layers")
        shown = os.path.basename(os.path.abspath(name)) if os.path.isdir(name) else name
        self.signature = f"{shown},layer-{self._layer},alpha-{RECALL_WEIGHT}"

    def scores(self, hypotheses: Sequence[str], references: Sequence[str]) -> np.ndarray:
        """From 0 to 1 for each pair. A subword's weight is its inverse frequency among the references."""
        units = self._tokenizer(self._with_unknowns(references), add_special_tokens=False)["input_ids"]
        frequency = Counter(unit for text in units for unit in set(text))

        def weights(ids: list[int]) -> np.ndarray:
            return np.log(1 + (len(references) + 1) / (np.array([frequency[unit] for unit in ids]) + 1))

        scores = np.zeros(len(references))
        by_length = sorted(range(len(units)), key=lambda row: len(units[row]))
        for start in range(0, len(by_length), _PAIRS_AT_ONCE):
            rows = by_length[start : start + _PAIRS_AT_ONCE]
            ours, gold = (self._embed([texts[row] for row in rows]) for texts in (hypotheses, references))
            for row, (our_ids, our_vectors), (gold_ids, gold_vectors) in zip(rows, ours, gold, strict=True):
                similarity = np.clip(our_vectors @ gold_vectors.T, 0, 1)
                scores[row] = yisi_score(similarity, weights(our_ids), weights(gold_ids))
        return scores

    def _with_unknowns(self, texts: Sequence[str]) -> list[str]:
        unknown = self._tokenizer.unk_token or ""
        return [text.replace(IN_HYPOTHESIS, unknown).replace(IN_REFERENCE, unknown) for text in texts]

    def _embed(self, texts: Sequence[str]) -> list[tuple[list[int], np.ndarray]]:
        """Each text's subword ids and unit vectors. A text too long for the encoder goes in windows."""
        import torch

        positions = getattr(self._model.config, "max_position_embeddings", _MAX_WINDOW)
        batch = self._tokenizer(
            self._with_unknowns(texts),
            max_length=min(self._tokenizer.model_max_length, positions, _MAX_WINDOW),
            truncation=True,
            padding=True,
            return_overflowing_tokens=True,
            return_special_tokens_mask=True,
            return_tensors="pt",
        )
        ids, attended = batch["input_ids"], batch["attention_mask"]
        with torch.inference_mode():
            states = self._model(ids, attention_mask=attended, output_hidden_states=True).hidden_states
        vectors = torch.nn.functional.normalize(states[self._layer].float(), dim=-1)
        if self._tokenizer.unk_token_id is not None:  # an unknown word is similar to nothing
            vectors = vectors * (ids != self._tokenizer.unk_token_id).unsqueeze(-1)
        real = attended.bool() & ~batch["special_tokens_mask"].bool()
        text_of_window = batch["overflow_to_sample_mapping"].unsqueeze(1)
        masks = (real & (text_of_window == text) for text in range(len(texts)))
        return [(ids[mask].tolist(), vectors[mask].numpy()) for mask in masks]
