"""What reordering and translation add to a tree task: validation BLEU, and tuned end thresholds."""

import json
import logging
from argparse import Namespace
from dataclasses import dataclass, field
from typing import Any, Optional

from fairseq.data import data_utils, encoders
from fairseq.logging import metrics
from sacrebleu.metrics import BLEU

from fairseq_coherence.decoding.tree_end_tuning import UPDATES_BETWEEN_TUNINGS, tune_in_training
from fairseq_coherence.decoding.tree_generator import SearchSettings, TreeGenerator
from fairseq_coherence.errors import UserError
from fairseq_coherence.flags import option
from fairseq_coherence.metrics.unknown_words import (
    IN_HYPOTHESIS,
    IN_REFERENCE,
    UNKNOWN_HYPOTHESIS,
    UNKNOWN_REFERENCE,
    mask_hypothesis,
    mask_reference,
)
from fairseq_coherence.models.tree_base import TreeModel
from fairseq_coherence.tasks.tree_base import TreeTask, TreeTaskConfig
from fairseq_coherence.tree.trajectories import sentences_of

logger = logging.getLogger(__name__)

_BLEU_KEYS = ["_bleu_sys_len", "_bleu_ref_len"] + [
    f"_bleu_{kind}_{n}" for kind in ("counts", "totals") for n in range(4)
]
_UNMASKED = str.maketrans({IN_HYPOTHESIS: UNKNOWN_HYPOTHESIS, IN_REFERENCE: UNKNOWN_REFERENCE})


@dataclass
class ConditionalTreeConfig(TreeTaskConfig):
    eval_bleu: bool = option(False, "decode the validation set and log its BLEU")
    eval_bleu_args: str = option(
        "{}", 'decoding flags for it as JSON, such as {"beam": 4}; greedy by default'
    )
    eval_bleu_detok: str = option("space", "detokenise before BLEU, for instance with moses")
    eval_tokenized_bleu: bool = option(False, "score the tokens as they are, not sacrebleu's own")
    eval_bleu_remove_bpe: Optional[str] = field(
        default=None,
        metadata={
            "help": "how to join subwords before BLEU (as the dictionary marks them)",
            "argparse_const": "@@ ",
        },
    )
    eval_bleu_print_samples: bool = option(
        False, "log each validation batch's first hypothesis and reference"
    )


class ConditionalTreeTask(TreeTask):
    _tuned_at = 0  # the update at which this run last tuned the end thresholds

    def prepare_checkpoint(self, model: TreeModel, updates: int, is_last: bool) -> None:
        """Tune the end thresholds that the checkpoint carries, as often as that costs little."""
        if is_last and self.is_choosing_oracle:
            logger.warning("the run ends before --oracle auto has chosen: train longer, or name an --oracle")
        if self.uses_all_words or not model.network.options.end_head:
            return
        if self.cfg.end_threshold is not None:
            for thresholds in (model.end_thresholds, model.gap_thresholds):
                thresholds.fill_(self.end_threshold([model]))
        elif is_last or updates - self._tuned_at >= UPDATES_BETWEEN_TUNINGS:
            self._tuned_at = updates
            tune_in_training(self, model, self.validation_split)

    def build_model(self, cfg: Any, from_checkpoint: bool = False) -> TreeModel:
        model = super().build_model(cfg, from_checkpoint)
        if self.cfg.eval_bleu_print_samples and not self.cfg.eval_bleu:
            raise UserError("--eval-bleu-print-samples needs --eval-bleu")
        if self.cfg.eval_bleu:
            self._bleu_generator = self.build_generator([model], self._bleu_flags())
            self._bleu_generator.warns_of_cuts = False
            self._detokeniser = self._build_detokeniser()
        return model

    def valid_step(self, sample: dict[str, Any], model: Any, criterion: Any) -> Any:
        loss, sample_size, log = super().valid_step(sample, model, criterion)
        if self.cfg.eval_bleu:
            hypotheses, references = self.decode_texts(
                self._bleu_generator, model, sample, self.cfg.eval_bleu_remove_bpe or self.subword_scheme
            )
            if self._detokeniser is not None:
                hypotheses, references = (
                    [self._detokeniser.decode(t) for t in ts] for ts in (hypotheses, references)
                )
            if self.cfg.eval_bleu_print_samples:
                for name, text in (("hypothesis", hypotheses[0]), ("reference", references[0])):
                    logger.info(f"example {name}: {text.translate(_UNMASKED)}")
            scorer = BLEU(tokenize="none" if self.cfg.eval_tokenized_bleu else "13a", force=True)
            bleu = scorer.corpus_score(hypotheses, [references])
            log.update(zip(_BLEU_KEYS, [bleu.sys_len, bleu.ref_len, *bleu.counts, *bleu.totals], strict=True))
        return loss, sample_size, log

    def decode_texts(
        self, generator: TreeGenerator, model: Any, sample: dict[str, Any], subwords: str | None
    ) -> tuple[list[str], list[str]]:
        """A batch's best hypotheses and its references. An unknown word never matches another."""
        sample = sample.get("for_decoding", sample)
        # The distributed wrappers pass attributes on to the model.
        best = [found[0]["tokens"].tolist()[:-1] for found in generator.generate([model], sample)]
        dictionary = self.target_dictionary

        def text(ids: list[int]) -> str:
            return data_utils.post_process(" ".join(dictionary[index] for index in ids), subwords)

        references = sentences_of(sample["target"])
        return [mask_hypothesis(text(ids)) for ids in best], [mask_reference(text(ids)) for ids in references]

    def reduce_metrics(self, logging_outputs: list[dict[str, Any]], criterion: Any) -> None:
        super().reduce_metrics(logging_outputs, criterion)
        if any(_BLEU_KEYS[0] in log for log in logging_outputs):
            for key in _BLEU_KEYS:
                metrics.log_scalar(key, float(sum(log.get(key, 0) for log in logging_outputs)))
            metrics.log_derived("bleu", _corpus_bleu)

    def _bleu_flags(self) -> Namespace:
        try:
            flags = {"beam": 1, **json.loads(self.cfg.eval_bleu_args)}
        except (ValueError, TypeError):
            raise UserError('--eval-bleu-args must be a JSON object, such as {"beam": 4}') from None
        known = set(SearchSettings.flag_names()) - {"score_reference"}
        for name, value in flags.items():
            if name not in known or not isinstance(value, int | float):
                raise UserError(f"--eval-bleu-args: the tree generator cannot honour {name}: {value!r}")
        return Namespace(**flags)

    def _build_detokeniser(self) -> Any:
        name = self.cfg.eval_bleu_detok
        if name not in encoders.TOKENIZER_REGISTRY:
            raise UserError(
                f"--eval-bleu-detok takes one of {', '.join(encoders.TOKENIZER_REGISTRY)}, not {name}"
            )
        language = getattr(self.cfg, "target_lang", None) or "en"
        return encoders.build_tokenizer(Namespace(tokenizer=name, source_lang=language, target_lang=language))


def _corpus_bleu(meters: Any) -> float:
    system, reference, *ngrams = (round(float(meters[key].sum)) for key in _BLEU_KEYS)
    return round(BLEU.compute_bleu(ngrams[:4], ngrams[4:], system, reference, smooth_method="exp").score, 2)
