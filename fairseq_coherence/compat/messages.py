"""Under fairseq's own commands, a user's mistake exits 2 with one message and no traceback."""

import atexit
import errno
import functools
import logging
import os
import re
import sys
import traceback
from pathlib import Path
from types import TracebackType
from typing import Any

from fairseq import checkpoint_utils
from hydra.core.utils import JobReturn
from omegaconf.errors import OmegaConfBaseException

from fairseq_coherence.errors import EXIT_CODE, UserError

BROKEN_PIPE_CODE = 141  # as a shell reports a command that `| head` cut short

# fairseq checks flags and data with bare assertions. Only their text shows that they speak to the user.
_ADVICE = re.compile(
    r"(?<![\w-])--[a-z][a-z-]+|Dataset not found|should not exceed max_tokens|min_len cannot be larger"
)
# Failures that name no flag, by the function that raises them and their type, with what to say instead.
_CURES: dict[tuple[str, type], str] = {
    ("fairseq.options.parse_args_and_arch", KeyError): "this command needs --task",
    ("fairseq_cli.train.validate", KeyError): "validation does not log --best-checkpoint-metric {}",
    ("fairseq_cli.train.get_valid_stats", KeyError): "validation does not log --best-checkpoint-metric {}",
    ("fairseq.registry.build_x", ValueError): "--{} Try --optimizer adam",
    ("fairseq.data.iterators.first_batch", Exception): "every example is over --max-tokens or a length limit",
    ("fairseq.tasks.translation.setup_task", Exception): "{}, or pass the --task that you meant",
    ("torch.cuda._lazy_init", AssertionError): "there is no GPU here, which --fp16 and --amp need",
}
_WORKERS_ERROR = f"\n{UserError.__module__}.{UserError.__name__}: "

_previous_hook = sys.excepthook
_handle_logging_error = logging.Handler.handleError
_verify_directory = checkpoint_utils.verify_checkpoint_directory
_job_result = vars(JobReturn).get("return_value")


def users_mistake(error: BaseException) -> str | None:
    """What to tell the user, or None for a fault in the code, which keeps its traceback."""
    if isinstance(error, UserError):
        return str(error)
    if type(error).__name__ == "ProcessRaisedException":  # from one of fairseq's workers, on several GPUs
        return str(error).partition(_WORKERS_ERROR)[2].strip() or None
    if isinstance(error, OSError) and error.strerror and error.filename:
        return f"{error.filename}: {error.strerror}"
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return f"cannot write to standard output or an output file: {error.strerror}"
    if isinstance(error, OmegaConfBaseException) and "task.tokens_per_sample" in str(error):
        return (
            "this --arch is a language model, which needs --task language_modeling. "
            "With no source, --task document_generation takes transformer or lstm."
        )
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    if not frames:
        return None
    spec = frames[-1].f_globals.get("__spec__")  # it has the module's name under `python -m` too
    place = f"{getattr(spec, 'name', '')}.{frames[-1].f_code.co_name}"
    if cure := _CURES.get((place, type(error))):
        return cure.format(error)
    plain = type(error) in (AssertionError, ValueError, Exception, FileNotFoundError)
    advises = place.startswith(("fairseq.", "fairseq_cli.")) and plain and _ADVICE.search(str(error))
    return str(error).replace("min_len", "--min-len").replace("max_len,", "--max-len-b,") if advises else None


def _flush_output() -> OSError | None:
    """Flush standard output. What cannot be written is dropped, so that Python does not try again at exit."""
    try:
        sys.stdout.flush()
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return error
    return None


def _exit_if_users_mistake(error: BaseException) -> None:
    message = users_mistake(error)
    if message or isinstance(error, BrokenPipeError):
        _flush_output()
        if message:
            print(f"error: {message}", file=sys.stderr)
        sys.exit(EXIT_CODE if message else BROKEN_PIPE_CODE)


def _report(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
    _exit_if_users_mistake(error)
    _previous_hook(kind, error, trace)


def _report_unwritten_output() -> None:
    """A short output fails only when it is flushed at exit."""
    if not sys.stdout.closed and (error := _flush_output()):
        try:
            _exit_if_users_mistake(error)
        except SystemExit as stop:
            os._exit(int(stop.code or 0))  # an exit handler has no other way to set the status


def _stop_if_log_is_unwritable(handler: logging.Handler, record: logging.LogRecord) -> None:
    """logging would print a traceback for each record, and go on."""
    if isinstance(error := sys.exc_info()[1], OSError):
        raise error
    _handle_logging_error(handler, record)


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
    """Whether the process is one of fairseq's commands. A user's own script keeps its tracebacks."""
    program = Path(sys.argv[0]) if sys.argv else Path()
    return program.name.startswith("fairseq-") or program.parent.name == "fairseq_cli"


def report_mistakes_in_one_line() -> None:
    sys.excepthook = _report
    logging.Handler.handleError = _stop_if_log_is_unwritable  # type: ignore[assignment, method-assign]
    atexit.register(_report_unwritten_output)
    # hydra catches a job's error and prints the traceback itself. Version 1.0 keeps no failed job.
    if isinstance(_job_result, property):
        JobReturn.return_value = property(_result_or_exit, _job_result.fset)  # type: ignore[assignment, method-assign]
    else:
        os.environ["HYDRA_FULL_ERROR"] = "1"
