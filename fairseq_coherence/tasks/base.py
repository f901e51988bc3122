"""What all our tasks share: dictionaries that travel in the checkpoint, and checks on what fits."""

import glob
import itertools
from argparse import Namespace
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, ClassVar

from fairseq.data import ConcatDataset, Dictionary
from fairseq.tasks import FairseqTask
from torch import Tensor

from fairseq_coherence.compat.run_config import run_setting
from fairseq_coherence.compat.typed_text import TypedText, corpus_preparation
from fairseq_coherence.corpora.preparation import Preparation
from fairseq_coherence.data import corpus
from fairseq_coherence.decoding import generation_flags
from fairseq_coherence.errors import UserError, flag
from fairseq_coherence.files.checkpoints import CHECKPOINT_FORMAT_VERSION, check_version, saved_settings

# Checkpoints of release 0.1 hold no preparation. This task knew only one.
_RELEASED_PREPARATIONS = {"recipe_generation": Preparation("recipes", "recipe", lowercase=True)}


class CoherenceTask(FairseqTask):
    """A task whose checkpoints open without the corpus.

    Dictionaries are read on first use: from the checkpoint if one was loaded by then, and otherwise from
    `cfg.data`. Whichever comes second must agree with the first.
    """

    name: ClassVar[str]
    # The values of --criterion that fit. Criterions that users register are always let through.
    criterions: ClassVar[tuple[str, ...]]
    # Whether the task applies `preparation` to typed lines itself. If not, fairseq's `encode_fn` does.
    prepares_typed_lines: ClassVar[bool] = False

    def __init__(self, cfg: Any, **kwargs: Any) -> None:
        super().__init__(cfg)
        self._dictionaries: dict[str, Dictionary] = {}
        # The symbols as trained. Decoding may add typed words to the dictionaries themselves.
        self._symbols: dict[str, list[str]] = {}
        self._preparation: Preparation | None = None
        self.typed_text: TypedText | None = None  # set when `preparation` stands in for --tokenizer and --bpe
        self.epoch = 1

    @classmethod
    def training_defaults(cls, typed: Namespace) -> str:
        """Flags that fairseq-train puts before the `typed` ones, which override them."""
        if typed.criterion or "cross_entropy" in cls.criterions:  # which is fairseq's default
            return ""
        return f"--criterion {cls.criterions[0]}"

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
    def preparation(self) -> Preparation:
        """How the model's texts were prepared: as its checkpoint says, or else as its corpus does."""
        if self._preparation is None:
            released = _RELEASED_PREPARATIONS.get(self.name, Preparation())
            self._preparation = corpus_preparation(self.cfg) if self._corpus_is_at_hand() else released
        return self._preparation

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
        build = super().build_generator
        return generation_flags.checked_generator(
            lambda models, flags: build(models, flags, *more, **kwargs), models, args, self.target_dictionary
        )

    def target_ids(self, text: str, encode_fn: Callable[[str], str]) -> Tensor:
        """A typed text as the model would write it, with the end symbol."""
        symbols = self.preparation.encode(text, "target") if self.prepares_typed_lines else encode_fn(text)
        return corpus.encode(symbols.split(), self.target_dictionary)

    def output_text(self, ids: Sequence[int]) -> str | None:
        """A hypothesis as text, or None if its symbols only need their subwords and tokenisation undone."""
        return None

    def inference_step(
        self, generator: Any, models: Any, sample: Any, prefix_tokens: Any = None, constraints: Any = None
    ) -> Any:
        for name in ("prefix_size", "score_reference"):
            if sample.get("target") is None and run_setting(self, f"generation.{name}"):
                raise UserError(f"{flag(name)} needs references: use fairseq-generate")
        if run_setting(self, "generation.constraints") and constraints is None:
            raise UserError("--constraints are typed after each line's tab: use fairseq-interactive")
        return super().inference_step(generator, models, sample, prefix_tokens, constraints)

    def state_dict(self) -> dict[str, Any]:
        # Lists of strings, since a pickled Dictionary fails safe loading.
        symbols = {role: self._symbols[role] for role in self.dictionaries}
        return {
            **super().state_dict(),
            "format_version": CHECKPOINT_FORMAT_VERSION,
            "dictionaries": symbols,
            "preparation": self.preparation.to_json(),
        }

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict(state_dict)
        if "preparation" in state_dict:
            self._preparation = Preparation.from_json(state_dict["preparation"])
        if not self._dictionaries:
            saved = state_dict["dictionaries"]
            self._adopt({role: corpus.dictionary_of(symbols) for role, symbols in saved.items()})

    def check_checkpoint(self, path: str, state: dict[str, Any]) -> None:
        """Called before any checkpoint is loaded for this task, in training and in decoding."""
        trained_for = saved_settings(state, "task").get("_name")
        task_state = state.get("task_state") or {}
        if trained_for != self.name:
            raise UserError(f"{path} was trained with --task {trained_for}, not --task {self.name}")
        check_version(path, state)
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

    def _corpus_is_at_hand(self) -> bool:
        """Whether `cfg.data` is still the model's corpus. It may have been moved or prepared again."""
        if not self._dictionaries:
            return bool(self.dictionaries)  # which reads them from the corpus
        try:
            return _symbols_of(self._corpus_dictionaries()) == self._symbols
        except (UserError, OSError):
            return False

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
