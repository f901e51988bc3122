"""Run a Hugging Face encoder-decoder or causal model one token at a time, or on whole texts.

Ids are the model's own, but for padding, which lies past its vocabulary. As in fairseq, a source closes with
the end symbol, and a decoder's input opens with it.
"""

import inspect
from typing import Any

import torch
from torch import Tensor, nn

NEVER = -1e4  # a logit of no probability that float16 can hold
RELATIVE_POSITIONS_LIMIT = 2048  # for a model such as T5, which has no limit of its own

Encoded = dict[str, Tensor]  # every tensor has the batch first


def position_limit(config: Any) -> int:
    return getattr(config, "max_position_embeddings", None) or RELATIVE_POSITIONS_LIMIT


def name_of_cache(model: Any) -> str:
    """Of the key-value cache among the model's arguments and outputs. transformers 5 renamed it."""
    return "cache" if "cache" in inspect.signature(model.forward).parameters else "past_key_values"


class PretrainedNetwork(nn.Module):
    def __init__(self, model: Any, pad: int, end: int) -> None:
        super().__init__()
        self.model, self.pad, self.end = model, pad, end
        self.limit = position_limit(model.config)
        self.arguments = set(inspect.signature(model.forward).parameters)
        self.cache_name = name_of_cache(model)

    def encode(self, source: Tensor) -> Encoded:
        """From the padded ids, (batch, source)."""
        raise NotImplementedError

    def forward(self, previous: Tensor, encoded: Encoded, state: dict[str, Any] | None = None) -> Tensor:
        """The logits after each of `previous` (batch, time): (batch, time, vocabulary).

        With `state`, which keeps the key-value cache between calls, only those after the last token.
        """
        raise NotImplementedError

    def reorder(self, state: dict[str, Any], rows: Tensor) -> None:
        """Keep the cache of `rows`, which may repeat or leave out any."""
        if "cache" not in state:
            return
        # Greedy search asks for the same order at most steps, and copying the cache costs more than looking.
        if len(rows) == state["rows"] and torch.equal(rows, torch.arange(len(rows), device=rows.device)):
            return
        state["cache"].reorder_cache(rows)
        state["rows"] = len(rows)

    def _run(self, state: dict[str, Any] | None, **inputs: Any) -> Tensor:
        if state is None:
            return self.model(**inputs, use_cache=False).logits
        output = self.model(**inputs, **{self.cache_name: state.get("cache")}, use_cache=True)
        state.update(cache=getattr(output, self.cache_name), rows=len(output.logits))
        return output.logits[:, -1:]

    def _without_padding(self, ids: Tensor) -> Tensor:
        """Any real id will do: padding is masked, or comes after all that is scored."""
        return ids.masked_fill(ids >= self.pad, self.end)


class EncoderDecoderNetwork(PretrainedNetwork):
    """Sources are padded on the right, since BART counts positions from the first column."""

    def encode(self, source: Tensor) -> Encoded:
        mask = (source != self.pad).long()
        output = self.model.get_encoder()(input_ids=self._without_padding(source), attention_mask=mask)
        return {"states": output.last_hidden_state, "mask": mask}

    def forward(self, previous: Tensor, encoded: Encoded, state: dict[str, Any] | None = None) -> Tensor:
        if state and "cache" in state:
            ids = self._without_padding(previous[:, -1:])
        else:
            ids = self._without_padding(previous)
            ids[:, 0] = self.model.config.decoder_start_token_id
        return self._run(
            state, encoder_outputs=(encoded["states"],), attention_mask=encoded["mask"], decoder_input_ids=ids
        )


class CausalNetwork(PretrainedNetwork):
    """The source is the prompt. It is padded on the left, so that every text starts in the same column."""

    def encode(self, source: Tensor) -> Encoded:
        return {"prompt": source[:, :-1]}

    def forward(self, previous: Tensor, encoded: Encoded, state: dict[str, Any] | None = None) -> Tensor:
        # The prompt's last token takes the place of the end symbol that opens `previous`.
        ids = torch.cat([encoded["prompt"], previous[:, 1:]], dim=1)  # (batch, prompt + time - 1)
        mask = (ids != self.pad).long()
        positions = mask.cumsum(1) - 1
        new = slice(-1 if state and "cache" in state else 0, None)
        wanted = previous.size(1) if state is None else 1
        optional = {"position_ids": positions[:, new].clamp(0, self.limit - 1), "logits_to_keep": wanted}
        logits = self._run(
            state,
            input_ids=self._without_padding(ids[:, new]),
            attention_mask=mask,
            **{name: value for name, value in optional.items() if name in self.arguments},
        )[:, -wanted:]
        if ids.size(1) < self.limit:
            return logits
        # A text ends where the model runs out of positions.
        is_full = (positions[:, -wanted:] >= self.limit - 1).unsqueeze(2)
        is_word = torch.arange(logits.size(2), device=ids.device) != self.end
        return logits.masked_fill(is_full & is_word, NEVER)
