"""How `--task sentence_order` builds and feeds each kind of teacher."""

import logging
import os
from collections.abc import Callable, Mapping
from functools import cached_property, partial
from pathlib import Path
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from fairseq_coherence.data import next_step
from fairseq_coherence.data.documents import DocumentDataset
from fairseq_coherence.data.passages import PassageDataset
from fairseq_coherence.errors import UserError
from fairseq_coherence.evaluation.generate_output import read_samples
from fairseq_coherence.teachers.floors import Floors
from fairseq_coherence.teachers.paper.network import OrderEncoder
from fairseq_coherence.teachers.ready import storing
from fairseq_coherence.teachers.ready.building import build_order_network
from fairseq_coherence.teachers.ready.network import PairNetwork
from fairseq_coherence.teachers.ready.objective import pair_loss
from fairseq_coherence.teachers.ready.reading import PairReader
from fairseq_coherence.teachers.small import building
from fairseq_coherence.teachers.small.objective import next_step_loss
from fairseq_coherence.teachers.small.pretrained_embedding import SentenceEncoder
from fairseq_coherence.teachers.small.reading import CorpusReader, Reader

logger = logging.getLogger(__name__)

TEXTS_FOR_FLOORS = 1000

Sizes = tuple[int, int, float]  # of the embeddings and the hidden state, and the dropout
Objective = Callable[..., tuple[Tensor, Mapping[str, Tensor | float]]]  # the loss, and counts for the log


class TeacherKind:
    """The paper's `absolute` and `relative` teachers, and what the others may override."""

    reads_source: ClassVar[bool] = False
    has_sizes: ClassVar[bool] = True

    def __init__(self, task: Any) -> None:
        self.task = task
        self.cfg = task.cfg

    def build_network(self, sizes: Sizes) -> nn.Module:
        return OrderEncoder(len(self.task.target_dictionary), *sizes)

    def objective(self) -> Objective | None:
        """What one call of the model computes, since distributed training wraps that. None is the network."""
        return None

    def dataset(self, shards: list[str], documents: DocumentDataset, sources: Any) -> DocumentDataset:
        unordered = sum(len(documents[index][1]) < 2 for index in range(len(documents)))
        logger.info(
            f"{shards[0]}: {unordered:,} of {len(documents):,} texts have under two sentences, "
            "and add no loss"
        )
        return documents

    def between_epochs(self) -> None:
        """Called before each epoch and each validation."""

    def _negatives(self, shards: list[str], texts: int) -> list[str]:
        if not self.cfg.negatives or shards[0] != self.task.train_subset:
            return []
        samples = read_samples(self.cfg.negatives)
        if len(samples) > texts:
            raise UserError(
                f"--negatives {self.cfg.negatives} has {len(samples):,} texts, "
                f"but the training split only {texts:,}"
            )
        return [sample.hypotheses[0].text for sample in samples]

    def _typed_files(self, shards: list[str]) -> list[Path]:
        return [Path(self.cfg.data, f"{name}.jsonl") for name in shards]


class OnCorpusWords(TeacherKind):
    """A next-step teacher that learns its own word embeddings."""

    reads_source = True

    @property
    def encoder(self) -> SentenceEncoder | None:
        return None

    @cached_property
    def reader(self) -> Reader:
        symbols = {role: dictionary.symbols for role, dictionary in self.task.dictionaries.items()}
        return building.build_reader(symbols, self.task.delimited_preparation, self.encoder)

    def build_network(self, sizes: Sizes) -> nn.Module:
        return building.build_network(self.reader, sizes, self.encoder, self.cfg.finetune_sentence_encoder)

    def objective(self) -> Objective | None:
        return next_step_loss

    def dataset(self, shards: list[str], documents: DocumentDataset, sources: Any) -> DocumentDataset:
        read = self._examples(shards, documents, sources)
        if shards[0] == self.task.train_subset:
            sample = range(0, len(documents), 1 + len(documents) // TEXTS_FOR_FLOORS)
            texts = [[" ".join(map(str, ids)) for ids in documents[index][1]] for index in sample]
            self.task.state.merge_state_dict({"floors": Floors.of_corpus(texts)._asdict()})
        return next_step.NextStepDataset(
            documents, read, self.reader, self._negatives(shards, len(documents))
        )

    def _examples(self, shards: list[str], documents: DocumentDataset, sources: Any) -> Any:
        assert isinstance(self.reader, CorpusReader)
        return next_step.binarised_examples(
            documents, sources, self.task.source_dictionary.symbols, self.reader
        )


class OnSentenceEncoder(OnCorpusWords):
    """`--sentence-encoder`"""

    @cached_property
    def encoder(self) -> SentenceEncoder:
        """The one that the checkpoint names, if one was loaded by now."""
        name = self.cfg.sentence_encoder
        identity = self.task.state.state_dict.get("sentence_encoder") or {
            "name": os.path.abspath(name) if os.path.isdir(name) else name,
            "revision": self.cfg.sentence_encoder_revision or None,
        }
        encoder = SentenceEncoder.load(identity)
        self.task.state.merge_state_dict({"sentence_encoder": encoder.identity})
        return encoder

    def between_epochs(self) -> None:
        is_first_worker = not torch.distributed.is_initialized() or torch.distributed.get_rank() == 0
        if self.cfg.sentence_cache and is_first_worker:
            self.encoder.save_cache(Path(self.cfg.sentence_cache))

    def _examples(self, shards: list[str], documents: DocumentDataset, sources: Any) -> Any:
        read = next_step.typed_examples(self._typed_files(shards), len(documents), self.reader)
        self.encoder.keeps_everything = True
        if shards[0] == self.task.train_subset and os.path.exists(self.cfg.sentence_cache):
            self.encoder.load_cache(Path(self.cfg.sentence_cache))
        return read


class OnPairEncoder(TeacherKind):
    """`--pair-encoder`: the ready teacher's kind."""

    has_sizes = False

    @cached_property
    def start(self) -> tuple[PairNetwork, PairReader]:
        """On the base model that the checkpoint names, if one was loaded by now."""
        parts = storing.of_task_state(self.task.state.state_dict) or storing.find(self.cfg.pair_encoder)
        self.task.state.merge_state_dict(storing.as_task_state(parts))
        return build_order_network(parts.order)

    def build_network(self, sizes: Sizes) -> nn.Module:
        network, _ = self.start
        return network

    def objective(self) -> Objective | None:
        _, reader = self.start
        return partial(pair_loss, reader=reader)

    def dataset(self, shards: list[str], documents: DocumentDataset, sources: Any) -> DocumentDataset:
        records = next_step.typed_texts(self._typed_files(shards), len(documents), "--pair-encoder")
        generated = self._negatives(shards, len(documents))
        return PassageDataset(documents, records, generated, self.task.preparation.language)


def kind_of(task: Any) -> TeacherKind:
    if str(task.cfg.order) != "next_step":
        return TeacherKind(task)
    if task.cfg.pair_encoder:
        return OnPairEncoder(task)
    return OnSentenceEncoder(task) if task.cfg.sentence_encoder else OnCorpusWords(task)
