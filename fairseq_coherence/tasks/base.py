"""What all our tasks share: dictionaries that travel in the checkpoint, and checks on what fits."""

from pathlib import Path
from typing import Any, ClassVar

from fairseq.data import Dictionary
from fairseq.tasks import FairseqTask

from fairseq_coherence.compat.checkpoints import saved_settings
from fairseq_coherence.data import corpus
from fairseq_coherence.errors import UserError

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

    def load_split(self, prefix: Path, role: str) -> Any:
        """A binarised file of the corpus, whose dictionaries must be the model's."""
        dictionary = self.dictionaries[role]
        if _symbols_of(self._corpus_dictionaries()) != self._symbols:
            raise UserError(f"{self.cfg.data} has other dictionaries than the checkpoint was trained with")
        return corpus.load_binarised(prefix, dictionary)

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

    def _corpus_dictionaries(self) -> dict[str, Dictionary]:
        corpus.read_manifest(self.cfg.data)
        return {role: corpus.load_dictionary(path) for role, path in self.dictionary_paths().items()}

    def _adopt(self, dictionaries: dict[str, Dictionary]) -> None:
        self._dictionaries = dictionaries
        self._symbols = _symbols_of(dictionaries)


def _symbols_of(dictionaries: dict[str, Dictionary]) -> dict[str, list[str]]:
    return {role: list(dictionary.symbols) for role, dictionary in dictionaries.items()}
