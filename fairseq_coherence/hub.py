"""`load()`: a checkpoint becomes a writer or a teacher."""

import copy
from collections.abc import Sequence
from typing import Any, overload

import torch
from fairseq import utils
from fairseq.dataclass.configs import GenerationConfig
from omegaconf import OmegaConf

from fairseq_coherence.errors import UserError
from fairseq_coherence.restoring import PathLike, restore
from fairseq_coherence.subwords import Vocabulary


class Writer:
    """Takes the lines that `fairseq-interactive` takes."""

    def __init__(self, model: Any, task: Any, cfg: Any) -> None:
        self.model = model
        self.task = task
        self.tokenizer = task.build_tokenizer(cfg.get("tokenizer"))
        self.bpe = task.build_bpe(cfg.get("bpe"))

    def to(self, device: torch.device | str) -> "Writer":
        self.model.to(device)
        return self

    @overload
    def generate(self, lines: str, batch_size: int = 32, **options: Any) -> str: ...  # type: ignore[overload-overlap]

    @overload
    def generate(self, lines: Sequence[str], batch_size: int = 32, **options: Any) -> list[str]: ...

    def generate(self, lines: str | Sequence[str], batch_size: int = 32, **options: Any) -> str | list[str]:
        """The best text for each line. Decoding is greedy unless `options` say otherwise.

        Options are decoding flags with underscores: `beam=5`, `sampling=True`, `use_all_words=True`.
        """
        if isinstance(lines, str):
            return self.generate([lines], batch_size, **options)[0]
        seed = options.pop("seed", None)
        task, generation = self._configure(options)
        generator = task.build_generator([self.model], generation)
        texts = []
        with torch.random.fork_rng(enabled=seed is not None):
            if seed is not None:
                torch.manual_seed(seed)
            for start in range(0, len(lines), batch_size):
                texts += self._decode(
                    task, generator, [line.strip() for line in lines[start : start + batch_size]]
                )
        return texts

    def _configure(self, options: dict[str, Any]) -> tuple[Any, Any]:
        task = copy.copy(self.task)
        task.cfg = copy.deepcopy(task.cfg)
        generation = OmegaConf.structured(GenerationConfig(beam=1))
        for name, value in options.items():
            owner = generation if name in generation.keys() else task.cfg  # noqa: SIM118  (`in` skips missing values)
            if not hasattr(owner, name):
                raise UserError(f"generate() has no option {name!r}")
            setattr(owner, name, value)
        return task, generation

    def _decode(self, task: Any, generator: Any, lines: list[str]) -> list[str]:
        tokens, lengths = task.get_interactive_tokens_and_lengths(lines, self._encode)
        dataset = task.build_dataset_for_inference(tokens, lengths)
        batch = dataset.collater([dataset[index] for index in range(len(dataset))])
        device = next(self.model.parameters()).device
        inputs = {name: batch["net_input"][name].to(device) for name in ("src_tokens", "src_lengths")}
        found = task.inference_step(generator, [self.model], {"net_input": inputs})
        dictionary = task.target_dictionary
        vocabulary = Vocabulary(dictionary.symbols)
        texts = [""] * len(lines)
        for index, hypotheses in zip(batch["id"].tolist(), found, strict=True):
            ids = utils.strip_pad(hypotheses[0]["tokens"], dictionary.eos()).tolist()
            text = self.bpe.decode(dictionary.string(ids)) if self.bpe else " ".join(vocabulary.words(ids)[0])
            texts[index] = self.tokenizer.decode(text) if self.tokenizer else text
        return texts

    def _encode(self, text: str) -> str:
        for encoder in (self.tokenizer, self.bpe):
            text = encoder.encode(text) if encoder else text
        return text


def load(path: PathLike, data: PathLike | None = None, *, tokenizer: Any = None, bpe: Any = None) -> Any:
    """A `Teacher` or a `Writer`, on the CPU. Call `.to(device)` to move it.

    Args:
        data: the corpus, for checkpoints of fairseq's own tasks, which carry no dictionaries
        tokenizer: as fairseq's flag, such as "moses"
        bpe: a name with its settings, such as {"_name": "sentencepiece", "sentencepiece_model": "spm.model"}
    """
    task, model = restore(path, data)
    if getattr(task, "name", None) == "sentence_order":
        return task.teacher(model)
    given = {"tokenizer": tokenizer, "bpe": bpe}
    encoders = {kind: {"_name": value} if isinstance(value, str) else value for kind, value in given.items()}
    return Writer(model, task, OmegaConf.create(encoders))
