"""Load a Hugging Face model and its tokeniser, by name or from a folder. Remote code is never run."""

import contextlib
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import torch

from fairseq_coherence.errors import UserError

Kind = Literal["encoder", "generator"]

_DROPOUT = re.compile(r"dropout|pdrop")


@dataclass
class Pretrained:
    """A model in float32 and evaluation mode, on the CPU.

    Attributes:
        revision: the commit that was loaded, or None for a folder
    """

    model: Any
    tokenizer: Any
    revision: str | None


def import_transformers(needed_by: str) -> Any:
    try:
        import transformers
    except ImportError:
        raise UserError(
            f"{needed_by} needs the transformers package: pip install 'fairseq-coherence[pretrained]'"
        ) from None
    return transformers


def load_pretrained(
    name: str, kind: Kind, flag: str, revision: str | None = None, dropout: float | None = None
) -> Pretrained:
    """Load a bare encoder, or a generator: an encoder-decoder or a causal model, with its output layer.

    Args:
        name: a name on the Hugging Face hub, or a folder
        flag: the flag that gave the name, for messages
        revision: a branch, tag or commit of the hub's model
        dropout: replaces each of the model's dropout probabilities
    """
    transformers = import_transformers(flag)
    is_folder = os.path.isdir(name)
    if not is_folder and (os.path.exists(name) or name.startswith((".", "~", os.sep))):
        raise UserError(f"{flag} {name}: no such folder")
    if is_folder and not os.path.isfile(os.path.join(name, "config.json")):
        raise UserError(f"{flag} {name} has no config.json: name a folder that save_pretrained wrote")
    if is_folder and revision:
        raise UserError(f"{flag} {name} is a folder, which has no revision {revision}")
    with _explaining_failures(name, flag, is_folder):
        commit = None if is_folder else _commit_of(name, revision)
        config = load_config(name, flag, revision)
        for setting, value in config.to_dict().items():
            if dropout is not None and isinstance(value, float) and _DROPOUT.search(setting):
                setattr(config, setting, dropout)
        options = {"revision": revision, "trust_remote_code": False}
        model_class = transformers.AutoModel if kind == "encoder" else generator_class(config, name, flag)
        tokenizer = transformers.AutoTokenizer.from_pretrained(name, **options)
        # By default, a model on a GPU would fetch kernels from the hub and run them.
        model = model_class.from_pretrained(
            name, config=config, dtype=torch.float32, use_kernels=False, **options
        )
    if len(tokenizer) <= len(tokenizer.all_special_tokens) + 1:  # what transformers builds from no files
        raise UserError(f"{flag} {name} has no tokeniser: save one there with tokenizer.save_pretrained")
    return Pretrained(model.eval(), tokenizer, commit)


def load_config(name: str, flag: str, revision: str | None = None) -> Any:
    config = import_transformers(flag).AutoConfig.from_pretrained(
        name, revision=revision, trust_remote_code=False
    )
    config._attn_implementation = (
        None  # a configuration may name a kernel on the hub, which is remote code too
    )
    return config


def _commit_of(name: str, revision: str | None) -> str:
    from huggingface_hub import hf_hub_download

    return Path(hf_hub_download(name, "config.json", revision=revision)).parent.name  # snapshots/COMMIT/


def generator_class(config: Any, name: str, flag: str) -> Any:
    """The class of transformers that builds a model of `config` for writing text."""
    transformers = import_transformers(flag)
    if config.is_encoder_decoder:
        if type(config) in transformers.MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING:
            return transformers.AutoModelForSeq2SeqLM
    elif type(config) in transformers.MODEL_FOR_CAUSAL_LM_MAPPING:
        # BERT and its kin are listed as causal too, but they read ahead unless trained as decoders.
        is_masked = type(config) in transformers.MODEL_FOR_MASKED_LM_MAPPING
        if not is_masked or getattr(config, "is_decoder", False):
            return transformers.AutoModelForCausalLM
    raise UserError(
        f"{flag} {name} is a {config.model_type} model, which does not write text from text. Name an "
        "encoder-decoder, such as google-t5/t5-small, or a causal model, such as distilbert/distilgpt2."
    )


@contextlib.contextmanager
def _explaining_failures(name: str, flag: str, is_folder: bool) -> Iterator[None]:
    try:
        yield
    except UserError:
        raise
    except Exception as error:  # transformers, the hub's client and safetensors each raise their own kinds
        cause = " ".join(str(error).strip().split("\n")[0].split())
        if "trust_remote_code" in str(error):
            raise UserError(f"{flag} {name} needs code from its own repository, which is never run") from None
        if is_folder or isinstance(error, ImportError):
            raise UserError(f"{flag} {name} cannot be loaded: {cause}") from None
        raise UserError(
            f"{flag} {name} is no folder, and cannot be loaded from the Hugging Face hub. Check the name. "
            f"With no network, run `hf download {name} --local-dir FOLDER` elsewhere and pass that folder. "
            f"({cause})"
        ) from None
