"""Run fairseq's commands and ours in this process, since importing fairseq takes seconds.

Arguments are one string, split as a shell would. A UserError under fairseq's commands is raised.
"""

import contextlib
import importlib
import io
import json
import logging
import os
import shlex
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import fairseq_coherence
from fairseq_coherence.cli.main import main
from fairseq_coherence.import_hook import after_import

USER_DIR = Path(fairseq_coherence.__file__).parent
IS_MAKERS_FAIRSEQ = sys.version_info < (3, 11)  # 0.12.2 with hydra 1.0, as setup.py chooses

after_import("fairseq", lambda: importlib.import_module("tests.quick_hydra").install())


@dataclass
class Result:
    code: int
    out: str
    err: str

    def json(self):
        assert self.code == 0, self.err
        return json.loads(self.out)


@contextlib.contextmanager
def _logging_to(stream, level):
    root = logging.getLogger()
    handler, previous = logging.StreamHandler(stream), root.level
    root.addHandler(handler)
    root.setLevel(level)
    try:
        yield
    finally:
        root.removeHandler(handler)
        root.setLevel(previous)


def coherence(arguments):
    out, err = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err), _logging_to(err, logging.WARNING):
        try:
            code = main(shlex.split(arguments))
        except SystemExit as stop:
            code = stop.code
    return Result(code, out.getvalue(), err.getvalue())


def fairseq(command, arguments):
    """What `fairseq-COMMAND` prints and logs."""
    argv = [f"fairseq-{command}", *shlex.split(arguments), "--user-dir", str(USER_DIR), "--cpu"]
    out = io.StringIO()
    with _logging_to(out, logging.INFO):
        module = importlib.import_module(f"fairseq_cli.{command}")
        with mock.patch.object(sys, "argv", argv), contextlib.redirect_stdout(out):
            module.cli_main()
    return out.getvalue()


def train(arguments):
    """The logged statistics, as one dict for each line: keys start with `train_` or `valid_`."""
    seed = os.environ.get("TEST_SEED", "1")  # the tests that train must hold under any
    defaults = f"--optimizer adam --num-workers 0 --log-format json --no-epoch-checkpoints --seed {seed}"
    lines = fairseq("train", f"{defaults} {arguments}").splitlines()
    return [json.loads(line) for line in lines if line.startswith('{"epoch"')]


def generate(arguments):
    return fairseq("generate", f"--num-workers 0 --no-progress-bar {arguments}")


def interactive(arguments, lines):
    with tempfile.TemporaryDirectory() as folder:
        typed = Path(folder, "typed.txt")
        typed.write_text("".join(line + "\n" for line in lines), encoding="utf-8")
        return fairseq("interactive", f"{arguments} --input {typed}")


def lines_of(output, kind="H"):
    """The last field of each `H-` line (or `S`, `T`, `D`, `A`), by sample id: {id: [text, ...]}."""
    found = {}
    for line in output.splitlines():
        if line.startswith(f"{kind}-"):
            head, *fields = line.split("\t")
            found.setdefault(int(head[2:]), []).append(fields[-1])
    return dict(sorted(found.items()))
