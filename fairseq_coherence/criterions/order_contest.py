"""`--oracle auto`: left to right and a learned order take turns, and then validation keeps one.

Until the choice, every other update teaches the learned order, on sources that end with a mark.
So one network learns both, and neither blurs the other. The winner then trains alone, with no mark.
"""

import logging
from argparse import Namespace
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from fairseq_coherence.compat.distributed import of_first_worker
from fairseq_coherence.decoding.tree_end_tuning import EndTuner, trial_batches
from fairseq_coherence.devices import to_device
from fairseq_coherence.models.tree_base import TreeModel
from fairseq_coherence.policy.rollout import without_dropout
from fairseq_coherence.tasks.tree_base import TreeTask
from fairseq_coherence.tree.oracles import Oracle
from fairseq_coherence.tree.structure import EDGE, END, PAD

logger = logging.getLogger(__name__)

LEAD = 2.0  # in BLEU. By less, chance could choose the learned order, which trains more slowly.
HOPELESS = 0.75  # of left to right's BLEU. Above that, the learned order may be about to work.
UPDATES_BETWEEN_TRIALS = 100
MOST_BETA = 0.2  # mostly coached from the start, the learned order shows its worth sooner

Batch = dict[str, Any]


def marked(source: Tensor) -> Tensor:
    """(batch, length + 1): with END, which no source holds, before each row's end symbol."""
    source = F.pad(source, (0, 1), value=PAD)
    at_edge = source == EDGE
    return source.masked_fill(at_edge, END).masked_fill(at_edge.roll(1, 1), EDGE)


def with_mark(batch: Batch) -> Batch:
    return {**batch, "net_input": {"src_tokens": marked(batch["net_input"]["src_tokens"])}}


def whole(batch: Batch, task: TreeTask, model: TreeModel, oracle: Oracle) -> Batch:
    """With the oracle's trees, and no templates, which would delay the learned order even in other turns."""
    targets = batch["target"]
    roll_in = model.loader_roll_in(oracle, task.trained_symbols("target"), False)
    trees = roll_in(targets.cpu(), torch.default_generator)
    return {**batch, "trajectories": [to_device(part, targets.device) for part in trees]}


def winner(task: TreeTask, model: TreeModel, is_last_trial: bool) -> str | None:
    """The oracle whose greedy outputs have the better BLEU, or None if the turns should go on."""
    split, batches = task.validation_split, trial_batches(task, task.validation_split)
    if not batches:
        split, batches = task.train_subset, trial_batches(task, task.train_subset, fewest=1)
    longest = max(batch["target"].size(1) for batch in batches)
    tuner = EndTuner(task, model, Namespace(beam=1, max_len_b=longest))
    with without_dropout(model):
        left_right = tuner.try_threshold(batches, 0.5).bleu or 0.0
        learned = tuner.try_threshold(list(map(with_mark, batches)), 0.5).bleu or 0.0
    name = None
    if learned >= left_right + LEAD:
        name = "annealed"
    elif is_last_trial or learned < HOPELESS * left_right:
        name = "left_right"
    name = of_first_worker(name)
    verdict = {
        "annealed": "the learned order wins",
        "left_right": "left to right wins",
        None: "the turns go on",
    }[name]
    logger.info(
        f"on {split}, left to right has {left_right:.1f} BLEU and the learned order {learned:.1f}: {verdict}"
    )
    return name
