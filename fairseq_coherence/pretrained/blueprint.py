"""All of a generator but its weights, as plain values. A checkpoint that holds them needs no network."""

import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from fairseq_coherence.pretrained.loading import Pretrained, generator_class, load_config, without_hub_kernels

_NEEDED_BY = "a checkpoint of --arch pretrained"


@dataclass
class Blueprint:
    """What `save_pretrained` writes for the configuration and the tokeniser.

    Attributes:
        files: each file's bytes, as Latin-1 text, which safe loading accepts
        tied: whether the output layer is the embedding matrix. Flan-T5's configuration says so, wrongly.
        layout: the fields of a `TokenLayout`. Checkpoints of release 0.1 have none.
        adapters: the fields of an `Adapters`, if only those are trained and stored
    """

    name: str
    revision: str | None
    files: dict[str, str]
    tied: bool
    layout: dict[str, Any] | None = None
    adapters: dict[str, Any] | None = None

    @classmethod
    def of(cls, name: str, loaded: Pretrained) -> "Blueprint":
        model = loaded.model
        with tempfile.TemporaryDirectory() as folder:
            model.config.save_pretrained(folder)
            loaded.tokenizer.save_pretrained(folder)
            paths = sorted(path for path in Path(folder).iterdir() if path.is_file())
            files = {path.name: path.read_bytes().decode("latin-1") for path in paths}
        tied = model.get_output_embeddings().weight is model.get_input_embeddings().weight
        return cls(name, loaded.revision, files, tied)

    @property
    def base_revision(self) -> str | None:
        """Of the model that the adapters stand on: its commit on the hub, or its folder's digest."""
        return self.revision or (self.adapters or {}).get("folder_revision")

    def config_and_tokenizer(self) -> tuple[Any, Any]:
        from transformers import AutoTokenizer

        with tempfile.TemporaryDirectory() as folder:
            for name, content in self.files.items():
                Path(folder, Path(name).name).write_bytes(content.encode("latin-1"))
            tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
            return load_config(folder), tokenizer

    def untrained_model(self, config: Any) -> Any:
        """A model of `config` with random weights, for a checkpoint's to replace."""
        model_class = generator_class(config, self.name, _NEEDED_BY)
        with without_hub_kernels():
            model = model_class.from_config(config, dtype=torch.float32, trust_remote_code=False)
        if not self.tied:
            output = model.get_output_embeddings()
            output.weight = torch.nn.Parameter(output.weight.detach().clone())
        return model
