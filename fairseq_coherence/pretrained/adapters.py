"""Low-rank adapters (Hu et al. 2022), through peft."""

import os
import re
from dataclasses import dataclass
from typing import Any

from fairseq_coherence.errors import UserError
from fairseq_coherence.pretrained.loading import folder_revision, load_pretrained

_ATTENTION_LAYERS = ("q_proj", "v_proj", "x_proj", "in_proj")  # for a model that peft does not list


def is_adapter_weight(name: str) -> bool:
    return ".lora_" in name


@dataclass
class Adapters:
    """What a checkpoint must know to put its adapters back on their model.

    Attributes:
        layers: the names of the layers that have one, or "all-linear"
        folder, folder_revision: where the model lay and what it held, if it did not come from the hub
    """

    rank: int
    layers: list[str] | str
    folder: str | None = None
    folder_revision: str | None = None

    @classmethod
    def for_model(cls, model: Any, name: str, rank: int) -> "Adapters":
        """On peft's usual layers for the model, which are mostly attention's queries and values."""
        from peft.utils import TRANSFORMERS_MODELS_TO_LORA_TARGET_MODULES_MAPPING as USUAL_LAYERS

        usual = USUAL_LAYERS.get(model.config.model_type) or _ATTENTION_LAYERS
        modules = [module for module, _ in model.named_modules()]
        layers = []
        if isinstance(usual, str):  # a pattern of whole names, which leaves out a vision tower
            layers = [module for module in modules if re.fullmatch(usual, module)]
            usual = () if layers else _ATTENTION_LAYERS
        layers += sorted({module.rpartition(".")[2] for module in modules}.intersection(usual))
        if not os.path.isdir(name):
            return cls(rank, layers or "all-linear")
        return cls(rank, layers or "all-linear", os.path.abspath(name), folder_revision(name))

    def load_base(self, name: str, revision: str | None, dropout: float | None) -> Any:
        """The model that the adapters were trained on. A folder that has moved is found under `name`."""
        if self.folder is None:
            return load_pretrained(name, "generator", "--pretrained", revision, dropout).model
        folders = [folder for folder in dict.fromkeys([self.folder, name]) if os.path.isdir(folder)]
        found = next((folder for folder in folders if folder_revision(folder) == self.folder_revision), None)
        if found is None:
            fault = "has changed since" if folders else "is gone"
            raise UserError(
                f"the checkpoint holds adapters for --pretrained {self.folder}, which {fault}: put it back"
            )
        return load_pretrained(found, "generator", "--pretrained", dropout=dropout).model

    def add_to(self, model: Any) -> Any:
        """Freeze `model` and give it adapters that change nothing yet, in place. Returns peft's wrapper."""
        from peft import LoraConfig, get_peft_model
        from transformers.pytorch_utils import Conv1D

        config = LoraConfig(
            task_type="SEQ_2_SEQ_LM" if model.config.is_encoder_decoder else "CAUSAL_LM",
            r=self.rank,
            lora_alpha=2 * self.rank,
            target_modules=self.layers,
            fan_in_fan_out=any(isinstance(module, Conv1D) for module in model.modules()),  # GPT-2's layers
        )
        try:
            return get_peft_model(model, config)
        except ValueError as error:
            raise UserError(f"--lora-rank does not fit a {model.config.model_type} model: {error}") from None
