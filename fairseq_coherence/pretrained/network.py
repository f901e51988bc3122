"""Run a Hugging Face encoder-decoder or causal model one token at a time, or on whole texts.

Ids are the model's own, but for padding, which lies past its vocabulary. As in fairseq, a decoder's input
opens with the end symbol, and a causal model's source closes with it.
"""

import inspect
from typing import Any, Literal

import torch
from torch import Tensor, nn

from fairseq_coherence.devices import to_device
from fairseq_coherence.pretrained.layout import TokenLayout

NEVER = -1e4  # a logit of no probability that float16 can hold
RELATIVE_POSITIONS_LIMIT = 2048  # for a model such as T5, which has no limit of its own

Encoded = dict[str, Tensor]  # every tensor has the batch first


_LIMIT_NAMES = ("max_position_embeddings", "max_seq_len")


def position_limit(config: Any, side: Literal["encoder", "decoder"] = "decoder") -> int:
    """The most tokens that one side of the model reads. A causal model is a decoder."""
    part = getattr(config, side, None) if side in config.sub_configs else None
    part = (part or config).get_text_config()
    limits = (getattr(part, name, None) for name in (f"max_{side}_position_embeddings", *_LIMIT_NAMES))
    return next((limit for limit in limits if limit and limit > 0), RELATIVE_POSITIONS_LIMIT)


def forward_arguments(model: Any) -> set[str]:
    return set(inspect.signature(model.forward).parameters)


def name_of_cache(model: Any) -> str:
    """Of the cache among the model's arguments and outputs, which transformers has renamed."""
    arguments = forward_arguments(model)
    return next((name for name in ("cache", "cache_params") if name in arguments), "past_key_values")


def with_dense_states(model: Any) -> Any:
    """The model, with its last states copied before the output layer.

    `logits_to_keep` hands that layer a slice, for which torch takes a path that is 5 to 200 times slower.
    """
    model.get_output_embeddings().register_forward_pre_hook(_dense)
    return model


def _dense(layer: nn.Module, inputs: tuple[Tensor]) -> Tensor:
    return inputs[0].clone(memory_format=torch.contiguous_format)


def _attends_to_all(model: Any) -> bool:
    """Whether no layer has a window or a recurrent state, as the kinds of its cache's layers show."""
    from transformers import DynamicCache, DynamicLayer

    return {type(layer) for layer in DynamicCache(config=model.config).layers} == {DynamicLayer}


class PretrainedNetwork(nn.Module):
    """Of the model's several end tokens, the likeliest counts as `end`, and the others are never written.

    Attributes:
        shares_prefixes: whether `branch_logits` can be called
    """

    shares_prefixes = False

    def __init__(self, model: Any, pad: int, layout: TokenLayout) -> None:
        super().__init__()
        self.model = model
        self.pad = pad
        self.layout = layout
        self.end = layout.ends[0]
        self.limit = position_limit(model.config)
        self.source_limit = position_limit(model.config, "encoder")
        self.arguments = forward_arguments(model)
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

    def _run(self, state: dict[str, Any] | None, inputs: dict[str, Any]) -> Tensor:
        output = self.model(**inputs)
        logits = output.logits
        if state is not None:
            state.update(cache=getattr(output, self.cache_name), rows=len(logits))
            logits = logits[:, -1:]
        if len(self.layout.ends) > 1:
            ends = to_device(self.layout.ends, logits.device)
            likeliest = logits[:, :, ends].amax(2)
            logits = logits.index_fill(2, ends, NEVER)
            logits[:, :, self.end] = likeliest
        return logits

    def _cache_arguments(self, state: dict[str, Any] | None) -> dict[str, Any]:
        if state is None:
            return {"use_cache": False}
        return {"use_cache": True, self.cache_name: state.get("cache")}

    def _without_padding(self, ids: Tensor) -> Tensor:
        """Any real id will do: padding is masked, or comes after all that is scored."""
        return ids.masked_fill(ids >= self.pad, self.end)


class EncoderDecoderNetwork(PretrainedNetwork):
    """Sources are padded on the right, since BART counts positions from the first column."""

    def encode(self, source: Tensor) -> Encoded:
        mask = (source != self.pad).long()
        output = self.model.get_encoder()(input_ids=self._without_padding(source), attention_mask=mask)
        self._output_class = type(output)  # a model reads only its own encoder's kind
        return {"states": output.last_hidden_state, "mask": mask}

    def forward(self, previous: Tensor, encoded: Encoded, state: dict[str, Any] | None = None) -> Tensor:
        is_first_step = not (state and "cache" in state)
        ids = self._without_padding(previous if is_first_step else previous[:, -1:])
        if is_first_step:
            assert self.layout.decoder_start is not None
            ids[:, 0] = self.layout.decoder_start
        inputs = {
            "encoder_outputs": self._output_class(last_hidden_state=encoded["states"]),
            "attention_mask": encoded["mask"],
            "decoder_input_ids": ids,
        }
        logits = self._run(state, inputs | self._cache_arguments(state))
        if self.layout.first_token is not None and logits.size(1) == previous.size(1):
            logits[:, 0] = NEVER
            logits[:, 0, self.layout.first_token] = 0
        return logits


class CausalNetwork(PretrainedNetwork):
    """The source is the prompt. It is padded on the left, so that every text starts in the same column."""

    def __init__(self, model: Any, pad: int, layout: TokenLayout) -> None:
        super().__init__(with_dense_states(model), pad, layout)
        self.source_limit = self.limit
        # Branches stand side by side under one mask, so each layer must see positions by their ids alone.
        self.shares_prefixes = (
            model.is_backend_compatible() and "position_ids" in self.arguments and _attends_to_all(model)
        )

    def encode(self, source: Tensor) -> Encoded:
        return {"prompt": source[:, :-1]}

    def forward(self, previous: Tensor, encoded: Encoded, state: dict[str, Any] | None = None) -> Tensor:
        # The prompt's last token takes the place of the end symbol that opens `previous`.
        ids = torch.cat([encoded["prompt"], previous[:, 1:]], dim=1)  # (batch, prompt + time - 1)
        mask = (ids != self.pad).long()
        positions = mask.cumsum(1) - 1
        wanted = previous.size(1) if state is None else 1
        optional = {"position_ids": positions.clamp(0, self.limit - 1), "logits_to_keep": wanted}
        is_first_step = not (state and "cache" in state)
        # The model knows what it needs once it has a cache. Mamba, for one, then takes no mask.
        inputs = self.model.prepare_inputs_for_generation(
            self._without_padding(ids),
            next_sequence_length=None if is_first_step else 1,
            is_first_iteration=is_first_step,
            attention_mask=mask,
            **self._cache_arguments(state),
            **{name: value for name, value in optional.items() if name in self.arguments},
        )
        logits = self._run(state, inputs)[:, -wanted:]
        return logits if ids.size(1) < self.limit else self._ending_when_full(logits, positions[:, -wanted:])

    def branch_logits(
        self, prompt: list[int], text: list[int], branches: list[tuple[int, list[int]]]
    ) -> Tensor:
        """(tokens, vocabulary): for the branches' tokens, end to end, in one pass that reads the text once.

        Args:
            branches: each has the number of the text's tokens that it follows, and then its own tokens
        """
        shared = [token for token in prompt if token != self.pad]
        branches = [(len(shared) + start - 1, tokens) for start, tokens in branches]
        shared += text
        # Each column's token, its position, how many shared columns it sees, and where its own branch starts.
        width = max(position for position, _ in branches)
        columns = [(token, position, position, position) for position, token in enumerate(shared[:width])]
        for position, tokens in branches:
            read, first = [shared[position], *tokens[:-1]], len(columns)
            columns += [(token, position + step, position, first) for step, token in enumerate(read)]
        ids, positions, seen, firsts = to_device(columns, self.model.device).unbind(1)
        places = torch.arange(len(columns), device=ids.device)
        is_seen = (places < seen[:, None]) | ((places >= firsts[:, None]) & (places <= places[:, None]))
        mask = torch.zeros_like(is_seen, dtype=self.model.dtype)
        mask.masked_fill_(~is_seen, torch.finfo(mask.dtype).min)
        wanted = len(columns) - width
        inputs = {
            "input_ids": self._without_padding(ids)[None],
            "position_ids": positions.clamp(max=self.limit - 1)[None],
            "attention_mask": mask[None, None],
            "use_cache": False,
        }
        inputs |= {"logits_to_keep": wanted} if "logits_to_keep" in self.arguments else {}
        logits = self._run(None, inputs)[:, -wanted:]
        if max(position for _, position, _, _ in columns) >= self.limit - 1:
            logits = self._ending_when_full(logits, positions[None, -wanted:])
        return logits[0]

    def _ending_when_full(self, logits: Tensor, positions: Tensor) -> Tensor:
        """A text ends where the model runs out of positions."""
        is_full = (positions >= self.limit - 1).unsqueeze(2)
        is_word = torch.arange(logits.size(2), device=logits.device) != self.end
        return logits.masked_fill(is_full & is_word, NEVER)
