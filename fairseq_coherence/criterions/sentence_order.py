"""`--criterion sentence_order`"""

import random
from dataclasses import dataclass
from typing import Any

import torch
from fairseq import metrics
from fairseq.criterions import FairseqCriterion, register_criterion
from fairseq.dataclass import FairseqDataclass
from omegaconf import II
from torch import Tensor

from fairseq_coherence.criterions.logs import add_up
from fairseq_coherence.errors import UserError
from fairseq_coherence.flags import inherited
from fairseq_coherence.tasks.teacher_kinds import OnCorpusWords, OnPairEncoder
from fairseq_coherence.teachers.negatives.texts import reordered
from fairseq_coherence.teachers.paper.network import Documents
from fairseq_coherence.teachers.paper.objectives import OBJECTIVES, follows_common_direction
from fairseq_coherence.teachers.paper.teacher import text_reward
from fairseq_coherence.teachers.paper.windows import Windows
from fairseq_coherence.teachers.small.questions import ask


@dataclass
class SentenceOrderCriterionConfig(FairseqDataclass):
    sentence_avg: bool = II("optimization.sentence_avg")


@register_criterion("sentence_order", dataclass=SentenceOrderCriterionConfig)
class SentenceOrderCriterion(FairseqCriterion):
    def __init__(self, cfg: SentenceOrderCriterionConfig, task: Any) -> None:
        if getattr(task, "name", None) != "sentence_order":
            raise UserError("--criterion sentence_order needs --task sentence_order")
        super().__init__(task)
        self.sentence_avg = inherited(cfg.sentence_avg, False)

    def _loss(self, model: Any, sample: dict[str, Any]) -> tuple[Tensor, int, dict[str, Any]]:
        if isinstance(self.task.kind, OnPairEncoder):
            return self._pairs(model, sample)
        if isinstance(self.task.kind, OnCorpusWords):
            return self._next_step(model, sample)
        return self._with_reference(model, sample)

    def forward(
        self, model: Any, sample: dict[str, Any], reduce: bool = True
    ) -> tuple[Tensor, int, dict[str, Any]]:
        loss, size, log = self._loss(model, sample)
        size = len(sample["id"]) if self.sentence_avg else size
        sizes = {"sample_size": size, "ntokens": sample["ntokens"], "nsentences": len(sample["id"])}
        return loss, size, {**log, **sizes, "loss": loss.detach()}

    def _next_step(self, model: Any, sample: dict[str, Any]) -> tuple[Tensor, int, dict[str, Any]]:
        questions = ask(sample["texts"].examples, self.task.kind.reader.source(""), _draw(model, sample))
        loss, counts = model(questions)
        return loss, len(questions.prefixes), {**counts, "compared": len(questions.copies)}

    def _pairs(self, model: Any, sample: dict[str, Any]) -> tuple[Tensor, int, dict[str, Any]]:
        questions = sample["texts"].questions(_draw(model, sample))
        loss, counts = model(questions)
        return loss, len(questions), counts

    def _with_reference(self, model: Any, sample: dict[str, Any]) -> tuple[Tensor, int, dict[str, Any]]:
        cfg = self.task.cfg
        texts = [text for text in sample["texts"] if len(text) > 1]
        # With nothing to learn from, a pass of no weight keeps distributed workers in step.
        documents = Documents.of(texts or [[[], []]], sample["id"].device)
        # Validation draws the same windows every time, so that its losses can be compared.
        generator = None if model.training else torch.Generator().manual_seed(int(sample["id"][0]))
        if str(cfg.order) == "absolute":
            windows = Windows.whole(documents)
        else:
            windows = Windows.sample(documents, cfg.windows, cfg.min_window, cfg.max_window, generator)
        losses = OBJECTIVES[str(cfg.teacher_objective)](model, documents, windows, generator)
        loss, size = losses.sum() * bool(texts), len(losses) * bool(texts)
        log: dict[str, Any] = {}
        if not model.training:
            log |= self._against_shuffles(model, sample)
            log["judged"] = size if len(texts) > 1 else 0
            log["consistent"] = int(follows_common_direction(model, documents, windows).sum())
        return loss, size, log

    def _against_shuffles(self, model: Any, sample: dict[str, Any]) -> dict[str, float]:
        pairs = [
            (text, reordered(text, random.Random(index)))
            for index, text in zip(sample["id"].tolist(), sample["texts"], strict=True)
        ]
        gold = [text for text, shuffle in pairs if text != shuffle]
        shuffles = [shuffle for text, shuffle in pairs if text != shuffle]
        margins = []
        if gold:
            rewards = self.task.teacher(model).rewards(gold + shuffles, gold, [*range(len(gold))] * 2)
            totals = [text_reward(each, len(each)) if isinstance(each, list) else each for each in rewards]
            margins = [ours - theirs for ours, theirs in zip(totals, totals[len(gold) :], strict=False)]
        return {"compared": len(gold), "won": sum(margin > 0 for margin in margins), "margin": sum(margins)}

    @staticmethod
    def reduce_metrics(logging_outputs: list[dict[str, Any]]) -> None:
        total = add_up(logging_outputs)
        size, compared = total["sample_size"], total["compared"]
        metrics.log_scalar("loss", total["loss"] / (size or 1), size, round=4)
        if judged := total["judged"]:
            metrics.log_scalar("consistency", 100 * total["consistent"] / judged, judged, round=2)
        if compared:
            metrics.log_scalar("accuracy", 100 * total["won"] / compared, compared, round=2)
            metrics.log_scalar("margin", total["margin"] / compared, compared, round=4)

    @staticmethod
    def logging_outputs_can_be_summed() -> bool:
        return True


def _draw(model: Any, sample: dict[str, Any]) -> random.Random:
    """fairseq seeds torch before each update. Validation asks the same questions every time."""
    seed = torch.randint(2**62, ()) if model.training else sample["id"][0]
    return random.Random(int(seed))
