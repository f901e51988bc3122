"""Sequence-level distillation (Kim and Rush 2016): a model's output becomes a corpus's training targets."""

import itertools
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from fairseq import utils
from fairseq.tasks.translation import TranslationTask
from tqdm import tqdm

from fairseq_coherence.corpora.preparation import Preparation
from fairseq_coherence.data import corpus
from fairseq_coherence.data.preparing import binarised_prefix
from fairseq_coherence.data.retargeting import Target, copy_of_corpus, replace_targets
from fairseq_coherence.decoding import generation_flags
from fairseq_coherence.errors import UserError
from fairseq_coherence.hub.options import configure
from fairseq_coherence.restoring import load_frozen_model, restore
from fairseq_coherence.tasks.base import CoherenceTask
from fairseq_coherence.tasks.generation_base import GenerationTask
from fairseq_coherence.tasks.tree_base import MonolingualTreeTask, TreeTask

DEFAULT_BEAM = 5


def distill(
    folder: str,
    paths: Sequence[str],
    destination: str,
    options: dict[str, Any],
    batch_size: int,
    seed: int,
    cpu: bool,
) -> tuple[int, Counter[str]]:
    """Write the new corpus. Returns how many targets were rewritten, and how many were kept, by reason."""
    rewritten, kept = 0, Counter[str]()
    with copy_of_corpus(folder, destination, [*paths, options.get("guide")]) as copy:
        task, first = restore(paths[0], folder)
        if not isinstance(task, GenerationTask | TreeTask | TranslationTask):
            raise UserError(
                f"--path {paths[0]} cannot be distilled: give a generator of one of this plugin's tasks, "
                "or of --task translation"
            )
        device = torch.device("cuda" if torch.cuda.is_available() and not cpu else "cpu")
        models = [model.to(device) for model in (first, *(load_frozen_model(p, task) for p in paths[1:]))]
        task, flags = configure(task, _with_defaults(task, options))
        if isinstance(task, CoherenceTask):
            generator = task.build_generator(models, flags)
        else:
            build = task.build_generator
            generator = generation_flags.checked_generator(build, models, flags, task.target_dictionary)
        torch.manual_seed(seed)
        for split in _training_shards(folder):
            prefix, dictionary_path = _target_files(task, split)
            dictionary = corpus.load_dictionary(dictionary_path)
            total = len(corpus.load_binarised(prefix, dictionary))
            outputs = dict(_decode(task, models, generator, split, batch_size))
            targets = {index: target for index, target in outputs.items() if target.symbols}
            replace_targets(copy / prefix.name, dictionary, Preparation.of_corpus(folder), targets)
            rewritten += len(targets)
            kept["too long for the model"] += total - len(outputs)
            kept["the model wrote nothing"] += len(outputs) - len(targets)
        if not rewritten:
            raise UserError(f"--path {paths[0]} gave no text for any input: {', '.join(+kept)}")
    return rewritten, +kept


def _with_defaults(task: Any, options: dict[str, Any]) -> dict[str, Any]:
    source_kind = getattr(task, "source_kind", "sequence" if getattr(task, "has_source", True) else "none")
    defaults: dict[str, Any] = {}
    if source_kind == "none" and "guide" not in options:  # a search would write the same text every time
        defaults["sampling"] = True
    if source_kind == "bag":  # the target is also the source, so it must keep its words
        defaults["use_all_words"] = True
    options = defaults | options
    return {"beam": 1 if options.get("sampling") or "guide" in options else DEFAULT_BEAM, **options}


def _training_shards(folder: str) -> list[str]:
    """train, and any of train1, train2... that fairseq would train on with it."""
    further = (f"train{number}" for number in itertools.count(1))
    return ["train", *itertools.takewhile(lambda name: any(Path(folder).glob(f"{name}.*idx")), further)]


def _target_files(task: Any, split: str) -> tuple[Path, Path]:
    """The prefix of the split's binarised targets, and their dictionary."""
    folder = task.cfg.data
    if isinstance(task, GenerationTask):
        return binarised_prefix(folder, split, "target"), task.dictionary_paths()["target"]
    if isinstance(task, MonolingualTreeTask):
        return task.split_prefix(split), task.dictionary_paths()["target"]
    named = task.cfg.source_lang, task.cfg.target_lang
    source, target = task.languages() if isinstance(task, TreeTask) else named
    prefix = Path(folder, f"{split}.{source}-{target}.{target}")
    if not Path(f"{prefix}.idx").exists():  # a corpus serves both directions
        prefix = Path(folder, f"{split}.{target}-{source}.{target}")
    return prefix, Path(folder, f"dict.{target}.txt")


def _decode(
    task: Any, models: list[Any], generator: Any, split: str, batch_size: int
) -> Iterator[tuple[int, Target]]:
    """The best output for each sample that fits the models, with its sample id."""
    task.load_dataset(split, combine=False, task_cfg=task.cfg)
    dataset = task.dataset(split)
    limits = utils.resolve_max_positions(task.max_positions(), *(model.max_positions() for model in models))
    fitting, _ = dataset.filter_indices_by_size(np.arange(len(dataset)), limits)
    longest_first = sorted(fitting.tolist(), key=dataset.size, reverse=True)  # so that memory runs out early
    on_gpu = next(models[0].parameters()).is_cuda
    for start in tqdm(range(0, len(longest_first), batch_size), split, unit=" batches", disable=None):
        batch = dataset.collater([dataset[index] for index in longest_first[start : start + batch_size]])
        found = task.inference_step(generator, models, utils.move_to_cuda(batch) if on_gpu else batch)
        for index, hypotheses in zip(batch["id"].tolist(), found, strict=True):
            yield index, _target(task, hypotheses[0]["tokens"].tolist() if hypotheses else [])


def _target(task: Any, ids: list[int]) -> Target:
    if getattr(task, "pretrained", None):  # its tokens are not the corpus's
        text = task.output_text(ids)
        return Target(task.preparation.words(text), text)
    dictionary = task.target_dictionary
    # The unknown symbol is the last of fairseq's special ones.
    symbols = [dictionary[number] for number in ids if number >= dictionary.unk()]
    return Target(symbols, " ".join(symbols))
