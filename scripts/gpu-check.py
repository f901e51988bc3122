#!/usr/bin/env python3
"""Run the CUDA tests, a resumable training and every benchmark, with no network: see docs/gpu.md.

Each part is a process of its own, with a time limit. Run the command again, and it goes on with the parts
that have not passed.
"""

import argparse
import contextlib
import fnmatch
import json
import os
import platform
import re
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree

ROOT = Path(__file__).resolve().parents[1]
SEARCH_PATH = [str(ROOT), str(ROOT / "packages")]  # the second comes from pack-for-gpu.py
PRECISIONS = {"cuda": ("float32", "amp", "bf16", "fp16"), "cpu": ("float32", "bf16")}
# These suites read pretrained models, which are too large to pack.
NEEDED_FLAGS = {"pretrained": "--pretrained-models", "sorting": "--story-teacher"}
TINY_BENCHMARKS = (
    "--repeats 1 --no-memory --recipe-batches 1 --tree-batches 1 --tree-sentences 2 --guided-recipes 2"
)

Command = list[Any]  # Python's arguments


class Part(NamedTuple):
    name: str
    commands: list[Command]
    results: Callable[[str], dict[str, Any]]  # from the last command's standard output
    needs: tuple[str, ...] = ()  # parts that must have passed
    skipped: str = ""  # why it cannot run


def test_part(args: argparse.Namespace) -> Part:
    """Each CUDA test has a twin with `cpu` in its name."""
    files = [
        path
        for path in sorted(ROOT.glob("tests/**/test_*.py"))
        if "cuda.is_available" in path.read_text("utf-8")
    ]
    report = args.out / "work" / "tests.xml"

    def results(_: str) -> dict[str, Any]:
        suite = ElementTree.parse(report).getroot()[0]
        counts = {key: int(suite.attrib[key]) for key in ("tests", "failures", "errors", "skipped")}
        return counts | ({"status": "failed"} if counts["tests"] == counts["skipped"] else {})

    return Part("tests", [["-m", "pytest", "-q", "-k", args.device, f"--junitxml={report}", *files]], results)


def preparing_parts(args: argparse.Namespace) -> Iterator[Part]:
    recipes, pairs = args.data / "recipes", args.data / "multi30k"
    for run, kind, names, flags in [
        ("recipes", "recipes", [recipes / "{}.jsonl"], "--max-words 120 --vocab-size 3000 --allow-skips"),
        (
            "translation",
            "parallel",
            [pairs / "{}.de", pairs / "{}.en"],
            "--lowercase --vocab-size 4000 --joined-dictionary",
        ),
    ]:
        train, valid, test = (
            [name.with_name(name.name.format(split)) for name in names]
            for split in ("train", "valid", "test")
        )
        command = ["-m", "fairseq_coherence", "prepare", kind, *train, "--valid", *valid, "--test", *test]
        yield Part(
            f"prepare:{run}",
            [[*command, *flags.split(), "--json", "--destdir", args.out / "work" / run / "bin"]],
            json.loads,
        )


def training_parts(args: argparse.Namespace) -> Iterator[Part]:
    """The small models that the benchmarks decode with and fine-tune."""
    from benchmarks.recipes import SIZES
    from benchmarks.trees import PEER_FLAGS

    updates = 2 if args.tiny else 2000
    teacher = "--task sentence_order --arch order_teacher --criterion sentence_order --batch-size 32"
    stack = (
        "--share-all-embeddings --batch-size 64 --lr 2e-3 --lr-scheduler inverse_sqrt --warmup-updates 200"
    )
    for side in ("encoder", "decoder"):
        stack += (
            f" --{side}-embed-dim 128 --{side}-ffn-embed-dim 512 --{side}-layers 2 --{side}-attention-heads 4"
        )
    tree = f"--task tree_translation --criterion coaching_kl {stack}"
    annealed = (
        f"{tree} --arch tree_transformer --slot-context on --anneal-end {updates} --rollin-end {updates}"
    )
    models = {
        "recipes/teacher": f"{teacher} --order relative --lr 1e-3",
        "recipes/next_step": f"{teacher} --order next_step --lr 4e-3",
        "recipes/mle": f"--task recipe_generation --arch recipe_gru {SIZES} --batch-size 32 --lr 2e-3",
        "translation/transformer": f"{PEER_FLAGS} {stack}",
        "translation/sequential": annealed,
        "translation/level_parallel": f"{annealed} --level-parallel on",
        "translation/insertion": f"{tree} --arch insertion_tree --oracle phrases --template-rate 0.2",
    }
    common = "--user-dir fairseq_coherence --optimizer adam --clip-norm 1 --num-workers 0 --log-format json"
    common += " --save-interval-updates 200 --keep-interval-updates 1 --no-epoch-checkpoints" + " --cpu" * (
        args.device == "cpu"
    )
    for name, flags in models.items():
        folder = args.out / "work" / name
        command = [
            "-m",
            "fairseq_cli.train",
            folder.parent / "bin",
            "--save-dir",
            folder,
            *f"{common} {flags}".split(),
        ]
        # The generator stops halfway on purpose, so that every run exercises resuming.
        stops = (
            [updates // 2, updates]
            if folder.name == "mle" and not (folder / "checkpoint_last.pt").exists()
            else [updates]
        )
        commands = [[*command, "--max-update", str(stop)] for stop in stops]
        yield Part(f"train:{name}", commands, training_results, (f"prepare:{folder.parent.name}",))


def training_results(log: str) -> dict[str, Any]:
    resumed = re.search(r"Loaded checkpoint .* @ (\d+) updates", log)
    statistics = [json.loads(line) for line in re.findall(r'\{"epoch".*\}', log)]
    last = {
        key: value
        for line in statistics
        for key, value in line.items()
        if key.startswith(("train_", "valid_"))
    }
    return {"resumed_at_update": int(resumed[1]) if resumed else None, **last}


def benchmark_parts(args: argparse.Namespace) -> Iterator[Part]:
    from benchmarks.__main__ import CPU_FLOAT32_ONLY, SUITES

    work = args.out / "work"
    recipes = work / "recipes"
    command = ["-m", "benchmarks", args.data, "--json", "--work", work / "benchmarks"]
    command += [
        "--recipe-run",
        recipes,
        "--tree-run",
        work / "translation",
        "--next-step-models",
        recipes / "bin",
    ]
    command += [recipes / name / "checkpoint_best.pt" for name in ("mle", "next_step")]
    command += [*TINY_BENCHMARKS.split() * args.tiny, *args.benchmark_flags]
    trained = {
        "recipes": ("recipes/teacher", "recipes/mle"),
        "next_step": ("recipes/next_step", "recipes/mle"),
        "trees": ("translation/transformer", "translation/sequential", "translation/level_parallel"),
        "insertion": ("translation/transformer", "translation/insertion"),
        "accelerators": ("recipes/teacher", "recipes/mle", "translation/sequential"),
    }
    for suite in SUITES:
        needs = tuple(f"train:{name}" for name in trained.get(suite, ()))
        flag = NEEDED_FLAGS.get(suite)
        skipped = (
            f"it needs a local model: pass {flag} after --"
            if flag and flag not in args.benchmark_flags
            else ""
        )
        device = "cpu" if suite in CPU_FLOAT32_ONLY else args.device
        for precision in ("float32",) if suite in CPU_FLOAT32_ONLY else PRECISIONS[device]:
            setting = ["--only", suite, "--device", device, "--precision", precision]
            yield Part(f"benchmark:{suite}:{precision}", [[*command, *setting]], json.loads, needs, skipped)


def run_part(part: Part, logs: Path, seconds: float) -> dict[str, Any]:
    stem = re.sub(r"\W", "-", part.name)
    output, errors, start = logs / f"{stem}.out", logs / f"{stem}.err", time.monotonic()
    result: dict[str, Any] = {"status": "passed"}
    for command in part.commands:
        with open(output, "w") as out, open(errors, "w") as err:
            process = subprocess.Popen(
                [sys.executable, *command], stdout=out, stderr=err, cwd=ROOT, start_new_session=True
            )
        try:
            if process.wait(start + seconds - time.monotonic()):
                last_lines = (output.read_text("utf-8") + errors.read_text("utf-8")).splitlines()[-5:]
                result = {"status": "failed", "last_lines": [line[:500] for line in last_lines]}
        except subprocess.TimeoutExpired:
            result = {"status": "out of time"}
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)  # the part and whatever it started
            process.wait()
        if result["status"] != "passed":
            break
    else:
        result |= part.results(output.read_text("utf-8"))
    return result | {"seconds": round(time.monotonic() - start, 1), "log": str(output)}


def parse_arguments() -> tuple[argparse.ArgumentParser, argparse.Namespace]:
    parser = argparse.ArgumentParser(
        description=__doc__, epilog="Flags after -- go to `python -m benchmarks`."
    )
    parser.add_argument("out", type=Path, help="the folder for results.json, logs and models")
    parser.add_argument(
        "--data", type=Path, default=ROOT / "data", help="the corpora (those that were packed)"
    )
    parser.add_argument("--device", choices=PRECISIONS, default="cuda")
    parser.add_argument(
        "--only", nargs="+", default=["*"], metavar="PATTERN", help="parts, such as 'train:*'"
    )
    parser.add_argument("--minutes", type=float, default=9, help="the limit for each part (9)")
    parser.add_argument("--tiny", action="store_true", help="two updates and one repeat, to try the set-up")
    parser.add_argument("--list", action="store_true", help="print the parts' names, and run nothing")
    ours = sys.argv[1 : sys.argv.index("--")] if "--" in sys.argv else sys.argv[1:]
    args = parser.parse_args(ours)
    args.benchmark_flags, args.out, args.data = (
        sys.argv[len(ours) + 2 :],
        args.out.resolve(),
        args.data.resolve(),
    )
    if not args.minutes > 0:
        parser.error("--minutes must be above 0")
    return parser, args


def main() -> int:
    parser, args = parse_arguments()
    sys.path[:0] = SEARCH_PATH
    os.environ.update(PYTHONPATH=os.pathsep.join(SEARCH_PATH), HF_HUB_OFFLINE="1")
    # fairseq would otherwise train on every GPU.
    os.environ["CUDA_VISIBLE_DEVICES"] = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]
    import torch

    parts = [test_part(args), *preparing_parts(args), *training_parts(args), *benchmark_parts(args)]
    names = [part.name for part in parts]
    for pattern in args.only:
        if not fnmatch.filter(names, pattern):
            parser.error(f"--only {pattern} matches no part: see --list")
    parts = [part for part in parts if any(fnmatch.fnmatch(part.name, pattern) for pattern in args.only)]
    if args.list:
        print(*(part.name for part in parts), sep="\n")
        return 0
    if args.device == "cuda" and not torch.cuda.is_available():
        parser.error("torch finds no GPU. To try the set-up without one, pass --device cpu --tiny")

    device = torch.cuda.get_device_name() if args.device == "cuda" else "cpu"
    setting = {
        "python": platform.python_version(),
        "torch": torch.__version__,
        "device": device,
        "tiny": args.tiny,
    }
    path = args.out / "results.json"
    report = json.loads(path.read_text("utf-8")) if path.exists() else {"setting": setting, "parts": {}}
    if report["setting"] != setting:
        parser.error(f"{path} is of a run with {report['setting']}: name another folder")
    (args.out / "logs").mkdir(parents=True, exist_ok=True)
    results = report["parts"]

    def status(name: str) -> str:
        return results.get(name, {}).get("status", "not run")

    for part in parts:
        if waiting := [name for name in part.needs if status(name) != "passed"]:
            results[part.name] = {"status": "waiting", "reason": f"it needs {', '.join(waiting)}"}
        elif status(part.name) != "passed":
            skip = {"status": "skipped", "reason": part.skipped}
            results[part.name] = (
                skip if part.skipped else run_part(part, args.out / "logs", 60 * args.minutes)
            )
        print(part.name, status(part.name), results[part.name].get("reason", ""), flush=True)
        path.with_suffix(".partial").write_text(json.dumps(report, indent=1) + "\n", encoding="utf-8")
        path.with_suffix(".partial").replace(path)
    return int(any(status(part.name) not in ("passed", "skipped") for part in parts))


if __name__ == "__main__":
    sys.exit(main())
