"""Keyword options of a writer's methods, as the flags that a task and its generator take."""

import copy
import os
import re
from argparse import Namespace
from typing import Any

from fairseq.dataclass.configs import GenerationConfig
from omegaconf import OmegaConf
from omegaconf.errors import ValidationError

from fairseq_coherence.decoding.generation_flags import DEFAULTS, complete_flags
from fairseq_coherence.errors import UserError
from fairseq_coherence.tasks.base import CoherenceTask

_ONLY_FOR_COMMANDS = {
    "prefix_size": "it needs references, which only fairseq-generate has",
    "score_reference": "call score(sources, targets)",
    "print_alignment": "call hypotheses(), whose results hold a tree model's trees",
    "print_step": "only fairseq-generate prints it",
    "no_seed_provided": "leave out `seed`",
    "sacrebleu": "only fairseq-generate computes BLEU",
}
# A task's settings that decoding does not read.
_FOR_TRAINING = re.compile(r"_name|data|batching|(source|target)_lang|eval_.*")


def configure(task: Any, options: dict[str, Any]) -> tuple[Any, Namespace]:
    """A copy of the task with its own options set, and the generation flags. The default is greedy."""
    task = copy.copy(task)
    task.cfg = copy.deepcopy(task.cfg)
    generation = OmegaConf.structured(GenerationConfig(beam=1))  # it checks each value's type
    for name, value in options.items():
        if name in _ONLY_FOR_COMMANDS and value:
            raise UserError(f"the option {name!r} cannot be honoured here: {_ONLY_FOR_COMMANDS[name]}")
        is_tasks = isinstance(task, CoherenceTask) and hasattr(task.cfg, name)
        if name not in DEFAULTS and (not is_tasks or _FOR_TRAINING.fullmatch(name)):
            raise UserError(f"generate() has no option {name!r}")
        try:
            plain = os.fspath(value) if isinstance(value, os.PathLike) else value
            setattr(generation if name in DEFAULTS else task.cfg, name, plain)
        except ValidationError:
            raise UserError(f"the option {name!r} cannot be {value!r}") from None
    flags = complete_flags(generation)
    flags.max_len_b_given = "max_len_b" in options
    flags.unkpen_given = "unkpen" in options
    return task, flags
