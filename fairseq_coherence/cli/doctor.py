"""`doctor`: what is installed, whether it works, and how to mend it.

Nothing heavy is imported here, so that a broken torch or fairseq can still be described.
"""

import argparse
import json
import os
import platform
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from importlib import metadata
from pathlib import Path

from fairseq_coherence import __version__

PACKAGE = Path(__file__).resolve().parents[1]
BUILDS = {
    "fairseq": "the makers' code",
    "ve-fairseq": "a third party's build",
    "fairseq-fixed": "a third party's build",
}
REQUIRED = (
    *("defusedxml", "filelock", "ijson", "jinja2", "lxml", "markdown-it-py", "numpy", "peft", "pooch"),
    *("py3langid", "python-calamine", "pyyaml", "rapidfuzz", "regex", "sacrebleu", "sacremoses"),
    "safetensors",
    *("sentencepiece", "sentencex", "simplemma", "tabulate", "tqdm", "transformers", "xopen"),
)
OPTIONAL = {
    "nltk": "METEOR",
    "pyarrow": "Parquet",
    "tensorboardX": "--tensorboard-logdir",
    "trl": "the TRL example",
}
WITHOUT_TORCHAUDIO = (5, 25)  # the first transformers that does not import it
OLDEST_TORCH = (2, 6)
REINSTALL = "install this project again in a new environment: see docs/install.md"

# Meets the plugin as fairseq's commands do: by name, from a folder that does not hold it.
_TRIAL = """
import argparse, sys, torch
print("fact: gpus", torch.cuda.device_count(), file=sys.stderr)
from fairseq import utils
try:
    utils.import_user_module(argparse.Namespace(user_dir="fairseq_coherence"))
    print("fact: found yes", file=sys.stderr)
except FileNotFoundError:
    print("fact: found no", file=sys.stderr)
    sys.path.append(sys.argv[1])
from fairseq_coherence.cli import self_check
self_check.run()
"""


@dataclass(frozen=True)
class Diagnosis:
    name: str
    status: str  # "ok", "note" or "problem"
    detail: str
    remedy: str = ""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--quick", action="store_true", help="list the versions, without the self-check")


def run(args: argparse.Namespace) -> int:
    diagnoses = []
    for diagnosis in _examine(args.quick):
        diagnoses.append(diagnosis)
        if not args.json:
            remedy = f"\n{'':29}to mend: {diagnosis.remedy}" if diagnosis.remedy else ""
            print(f"{diagnosis.status:9}{diagnosis.name:20}{diagnosis.detail}{remedy}", flush=True)
    healthy = all(diagnosis.status != "problem" for diagnosis in diagnoses)
    if args.json:
        print(json.dumps({"ok": healthy, "checks": [asdict(diagnosis) for diagnosis in diagnoses]}, indent=1))
    return 0 if healthy else 1


def _examine(quick: bool) -> Iterator[Diagnosis]:
    yield Diagnosis("fairseq-coherence", "ok", f"{__version__} in {PACKAGE}")
    yield Diagnosis("python", "ok", f"{platform.python_version()} on {sys.platform} {platform.machine()}")
    yield _torch()
    yield from _torchaudio()
    yield _fairseq()
    for name in REQUIRED:
        version = _version(name)
        yield (
            Diagnosis(name, "ok", version)
            if version
            else Diagnosis(name, "problem", "missing", f"pip install {name}")
        )
    for name, use in OPTIONAL.items():
        version = _version(name)
        absent = Diagnosis(name, "note", f"absent; only {use} needs it", f"pip install {name}")
        yield Diagnosis(name, "ok", version) if version else absent
    if not quick:
        yield from _self_check()


def _version(name: str) -> str | None:
    try:
        return metadata.version(name)
    except metadata.PackageNotFoundError:
        return None


def _release(name: str) -> tuple[int, ...]:
    """A package's major and minor version, or () if it is missing."""
    return tuple(map(int, re.findall(r"\d+", _version(name) or "")[:2]))


def _torch() -> Diagnosis:
    version = _version("torch")
    if version and _release("torch") >= OLDEST_TORCH:
        return Diagnosis("torch", "ok", version)
    detail = f"{version} is too old to load checkpoints safely" if version else "missing"
    return Diagnosis("torch", "problem", detail, "pip install 'torch>=2.6'")


def _torchaudio() -> Iterator[Diagnosis]:
    """fairseq brings the newest one, which an older torch cannot load. An old transformers imports it."""
    torch = _release("torch")
    if _release("transformers") < WITHOUT_TORCHAUDIO and OLDEST_TORCH <= torch < _release("torchaudio"):
        detail = f"{_version('torchaudio')} is newer than torch, so no pretrained model loads"
        yield Diagnosis("torchaudio", "problem", detail, f"pip install 'torchaudio=={torch[0]}.{torch[1]}.*'")


def _fairseq() -> Diagnosis:
    found = {name: version for name in BUILDS if (version := _version(name))}
    detail = " and ".join(f"{name} {version} ({BUILDS[name]})" for name, version in found.items())
    afresh = f"pip uninstall {' '.join(found)}, then install this project again"
    if not found:
        return Diagnosis("fairseq", "problem", "missing", REINSTALL)
    if len(found) > 1:
        return Diagnosis("fairseq", "problem", f"{detail} overwrite each other's files", afresh)
    if found.get("fairseq") == "0.12.2" and sys.version_info >= (3, 11):
        return Diagnosis("fairseq", "problem", f"{detail} cannot be imported on Python 3.11 or later", afresh)
    return Diagnosis("fairseq", "ok", detail)


def _self_check() -> Iterator[Diagnosis]:
    paths = [os.path.abspath(path) for path in os.environ.get("PYTHONPATH", "").split(os.pathsep) if path]
    with tempfile.TemporaryDirectory() as folder:
        trial = subprocess.run(
            [sys.executable, "-c", _TRIAL, str(PACKAGE.parent)],
            cwd=folder,
            env={**os.environ, "OMP_NUM_THREADS": "1", "PYTHONPATH": os.pathsep.join(paths)},
            capture_output=True,
            errors="replace",
        )
    facts = dict(re.findall(r"^fact: (\w+) (\w+)$", trial.stderr, re.MULTILINE))
    if "gpus" in facts:
        yield Diagnosis("GPUs", "ok", f"torch sees {facts['gpus']}")
    if facts.get("found") == "yes":
        yield Diagnosis("--user-dir", "ok", "fairseq finds fairseq_coherence from any folder")
    elif "found" in facts:
        remedy = f"pass --user-dir {PACKAGE}, or install this project beside fairseq"
        yield Diagnosis("--user-dir", "problem", "fairseq does not find fairseq_coherence by name", remedy)
    if trial.returncode == 0:
        yield Diagnosis("self-check", "ok", "prepared, trained, fine-tuned, decoded and scored a tiny corpus")
    else:
        step = ["importing fairseq", *re.findall(r"^step: (\S+ \S+)", trial.stderr, re.MULTILINE)][-1]
        last = trial.stderr.strip().rpartition("\n")[2]
        yield Diagnosis(
            "self-check", "problem", f"{step} failed with status {trial.returncode}: {last}", REINSTALL
        )
