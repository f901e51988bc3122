"""Build the ready teacher's networks from what is stored."""

from pathlib import Path

from torch import nn

from fairseq_coherence.errors import UserError
from fairseq_coherence.teachers.ready.base_models import BaseModel, fetch, open_config, open_tokenizer
from fairseq_coherence.teachers.ready.fluency import Fluency
from fairseq_coherence.teachers.ready.head import FaultHead
from fairseq_coherence.teachers.ready.layers import Adapter
from fairseq_coherence.teachers.ready.meaning import MeaningNetwork
from fairseq_coherence.teachers.ready.network import PairNetwork
from fairseq_coherence.teachers.ready.reading import PairReader
from fairseq_coherence.teachers.ready.relations import RelationNetwork
from fairseq_coherence.teachers.ready.scale import Scale
from fairseq_coherence.teachers.ready.signals import Observer
from fairseq_coherence.teachers.ready.storing import Parts, Stored
from fairseq_coherence.teachers.ready.teacher import ReadyTeacher

CHECKER_MODELS = ("language_model", "encoder", "entailment")  # the keys of a checker's description


def fetch_all(parts: Parts) -> list[Path]:
    """In one go, so that a failure names all that the teacher needs."""
    descriptions = [parts.order.description, *map(parts.checker.description.__getitem__, CHECKER_MODELS)]
    return fetch(*(BaseModel(**description) for description in descriptions))


def build_order_network(stored: Stored) -> tuple[PairNetwork, PairReader]:
    (folder,) = fetch(BaseModel(**stored.description))
    if open_config(folder).model_type != "albert":
        raise UserError(f"--pair-encoder {stored.description['name']} is no ALBERT model")
    network = PairNetwork(folder)
    if stored.weights is not None:
        network.load_state_dict(stored.weights)
    return network, PairReader(open_tokenizer(folder))


def checker_of(
    meaning: MeaningNetwork, relations: RelationNetwork, head: FaultHead, scale: Scale
) -> nn.Module:
    """Its `state_dict` is what a checker stores."""
    return nn.ModuleDict({"meaning": meaning, "relations": relations, "faults": head, "scale": scale})


def build_teacher(parts: Parts, language: str = "en") -> ReadyTeacher:
    _, language_model, encoder, entailment = fetch_all(parts)
    meaning, relations = MeaningNetwork(encoder), RelationNetwork(entailment)
    head, scale = FaultHead(), Scale()
    if parts.checker.weights is not None:
        checker_of(meaning, relations, head, scale).load_state_dict(parts.checker.weights)
    observer = Observer(*build_order_network(parts.order), Fluency(language_model), meaning, relations)
    for module in observer.modules():
        if isinstance(module, Adapter):
            module.merge()
    return ReadyTeacher(observer, head, scale, language)
