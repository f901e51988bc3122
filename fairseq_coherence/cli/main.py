"""Find the subcommand, run it, and turn a user's mistake into one message.

Each subcommand's module has `add_arguments(parser)` and `run(args)`. Only the chosen one is imported.
"""

import argparse
import contextlib
import importlib
import logging
import os
import signal
import sys
import threading
from collections.abc import Iterator, Sequence
from typing import Any, TextIO

from fairseq_coherence import __version__
from fairseq_coherence.cli.values import add_encoding_argument
from fairseq_coherence.errors import EXIT_CODE, UserError
from fairseq_coherence.files.text import command_encoding

COMMANDS = {
    "convert": "print recipe files of any supported format as JSON Lines",
    "prepare recipes": "turn recipe files into a corpus",
    "prepare documents": "turn multi-sentence texts into a corpus for a teacher or a generator",
    "prepare dialogues": "turn Persona-Chat or plain sentences into a corpus for the tree tasks",
    "prepare parallel": "turn parallel text files into a corpus for translation",
    "prepare iwslt14": "turn the IWSLT'14 German-English archive into a corpus for translation",
    "evaluate": "score one system or compare several",
    "teach": "train a teacher on your texts, from scratch or from the ready one",
    "score": "score texts with a teacher, name their faults, and compare systems",
    "sort": "put each text's sentences in order with a teacher",
    "audit": "measure how a teacher treats spoiled texts, or how well it agrees with your raters",
    "rerank": "pick from n-best lists with a teacher, without references",
    "tune-end": "find the best --end-threshold on the validation set",
    "distill": "rewrite a corpus's training targets with a model's output",
    "export": "write a pretrained generator as a folder that from_pretrained opens",
    "orders": "show what order a tree policy learned",
    "trees": "draw the trees of a fairseq-generate output",
    "report": "write one self-contained HTML page about texts, systems or a run",
    "judge": "write a blinded sheet for human judges, or tally filled sheets",
    "doctor": "check the installation",
}
_READ_NO_TEXT = ("tune-end", "distill", "export", "doctor")


def build_parser(argv: Sequence[str]) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="fairseq-coherence", description="Teach text generators about order."
    )
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    kinds = None
    for name, summary in COMMANDS.items():
        words = name.split()
        if len(words) == 2 and kinds is None:
            prepare = commands.add_parser("prepare", help="turn raw text into a binarised corpus")
            kinds = prepare.add_subparsers(metavar="KIND", required=True)
        group = kinds if len(words) == 2 and kinds else commands
        command = group.add_parser(words[-1], help=summary, description=summary)
        if list(argv[: len(words)]) == words:
            module = importlib.import_module(f"{__package__}.{'_'.join(words).replace('-', '_')}")
            module.add_arguments(command)
            if name not in _READ_NO_TEXT:
                add_encoding_argument(command)
            command.add_argument("--json", action="store_true", help="print one JSON document")
            command.set_defaults(run=module.run)
    return parser


class _StandardOutput:
    """Standard output, whose failures are told apart from those of any file that the command writes."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        with self._explained():
            return self._stream.write(text)

    def flush(self) -> None:
        with self._explained():
            self._stream.flush()

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except UnicodeEncodeError as error:
            raise UserError(
                f"standard output's encoding, {error.encoding}, cannot hold this text: set PYTHONUTF8=1"
            ) from None
        except OSError as error:
            # Python would fail again at exit, on what is still buffered.
            with contextlib.suppress(OSError), open(os.devnull, "w") as nowhere:
                os.dup2(nowhere.fileno(), self._stream.fileno())
            if isinstance(error, BrokenPipeError):
                raise
            raise UserError(f"cannot write to standard output: {error.strerror}") from None


@contextlib.contextmanager
def _cleaning_up_at_sigterm() -> Iterator[None]:
    """A scheduler's SIGTERM then unwinds the command, as Ctrl-C does."""
    with contextlib.ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            earlier = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
            stack.callback(signal.signal, signal.SIGTERM, earlier)
        yield


def main(argv: Sequence[str] | None = None) -> int:
    argv = sys.argv[1:] if argv is None else argv
    # Set before fairseq can send its own logging to standard output.
    logging.basicConfig(level=logging.WARNING, stream=sys.stderr, format="warning: %(message)s")
    args = build_parser(argv).parse_args(argv)
    output = _StandardOutput(sys.stdout)
    earlier_encoding = command_encoding.set(getattr(args, "encoding", None) or "")
    try:
        with contextlib.redirect_stdout(output), _cleaning_up_at_sigterm():
            status = args.run(args) or 0
        output.flush()
        return status
    except UserError as error:
        print(f"error: {error}", file=sys.stderr)
        with contextlib.suppress(UserError, BrokenPipeError):
            output.flush()
        return EXIT_CODE
    except BrokenPipeError:  # as with `| head`
        return 141
    except KeyboardInterrupt:
        return 130
    finally:
        command_encoding.reset(earlier_encoding)
