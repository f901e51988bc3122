"""`--arch recipe_gru`: the paper's generator as a fairseq encoder-decoder."""

from dataclasses import dataclass, field
from typing import Any

import torch
from fairseq.data import Dictionary
from fairseq.dataclass import FairseqDataclass
from fairseq.models import (
    FairseqEncoder,
    FairseqEncoderDecoderModel,
    FairseqIncrementalDecoder,
    register_model,
)
from fairseq.modules import FairseqDropout
from torch import Tensor, nn

from fairseq_coherence.devices import to_device
from fairseq_coherence.errors import UserError, require_range
from fairseq_coherence.recipes.networks.generator import (
    NO_PHRASE,
    RecipeDecoder,
    RecipeEncoder,
    number_phrases,
)
from fairseq_coherence.text.listed_source import INGREDIENT_END, TITLE_END

EncoderOut = dict[str, Tensor]  # every tensor has the batch first
Memory = dict[str, Tensor]  # all that a decoder keeps of the tokens so far, with the batch first

GENERATION_TASKS = ("recipe_generation", "document_generation")


@dataclass
class RecipeGRUConfig(FairseqDataclass):
    encoder_embed_dim: int = field(default=256, metadata={"help": "size of title and ingredient embeddings"})
    encoder_hidden_size: int = field(default=256, metadata={"help": "ingredient GRU size in each direction"})
    decoder_embed_dim: int = field(default=256, metadata={"help": "size of the text's embeddings"})
    decoder_hidden_size: int = field(default=256, metadata={"help": "decoder GRU size"})
    dropout: float = field(default=0.3, metadata={"help": "dropout probability"})


def check_recipe_model(cfg: RecipeGRUConfig, task: Any, arch: str) -> None:
    if getattr(task, "name", None) not in GENERATION_TASKS:
        raise UserError(f"--arch {arch} needs --task {' or '.join(GENERATION_TASKS)}")
    for size in ("encoder_embed_dim", "encoder_hidden_size", "decoder_embed_dim", "decoder_hidden_size"):
        require_range(cfg, size, 1)
    require_range(cfg, "dropout", 0, 1)


def _retainable_dropout(cfg: RecipeGRUConfig, network: nn.Module) -> Any:
    """fairseq's own dropout, which --retain-dropout keeps on in decoding."""
    return FairseqDropout(cfg.dropout, module_name=type(network).__name__)


class Encoder(FairseqEncoder):
    """Without `has_ingredients`, the source is running text, and each word counts as an ingredient."""

    def __init__(self, cfg: RecipeGRUConfig, dictionary: Dictionary, has_ingredients: bool = True) -> None:
        super().__init__(dictionary)
        self.has_ingredients = has_ingredients
        self.network = RecipeEncoder(
            len(dictionary), cfg.encoder_embed_dim, cfg.encoder_hidden_size, cfg.dropout
        )
        self.network.dropout = _retainable_dropout(cfg, self.network)

    def phrases(self, src_tokens: Tensor) -> Tensor:
        """(batch, source): 0 for a title's word, k for a word of the k-th ingredient, and -1 for the rest."""
        pad, end = self.dictionary.pad(), self.dictionary.eos()
        if not self.has_ingredients:
            is_word = (src_tokens != pad) & (src_tokens != end)
            return is_word.cumsum(1).masked_fill(~is_word, NO_PHRASE)
        marks = [self.dictionary.index(mark) for mark in (TITLE_END, INGREDIENT_END)]
        separators, ignored = to_device([marks, [pad, end]], src_tokens.device)
        return number_phrases(src_tokens, separators, ignored)

    def forward(self, src_tokens: Tensor, src_lengths: Tensor | None = None, **kwargs: Any) -> EncoderOut:
        return {"context": self.network(src_tokens, self.phrases(src_tokens))}

    def reorder_encoder_out(self, encoder_out: EncoderOut, new_order: Tensor) -> EncoderOut:
        return {name: tensor.index_select(0, new_order) for name, tensor in encoder_out.items()}

    def max_positions(self) -> int:
        return 10**6


class Decoder(FairseqIncrementalDecoder):
    def __init__(self, cfg: RecipeGRUConfig, dictionary: Dictionary, context_size: int) -> None:
        super().__init__(dictionary)
        self.network = RecipeDecoder(
            len(dictionary), cfg.decoder_embed_dim, context_size, cfg.decoder_hidden_size, cfg.dropout
        )
        self.network.dropout = _retainable_dropout(cfg, self.network)

    def forward(
        self,
        prev_output_tokens: Tensor,
        encoder_out: EncoderOut,
        incremental_state: Any = None,
        **kwargs: Any,
    ) -> tuple[Tensor, None]:
        features, _ = self.extract_features(prev_output_tokens, encoder_out, incremental_state, **kwargs)
        return features if kwargs.get("features_only") else self.output_layer(features), None

    def extract_features(
        self,
        prev_output_tokens: Tensor,
        encoder_out: EncoderOut,
        incremental_state: Any = None,
        memory: Memory | None = None,
        **kwargs: Any,
    ) -> tuple[Tensor, None]:
        """(batch, time, hidden); with an incremental state, the last token's alone.

        With `memory`, one of `memories` for each row, the tokens go on from there.
        """
        tokens = prev_output_tokens if incremental_state is None else prev_output_tokens[:, -1:]
        inputs = self.network.embedding(tokens)
        return self.states(tokens, inputs, encoder_out["context"], incremental_state, memory), None

    def memories(self, tokens: Tensor, encoder_out: EncoderOut) -> Memory:
        """What the decoder knows before each of `tokens` (batch, time), as (batch, time, ...)."""
        return {"state": self.states_before(tokens, self.network.embedding(tokens), encoder_out["context"])}

    def states_before(self, tokens: Tensor, inputs: Tensor, context: Tensor) -> Tensor:
        after = self.states(tokens, inputs, context, None)
        return torch.cat([self.network.first_state(context).unsqueeze(1).to(after), after[:, :-1]], dim=1)

    def states(
        self,
        tokens: Tensor,
        inputs: Tensor,
        context: Tensor,
        incremental_state: Any,
        memory: Memory | None = None,
    ) -> Tensor:
        if incremental_state is None:
            lengths = tokens.ne(self.dictionary.pad()).sum(1)
            return self.network(inputs, lengths, context, memory["state"] if memory else None)
        cache = self.cache(incremental_state)
        state = cache["state"] if "state" in cache else self.network.first_state(context)
        cache["state"] = self.network.step(inputs[:, 0], context, state)
        return self.network.dropout(cache["state"]).unsqueeze(1)

    @property
    def plain_projection(self) -> nn.Linear | None:
        """The layer from features to logits, for criterions that apply it themselves."""
        return self.network.to_words

    def output_layer(self, features: Tensor, **kwargs: Any) -> Tensor:
        return self.network.to_words(features)

    def cache(self, incremental_state: Any) -> dict[str, Tensor]:
        """This decoder's part of the state, to change in place. Every tensor has the batch first."""
        cache = self.get_incremental_state(incremental_state, "cache")
        if cache is None:
            self.set_incremental_state(incremental_state, "cache", cache := {})
        return cache

    def reorder_incremental_state(self, incremental_state: Any, new_order: Tensor) -> None:
        cache = self.cache(incremental_state)
        cache.update({name: tensor.index_select(0, new_order) for name, tensor in cache.items()})

    def max_positions(self) -> int:
        return 10**6


@register_model("recipe_gru", dataclass=RecipeGRUConfig)
class RecipeGRUModel(FairseqEncoderDecoderModel):
    @classmethod
    def build_model(cls, cfg: RecipeGRUConfig, task: Any) -> "RecipeGRUModel":
        check_recipe_model(cfg, task, "recipe_gru")
        encoder = Encoder(cfg, task.source_dictionary, task.has_ingredients)
        return cls(encoder, Decoder(cfg, task.target_dictionary, encoder.network.output_size))
