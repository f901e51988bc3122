"""A bash in which fairseq's commands, ours and `python` start at once. See tests/warm_server.py."""

import atexit
import functools
import importlib.util
import os
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

TESTS = Path(__file__).resolve().parent
ROOT = TESTS.parent
FAIRSEQ = ("train", "hydra-train", "generate", "interactive", "validate", "preprocess", "score", "coherence")
# As `set -e`, but a command may be cut short by `head`.
STRICT = "set -Euo pipefail; trap 'code=$?; [ $code = 141 ] || exit $code' ERR\n"


@functools.cache
def _environment():
    folder = Path(tempfile.mkdtemp(prefix="warm-"))
    address = str(folder / "socket")
    for command in ("python", *(f"fairseq-{name}" for name in FAIRSEQ)):
        call = shlex.join([sys.executable, "-IS", str(TESTS / "warm_client.py"), address, command])
        (folder / command).write_text(f'#!/bin/sh\nexec {call} "$@"\n')
        (folder / command).chmod(0o755)
    environment = {
        **os.environ,
        "PATH": os.pathsep.join([str(folder), os.path.dirname(sys.executable), os.environ["PATH"]]),
        "PYTHONPATH": str(ROOT),
        "OMP_NUM_THREADS": "1",
        "HF_HUB_OFFLINE": "1",
    }
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(address)
        listener.listen()
        server = subprocess.Popen(
            [sys.executable, TESTS / "warm_server.py", str(listener.fileno())],
            pass_fds=[listener.fileno()],
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            start_new_session=True,
        )
    atexit.register(shutil.rmtree, folder)
    atexit.register(os.killpg, server.pid, signal.SIGKILL)
    return environment


def shell(script, folder, shrink=False):
    """Run `script` in `folder`. With `shrink`, fairseq trains tiny models for two updates."""
    beside_fairseq = Path(importlib.util.find_spec("fairseq").origin).parents[1] / "fairseq_coherence"
    link = folder / "fairseq_coherence"
    if not beside_fairseq.exists() and not link.exists():  # the checkout is tested without being installed
        link.symlink_to(ROOT / "fairseq_coherence")
    return subprocess.run(
        ["bash", "-c", STRICT + script],
        cwd=folder,
        env={**_environment(), "SHRINK": "1" if shrink else ""},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        encoding="utf-8",
        errors="replace",
        timeout=600,
    )
