"""Load a Hugging Face model and its tokeniser, by name or from a folder. Remote code is never run."""

import contextlib
import hashlib
import importlib
import importlib.util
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
# What `save_pretrained` writes for a model and its tokeniser, but not what a trainer leaves beside them.
_MODEL_FILE = re.compile(
    r"config\.json|(pytorch_)?model.*\.(safetensors|bin)|tokenizer.*|vocab.*|merges\.txt|.*\.(model|spm)"
)


@dataclass
class Pretrained:
    """A model in float32 and evaluation mode, on the CPU.

    Attributes:
        revision: the commit that was loaded, or None for a folder
    """

    model: Any
    tokenizer: Any
    revision: str | None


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
    import transformers

    is_folder = os.path.isdir(name)
    if not is_folder and (os.path.exists(name) or name.startswith((".", "~", os.sep))):
        raise UserError(f"{flag} {name}: no such folder")
    if is_folder and not os.path.isfile(os.path.join(name, "config.json")):
        raise UserError(f"{flag} {name} has no config.json: name a folder that save_pretrained wrote")
    if is_folder and revision:
        raise UserError(f"{flag} {name} is a folder, which has no revision {revision}")
    with _explaining_failures(name, flag, is_folder), without_hub_kernels():
        commit = None if is_folder else _commit_of(name, revision)
        config = load_config(name, revision)
        if dropout is not None:
            _set_dropout(config, dropout)
        model_class = _encoder_class(config) if kind == "encoder" else generator_class(config, name, flag)
        tokenizer = transformers.AutoTokenizer.from_pretrained(
            name, revision=revision, trust_remote_code=False
        )
        model = load_weights(model_class, name, config, revision)
    if len(tokenizer) <= len(tokenizer.all_special_tokens) + 1:  # what transformers builds from no files
        raise UserError(f"{flag} {name} has no tokeniser: save one there with tokenizer.save_pretrained")
    return Pretrained(model, tokenizer, commit)


def load_weights(model_class: Any, name: str, config: Any, revision: str | None = None) -> Any:
    """A whole model of transformers, in float32 and evaluation mode."""
    # By default, a model on a GPU would fetch kernels from the hub and run them.
    safely = {"use_kernels": False, "trust_remote_code": False}
    with _unpartitioned():
        model = model_class.from_pretrained(
            name, config=config, revision=revision, dtype=torch.float32, **safely
        )
    return model.eval()


def load_config(name: str, revision: str | None = None) -> Any:
    """A model's configuration, from the hub or a folder."""
    from transformers import AutoConfig

    config = AutoConfig.from_pretrained(name, revision=revision, trust_remote_code=False)
    config._attn_implementation = None  # it may name a kernel on the hub, which is remote code too
    return config


def folder_revision(folder: str) -> str:
    """A digest of the model and the tokeniser in `folder`, which stands in for a commit on the hub."""
    digest = hashlib.sha256()
    for path in sorted(Path(folder).iterdir()):
        if path.is_file() and _MODEL_FILE.fullmatch(path.name):
            with open(path, "rb") as file:
                while block := file.read(2**20):
                    digest.update(block)
    return f"sha256:{digest.hexdigest()[:16]}"


@contextlib.contextmanager
def without_hub_kernels() -> Iterator[None]:
    """Some models, such as GPT-Neo and Mamba, fetch kernels and run them as they are imported or built."""
    if importlib.util.find_spec("kernels") is None:
        yield
        return

    def refuse(*args: Any, **kwargs: Any) -> None:
        raise FileNotFoundError("kernels from the hub are remote code")

    importlib.import_module("transformers.modeling_utils")  # first, or it would keep `refuse` for good
    kernels: Any = importlib.import_module("kernels")
    get_kernel, switch = kernels.get_kernel, os.environ.get("USE_HUB_KERNELS")
    kernels.get_kernel = refuse  # GPT-Neo's check for flash attention ignores the switch
    os.environ["USE_HUB_KERNELS"] = "NO"
    try:
        yield
    finally:
        kernels.get_kernel = get_kernel
        del os.environ["USE_HUB_KERNELS"]
        if switch is not None:
            os.environ["USE_HUB_KERNELS"] = switch


@contextlib.contextmanager
def _unpartitioned() -> Iterator[None]:
    """Once a trainer has set up ZeRO-3, transformers would load only this worker's share of any model."""
    from transformers.integrations import deepspeed

    setting = getattr(deepspeed, "_hf_deepspeed_config_weak_ref", None)
    deepspeed.unset_hf_deepspeed_config()
    try:
        yield
    finally:
        deepspeed._hf_deepspeed_config_weak_ref = setting


def _set_dropout(config: Any, dropout: float) -> None:
    for setting, value in list(vars(config).items()):
        if isinstance(value, float) and _DROPOUT.search(setting):
            setattr(config, setting, dropout)
        elif setting in config.sub_configs and value is not None:
            _set_dropout(value, dropout)


def _encoder_class(config: Any) -> Any:
    import transformers

    # AutoModel would add a decoder to a T5EncoderModel.
    is_half = any(name.endswith("EncoderModel") for name in config.architectures or ())
    return transformers.AutoModelForTextEncoding if is_half else transformers.AutoModel


def _commit_of(name: str, revision: str | None) -> str:
    from huggingface_hub import hf_hub_download

    return Path(hf_hub_download(name, "config.json", revision=revision)).parent.name  # snapshots/COMMIT/


def generator_class(config: Any, name: str, flag: str) -> Any:
    """The class of transformers that builds a model of `config` for writing text."""
    import transformers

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
