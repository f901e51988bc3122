"""Runs each command in a fork of one process that has imported fairseq, which takes seconds.

The plugin is not imported here, so a command that lacks --user-dir fails as it would for a user.
"""

import atexit
import fcntl
import gc
import importlib
import json
import os
import runpy
import signal
import socket
import sys
import warnings

import torch._dynamo  # noqa: F401  (every optimiser imports it)
from fairseq import options
from fairseq.dataclass.utils import convert_namespace_to_omegaconf

from tests import quick_hydra

TINY_SIZES = {"-dim": "16", "hidden-size": "16", "coder-layers": "1", "attention-heads": "2"}
SHORT_OUTPUT = ["--max-len-a", "0", "--max-len-b", "12"]
TINY_FLAGS = {
    "fairseq-train": ["--max-update", "2", "--cpu", "--num-workers", "0", "--no-epoch-checkpoints"],
    "fairseq-generate": [*SHORT_OUTPUT, "--num-workers", "0"],
    "fairseq-interactive": SHORT_OUTPUT,
    "fairseq-hydra-train": ["++optimization.max_update=2", "++dataset.num_workers=0", "++common.cpu=true"],
}


def size_flags():
    """Tiny values for the size flags of the --arch that sys.argv names."""
    parser = options.get_training_parser()
    options.parse_args_and_arch(parser)
    (model,) = (group for group in parser._action_groups if group.title.startswith("Model-specific"))
    flags = [action.option_strings[0] for action in model._group_actions if action.nargs is None]
    return [f"{flag}={size}" for flag in flags for end, size in TINY_SIZES.items() if flag.endswith(end)]


def run_python(arguments):
    sys.path.insert(0, "")
    if arguments[:1] == ["-m"]:
        sys.argv = arguments[1:]
        runpy.run_module(arguments[1], run_name="__main__", alter_sys=True)
    elif arguments[:1] in (["-c"], ["-"], []):
        code = arguments.pop(1) if arguments[:1] == ["-c"] else sys.stdin.read()
        sys.argv = arguments
        exec(code, {"__name__": "__main__"})
    else:
        sys.argv, sys.path[0] = arguments, os.path.dirname(os.path.abspath(arguments[0]))
        runpy.run_path(arguments[0], run_name="__main__")


def run(argv):
    sys.argv, command = argv, argv[0]
    if command == "python":
        return run_python(argv[1:])
    if command == "fairseq-coherence":
        return sys.exit(importlib.import_module("fairseq_coherence.cli.main").main())
    module = importlib.import_module(command.replace("fairseq-", "fairseq_cli.").replace("-", "_"))
    if os.environ.get("SHRINK") and "--help" not in argv:
        sys.argv += TINY_FLAGS.get(command, []) + (size_flags() if command == "fairseq-train" else [])
    return module.cli_main()


def exit_code(argv):
    """As the interpreter would end, but without its slow teardown."""
    try:
        try:
            run(argv)
        except BrokenPipeError:
            return 141
        except Exception:
            sys.excepthook(*sys.exc_info())
            return 1
        finally:
            atexit._run_exitfuncs()
            sys.stdout.flush()
    except SystemExit as stop:
        if isinstance(stop.code, str):
            print(stop.code, file=sys.stderr)
        return 1 if isinstance(stop.code, str) else stop.code or 0
    except BrokenPipeError:
        return 141
    return 0


def serve(client):
    _, received, _, _ = socket.recv_fds(client, 1, 100)
    request = json.loads(client.makefile("rb").readline())
    # Out of the way of the numbers that the client's files must take.
    reply, *files = (fcntl.fcntl(fd, fcntl.F_DUPFD_CLOEXEC, 100) for fd in (client.fileno(), *received))
    for file, number in zip(files, request["descriptors"], strict=True):
        os.dup2(file, number)
    sys.stdin, sys.stdout = open(0, closefd=False), open(1, "w", closefd=False)  # noqa: SIM115
    os.chdir(request["cwd"])
    os.environ.clear()
    os.environ.update(request["env"])
    command, leave = os.getpid(), os._exit

    def reply_and_leave(code):
        if os.getpid() == command:  # and not one of its workers
            os.write(reply, bytes([code % 256]))
        leave(code)

    os._exit = reply_and_leave  # which the command may call too
    os._exit(exit_code(request["argv"]))


def warm_up():
    """Do once what each command would otherwise repeat."""
    quick_hydra.install()
    for name in ("train", "generate", "interactive", "preprocess", "validate"):
        importlib.import_module(f"fairseq_cli.{name}")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        flags = ["data", "--arch", "lstm", "--optimizer", "adam"]
        convert_namespace_to_omegaconf(options.parse_args_and_arch(options.get_training_parser(), flags))
    gc.freeze()  # a fork's collector would copy every page that it looks at


def main():
    del sys.path[0]  # tests/
    warm_up()
    listener = socket.socket(fileno=int(sys.argv[1]))
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while True:
        client, _ = listener.accept()
        if os.fork() == 0:
            try:
                signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                serve(client)
            finally:
                os._exit(1)
        client.close()


if __name__ == "__main__":
    main()
