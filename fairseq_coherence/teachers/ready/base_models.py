"""The pretrained models under the ready teacher. They are downloaded at first use, and never stored."""

import errno
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from tokenizers import Tokenizer

from fairseq_coherence.errors import UserError, raising_os_errors
from fairseq_coherence.pretrained.loading import load_config, load_weights
from fairseq_coherence.teachers.ready.layers import freeze

FILES = ("config.json", "tokenizer.json", "model.safetensors")


class BaseModel(NamedTuple):
    """A name on the Hugging Face hub with its commit, or a folder."""

    name: str
    revision: str | None = None


ALBERT = BaseModel("albert/albert-base-v2", "8e2f239c5f8a2c0f253781ca60135db913e5c80c")
LANGUAGE_MODEL = BaseModel("HuggingFaceTB/SmolLM2-135M", "93efa2f097d58c2a74874c7e644dbc9b0cee75a2")
ENCODER = BaseModel("sentence-transformers/all-MiniLM-L6-v2", "1110a243fdf4706b3f48f1d95db1a4f5529b4d41")
ENTAILMENT = BaseModel("cross-encoder/nli-deberta-v3-xsmall", "a150876415327c80daeff35ca6f68f5ed8cf5c24")
BASE_MODELS = (ALBERT, LANGUAGE_MODEL, ENCODER, ENTAILMENT)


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
            with raising_os_errors():
                paths = [hf_hub_download(name, file, revision=revision) for file in FILES]
        except Exception as error:  # the hub's client and its HTTP library each raise their own kinds
            raise MissingBaseModel(_how_to_fetch(models, error)) from None
        folders.append(Path(paths[0]).parent)
    return folders


def _how_to_fetch(models: Sequence[BaseModel], error: Exception) -> str:
    from huggingface_hub.constants import HF_HUB_CACHE

    names = ", ".join(model.name for model in models)
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EACCES, errno.EROFS):
        return (
            f"this teacher needs {names}, which cannot be saved in {HF_HUB_CACHE}: {error.strerror}. "
            "Make room there, or set HF_HOME to another folder."
        )
    advice = (
        f"this teacher needs {names}, and the download failed. On a machine with a network, run this, "
        f"and copy what it puts in the folder `hub` to {HF_HUB_CACHE}:"
    )
    commands = [
        f"    hf download {name} {' '.join(FILES)} --cache-dir hub"
        + f" --revision {revision}" * bool(revision)
        for name, revision in models
    ]
    cause = str(error).strip().partition("\n")[0]
    return "\n".join([advice, *commands, f"({cause})"])


def open_config(folder: Path, **changes: Any) -> Any:
    with _naming_damage(folder / "config.json"):
        config = load_config(str(folder))
    config.update(changes)
    return config


def open_model(folder: Path, class_name: str, **config: Any) -> Any:
    """A frozen model of transformers, in float32."""
    import transformers

    model_class = getattr(transformers, class_name)
    settings = open_config(folder, **config)
    with _naming_damage(folder / "model.safetensors"), _quietly(transformers.logging):
        model = load_weights(model_class, str(folder), settings)
    freeze(model)
    return model


def open_tokenizer(folder: Path) -> Tokenizer:
    with _naming_damage(folder / "tokenizer.json"):
        tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.no_truncation()
    tokenizer.no_padding()
    return tokenizer


@contextmanager
def _naming_damage(path: Path) -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:  # tokenizers raises no narrower kind
        cause = str(error).strip().partition("\n")[0]
        raise UserError(
            f"{path} cannot be read ({cause}). If it was copied or downloaded only in part, "
            f"delete {path.resolve()}, and the next run downloads it again."
        ) from error


@contextmanager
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
