"""End-tuning: choose the end head's threshold on a validation set."""

from argparse import Namespace
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from fairseq import utils
from fairseq.data.data_utils import post_process
from sacrebleu.metrics import BLEU
from tqdm import tqdm

from fairseq_coherence.errors import UserError
from fairseq_coherence.hub import load
from fairseq_coherence.metrics.unknown_words import mask_hypothesis, mask_reference
from fairseq_coherence.models.tree_base import TreeModel
from fairseq_coherence.text.subwords import Vocabulary
from fairseq_coherence.tree.slots.rollin import sentences_of

COARSE = (0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9)
REFINEMENTS = (0.05, 0.02)  # tried on both sides of the best so far


class Trial(NamedTuple):
    end_threshold: float
    bleu: float | None  # a language model's samples have no references: they are tuned for their length
    length_ratio: float

    @property
    def merit(self) -> tuple[float, ...]:
        return self.bleu or 0.0, -abs(self.length_ratio - 1), -abs(self.end_threshold - 0.5)


class EndTuner:
    def __init__(self, path: str, data: str, flags: Namespace, use_all_words: bool, cpu: bool) -> None:
        loaded = load(path, data)
        if (
            not isinstance(getattr(loaded, "model", None), TreeModel)
            or not loaded.models[0].network.options.end_head
        ):
            raise UserError(f"--path {path} has no end head to tune: train a tree model with --end-head on")
        self.task = loaded.task
        if self.task.source_kind == "bag":
            self.task.cfg.use_all_words = use_all_words
        elif use_all_words:
            raise UserError(
                f"--use-all-words is for word_reordering, but {path} is of --task {self.task.name}"
            )
        self.cuda = torch.cuda.is_available() and not cpu
        self.model = loaded.models[0].cuda() if self.cuda else loaded.models[0]
        self.sampling = self.task.source_kind == "none"
        self.flags = Namespace(**{**vars(flags), "sampling": self.sampling})
        vocabulary = Vocabulary(self.task.trained_symbols("target"))
        marks = {"sentencepiece": vocabulary.marks_starts, "subword_nmt": vocabulary.marks_continuations}
        self.subword_scheme = next((scheme for scheme, marked in marks.items() if marked), None)

    def batches(self, split: str, size: int, limit: int | None) -> list[dict[str, Any]]:
        self.task.load_dataset(split)
        dataset = self.task.dataset(split).for_decoding or self.task.dataset(split)
        indices = sorted(range(len(dataset))[:limit], key=dataset.size)
        groups = (indices[start : start + size] for start in range(0, len(indices), size))
        return [dataset.collater([dataset[index] for index in group]) for group in groups]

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
                best = max(trials.values(), key=lambda trial: trial.merit).end_threshold
                try_each([round(best - step, 2), round(best + step, 2)])
        return sorted(trials.values())

    def try_threshold(self, batches: list[dict[str, Any]], threshold: float) -> Trial:
        self.task.cfg.end_threshold = threshold
        generator = self.task.build_generator([self.model], self.flags)
        hypotheses, references = [], []
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(1)  # the same draws for every threshold
            for batch in batches:
                found = generator.generate([self.model], utils.move_to_cuda(batch) if self.cuda else batch)
                hypotheses += [
                    mask_hypothesis(self._text(best["tokens"][:-1].tolist())) for best, *_ in found
                ]
                references += [mask_reference(self._text(ids)) for ids in sentences_of(batch["target"])]
        lengths = [sum(len(text.split()) for text in texts) for texts in (hypotheses, references)]
        bleu = (
            None
            if self.sampling
            else BLEU(tokenize="none", force=True).corpus_score(hypotheses, [references]).score
        )
        return Trial(threshold, bleu, lengths[0] / max(lengths[1], 1))

    def _text(self, ids: list[int]) -> str:
        """Whole words."""
        symbols = " ".join(self.task.target_dictionary[index] for index in ids)
        return post_process(symbols, self.subword_scheme)
