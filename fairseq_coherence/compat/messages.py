"""Under fairseq's own commands, a user's mistake exits 2 with one message and no traceback."""

import errno
import functools
import os
import re
import sys
import traceback
from pathlib import Path
from types import TracebackType
from typing import Any

from fairseq import checkpoint_utils
from hydra.core.utils import JobReturn

from fairseq_coherence.errors import EXIT_CODE, UserError

# fairseq checks flags and data with bare assertions. Those that speak to the user say one of these.
_ADVICE = re.compile(
    r"(?<![\w-])--[a-z][a-z-]+|Dataset not found|should not exceed max_tokens|Could not infer"
)
# Failures that name no flag: the module that raises them, the start of their text, and what to say instead.
_CURES = [
    ("fairseq.options", "KeyError: None", "this command needs --task"),
    (
        "fairseq.registry",
        "ValueError: optimizer is required",
        "--optimizer is required: try --optimizer adam",
    ),
    ("fairseq_cli.train", "KeyError", "validation does not log --best-checkpoint-metric {}"),
    (
        "fairseq.data.iterators",
        "Exception: The dataset is empty",
        "every example is over --max-tokens or the length limits",
    ),
    (
        "fairseq.sequence_generator",
        "AssertionError: min_len",
        "--min-len is over the limit of --max-len-a and --max-len-b",
    ),
    ("fairseq.tasks.translation", "Exception: Could not infer", "{}, or pass the --task that you meant"),
    ("torch.cuda", "AssertionError: Torch not compiled", "there is no GPU here, which --fp16 and --amp need"),
]
_WORKERS_ERROR = f"\n{UserError.__module__}.{UserError.__name__}: "

_previous_hook = sys.excepthook
_verify_directory = checkpoint_utils.verify_checkpoint_directory
_job_result = vars(JobReturn).get("return_value")


def users_mistake(error: BaseException) -> str | None:
    """What to tell the user, or None for a fault in the code, which keeps its traceback."""
    if isinstance(error, UserError):
        return str(error)
    if type(error).__name__ == "ProcessRaisedException":  # from one of fairseq's workers, on several GPUs
        return str(error).partition(_WORKERS_ERROR)[2].strip() or None
    if isinstance(error, OSError) and error.strerror and (error.filename or error.errno == errno.ENOSPC):
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    modules = [frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_tb(error.__traceback__)]
    for module, start, cure in _CURES:
        if modules[-1:] == [module] and f"{type(error).__name__}: {error}".startswith(start):
            return cure.format(error)
    in_fairseq = modules and modules[-1].startswith(("fairseq.", "fairseq_cli."))
    plain = type(error) in (AssertionError, ValueError, Exception, FileNotFoundError)
    return str(error) if in_fairseq and plain and _ADVICE.search(str(error)) else None


def _exit_if_users_mistake(error: BaseException) -> None:
    if message := users_mistake(error):
        print(f"error: {message}", file=sys.stderr)
        sys.exit(EXIT_CODE)


def _report(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
    _exit_if_users_mistake(error)
    _previous_hook(kind, error, trace)


def _result_or_exit(job: Any) -> Any:
    if isinstance(job._return_value, BaseException):
        _exit_if_users_mistake(job._return_value)
    return _job_result.fget(job)  # type: ignore[union-attr]


@functools.wraps(_verify_directory)
def verify_checkpoint_directory(save_dir: str) -> None:
    try:
        _verify_directory(save_dir)
    except OSError as error:
        raise UserError(f"cannot write to --save-dir {save_dir}: {error.strerror}") from None


def started_by_fairseq() -> bool:
    """A user's own script keeps its tracebacks."""
    program = Path(sys.argv[0]) if sys.argv else Path()
    return program.name.startswith("fairseq-") or program.parent.name == "fairseq_cli"


checkpoint_utils.verify_checkpoint_directory = verify_checkpoint_directory
if started_by_fairseq():
    sys.excepthook = _report
    # hydra catches a job's error and prints the traceback itself. Version 1.0 keeps no failed job.
    if isinstance(_job_result, property):
        JobReturn.return_value = property(_result_or_exit, _job_result.fset)  # type: ignore[assignment, method-assign]
    else:
        os.environ["HYDRA_FULL_ERROR"] = "1"
