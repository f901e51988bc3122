"""`--arch pretrained`: a Hugging Face encoder-decoder or causal model as a fairseq encoder-decoder."""

import copy
from dataclasses import dataclass
from typing import Any, Optional

from fairseq.data import Dictionary
from fairseq.dataclass import FairseqDataclass
from fairseq.models import (
    FairseqEncoder,
    FairseqEncoderDecoderModel,
    FairseqIncrementalDecoder,
    register_model,
)
from fairseq.modules import FairseqDropout
from torch import Tensor
from torch.nn import functional as F

from fairseq_coherence.data.pretrained_text import PretrainedText
from fairseq_coherence.errors import UserError, require_range
from fairseq_coherence.flags import option
from fairseq_coherence.models.recipe_gru import GENERATION_TASKS
from fairseq_coherence.pretrained.blueprint import Blueprint
from fairseq_coherence.pretrained.loading import load_pretrained
from fairseq_coherence.pretrained.network import (
    NEVER,
    CausalNetwork,
    Encoded,
    EncoderDecoderNetwork,
    PretrainedNetwork,
)


@dataclass
class PretrainedConfig(FairseqDataclass):
    pretrained: Optional[str] = option(
        None, "a Hugging Face encoder-decoder or causal model: its name on the hub, or a folder"
    )
    pretrained_revision: Optional[str] = option(None, "its branch, tag or commit on the hub")
    dropout: Optional[float] = option(None, "replaces each of the model's own dropout probabilities")


class Encoder(FairseqEncoder):
    def __init__(self, network: PretrainedNetwork, dictionary: Dictionary) -> None:
        super().__init__(dictionary)
        # The decoder owns the network. In a tuple, it is not a submodule here too, and is saved only once.
        self._network = (network,)

    def forward(self, src_tokens: Tensor, src_lengths: Tensor | None = None, **kwargs: Any) -> Encoded:
        return self._network[0].encode(src_tokens)

    def reorder_encoder_out(self, encoder_out: Encoded, new_order: Tensor) -> Encoded:
        return {name: tensor.index_select(0, new_order) for name, tensor in encoder_out.items()}

    def max_positions(self) -> int:
        return self._network[0].limit


class _DropoutSwitch(FairseqDropout):
    """Drops nothing. It carries --retain-dropout to a network whose dropout follows its training mode."""

    def __init__(self, network: PretrainedNetwork) -> None:
        self.__dict__["_network"] = network  # not a submodule
        super().__init__(0.0, module_name="PretrainedModel")

    @property
    def apply_during_inference(self) -> bool:
        return self._retained

    @apply_during_inference.setter
    def apply_during_inference(self, retained: bool) -> None:
        self._retained = retained
        self.train(self.training)

    def train(self, mode: bool = True) -> "_DropoutSwitch":
        if self._network.training != (mode or self._retained):
            self._network.train(mode or self._retained)
        return super().train(mode)


class Decoder(FairseqIncrementalDecoder):
    def __init__(self, network: PretrainedNetwork, dictionary: Dictionary) -> None:
        super().__init__(dictionary)
        self.network = network
        self.dropout_switch = _DropoutSwitch(network)  # after the network, so that it has the last word

    def forward(
        self, prev_output_tokens: Tensor, encoder_out: Encoded, incremental_state: Any = None, **kwargs: Any
    ) -> tuple[Tensor, None]:
        state = None if incremental_state is None else self._state(incremental_state)
        logits = self.network(prev_output_tokens, encoder_out, state)
        return F.pad(logits, (0, len(self.dictionary) - logits.size(2)), value=NEVER), None

    def reorder_incremental_state(self, incremental_state: Any, new_order: Tensor) -> None:
        self.network.reorder(self._state(incremental_state), new_order)

    # fairseq's version searches every submodule, at every step, for a state that none of them has.
    reorder_incremental_state_scripting = reorder_incremental_state

    def max_positions(self) -> int:
        return self.network.limit

    def _state(self, incremental_state: Any) -> dict[str, Any]:
        return incremental_state.setdefault(self._get_full_incremental_state_key("network"), {})


@register_model("pretrained", dataclass=PretrainedConfig)
class PretrainedModel(FairseqEncoderDecoderModel):
    @classmethod
    def build_model(cls, cfg: PretrainedConfig, task: Any) -> "PretrainedModel":
        if getattr(task, "name", None) not in GENERATION_TASKS:
            raise UserError(f"--arch pretrained needs --task {' or '.join(GENERATION_TASKS)}")
        if task.pretrained is None:
            model = _download(cfg, task)
        else:  # the task has read a checkpoint, whose weights come next
            model = task.pretrained.blueprint.untrained_model(copy.deepcopy(task.pretrained.config))
        dictionary = task.target_dictionary
        kind = CausalNetwork if task.pretrained.is_causal else EncoderDecoderNetwork
        network = kind(model, dictionary.pad(), dictionary.eos())
        return cls(Encoder(network, dictionary), Decoder(network, dictionary)).train()

    @property
    def hugging_face_model(self) -> Any:
        return self.decoder.network.model


def _download(cfg: PretrainedConfig, task: Any) -> Any:
    """The model that the flags name. The task takes over its tokeniser."""
    if not cfg.pretrained:
        raise UserError("--arch pretrained needs --pretrained NAME, such as google-t5/t5-small")
    if cfg.dropout is not None:
        require_range(cfg, "dropout", 0, 1)
    loaded = load_pretrained(
        cfg.pretrained, "generator", "--pretrained", cfg.pretrained_revision, cfg.dropout
    )
    config = loaded.model.config
    if config.is_encoder_decoder and getattr(config, "decoder_start_token_id", None) is None:
        config.decoder_start_token_id = loaded.model.generation_config.decoder_start_token_id
        if config.decoder_start_token_id is None:
            raise UserError(f"--pretrained {cfg.pretrained}: its config.json has no decoder_start_token_id")
    task.pretrained = PretrainedText(Blueprint.of(cfg.pretrained, loaded))
    return loaded.model
