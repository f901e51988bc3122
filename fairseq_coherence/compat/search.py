"""Decoding flags that fairseq accepts and then drops."""

import math
import os
from types import SimpleNamespace
from typing import Any

from fairseq import checkpoint_utils, models, search
from fairseq.data import Dictionary
from torch import Tensor

from fairseq_coherence.errors import UserError
from fairseq_coherence.files.checkpoints import saved_settings


class TopKAndNucleusSampling(search.Sampling):
    """Samples among the words that both limits allow. Given both, fairseq reads --sampling-topp only."""

    def step(self, step: int, lprobs: Tensor, *args: Any, **kwargs: Any) -> Any:
        kth_best = lprobs.topk(self.sampling_topk).values[..., -1:]
        return super().step(step, lprobs.masked_fill(lprobs < kth_best, -math.inf), *args, **kwargs)


def load_language_model(path: str, dictionary: Dictionary) -> Any:
    """The model of --lm-path, which fairseq loads only in fairseq-generate."""
    state = checkpoint_utils.load_checkpoint_to_cpu(path)
    settings = saved_settings(state, "task")
    if (name := settings.get("_name")) != "language_modeling":
        raise UserError(f"--lm-path {path} was trained with --task {name}, not --task language_modeling")
    misfit = UserError(f"--lm-path {path} was trained with another dictionary than the generator's target")
    own_dictionary = os.path.join(settings["data"], "dict.txt")
    if os.path.isfile(own_dictionary) and Dictionary.load(own_dictionary).symbols != dictionary.symbols:
        raise misfit
    task = SimpleNamespace(source_dictionary=dictionary, target_dictionary=dictionary)
    model = models.build_model(state["cfg"].model, task, from_checkpoint=True)
    try:
        model.load_state_dict(state["model"], strict=True, model_cfg=state["cfg"].model)
    except RuntimeError:
        raise misfit from None
    return model.eval()
