"""Every change that the plugin makes to fairseq, with its scope and its reason. Importing this applies them.

Outside its scope, a replacement calls fairseq's own code.
"""

import sys
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
from fairseq import checkpoint_utils, options, utils
from fairseq.data import data_utils, indexed_dataset
from fairseq.distributed import utils as distributed_utils
from fairseq.logging.meters import AverageMeter
from fairseq.models import BaseFairseqModel
from fairseq.modules.transformer_layer import TransformerEncoderLayerBase
from fairseq.ngram_repeat_block import NGramRepeatBlock
from fairseq.tasks import FairseqTask
from fairseq.trainer import Trainer

from fairseq_coherence.compat import (
    arguments,
    batching,
    checkpoints,
    cut_files,
    distributed,
    encoder_layers,
    first_screen,
    interactive,
    messages,
    meters,
    ngrams,
    precision,
    saving,
    shards,
    trainer,
    typed_text,
    user_dir,
)
from fairseq_coherence.import_hook import after_import


class Patch(NamedTuple):
    owner: Any
    name: str
    replacement: Any
    reason: str


# These act only on our tasks, criterions, corpora or checkpoints.
FOR_OUR_RUNS = [
    Patch(
        Trainer,
        "__init__",
        trainer.init_trainer,
        "gives our runs CoherenceTrainer. Of any run, it resets the best score and checks torchrun's workers",
    ),
    Patch(checkpoint_utils, "save_checkpoint", saving.save_checkpoint, "a full disk cuts checkpoints short"),
    Patch(
        checkpoint_utils,
        "load_model_ensemble_and_task",
        checkpoints.load_model_ensemble_and_task,
        "a checkpoint of another task or corpus would load unnoticed, and validation drops --bf16",
    ),
    Patch(
        FairseqTask,
        "build_tokenizer",
        typed_text.build_tokenizer,
        "typed lines skip the corpus's preparation",
    ),
    Patch(utils, "import_user_module", user_dir.import_user_module, "a second path to this package fails"),
]
# Faults that also hit fairseq's own tasks, on which our models start and against which they are compared.
FOR_ANY_TASK = [
    Patch(data_utils, "batch_by_size", batching.batch_by_size, "the last batch is dropped"),
    Patch(
        checkpoint_utils,
        "load_checkpoint_to_cpu",
        checkpoints.load_checkpoint_to_cpu,
        "some builds let a checkpoint run code",
    ),
    Patch(indexed_dataset, "make_dataset", cut_files.make_dataset, "a cut .bin fails in mid-training"),
    Patch(AverageMeter, "state_dict", meters.state_dict, "--eval-bleu saves arrays that torch will not load"),
    Patch(NGramRepeatBlock, "forward", ngrams.blocker_forward, "--no-repeat-ngram-size blocks nothing"),
    Patch(FairseqTask, "filter_indices_by_size", shards.filter_indices_by_size, "--num-shards is ignored"),
    Patch(
        options,
        "parse_args_and_arch",
        arguments.parse_args_and_arch,
        "--bf16 is taken to mean a TPU, and a task cannot give defaults to fairseq's flags",
    ),
    Patch(
        BaseFairseqModel, "prepare_for_inference_", precision.prepare_for_inference_, "decoding drops --bf16"
    ),
    Patch(distributed_utils, "call_main", distributed.call_main, "torchrun fails without GPUs"),
    Patch(
        distributed_utils,
        "_broadcast_object_slow",
        distributed.broadcast_object,
        "further workers cannot receive a checkpoint to resume or fine-tune",
    ),
    Patch(
        checkpoint_utils,
        "verify_checkpoint_directory",
        messages.verify_checkpoint_directory,
        "an unusable --save-dir is not named",
    ),
]
if not hasattr(np, "compat"):
    FOR_ANY_TASK.append(
        Patch(np, "compat", SimpleNamespace(long=int), "--sample-break-mode eos uses what NumPy has removed")
    )
if encoder_layers.HAS_FAST_PATH:
    FOR_ANY_TASK.append(
        Patch(
            TransformerEncoderLayerBase,
            "_load_from_state_dict",
            encoder_layers.load_from_state_dict,
            "a loaded transformer fails in decoding",
        )
    )

for _patch in FOR_OUR_RUNS + FOR_ANY_TASK:
    setattr(_patch.owner, _patch.name, _patch.replacement)

first_screen.shorten_log()
# Under fairseq's commands only: a user's mistake gets one line, and --input may be in any encoding.
if messages.started_by_fairseq():
    messages.report_mistakes_in_one_line()
    first_screen.honour_log_level()
    first_screen.hide_warnings_about_fairseq()
after_import(
    "fairseq_cli.interactive",
    lambda: setattr(sys.modules["fairseq_cli.interactive"], "buffered_read", interactive.buffered_read),
)
