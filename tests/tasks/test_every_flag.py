"""Each generation and dataset flag of fairseq changes the result, is refused by name, or cannot apply.

fairseq's own `main` functions run, on untrained models. A result is what fairseq-generate prints, or the
batches that fairseq-train hands to the trainer.
"""

import contextlib
import copy
import glob
import io
import json
import random
import re
import shutil
from argparse import Namespace
from dataclasses import fields
from pathlib import Path
from unittest import mock

import pytest
import torch
from fairseq import checkpoint_utils, options, tasks, utils
from fairseq.dataclass.configs import DatasetConfig, GenerationConfig
from fairseq.dataclass.utils import convert_namespace_to_omegaconf
from fairseq.logging import metrics
from fairseq.models.lstm import LSTMDecoder
from fairseq.models.lstm_lm import LSTMLanguageModel
from fairseq.trainer import Trainer
from fairseq_cli import generate, train
from omegaconf import OmegaConf

from fairseq_coherence.compat.messages import users_mistake
from tests.commands import IS_MAKERS_FAIRSEQ, coherence

GRU = "--arch recipe_gru --encoder-embed-dim 8 --encoder-hidden-size 8 --decoder-embed-dim 8"
LAYERS = " ".join(
    f"--{side}-embed-dim 8 --{side}-ffn-embed-dim 8 --{side}-layers 1 --{side}-attention-heads 2"
    for side in ("encoder", "decoder")
)
LSTM = "--arch tree_lstm --decoder-embed-dim 8 --decoder-hidden-size 8 --decoder-layers 1"
TREES = "--oracle left_right"
TEACHER = "--arch order_teacher --criterion sentence_order --encoder-embed-dim 8 --encoder-hidden-size 8"
# Each task with its kind of corpus, and the flags of its model.
SETUPS = {
    "recipe_generation": ("recipes", f"{GRU} --decoder-hidden-size 8"),
    "document_generation": ("documents", f"--arch transformer {LAYERS}"),
    "word_reordering": ("dialogues", f"{LSTM} {TREES} --bag-attention on"),
    "tree_language_modeling": ("dialogues", f"--arch tree_transformer {LAYERS} {TREES}"),
    "tree_translation": ("parallel", f"--arch insertion_tree {LAYERS} {TREES}"),
    "sentence_order": ("documents", TEACHER),
}

SAMPLES = {"sampling": True, "temperature": 5.0}
# A flag's value, and the other settings under which it shows.
GENERATION = {
    "beam": (4, {"lenpen": -3.0}),
    "nbest": (2, {"beam": 2}),
    "max_len_a": (1.0, {**SAMPLES, "max_len_b": 2}),
    "max_len_b": (1, SAMPLES),
    "min_len": (6, SAMPLES),
    "lenpen": (2.0, SAMPLES),
    "unnormalized": (True, SAMPLES),
    "unkpen": (-30.0, SAMPLES),
    "temperature": (5.0, {"sampling": True}),
    "sampling": (True, {"temperature": 5.0}),
    "sampling_topk": (2, {**SAMPLES, "sampling_topp": 0.9}),
    "sampling_topp": (0.1, SAMPLES),
    "no_seed_provided": (True, SAMPLES),
    "no_repeat_ngram_size": (1, {"min_len": 6}),
    "match_source_len": (True, {}),
    "prefix_size": (2, {}),
    "score_reference": (True, {}),
    "diverse_beam_groups": (2, {"beam": 4, "nbest": 4}),
    "diverse_beam_strength": (9.0, {"beam": 4, "nbest": 4, "diverse_beam_groups": 2}),
    "diversity_rate": (9.0, {"beam": 4, "nbest": 4}),
    "lm_path": ("lm.pt", {"lm_weight": 1.0}),
    "lm_weight": (2.0, {"lm_path": "lm.pt", "lm_weight": 1.0}),
    "retain_dropout": (True, {}),
    "retain_dropout_modules": (["none"], {"retain_dropout": True}),
    "print_alignment": ("hard", {}),
    "print_step": (True, {}),
    "constraints": ("ordered", {}),  # for fairseq-interactive and Python: see tests/hub/
    "replace_unk": ("table", {}),
    "beam_mt": (2, {}),
    "max_len_a_mt": (1.0, {}),
    "max_len_b_mt": (2, {}),
    "lenpen_mt": (2.0, {}),
    "iter_decode_eos_penalty": (1.0, {}),
    "iter_decode_max_iter": (2, {}),
    "iter_decode_force_max_iter": (True, {}),
    "iter_decode_with_beam": (2, {}),
    "iter_decode_with_external_reranker": (True, {}),
    "retain_iter_history": (True, {}),
    "decoding_format": ("unigram", {}),
    "eos_token": (".", {}),
    # Of the dataset configuration:
    "gen_subset": ("valid", {}),
    "num_shards": (2, {}),
    "shard_id": (1, {"num_shards": 2}),
}
EVERY_SEARCH = set(
    "max_len_a max_len_b min_len lenpen unnormalized unkpen temperature sampling sampling_topk "
    "sampling_topp no_seed_provided gen_subset num_shards shard_id".split()
)
GUIDED = EVERY_SEARCH | {"no_repeat_ngram_size", "retain_dropout", "retain_dropout_modules"}
LEFT_TO_RIGHT = GUIDED | set(
    "beam nbest match_source_len prefix_size score_reference diverse_beam_groups diverse_beam_strength "
    "diversity_rate lm_path lm_weight".split()
)
TREE = EVERY_SEARCH | {"beam", "nbest", "score_reference", "print_alignment", "print_step"}
# The flags that each generator honours. It refuses the others.
GENERATORS = {
    "recipe_generation": ("recipe_generation", {}, LEFT_TO_RIGHT),
    "document_generation": ("document_generation", {}, LEFT_TO_RIGHT | {"print_alignment"}),
    "guided": ("recipe_generation", {"guide_candidates": 2}, GUIDED),
    "word_reordering": ("word_reordering", {"use_all_words": "off"}, TREE),
    "tree_language_modeling": ("tree_language_modeling", {}, TREE),
    "tree_translation": ("tree_translation", {}, TREE),
}

TRAINING = {
    "batch_size": (4, {}),
    "max_tokens": (24, {}),
    "required_batch_size_multiple": (2, {}),
    "train_subset": ("test", {}),
    "valid_subset": ("test", {}),
    "combine_valid_subsets": (True, {}),
    "ignore_unused_valid_subsets": (True, {"ignore_unused_valid_subsets": False}),
    "skip_invalid_size_inputs_valid_test": (True, {"max_positions": 9}),
    "validate_interval": (2, {}),
    "validate_interval_updates": (1, {}),
    "validate_after_updates": (99, {}),
    "fixed_validation_seed": (77, {}),
    "disable_validation": (True, {}),
    "max_tokens_valid": (24, {}),
    "batch_size_valid": (1, {}),
    "max_valid_steps": (0, {}),
    "curriculum": (1, {}),
    "update_ordered_indices_seed": (True, {}),
    "update_epoch_batch_itr": (True, {"max_epoch": 2}),
    "required_seq_len_multiple": (8, {}),
    "dataset_impl": ("raw", {}),
    "num_shards": (2, {}),
    "shard_id": (1, {}),
}
REFUSED_IN_TRAINING = {"required_seq_len_multiple", "dataset_impl", "num_shards", "shard_id"}

CANNOT_APPLY = {
    "no_early_stop": "fairseq has deprecated it, and reads it nowhere",
    "no_beamable_mm": "it chooses between two equal matrix products, in fconv alone",
    "sacrebleu": "it only silences a warning: --scoring sacrebleu chooses the score",
    "num_workers": "how many processes load the batches must not change them",
    "data_buffer_size": "how many batches are loaded in advance must not change them",
    "grouped_shuffling": "it orders batches among several workers; with one it is --update-epoch-batch-itr",
}
CANNOT_APPLY_TO = {
    ("tree_language_modeling", "max_len_a"): "there is no source whose length it would multiply",
    ("tree_language_modeling", "unkpen"): "samples and infills never hold the unknown word",
    **{
        (task, "update_epoch_batch_itr"): "tree tasks make new batches for each epoch anyway"
        for task in ("word_reordering", "tree_language_modeling", "tree_translation")
    },
}


class Refusal(str):
    pass


class Setup:
    def __init__(self, data, task, flags):
        common = (
            "--optimizer sgd --batch-size 3 --required-batch-size-multiple 1 --max-epoch 1 --no-save --cpu"
        )
        common += " --num-workers 0 --data-buffer-size 0 --ignore-unused-valid-subsets --log-format none"
        arguments = f"{data} --task {task} {flags} {common} --save-dir {data}"
        args = options.parse_args_and_arch(options.get_training_parser(), arguments.split())
        self.cfg = convert_namespace_to_omegaconf(args)
        torch.manual_seed(1)
        self.task = tasks.setup_task(self.cfg.task)
        self.model = self.task.build_model(self.cfg.model)
        self.results = {}

    def result(self, command, settings):
        key = command, repr(sorted(settings.items()))
        if key not in self.results:
            with contextlib.ExitStack() as stack:
                for name, value in settings.items():
                    stack.enter_context(self._setting(name, value))
                try:
                    self.results[key] = getattr(self, f"_{command}")()
                except Exception as error:
                    if not users_mistake(error):
                        raise
                    self.results[key] = Refusal(users_mistake(error))
        return self.results[key]

    @contextlib.contextmanager
    def _setting(self, name, value):
        if name == "max_positions":
            with mock.patch.object(utils, "resolve_max_positions", return_value=value):
                yield
            return
        groups = (
            self.cfg[group] for group in ("generation", "dataset", "optimization", "common_eval", "task")
        )
        group = next(group for group in groups if name in group)
        earlier, group[name] = group[name], value
        yield
        group[name] = earlier

    def _load(self, paths, **unused):
        if paths == ["lm.pt"]:
            decoder = LSTMDecoder(
                self.task.target_dictionary, 4, 4, 4, attention=False, encoder_output_units=0
            )
            return [LSTMLanguageModel(decoder)], self.cfg
        return [copy.deepcopy(self.model)], self.cfg

    def _generate(self):
        torch.manual_seed(99)  # which --no-seed-provided leaves in force
        loading = mock.patch.object(checkpoint_utils, "load_model_ensemble", self._load)
        with loading, contextlib.redirect_stdout(io.StringIO()) as output:
            generate.main(self.cfg)
        # A change in a score's last digits is rounding, and does not show that a flag was honoured.
        printed = re.sub(r"\d+\.\d+", lambda number: f"{float(number[0]):.3g}", output.getvalue())
        return [line for line in printed.splitlines() if not line.startswith("Generate")]

    def _train(self):
        seen = []

        def train_step(trainer, samples):
            seen.append(("train", samples[0]["id"].tolist()))
            trainer.set_num_updates(trainer.get_num_updates() + 1)

        def valid_step(trainer, sample):
            seen.append(("valid", sample["id"].tolist(), sample["ntokens"], torch.initial_seed()))
            metrics.log_scalar("loss", 0)

        with (
            mock.patch.multiple(Trainer, train_step=train_step, valid_step=valid_step),
            mock.patch.multiple(train, add_defaults=mock.DEFAULT, _flatten_config=mock.DEFAULT),  # for speed
        ):
            train.main(self.cfg)
        return seen

    def outcome(self, command, base, name, value, context, expected):
        if expected == "refused":
            result = self.result(command, {**base, name: value})
            named = isinstance(result, Refusal) and f"--{name.replace('_', '-')}" in result
            return "refused" if named else f"not refused by name: {result}"
        result = self.result(command, {**base, **context, name: value})
        if isinstance(result, Refusal):
            return result
        return "ignored" if result == self.result(command, {**base, **context}) else "honoured"


def write_corpus(folder, kind):
    """12 training texts and 6 of each other split, in a dozen words. train1 and valid1 are copies of test."""
    draw = random.Random(0)

    def words(most):
        return " ".join(
            draw.choices("mix add the salt oil pan hot then stir".split(), k=draw.randint(2, most))
        )

    files = {}
    for split, count in {"train": 12, "valid": 6, "test": 6}.items():
        pairs = [(words(3), f"{words(3)} . {words(5)} .") for _ in range(count)]
        records = [
            json.dumps({"title": source, "ingredients": ["oil"], "instructions": text})
            for source, text in pairs
        ]
        columns = {"parallel": list(zip(*pairs, strict=True)), "dialogues": [[text for _, text in pairs]]}
        paths = []
        for language, lines in zip(("de", "en"), columns.get(kind, [records]), strict=False):
            paths.append(folder / f"{split}.{language}")
            paths[-1].write_text("\n".join(lines) + "\n")
        files[split] = " ".join(map(str, paths))
    flags = {
        "documents": "--text-field instructions --source-field title",
        "parallel": "--bpe none --tokenizer none --max-ratio 9",
    }.get(kind, "")
    splits = f"{files['train']} --valid {files['valid']} --test {files['test']}"
    coherence(f"prepare {kind} {splits} {flags} --destdir {folder}/bin --json").json()
    for path in list((folder / "bin").glob("test.*")):
        for name in ("train1", "valid1"):
            shutil.copy(path, path.with_name(path.name.replace("test", name)))
    return folder / "bin"


@pytest.fixture(scope="module")
def setups(tmp_path_factory):
    kinds = {kind for kind, _ in SETUPS.values()}
    corpora = {kind: write_corpus(tmp_path_factory.mktemp(kind), kind) for kind in kinds}
    return {task: Setup(corpora[kind], task, flags) for task, (kind, flags) in SETUPS.items()}


DECODING = {"path": "model.pt", "beam": 1, "max_len_b": 6, "batch_size": 6}


def test_the_tables_cover_every_flag_and_every_task():
    names = {field.name for kind in (GenerationConfig, DatasetConfig) for field in fields(kind)} - {"_name"}
    assert names - {*GENERATION, *TRAINING, *CANNOT_APPLY} == set()
    ours = {
        name for name, task in tasks.TASK_REGISTRY.items() if task.__module__.startswith("fairseq_coherence.")
    }
    assert set(SETUPS) == ours


@pytest.mark.parametrize("generator", GENERATORS)
def test_each_decoding_flag_is_honoured_or_refused(setups, generator):
    task, settings, honoured = GENERATORS[generator]
    names = [
        name for name in GENERATION if (task, name) not in CANNOT_APPLY_TO and name in known(setups[task])
    ]
    expected = {name: "honoured" if name in honoured else "refused" for name in names}
    base = {**DECODING, **settings}
    found = {
        name: setups[task].outcome("generate", base, name, *GENERATION[name], expected[name])
        for name in names
    }
    assert found == expected


def known(setup):
    """fairseq 0.12.2 lacks a few of the flags."""
    return {*setup.cfg.generation, *setup.cfg.dataset}


def test_a_teacher_refuses_all_decoding(setups):
    assert "a teacher writes no text" in setups["sentence_order"].result("generate", DECODING)


@pytest.mark.parametrize("task", SETUPS)
def test_each_training_flag_is_honoured_or_refused(setups, task):
    names = [name for name in TRAINING if (task, name) not in CANNOT_APPLY_TO]
    if IS_MAKERS_FAIRSEQ:  # which makes the batches again, but from the same seed
        names = [name for name in names if name != "update_epoch_batch_itr"]
    expected = {name: "refused" if name in REFUSED_IN_TRAINING else "honoured" for name in names}
    assert {
        name: setups[task].outcome("train", {}, name, *TRAINING[name], expected[name]) for name in names
    } == expected


@pytest.mark.parametrize("task", SETUPS)
def test_training_reads_further_files_and_shuffles_a_subset_of_any_name(setups, task):
    def ids(settings):
        batches = setups[task].result("train", settings)
        return [number for kind, batch, *_ in batches if kind == "train" for number in batch]

    assert sorted(ids({})) == list(range(12 + 6))
    # Its 18 texts under another name make the very same batches.
    for path in list(map(Path, glob.glob(f"{setups[task].cfg.task.data}/train*"))):
        shutil.copy(path, path.with_name(path.name.replace("train", "my.texts")))
    assert ids({"train_subset": "my.texts"}) == ids({})


@pytest.mark.parametrize("generator", GENERATORS)
def test_shards_hold_each_sample_once(setups, generator):
    task, settings, _ = GENERATORS[generator]
    outputs = [
        setups[task].result("generate", {**DECODING, **settings, "num_shards": 2, **shard})
        for shard in ({}, {"shard_id": 1})
    ]
    ids = [sorted(line.split()[0] for line in output if line.startswith("H-")) for output in outputs]
    assert ids == [["H-0", "H-2", "H-4"], ["H-1", "H-3", "H-5"]]


@pytest.mark.parametrize("generator", GENERATORS)
def test_a_generator_is_built_from_a_partial_namespace(setups, generator):
    task, settings, _ = GENERATORS[generator]
    setup = setups[task]
    own = tasks.setup_task(OmegaConf.merge(setup.cfg.task, settings))
    own.load_dataset("test")
    dataset, model = own.dataset("test"), copy.deepcopy(setup.model).eval()
    generator = own.build_generator([model], Namespace(max_len_b=2))
    (found,) = own.inference_step(generator, [model], dataset.collater([dataset[0]]))
    assert 2 <= len(found[0]["tokens"]) <= 3
