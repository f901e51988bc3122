"""End-tuning: choose the end head's threshold on a validation set."""

import logging
import math
from argparse import Namespace
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from fairseq.data.data_utils import post_process
from sacrebleu.metrics import BLEU
from torch import Tensor
from tqdm import tqdm

from fairseq_coherence.data.tree_dataset import TreeDataset
from fairseq_coherence.metrics.unknown_words import mask_hypothesis, mask_reference
from fairseq_coherence.models.tree_base import TreeModel
from fairseq_coherence.tree.trajectories import sentences_of

logger = logging.getLogger(__name__)

COARSE = (0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9)
REFINEMENTS = (0.05, 0.02)  # tried on both sides of the best so far
# In training:
UPDATES_BETWEEN_TUNINGS = 1000
FEWEST_LINES = 50  # with fewer, chance would choose
MOST_LINES = 300
BEAMS = (1, 5)  # in the order of `TreeModel.end_thresholds`


class Trial(NamedTuple):
    end_threshold: float
    bleu: float | None  # a language model's samples have no references: they are tuned for their length
    length_ratio: float

    @property
    def ranking(self) -> tuple[float, ...]:
        return self.bleu or 0.0, -abs(self.length_ratio - 1), -abs(self.end_threshold - 0.5)


def batches_of(dataset: TreeDataset, indices: Sequence[int], size: int) -> list[dict[str, Any]]:
    """Those lines of a tree task's dataset, in batches of similar lengths."""
    dataset = dataset.for_decoding or dataset
    indices = sorted(indices, key=dataset.size)
    groups = (indices[start : start + size] for start in range(0, len(indices), size))
    return [dataset.collater([dataset[index] for index in group]) for group in groups]


def of_all_lengths(dataset: TreeDataset, indices: Sequence[int], most: int) -> list[int]:
    """Every n-th line by length. In a file, short and long lines may alternate, as in Multi30k."""
    step = math.ceil(len(indices) / most)
    return sorted(indices, key=dataset.size)[step // 2 :: step]


def trial_batches(task: Any, split: str, fewest: int = FEWEST_LINES) -> list[dict[str, Any]]:
    """Some lines of a split, to decode during training. Empty if it is not loaded, or has too few."""
    if split not in task.datasets:
        return []
    dataset = task.dataset(split)
    fitting, _ = dataset.filter_indices_by_size(np.arange(len(dataset)), task.max_positions())
    if len(fitting) < fewest:
        return []
    return batches_of(dataset, of_all_lengths(dataset, fitting.tolist(), MOST_LINES), size=64)


def tune_in_training(task: Any, model: TreeModel, split: str) -> None:
    """Set the model's thresholds, by the BLEU of some lines of a validation split."""
    if not (batches := trial_batches(task, split)):
        return
    longest = max(batch["target"].size(1) for batch in batches)
    model.eval()

    def tune(thresholds: Tensor, name: str, in_gaps: bool = False) -> None:
        tuners = (EndTuner(task, model, Namespace(beam=beam, max_len_b=longest), in_gaps) for beam in BEAMS)
        greedy, beam = (tuner.climb(batches).end_threshold for tuner in tuners)
        thresholds.copy_(torch.tensor([greedy, beam]))
        logger.info(f"{name}: {greedy} for greedy decoding, {beam} for a beam")

    tune(model.end_thresholds, "end thresholds")
    if model.template_rate:  # whether a gap is full is a far closer call than whether a sentence is over
        tune(model.gap_thresholds, "end thresholds in a template's gaps", in_gaps=True)


class EndTuner:
    """Decodes with `model` under the generation `flags`, on the model's device.

    With `in_gaps`, it fills templates of the references' words, and tunes the threshold of their gaps.
    """

    def __init__(self, task: Any, model: TreeModel, flags: Namespace, in_gaps: bool = False) -> None:
        self.in_gaps = in_gaps
        self.task = task
        self.model = model
        self.sampling = task.source_kind == "none"
        self.flags = Namespace(**{**vars(flags), "sampling": self.sampling})

    def search(self, batches: list[dict[str, Any]], thresholds: Sequence[float] | None = None) -> list[Trial]:
        """Every trial, by threshold."""
        trials: dict[float, Trial] = {}
        total = len(thresholds) if thresholds else len(COARSE) + 2 * len(REFINEMENTS)
        with tqdm(total=total, unit="threshold", disable=None, leave=False) as progress:

            def try_each(values: Sequence[float]) -> None:
                for value in values:
                    if value not in trials:
                        trials[value] = self.try_threshold(batches, value)
                    progress.update()

            try_each(thresholds or COARSE)
            for step in () if thresholds else REFINEMENTS:
                best = max(trials.values(), key=lambda trial: trial.ranking).end_threshold
                try_each([round(best - step, 2), round(best + step, 2)])
        return sorted(trials.values())

    def climb(self, batches: list[dict[str, Any]]) -> Trial:
        """The best trial on a walk from 0.5, in steps of 0.1 until one does harm. Most take three."""
        start = best = self.try_threshold(batches, 0.5)
        for tenths in (range(6, 10), range(4, 0, -1)):
            for tenth in tenths:
                trial = self.try_threshold(batches, tenth / 10)
                if trial.ranking[:2] < best.ranking[:2]:
                    break
                best = max(best, trial, key=lambda each: each.ranking)
            if best is not start:
                break
        return best

    def try_threshold(self, batches: list[dict[str, Any]], threshold: float) -> Trial:
        generator = self.task.build_generator([self.model], self.flags)
        if self.in_gaps:
            generator.gap_threshold = threshold
        else:
            generator.end_threshold = threshold
        device = next(self.model.parameters()).device
        hypotheses, references = [], []
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(1)  # the same draws for every threshold
            for batch in batches:
                prompts = generator.prompts_of(batch["net_input"]["src_tokens"])
                if self.in_gaps:
                    pairs = zip(prompts, self.model.draw_templates(batch["target"]), strict=True)
                    prompts = [prompt._replace(template=template) for prompt, template in pairs]
                found = generator.answer([self.model], prompts, device)
                hypotheses += [
                    mask_hypothesis(self._text(best["tokens"][:-1].tolist())) for best, *_ in found
                ]
                references += [mask_reference(self._text(ids)) for ids in sentences_of(batch["target"])]
        lengths = [sum(len(text.split()) for text in texts) for texts in (hypotheses, references)]
        scorer = BLEU(tokenize="none", force=True, effective_order=True)  # answers may be under four words
        bleu = None if self.sampling else scorer.corpus_score(hypotheses, [references]).score
        return Trial(threshold, bleu, lengths[0] / max(lengths[1], 1))

    def _text(self, ids: list[int]) -> str:
        """Whole words."""
        symbols = " ".join(self.task.target_dictionary[index] for index in ids)
        return post_process(symbols, self.task.subword_scheme)
