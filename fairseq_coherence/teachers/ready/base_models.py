"""The pretrained models under the ready teacher. They are downloaded at first use, and never stored."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import nn

from fairseq_coherence.errors import UserError

FILES = ("config.json", "tokenizer.json", "model.safetensors")


class BaseModel(NamedTuple):
    """A name on the Hugging Face hub with its commit, or a folder."""

    name: str
    revision: str | None = None


ALBERT = BaseModel("albert/albert-base-v2", "8e2f239c5f8a2c0f253781ca60135db913e5c80c")
LANGUAGE_MODEL = BaseModel("HuggingFaceTB/SmolLM2-135M", "93efa2f097d58c2a74874c7e644dbc9b0cee75a2")


class MissingBaseModel(UserError):
    """It is not in the cache, and cannot be downloaded."""


def fetch(*models: BaseModel) -> list[Path]:
    """Each model's folder. A commit that is in the cache needs no network."""
    from huggingface_hub import hf_hub_download

    folders = []
    for name, revision in models:
        if os.path.isdir(name):
            folders.append(Path(name))
            continue
        try:
            paths = [hf_hub_download(name, file, revision=revision) for file in FILES]
        except Exception as error:  # the hub's client and its HTTP library each raise their own kinds
            raise MissingBaseModel(_how_to_fetch(models, error)) from None
        folders.append(Path(paths[0]).parent)
    return folders


def _how_to_fetch(models: tuple[BaseModel, ...], error: Exception) -> str:
    commands = [
        f"    hf download {name} {' '.join(FILES)}" + (f" --revision {revision}" if revision else "")
        for name, revision in models
    ]
    cause = str(error).strip().partition("\n")[0]
    advice = (
        f"this teacher needs {' and '.join(model.name for model in models)}, and the download failed. "
        "On a machine with a network, run this, and copy its ~/.cache/huggingface to this one:"
    )
    return "\n".join([advice, *commands, f"({cause})"])


def open_model(folder: Path, class_name: str) -> Any:
    """A frozen model whose weights move with its owner, but stay out of optimisers and checkpoints."""
    import transformers

    with _quietly(transformers.logging):
        model_class = getattr(transformers, class_name)
        model = model_class.from_pretrained(
            folder, dtype=torch.float32, attn_implementation="sdpa", use_kernels=False
        )
    model.eval()
    for module in model.modules():
        _turn_weights_into_buffers(module)
    return model


def open_tokenizer(folder: Path) -> Any:
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.no_truncation()
    tokenizer.no_padding()
    return tokenizer


def _turn_weights_into_buffers(module: nn.Module) -> None:
    for name, weight in list(module.named_parameters(recurse=False)):
        delattr(module, name)
        module.register_buffer(name, weight.detach(), persistent=False)


@contextlib.contextmanager
def _quietly(logging: Any) -> Iterator[None]:
    """transformers would list the pretraining heads that are left out, and draw a bar for a split second."""
    verbosity = logging.get_verbosity()
    had_bars = logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if had_bars:
            logging.enable_progress_bar()
