"""`--task sentence_order`: train a teacher on the target side of a corpus."""

import dataclasses
import logging
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Optional

from fairseq.dataclass import ChoiceEnum, FairseqDataclass
from fairseq.tasks import register_task

from fairseq_coherence.corpora.preparation import Preparation
from fairseq_coherence.data import corpus
from fairseq_coherence.data.documents import DocumentDataset, find_source_side, find_target_side
from fairseq_coherence.errors import UserError, flag, require_range
from fairseq_coherence.flags import option
from fairseq_coherence.tasks.base import CoherenceTask
from fairseq_coherence.tasks.teacher_kinds import kind_of
from fairseq_coherence.teachers.paper.objectives import OBJECTIVES
from fairseq_coherence.teachers.paper.teacher import PaperTeacher
from fairseq_coherence.text.sentences import DELIMITERS, parse_delimiters
from fairseq_coherence.text.subwords import Vocabulary

logger = logging.getLogger(__name__)

Order: Any = ChoiceEnum(["absolute", "relative", "next_step"])
Objective: Any = ChoiceEnum(list(OBJECTIVES))


@dataclass
class SentenceOrderConfig(FairseqDataclass):
    data: str = option("", "any prepared corpus")
    order: Order = option(
        "relative",
        "absolute and relative compare a text with its reference, whole or in windows of sentences; "
        "next_step predicts each sentence and the end, and needs no reference",
    )
    teacher_objective: Objective = option("reversal", "of absolute and relative; reversal is the paper's")
    min_window: int = option(3, "fewest sentences in a window")
    max_window: int = option(6, "most sentences in a window")
    windows: int = option(20, "windows drawn from each text in training")
    delimiters: str = option("", "tokens that end a sentence, with spaces between (default: the corpus's)")
    target_lang: Optional[str] = field(
        default=None, metadata={"help": "the side to read, if not the target", "argparse_alias": "-t"}
    )
    sentence_encoder: str = option(
        "", "build a next_step teacher on this Hugging Face encoder: a name or a folder"
    )
    sentence_encoder_revision: str = option("", "its branch, tag or commit on the hub (default: the latest)")
    finetune_sentence_encoder: bool = option(False, "train the encoder too, and store it in the checkpoint")
    sentence_cache: str = option("", "keep a frozen encoder's sentence vectors in this file, for later runs")
    pair_encoder: str = option(
        "",
        "train a next_step teacher of the ready one's kind, starting from: english, a checkpoint that was "
        "adapted from it, albert/albert-base-v2, or a folder with an ALBERT model",
    )
    negatives: str = option(
        "",
        "for next_step: a generator's texts for the training split, or its first texts, to score below gold",
    )


@register_task("sentence_order", dataclass=SentenceOrderConfig)
class SentenceOrderTask(CoherenceTask):
    name = "sentence_order"
    criterions = ("sentence_order",)

    def __init__(self, cfg: SentenceOrderConfig, **kwargs: Any) -> None:
        super().__init__(cfg)
        require_range(cfg, "min_window", 2)
        require_range(cfg, "max_window", cfg.min_window, 100)
        require_range(cfg, "windows", 1)
        _refuse_idle_flags(cfg)
        self.kind = kind_of(self)
        self.state.add_factory("text_format", self._text_format)

    def _text_format(self) -> dict[str, Any]:
        manifest = corpus.read_manifest(self.cfg.data)
        delimiters = self._given_delimiters() or manifest.get("delimiters", DELIMITERS)
        return {"delimiters": list(delimiters), "cleaned": manifest.get("cleaned", False)}

    def _given_delimiters(self) -> list[str]:
        return parse_delimiters(self.cfg.delimiters, lambda token: token in self.target_dictionary.indices)

    def dictionary_paths(self) -> dict[str, Path]:
        return {role: Path(self.cfg.data, dictionary) for role, (_, dictionary) in self._sides().items()}

    def _sides(self) -> dict[str, tuple[str, str]]:
        place = self.cfg.data, self.cfg.target_lang, self.train_subset
        sides = {"target": find_target_side(*place)}
        source = find_source_side(*place) if self.kind.reads_source else None
        return {"source": source, **sides} if source else sides

    def load_dataset(self, split: str, combine: bool = False, *args: Any, **kwargs: Any) -> None:
        vocabulary = Vocabulary(self.target_dictionary.symbols)
        sides = {
            role: self.load_split(Path(self.cfg.data, split + suffix), role, combine)
            for role, (suffix, _) in self._sides().items()
        }
        marks = self.state.text_format["delimiters"]
        delimiters = {vocabulary.ids_of(mark)[-1] for mark in marks} - {vocabulary.unknown}
        if unknown := [
            mark for mark in self._given_delimiters() if vocabulary.ids_of(mark) == (vocabulary.unknown,)
        ]:
            raise UserError(
                f"--delimiters: {unknown[0]} is no word of the corpus. Write them like this: '. ! ?'"
            )
        dataset = DocumentDataset(sides["target"], delimiters, shuffle=split == self.train_subset)
        if all(len(dataset[index][1]) < 2 for index in range(len(dataset))):
            raise UserError(
                f"no {split} text of {self.cfg.data} has two sentences, so there is no order to learn. "
                f"Sentences end at: {' '.join(marks)} (see --delimiters)"
            )
        self.datasets[split] = self.kind.dataset(
            self.shard_names(split, combine), dataset, sides.get("source")
        )

    @property
    def delimited_preparation(self) -> Preparation:
        return dataclasses.replace(self.preparation, delimiters=tuple(self.state.text_format["delimiters"]))

    def begin_epoch(self, epoch: int, model: Any) -> None:
        super().begin_epoch(epoch, model)
        self.kind.between_epochs()

    def begin_valid_epoch(self, epoch: int, model: Any) -> None:
        self.kind.between_epochs()

    def check_checkpoint(self, path: str, state: dict[str, Any]) -> None:
        saved = (state.get("task_state") or {}).get("sentence_encoder")
        ours = self.state.state_dict.get("sentence_encoder")
        # An encoder in a folder may have been stored with no revision.
        if saved and ours and ours != {**saved, "revision": saved["revision"] or ours["revision"]}:
            raise UserError(
                f"{path} was trained on --sentence-encoder {saved['name']} (revision {saved['revision']}), "
                f"not {ours['name']} (revision {ours['revision']}): see --sentence-encoder-revision"
            )
        saved_pair = (state.get("task_state") or {}).get("pair_encoder")
        our_pair = self.state.state_dict.get("pair_encoder")
        if saved_pair and our_pair and saved_pair != our_pair:
            raise UserError(
                f"{path} was trained on {saved_pair['name']}, not {our_pair['name']}: see --pair-encoder"
            )
        super().check_checkpoint(path, state)

    def build_model(self, cfg: Any, from_checkpoint: bool = False) -> Any:
        if cfg._name != "order_teacher":
            raise UserError(f"--arch {cfg._name} does not fit --task sentence_order: use order_teacher")
        return super().build_model(cfg, from_checkpoint)

    def build_generator(self, *args: Any, **kwargs: Any) -> Any:
        raise UserError("a teacher writes no text: use `fairseq-coherence score`")

    def teacher(self, model: Any) -> PaperTeacher:
        """An absolute or relative one. The caller sees to it that the model is in evaluation mode."""
        vocabulary = Vocabulary(self.target_dictionary.symbols)
        return PaperTeacher(
            model.network, vocabulary, str(self.cfg.order), self.cfg.min_window, self.cfg.max_window
        )


def _refuse_idle_flags(cfg: SentenceOrderConfig) -> None:
    """A flag that would have no effect is a mistake."""
    is_next_step, frozen = str(cfg.order) == "next_step", not cfg.finetune_sentence_encoder
    is_on_hub = cfg.sentence_encoder and not os.path.isdir(cfg.sentence_encoder)
    needs = [
        (["teacher_objective", "min_window", "max_window", "windows"], not is_next_step, "another --order"),
        (["sentence_encoder", "pair_encoder", "negatives"], is_next_step, "--order next_step"),
        (["pair_encoder"], not cfg.sentence_encoder, "no --sentence-encoder: choose one of the two"),
        (["delimiters"], not cfg.pair_encoder, "to be given to `prepare`, for --pair-encoder"),
        (["finetune_sentence_encoder", "sentence_cache"], cfg.sentence_encoder, "--sentence-encoder"),
        (["sentence_encoder_revision"], is_on_hub, "--sentence-encoder with a name on the hub"),
        (["sentence_cache"], frozen, "a frozen encoder: leave out --finetune-sentence-encoder"),
        (["delimiters"], not cfg.sentence_encoder, "to be given to `prepare`, for --sentence-encoder"),
    ]
    for names, is_met, need in needs:
        for name in names:
            if not is_met and str(getattr(cfg, name)) != str(getattr(SentenceOrderConfig, name)):
                raise UserError(f"{flag(name)} needs {need}")
