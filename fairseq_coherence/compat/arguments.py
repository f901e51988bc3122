"""fairseq's command line, with the defaults that one of our tasks has for fairseq's own flags."""

import argparse
import functools
import sys
from typing import Any

from fairseq import options
from fairseq.tasks import TASK_REGISTRY

from fairseq_coherence.compat import precision

_parse = options.parse_args_and_arch
_NUMBERS = ("--max-update", "--batch-size", "--max-tokens", "--decoder-embed-dim", "--lora-rank")


def _defaults_of_task(argv: list[str]) -> list[str]:
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
    for name in ("--task", "--criterion", "--optimizer", "--lr-scheduler"):
        parser.add_argument(name)
    for name in _NUMBERS:
        parser.add_argument(name, type=int)
    parser.add_argument("--max-sentences", type=int, dest="batch_size")
    try:
        typed, _ = parser.parse_known_args(argv)
    except argparse.ArgumentError:  # which fairseq's parser will report
        return []
    task = TASK_REGISTRY.get(typed.task)
    return task.training_defaults(typed).split() if hasattr(task, "training_defaults") else []


@functools.wraps(_parse)
def parse_args_and_arch(parser: Any, input_args: list[str] | None = None, *args: Any, **kwargs: Any) -> Any:
    argv = sys.argv[1:] if input_args is None else list(input_args)
    precision.check_flags(argv)
    is_training = parser.get_default("max_update") is not None
    defaults = _defaults_of_task(argv) if is_training else []
    parsed = _parse(parser, [*defaults, *argv], *args, **kwargs)  # of a repeated flag, the last counts
    settings = parsed[0] if isinstance(parsed, tuple) else parsed  # a tuple under `parse_known`
    precision.keep_bf16_off_tpus(settings, argv)
    return parsed
