"""`--arch recipe_checklist`: `recipe_gru` with a checklist of the ingredients."""

from dataclasses import dataclass
from typing import Any

import torch
from fairseq.data import Dictionary
from fairseq.models import FairseqEncoderDecoderModel, register_model
from torch import Tensor
from torch.nn import functional as F

from fairseq_coherence.models import recipe_gru
from fairseq_coherence.models.recipe_gru import EncoderOut, Memory, RecipeGRUConfig, check_recipe_model
from fairseq_coherence.recipes.networks.checklist import (
    Agenda,
    AgendaEncoder,
    Checklist,
    gathered_evidence,
    mix_in_copies,
)
from fairseq_coherence.text.sentences import DELIMITERS


@dataclass
class RecipeChecklistConfig(RecipeGRUConfig):
    pass


class Encoder(recipe_gru.Encoder):
    target_ids: Tensor

    def __init__(
        self, cfg: RecipeGRUConfig, source: Dictionary, target: Dictionary, has_ingredients: bool = True
    ) -> None:
        super().__init__(cfg, source, has_ingredients)
        self.agenda = AgendaEncoder(len(source), cfg.encoder_embed_dim)
        ids = [
            target.indices.get(word, -1) if number >= source.nspecial and word not in DELIMITERS else -1
            for number, word in enumerate(source.symbols)
        ]
        self.register_buffer("target_ids", torch.tensor(ids), persistent=False)

    def forward(self, src_tokens: Tensor, src_lengths: Tensor | None = None, **kwargs: Any) -> EncoderOut:
        agenda = self.agenda(src_tokens, self.phrases(src_tokens), self.target_ids[src_tokens])
        return {**super().forward(src_tokens), **agenda._asdict()}


class Decoder(recipe_gru.Decoder):
    plain_projection = None  # copies are mixed in after it

    def __init__(self, cfg: RecipeGRUConfig, dictionary: Dictionary, context_size: int) -> None:
        super().__init__(cfg, dictionary, context_size)
        self.checklist = Checklist(cfg.encoder_embed_dim, cfg.decoder_embed_dim, cfg.decoder_hidden_size)

    def forward(
        self,
        prev_output_tokens: Tensor,
        encoder_out: EncoderOut,
        incremental_state: Any = None,
        memory: Memory | None = None,
        **kwargs: Any,
    ) -> tuple[Tensor, None]:
        agenda = Agenda(*(encoder_out[name] for name in Agenda._fields))
        tokens = prev_output_tokens if incremental_state is None else prev_output_tokens[:, -1:]
        cache = self.cache(incremental_state)
        evidence = gathered_evidence(agenda, tokens, (memory or cache).get("evidence"))
        cache["evidence"] = evidence[:, -1:]
        embedded = self.network.embedding(tokens)
        inputs = embedded + self.checklist.reminder(agenda, evidence)
        states = self.states(tokens, inputs, encoder_out["context"], incremental_state, memory)
        features, odds = self.checklist.attend(agenda, evidence, states, embedded)
        return mix_in_copies(self.output_layer(features), odds, agenda.words), None

    def memories(self, tokens: Tensor, encoder_out: EncoderOut) -> Memory:
        agenda = Agenda(*(encoder_out[name] for name in Agenda._fields))
        evidence = gathered_evidence(agenda, tokens)
        inputs = self.network.embedding(tokens) + self.checklist.reminder(agenda, evidence)
        return {
            "state": self.states_before(tokens, inputs, encoder_out["context"]),
            "evidence": F.pad(evidence[:, :-1], (0, 0, 1, 0)).unsqueeze(2),
        }


@register_model("recipe_checklist", dataclass=RecipeChecklistConfig)
class RecipeChecklistModel(FairseqEncoderDecoderModel):
    @classmethod
    def build_model(cls, cfg: RecipeChecklistConfig, task: Any) -> "RecipeChecklistModel":
        check_recipe_model(cfg, task, "recipe_checklist")
        encoder = Encoder(cfg, task.source_dictionary, task.target_dictionary, task.has_ingredients)
        return cls(encoder, Decoder(cfg, task.target_dictionary, encoder.network.output_size))
