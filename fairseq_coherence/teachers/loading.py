"""Open a teacher from its checkpoint, without fairseq."""

import dataclasses
import os
from typing import Any

import torch
from torch import nn

from fairseq_coherence.corpora.preparation import Preparation
from fairseq_coherence.errors import UserError
from fairseq_coherence.files.checkpoints import check_version, inspect_checkpoint, saved_settings, task_name
from fairseq_coherence.teachers.base import in_float32
from fairseq_coherence.teachers.floors import Floors
from fairseq_coherence.teachers.next_step import NextStepTeacher
from fairseq_coherence.teachers.paper.network import OrderEncoder
from fairseq_coherence.teachers.paper.teacher import PaperTeacher
from fairseq_coherence.teachers.ready import storing
from fairseq_coherence.teachers.ready.building import build_teacher
from fairseq_coherence.teachers.small import building
from fairseq_coherence.teachers.small.pretrained_embedding import SentenceEncoder
from fairseq_coherence.teachers.small.teacher import SmallTeacher
from fairseq_coherence.text.subwords import Vocabulary

TASK = "sentence_order"

AnyTeacher = NextStepTeacher | PaperTeacher


def is_teacher(path: str) -> bool:
    return storing.is_ready_name(path) or task_name(inspect_checkpoint(path)) == TASK


def load_teacher(path: str | os.PathLike[str]) -> AnyTeacher:
    """A teacher of any order: frozen, without dropout, on the CPU."""
    # The first weights must not use up the caller's random numbers.
    with in_float32(), torch.random.fork_rng(devices=[]):
        teacher = _open(os.fspath(path))
    teacher.name = os.path.basename(path)
    return teacher


def _open(path: str) -> AnyTeacher:
    if storing.is_ready_name(path):
        return build_teacher(storing.read_ready())
    state = inspect_checkpoint(path, again=False)
    if (name := task_name(state)) != TASK:
        raise UserError(
            f"--teacher {path} was trained with --task {name}. A teacher comes from --task {TASK}."
        )
    check_version(path, state)
    if parts := storing.of_checkpoint(state):
        return build_teacher(parts, _preparation(state).language)
    build = _small_teacher if saved_settings(state, "task")["order"] == "next_step" else _paper_teacher
    teacher, network = build(state)
    weights = {name.removeprefix("network."): tensor for name, tensor in state["model"].items()}
    try:
        network.load_state_dict(weights)
    except RuntimeError as error:
        raise UserError(f"{path} does not fit its model: the file is damaged") from error
    network.eval().requires_grad_(False)
    return teacher


def load_teachers(paths: str) -> dict[str, AnyTeacher]:
    """The value of --teacher, by order."""
    listed = [paths] if os.path.isfile(paths) else paths.replace(",", os.pathsep).split(os.pathsep)
    teachers: dict[str, AnyTeacher] = {}
    for path in filter(None, listed):
        teacher = load_teacher(path)
        if teacher.order in teachers:
            raise UserError(
                f"--teacher {path} is a second {teacher.order} teacher: give at most one of each order"
            )
        teachers[teacher.order] = teacher
    return teachers


def _preparation(state: dict[str, Any]) -> Preparation:
    saved = state["task_state"]
    preparation = Preparation.from_json(saved.get("preparation", {}))
    return dataclasses.replace(preparation, delimiters=tuple(saved["text_format"]["delimiters"]))


def _sizes(state: dict[str, Any]) -> tuple[int, int, float]:
    model = saved_settings(state, "model")
    return model["encoder_embed_dim"], model["encoder_hidden_size"], model["dropout"]


def _paper_teacher(state: dict[str, Any]) -> tuple[PaperTeacher, nn.Module]:
    settings = saved_settings(state, "task")
    symbols = state["task_state"]["dictionaries"]["target"]
    preparation = _preparation(state)
    network = OrderEncoder(len(symbols), *_sizes(state))
    teacher = PaperTeacher(
        network,
        Vocabulary(symbols),
        settings["order"],
        settings["min_window"],
        settings["max_window"],
        list(preparation.delimiters),
        state["task_state"]["text_format"]["cleaned"],
        None if preparation.tokenizer == "none" else preparation,
    )
    return teacher, network


def _small_teacher(state: dict[str, Any]) -> tuple[SmallTeacher, nn.Module]:
    settings = saved_settings(state, "task")
    dictionaries = state["task_state"]["dictionaries"]
    encoder = None
    if settings["sentence_encoder"]:
        encoder = SentenceEncoder.load(state["task_state"]["sentence_encoder"])
    reader = building.build_reader(dictionaries, _preparation(state), encoder)
    network = building.build_network(reader, _sizes(state), encoder, settings["finetune_sentence_encoder"])
    teacher = SmallTeacher(network, reader, reads_source="source" in dictionaries)
    teacher.floors = Floors(**state["task_state"].get("floors", {}))
    return teacher, network
