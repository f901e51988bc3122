"""`--task sentence_order`: train a teacher on the target side of a corpus."""

import dataclasses
import logging
import os
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Optional

import torch
from fairseq.dataclass import ChoiceEnum, FairseqDataclass
from fairseq.tasks import register_task

from fairseq_coherence.corpora.preparation import Preparation
from fairseq_coherence.data import corpus, next_step
from fairseq_coherence.data.documents import DocumentDataset, find_source_side, find_target_side
from fairseq_coherence.errors import UserError, flag, require_range
from fairseq_coherence.evaluation.generate_output import read_samples
from fairseq_coherence.flags import option
from fairseq_coherence.tasks.base import CoherenceTask
from fairseq_coherence.teachers.next_step.corpus_teacher import CorpusTeacher
from fairseq_coherence.teachers.next_step.network import WordEmbedding
from fairseq_coherence.teachers.next_step.pretrained_embedding import PretrainedEmbedding, SentenceEncoder
from fairseq_coherence.teachers.next_step.reading import CorpusReader, PretrainedReader, Reader
from fairseq_coherence.teachers.paper.objectives import OBJECTIVES
from fairseq_coherence.teachers.paper.teacher import Teacher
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
        self.is_next_step = str(cfg.order) == "next_step"
        _refuse_idle_flags(cfg)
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
        source = find_source_side(*place) if self.is_next_step else None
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
        unordered = sum(len(dataset[index][1]) < 2 for index in range(len(dataset)))
        if unordered == len(dataset):
            raise UserError(
                f"no {split} text of {self.cfg.data} has two sentences, so there is no order to learn. "
                f"Sentences end at: {' '.join(marks)} (see --delimiters)"
            )
        if self.is_next_step:
            dataset = self._next_step_dataset(self.shard_names(split, combine), dataset, sides.get("source"))
        else:
            logger.info(
                f"{split}: {unordered:,} of {len(dataset):,} texts have under two sentences, and add no loss"
            )
        self.datasets[split] = dataset

    def _next_step_dataset(
        self, shards: list[str], documents: DocumentDataset, sources: Any
    ) -> DocumentDataset:
        is_training = shards[0] == self.train_subset
        if isinstance(self.reader, CorpusReader):
            read = next_step.binarised_examples(
                documents, sources, self.source_dictionary.symbols, self.reader
            )
        else:
            read = next_step.typed_examples(
                [Path(self.cfg.data, f"{name}.jsonl") for name in shards], len(documents), self.reader
            )
            self.sentence_encoder.keeps_everything = True
            if is_training and os.path.exists(self.cfg.sentence_cache):
                self.sentence_encoder.load_cache(Path(self.cfg.sentence_cache))
        samples = read_samples(self.cfg.negatives) if self.cfg.negatives and is_training else []
        if len(samples) > len(documents):
            raise UserError(
                f"--negatives {self.cfg.negatives} has {len(samples):,} texts, "
                f"but the training split only {len(documents):,}"
            )
        generated = [sample.hypotheses[0].text for sample in samples]
        return next_step.NextStepDataset(documents, read, self.reader, generated)

    @cached_property
    def sentence_encoder(self) -> SentenceEncoder:
        """The one that the checkpoint names, if one was loaded by now."""
        name = self.cfg.sentence_encoder
        identity = self.state.state_dict.get("sentence_encoder") or {
            "name": os.path.abspath(name) if os.path.isdir(name) else name,
            "revision": self.cfg.sentence_encoder_revision or None,
        }
        encoder = SentenceEncoder.load(identity)
        self.state.merge_state_dict({"sentence_encoder": encoder.identity})
        encoder.model.requires_grad_(self.cfg.finetune_sentence_encoder)
        return encoder

    @property
    def _delimited_preparation(self) -> Preparation:
        return dataclasses.replace(self.preparation, delimiters=tuple(self.state.text_format["delimiters"]))

    @cached_property
    def reader(self) -> Reader:
        preparation = self._delimited_preparation
        if self.cfg.sentence_encoder:
            return PretrainedReader(self.sentence_encoder.tokenizer, preparation)
        symbols = dict.fromkeys([*self.target_dictionary.symbols, *self.source_dictionary.symbols])
        return CorpusReader(list(symbols), preparation)

    def build_embedding(self, size: int) -> torch.nn.Module:
        if isinstance(self.reader, CorpusReader):
            return WordEmbedding(len(self.reader.vocabulary.symbols), size)
        return PretrainedEmbedding(self.sentence_encoder, size, self.cfg.finetune_sentence_encoder)

    def begin_epoch(self, epoch: int, model: Any) -> None:
        super().begin_epoch(epoch, model)
        self._save_sentence_cache()

    def begin_valid_epoch(self, epoch: int, model: Any) -> None:
        self._save_sentence_cache()

    def _save_sentence_cache(self) -> None:
        is_first_worker = not torch.distributed.is_initialized() or torch.distributed.get_rank() == 0
        if self.cfg.sentence_cache and is_first_worker:
            self.sentence_encoder.save_cache(Path(self.cfg.sentence_cache))

    def check_checkpoint(self, path: str, state: dict[str, Any]) -> None:
        saved = (state.get("task_state") or {}).get("sentence_encoder")
        ours = self.state.state_dict.get("sentence_encoder")
        if saved and ours and saved != ours:
            raise UserError(
                f"{path} was trained on --sentence-encoder {saved['name']} (revision {saved['revision']}), "
                f"not {ours['name']} (revision {ours['revision']}): see --sentence-encoder-revision"
            )
        super().check_checkpoint(path, state)

    def build_model(self, cfg: Any, from_checkpoint: bool = False) -> Any:
        if cfg._name != "order_teacher":
            raise UserError(f"--arch {cfg._name} does not fit --task sentence_order: use order_teacher")
        return super().build_model(cfg, from_checkpoint)

    def build_generator(self, *args: Any, **kwargs: Any) -> Any:
        raise UserError("a teacher writes no text: use `fairseq-coherence score`")

    def teacher(self, model: Any) -> Any:
        """A `Teacher` or a `CorpusTeacher`. The caller sees to it that the model is in evaluation mode."""
        if self.is_next_step:
            return CorpusTeacher(model.network, self.reader, reads_source="source" in self.dictionaries)
        vocabulary, cfg = Vocabulary(self.target_dictionary.symbols), self.cfg
        # A checkpoint of release 0.1 knows no preparation, only whether its corpus was cleaned.
        preparation, cleaned = self._delimited_preparation, self.state.text_format["cleaned"]
        return Teacher(
            model.network,
            vocabulary,
            str(cfg.order),
            cfg.min_window,
            cfg.max_window,
            list(preparation.delimiters),
            cleaned,
            None if preparation.tokenizer == "none" else preparation,
        )


def _refuse_idle_flags(cfg: SentenceOrderConfig) -> None:
    """A flag that would have no effect is a mistake."""
    is_next_step, frozen = str(cfg.order) == "next_step", not cfg.finetune_sentence_encoder
    is_on_hub = cfg.sentence_encoder and not os.path.isdir(cfg.sentence_encoder)
    needs = [
        (["teacher_objective", "min_window", "max_window", "windows"], not is_next_step, "another --order"),
        (["sentence_encoder", "negatives"], is_next_step, "--order next_step"),
        (["finetune_sentence_encoder", "sentence_cache"], cfg.sentence_encoder, "--sentence-encoder"),
        (["sentence_encoder_revision"], is_on_hub, "--sentence-encoder with a name on the hub"),
        (["sentence_cache"], frozen, "a frozen encoder: leave out --finetune-sentence-encoder"),
        (["delimiters"], not cfg.sentence_encoder, "to be given to `prepare`, for --sentence-encoder"),
    ]
    for names, is_met, need in needs:
        for name in names:
            if not is_met and str(getattr(cfg, name)) != str(getattr(SentenceOrderConfig, name)):
                raise UserError(f"{flag(name)} needs {need}")
