"""`--task sentence_order`: train a teacher on the target side of a corpus."""

import logging
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Optional

from fairseq.dataclass import ChoiceEnum, FairseqDataclass
from fairseq.tasks import register_task

from fairseq_coherence.data import corpus
from fairseq_coherence.data.documents import DocumentDataset, find_target_side
from fairseq_coherence.errors import UserError, require_range
from fairseq_coherence.sentences import DELIMITERS
from fairseq_coherence.subwords import Vocabulary
from fairseq_coherence.tasks.base import CoherenceTask
from fairseq_coherence.teachers.objectives import OBJECTIVES
from fairseq_coherence.teachers.teacher import Teacher

logger = logging.getLogger(__name__)

Order: Any = ChoiceEnum(["absolute", "relative"])
Objective: Any = ChoiceEnum(list(OBJECTIVES))


@dataclass
class SentenceOrderConfig(FairseqDataclass):
    data: str = field(default="", metadata={"help": "any prepared corpus"})
    order: Order = field(default="relative", metadata={"help": "judge whole texts, or windows of sentences"})
    teacher_objective: Objective = field(default="reversal", metadata={"help": "reversal is the paper's"})
    min_window: int = field(default=3, metadata={"help": "fewest sentences in a window"})
    max_window: int = field(default=6, metadata={"help": "most sentences in a window"})
    windows: int = field(default=20, metadata={"help": "windows drawn from each text in training"})
    delimiters: str = field(
        default="",
        metadata={"help": "tokens that end a sentence, with spaces between (default: the corpus's)"},
    )
    target_lang: Optional[str] = field(
        default=None, metadata={"help": "the side to read, if not the target", "argparse_alias": "-t"}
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
        self.state.add_factory("text_format", self._text_format)

    def _text_format(self) -> dict[str, Any]:
        manifest = corpus.read_manifest(self.cfg.data)
        delimiters = self.cfg.delimiters.split() or manifest.get("delimiters", DELIMITERS)
        return {"delimiters": list(delimiters), "cleaned": manifest.get("cleaned", False)}

    def dictionary_paths(self) -> dict[str, Path]:
        return {"target": Path(self.cfg.data, find_target_side(self.cfg.data, self.cfg.target_lang)[1])}

    def load_dataset(self, split: str, *args: Any, **kwargs: Any) -> None:
        vocabulary = Vocabulary(self.target_dictionary.symbols)
        suffix, _ = find_target_side(self.cfg.data, self.cfg.target_lang)
        texts = self.load_split(Path(self.cfg.data, split + suffix), "target")
        marks = self.state.text_format["delimiters"]
        delimiters = {vocabulary.ids_of(mark)[-1] for mark in marks} - {vocabulary.unknown}
        if unknown := [
            mark for mark in self.cfg.delimiters.split() if vocabulary.ids_of(mark) == (vocabulary.unknown,)
        ]:
            raise UserError(
                f"--delimiters: {unknown[0]} is no word of the corpus. Write them like this: '. ! ?'"
            )
        dataset = DocumentDataset(texts, delimiters, shuffle=split == "train")
        unordered = sum(len(dataset[index][1]) < 2 for index in range(len(dataset)))
        if unordered == len(dataset):
            raise UserError(
                f"no {split} text of {self.cfg.data} has two sentences, so there is no order to learn. "
                f"Sentences end at: {' '.join(marks)} (see --delimiters)"
            )
        logger.info(
            f"{split}: {unordered:,} of {len(dataset):,} texts have under two sentences, and add no loss"
        )
        self.datasets[split] = dataset

    def build_model(self, cfg: Any, from_checkpoint: bool = False) -> Any:
        if cfg._name != "order_teacher":
            raise UserError(f"--arch {cfg._name} does not fit --task sentence_order: use order_teacher")
        return super().build_model(cfg, from_checkpoint)

    def build_generator(self, *args: Any, **kwargs: Any) -> Any:
        raise UserError("a teacher writes no text: use `fairseq-coherence score`")

    def teacher(self, model: Any) -> Teacher:
        """The caller sees to it that the model is in evaluation mode."""
        vocabulary, cfg = Vocabulary(self.target_dictionary.symbols), self.cfg
        order = str(cfg.order)
        return Teacher(
            model.network, vocabulary, order, cfg.min_window, cfg.max_window, **self.state.text_format
        )
