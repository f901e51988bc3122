"""What all our tasks share: dictionaries that travel in the checkpoint, and checks on what fits."""

import glob
import itertools
from pathlib import Path
from typing import Any, ClassVar

from fairseq.data import ConcatDataset, Dictionary
from fairseq.tasks import FairseqTask

from fairseq_coherence.compat.checkpoints import saved_settings
from fairseq_coherence.compat.run_config import run_setting
from fairseq_coherence.data import corpus
from fairseq_coherence.errors import UserError
from fairseq_coherence.tasks import generation_flags

CHECKPOINT_FORMAT_VERSION = 1


class CoherenceTask(FairseqTask):
    """A task whose checkpoints open without the corpus.

    Dictionaries are read on first use: from the checkpoint if one was loaded by then, and otherwise from
    `cfg.data`. Whichever comes second must agree with the first.
    """

    name: ClassVar[str]
    # The values of --criterion that fit. Criterions that users register are always let through.
    criterions: ClassVar[tuple[str, ...]]

    def __init__(self, cfg: Any, **kwargs: Any) -> None:
        super().__init__(cfg)
        self._dictionaries: dict[str, Dictionary] = {}
        # The symbols as trained. Decoding may add typed words to the dictionaries themselves.
        self._symbols: dict[str, list[str]] = {}
        self.epoch = 1

    def dictionary_paths(self) -> dict[str, Path]:
        """The corpus's dictionary files, by role: "source" and "target", or "target" alone."""
        raise NotImplementedError

    @property
    def dictionaries(self) -> dict[str, Dictionary]:
        if not self._dictionaries:
            self._adopt(self._corpus_dictionaries())
        return self._dictionaries

    @property
    def source_dictionary(self) -> Dictionary:
        return self.dictionaries.get("source", self.dictionaries["target"])

    @property
    def target_dictionary(self) -> Dictionary:
        return self.dictionaries["target"]

    @property
    def train_subset(self) -> str:
        """The name of the training split: --train-subset."""
        return run_setting(self, "dataset.train_subset", "train")

    def shard_names(self, split: str, combine: bool) -> list[str]:
        """The split's name and, with `combine`, those of its further files: train, train1, train2..."""
        further = (f"{split}{number}" for number in itertools.count(1)) if combine else ()
        return [split, *itertools.takewhile(self._has_split, further)]

    def load_split(self, prefix: Path, role: str, combine: bool = False) -> Any:
        """A binarised file of the corpus, whose dictionaries must be the model's.

        With `combine`, which fairseq passes to `load_dataset`, the split's further files follow it.
        """
        dictionary = self.dictionaries[role]
        if _symbols_of(self._corpus_dictionaries()) != self._symbols:
            raise UserError(f"{self.cfg.data} has other dictionaries than the checkpoint was trained with")
        is_training_split = f"{prefix.name}.".startswith(f"{self.train_subset}.")  # which may hold a dot
        split = self.train_subset if is_training_split else prefix.name.partition(".")[0]
        shards = [
            corpus.load_binarised(prefix.with_name(name + prefix.name.removeprefix(split)), dictionary)
            for name in self.shard_names(split, combine)
        ]
        return shards[0] if len(shards) == 1 else ConcatDataset(shards)

    def get_batch_iterator(self, *args: Any, **kwargs: Any) -> Any:
        if run_setting(self, "dataset.required_seq_len_multiple", 1) != 1:
            raise UserError(f"--task {self.name} cannot honour --required-seq-len-multiple")
        if (kind := str(run_setting(self, "dataset.dataset_impl", "mmap"))) not in ("mmap", "lazy", "cached"):
            raise UserError(f"--task {self.name} cannot honour --dataset-impl {kind}: binarise the corpus")
        return super().get_batch_iterator(*args, **kwargs)

    def build_generator(self, models: list[Any], args: Any, *more: Any, **kwargs: Any) -> Any:
        """fairseq's left-to-right generator, with each flag honoured or refused. `args` may be partial."""
        flags = generation_flags.complete_flags(args)
        generation_flags.check_left_to_right(flags, len(self.target_dictionary))
        generator = super().build_generator(models, flags, *more, **kwargs)
        generation_flags.add_dropped_flags(generator, flags, models)
        return generator

    def inference_step(
        self, generator: Any, models: Any, sample: Any, prefix_tokens: Any = None, constraints: Any = None
    ) -> Any:
        for name in ("prefix_size", "score_reference"):
            if run_setting(self, f"generation.{name}") and sample.get("target") is None:
                raise UserError(f"{generation_flags.flag(name)} needs references: use fairseq-generate")
        if run_setting(self, "generation.constraints") and constraints is None:
            raise UserError("--constraints are typed after each line's tab: use fairseq-interactive")
        return super().inference_step(generator, models, sample, prefix_tokens, constraints)

    def state_dict(self) -> dict[str, Any]:
        # Lists of strings, since a pickled Dictionary fails safe loading.
        symbols = {role: self._symbols[role] for role in self.dictionaries}
        return {**super().state_dict(), "format_version": CHECKPOINT_FORMAT_VERSION, "dictionaries": symbols}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict(state_dict)
        if not self._dictionaries:
            saved = state_dict["dictionaries"]
            self._adopt({role: corpus.dictionary_of(symbols) for role, symbols in saved.items()})

    def check_checkpoint(self, path: str, state: dict[str, Any]) -> None:
        """Called before any checkpoint is loaded for this task, in training and in decoding."""
        trained_for = saved_settings(state, "task").get("_name")
        task_state = state.get("task_state") or {}
        if trained_for != self.name:
            raise UserError(f"{path} was trained with --task {trained_for}, not --task {self.name}")
        version = task_state["format_version"]
        if version > CHECKPOINT_FORMAT_VERSION:
            raise UserError(f"{path} has format version {version}: upgrade fairseq-coherence to read it")
        if self._symbols and task_state["dictionaries"] != self._symbols:
            raise UserError(
                f"{path} was trained with other dictionaries than those of {self.cfg.data}. "
                "Use the corpus that it was trained on."
            )

    def build_criterion(self, cfg: Any, *args: Any, **kwargs: Any) -> Any:
        criterion = super().build_criterion(cfg, *args, **kwargs)
        name = getattr(cfg, "_name", None) or getattr(cfg, "criterion", None)
        known = type(criterion).__module__.startswith(("fairseq.", "fairseq_coherence."))
        if known and name not in self.criterions:
            raise UserError(
                f"--criterion {name} does not fit --task {self.name}: use {' or '.join(self.criterions)}"
            )
        return criterion

    def begin_epoch(self, epoch: int, model: Any) -> None:
        self.epoch = epoch

    def _has_split(self, name: str) -> bool:
        return any(Path(self.cfg.data).glob(f"{glob.escape(name)}.*idx"))

    def _corpus_dictionaries(self) -> dict[str, Dictionary]:
        corpus.read_manifest(self.cfg.data)
        return {role: corpus.load_dictionary(path) for role, path in self.dictionary_paths().items()}

    def _adopt(self, dictionaries: dict[str, Dictionary]) -> None:
        self._dictionaries = dictionaries
        self._symbols = _symbols_of(dictionaries)


def _symbols_of(dictionaries: dict[str, Dictionary]) -> dict[str, list[str]]:
    return {role: list(dictionary.symbols) for role, dictionary in dictionaries.items()}
