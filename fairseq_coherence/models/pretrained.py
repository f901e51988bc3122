"""`--arch pretrained`: a Hugging Face encoder-decoder or causal model as a fairseq encoder-decoder."""

import contextlib
import copy
import dataclasses
import logging
from dataclasses import dataclass
from typing import Any, Optional

import torch
from fairseq.data import Dictionary
from fairseq.dataclass import ChoiceEnum, FairseqDataclass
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
from fairseq_coherence.pretrained.adapters import Adapters, is_adapter_weight
from fairseq_coherence.pretrained.blueprint import Blueprint
from fairseq_coherence.pretrained.fitness import check_network, check_vocabulary
from fairseq_coherence.pretrained.layout import TokenLayout
from fairseq_coherence.pretrained.loading import Pretrained, load_pretrained
from fairseq_coherence.pretrained.network import (
    NEVER,
    CausalNetwork,
    Encoded,
    EncoderDecoderNetwork,
    PretrainedNetwork,
)

logger = logging.getLogger(__name__)

ChatTemplateUse: Any = ChoiceEnum(["auto", "off"])


@dataclass
class PretrainedConfig(FairseqDataclass):
    pretrained: Optional[str] = option(
        None, "a Hugging Face encoder-decoder or causal model: its name on the hub, or a folder"
    )
    pretrained_revision: Optional[str] = option(None, "its branch, tag or commit on the hub")
    dropout: Optional[float] = option(None, "replaces each of the model's own dropout probabilities")
    lora_rank: Optional[int] = option(None, "train and store only low-rank adapters of this rank")
    chat_template: ChatTemplateUse = option(
        "auto", "auto applies the tokeniser's template, if it has one, with the source as the user's turn"
    )
    src_lang: Optional[str] = option(None, "a multilingual tokeniser's code for the sources, such as en_XX")
    tgt_lang: Optional[str] = option(None, "its code for the texts")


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
        return self._network[0].source_limit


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

    @property
    def shares_prefixes(self) -> bool:
        return self.network.shares_prefixes

    def branch_logits(
        self, source: list[int], text: list[int], branches: list[tuple[int, list[int]]]
    ) -> Tensor:
        assert isinstance(self.network, CausalNetwork)
        logits = self.network.branch_logits(source[:-1], text, branches)
        return F.pad(logits, (0, len(self.dictionary) - logits.size(1)), value=NEVER)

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
    """With adapters, its state is theirs alone, and the other weights come from --pretrained each time."""

    def __init__(self, model: Any, text: PretrainedText) -> None:
        kind = CausalNetwork if text.is_causal else EncoderDecoderNetwork
        network = kind(model, text.dictionary.pad(), text.layout)
        super().__init__(Encoder(network, text.dictionary), Decoder(network, text.dictionary))
        self._adapted: tuple[Any, ...] = ()  # peft's wrapper. In a tuple, it is no submodule.

    @classmethod
    def build_model(cls, cfg: PretrainedConfig, task: Any) -> "PretrainedModel":
        if getattr(task, "name", None) not in GENERATION_TASKS:
            raise UserError(f"--arch pretrained needs --task {' or '.join(GENERATION_TASKS)}")
        if task.pretrained is None:
            return cls._from_flags(cfg, task).train()
        text = task.pretrained  # the task has read a checkpoint, whose weights come next
        blueprint = text.blueprint
        if not blueprint.adapters:
            return cls(blueprint.untrained_model(copy.deepcopy(text.config)), text).train()
        adapters = Adapters(**blueprint.adapters)
        model = cls(
            adapters.load_base(cfg.pretrained or blueprint.name, blueprint.revision, cfg.dropout), text
        )
        model._adapted = (adapters.add_to(model.hugging_face_model),)
        return model.train()

    @classmethod
    def _from_flags(cls, cfg: PretrainedConfig, task: Any) -> "PretrainedModel":
        """The model that the flags name. The task takes over its tokeniser."""
        _check_flags(cfg)
        name = str(cfg.pretrained)
        earlier = task.earlier_blueprint()
        revision = cfg.pretrained_revision
        if earlier and earlier.name == name:  # the hub may have moved on since
            revision = revision or earlier.revision
        loaded = load_pretrained(name, "generator", "--pretrained", revision, cfg.dropout)
        check_vocabulary(loaded, name)
        blueprint = Blueprint.of(name, loaded)
        blueprint.layout = _layout(cfg, loaded, earlier, task.has_source)
        task.pretrained = PretrainedText(blueprint)
        if task.pretrained.codec.chat:
            logger.info("each source is the user's turn in the chat template: see --chat-template")

        model = cls(loaded.model, task.pretrained)
        check_network(model.decoder.network, task.pretrained.codec, name)
        if cfg.lora_rank:
            adapters = Adapters.for_model(loaded.model, name, cfg.lora_rank)
            blueprint.adapters = dataclasses.asdict(adapters)
            model._adapted = (adapters.add_to(loaded.model),)
        return model

    @classmethod
    def as_published(cls, text: PretrainedText) -> "PretrainedModel":
        """The model from which a run started: frozen, without dropout, on the CPU."""
        blueprint = text.blueprint
        with torch.random.fork_rng(devices=[]):
            loaded = load_pretrained(blueprint.name, "generator", "--pretrained", blueprint.revision)
        return cls(loaded.model, text).eval().requires_grad_(False)

    @property
    def hugging_face_model(self) -> Any:
        return self.decoder.network.model

    @property
    def has_adapters(self) -> bool:
        return bool(self._adapted)

    @property
    def peft_model(self) -> Any:
        return self._adapted[0]

    def without_adapters(self) -> contextlib.AbstractContextManager[None]:
        """Inside this block, the model is the one that --pretrained names."""
        return self.peft_model.disable_adapter()

    def state_dict(self, *args: Any, **kwargs: Any) -> Any:
        state = super().state_dict(*args, **kwargs)
        if self.has_adapters:
            prefix = kwargs.get("prefix", "")
            for name in [name for name in state if name.startswith(prefix) and not is_adapter_weight(name)]:
                del state[name]
        return state

    def load_state_dict(self, state_dict: dict[str, Any], *args: Any, **kwargs: Any) -> Any:
        if self.has_adapters:
            frozen = {
                name: each for name, each in super().state_dict().items() if not is_adapter_weight(name)
            }
            state_dict = {**frozen, **state_dict}
        return super().load_state_dict(state_dict, *args, **kwargs)


def _check_flags(cfg: PretrainedConfig) -> None:
    if not cfg.pretrained:
        raise UserError("--arch pretrained needs --pretrained NAME, such as google-t5/t5-small")
    if cfg.dropout is not None:
        require_range(cfg, "dropout", 0, 1)
    if cfg.lora_rank is not None:
        require_range(cfg, "lora_rank", 1, 1024)


def _layout(
    cfg: PretrainedConfig, loaded: Pretrained, earlier: Blueprint | None, has_source: bool
) -> dict[str, Any] | None:
    """A run that goes on from a checkpoint spells its texts as that checkpoint's run did."""
    if earlier:
        if earlier.layout is None and (cfg.src_lang or cfg.tgt_lang):
            raise UserError("the checkpoint of this run was trained without --src-lang and --tgt-lang")
        return earlier.layout
    wants_chat = has_source and str(cfg.chat_template) == "auto"
    layout = TokenLayout.of(loaded, str(cfg.pretrained), wants_chat, cfg.src_lang, cfg.tgt_lang)
    return dataclasses.asdict(layout)
