#!/usr/bin/env python3
"""Run the CUDA tests, trainings and every benchmark, with no network: see docs/install.md.

The most informative parts come first. At the deadline the results are written and everything is stopped.
Run the command again, and it goes on with the parts that have not passed.
"""

import argparse
import contextlib
import fnmatch
import json
import os
import platform
import re
import shlex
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
IWSLT14_SIZES = {
    False: {"UPDATES": "3000", "DROPOUT": "0", "EVERY": "5"},
    True: {"UPDATES": "2", "EVERY": "1000"},
}
# The order of the parts. Each is run after those that it needs, and the rest follow.
FIRST = ("tests", "benchmark:insertion:float32", "benchmark:trees:float32", "iwslt14", "train:english")
# The scripts that some parts run call these by name, and nothing is installed on the host.
COMMANDS = {
    "fairseq-coherence": "fairseq_coherence",
    **{f"fairseq-{name}": f"fairseq_cli.{name}" for name in ("train", "generate", "interactive")},
}
# Runs its arguments. When its input closes, as it does even if this script is killed, it kills their group.
WATCHED = 'exec 3<&0 </dev/null; (read -r _ <&3; kill -s KILL 0) & exec "$@" 3<&-'
SECONDS_TO_WIND_UP = 2

Command = list[Any]  # Python's arguments


class Part(NamedTuple):
    name: str
    commands: list[Command]
    results: Callable[[str], dict[str, Any]]  # from the last command's standard output
    needs: tuple[str, ...] = ()  # parts that must have passed
    skipped: str = ""  # why it cannot run
    environment: dict[str, str] = {}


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
    teacher = "--task sentence_order --arch order_teacher --batch-size 32"
    stack = (
        "--share-all-embeddings --batch-size 64 --lr 2e-3 --lr-scheduler inverse_sqrt --warmup-updates 200"
    )
    for side in ("encoder", "decoder"):
        stack += (
            f" --{side}-embed-dim 128 --{side}-ffn-embed-dim 512 --{side}-layers 2 --{side}-attention-heads 4"
        )
    tree = f"--task tree_translation {stack}"
    annealed = f"{tree} --arch tree_transformer"
    models = {
        "recipes/teacher": f"{teacher} --order relative --lr 1e-3",
        "recipes/next_step": f"{teacher} --order next_step --lr 4e-3",
        "recipes/mle": f"--task recipe_generation --arch recipe_gru {SIZES} --batch-size 32 --lr 2e-3",
        "translation/transformer": f"{PEER_FLAGS} {stack}",
        "translation/sequential": annealed,
        "translation/level_parallel": f"{annealed} --level-parallel on",
        "translation/insertion": f"{tree} --arch insertion_tree --oracle phrases --template-rate 0.3",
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


def iwslt14_part(args: argparse.Namespace) -> Part:
    """The insertion tree beside fairseq's transformer, trained and scored as in docs/results.md."""
    data, work = args.data / "iwslt14", args.out / "work" / "iwslt14"
    rows = ["transformer-beam", "transformer", "insertion", "insertion-beam"]
    return Part(
        "iwslt14",
        [["-m", "benchmarks.results", "parity", work, data, *rows]],
        lambda _: json.loads((work / "parity.json").read_text("utf-8")),
        skipped="" if data.is_dir() else f"it needs {data}",
        environment={"PREPARE": "--tokenizer none", **IWSLT14_SIZES[args.tiny]},
    )


def ready_teacher_part(args: argparse.Namespace) -> Part:
    from huggingface_hub import try_to_load_from_cache

    from fairseq_coherence.teachers.ready.base_models import ALBERT

    lacking = [str(args.data / name) for name in ("prose", "abstracts") if not (args.data / name).is_dir()]
    for name, revision in (ALBERT, ("distilbert/distilgpt2", None)):
        if not isinstance(try_to_load_from_cache(name, "model.safetensors", revision=revision), str):
            lacking.append(f"{name} in the Hugging Face cache")
    command = ["-m", "scripts.english.train_order", args.data, args.out / "work" / "english"]
    command += ["--user-dir", ROOT / "fairseq_coherence", "--log-format", "json"]
    command += ["--updates", "31"] * args.tiny + ["--cpu"] * (args.device == "cpu")
    skipped = f"it needs {', '.join(lacking)}" if lacking else ""
    return Part("train:english", [command], training_results, skipped=skipped)


def most_informative_first(parts: list[Part]) -> list[Part]:
    by_name, ordered = {part.name: part for part in parts}, {}

    def add(name: str) -> None:
        for needed in by_name[name].needs:
            add(needed)
        ordered[name] = by_name[name]

    for name in (*FIRST, *by_name):
        add(name)
    return list(ordered.values())


def write_commands(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name, module in COMMANDS.items():
        (folder / name).write_text(f'#!/bin/sh\nexec {shlex.quote(sys.executable)} -m {module} "$@"\n')
        (folder / name).chmod(0o755)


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
                ["sh", "-c", WATCHED, "sh", sys.executable, *command],
                env=os.environ | part.environment,
                stdin=subprocess.PIPE,
                stdout=out,
                stderr=err,
                cwd=ROOT,
                start_new_session=True,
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
            process.communicate()
        if result["status"] != "passed":
            break
    else:
        result |= part.results(output.read_text("utf-8"))
    return result | {"seconds": round(time.monotonic() - start, 1), "log": str(output)}


def run_parts(parts: list[Part], report: dict[str, Any], path: Path, deadline: float, limit: float) -> None:
    """Run the parts that have not passed, and keep `report` in the file `path` all along.

    Args:
        deadline: on the clock of `time.monotonic`
        limit: seconds for one part
    """
    results = report["parts"]

    def has_passed(name: str) -> bool:
        return results.get(name, {}).get("status") == "passed"

    def save() -> None:
        path.with_suffix(".partial").write_text(json.dumps(report, indent=1) + "\n", encoding="utf-8")
        path.with_suffix(".partial").replace(path)

    results |= {part.name: {"status": "not run"} for part in parts if part.name not in results}
    save()
    for part in parts:
        seconds = min(limit, deadline - time.monotonic())
        if has_passed(part.name) or seconds <= 0:
            continue
        if part.skipped:
            result = {"status": "skipped", "reason": part.skipped}
        elif waiting := [name for name in part.needs if not has_passed(name)]:
            result = {"status": "waiting", "reason": f"it needs {', '.join(waiting)}"}
        else:
            result = run_part(part, path.parent / "logs", seconds)
        results[part.name] = result
        save()
        print(part.name, result["status"], result.get("reason", ""), flush=True)
    if time.monotonic() >= deadline:
        print("The deadline has come. Run the command again to go on.")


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
    parser.add_argument(
        "--deadline", type=float, default=25, metavar="MINUTES", help="for the whole run (25)"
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
    if not (args.minutes > 0 and args.deadline > 0):
        parser.error("--minutes and --deadline must be above 0")
    return parser, args


def main() -> int:
    parser, args = parse_arguments()
    deadline = time.monotonic() + 60 * args.deadline - SECONDS_TO_WIND_UP
    sys.path[:0] = SEARCH_PATH
    os.environ.update(PYTHONPATH=os.pathsep.join(SEARCH_PATH), HF_HUB_OFFLINE="1")
    # fairseq would otherwise train on every GPU.
    os.environ["CUDA_VISIBLE_DEVICES"] = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]
    import torch

    parts = [test_part(args), *preparing_parts(args), *training_parts(args), *benchmark_parts(args)]
    parts = most_informative_first([*parts, iwslt14_part(args), ready_teacher_part(args)])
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
    write_commands(args.out / "work" / "commands")
    os.environ["PATH"] = f"{args.out / 'work' / 'commands'}{os.pathsep}{os.environ['PATH']}"
    run_parts(parts, report, path, deadline, 60 * args.minutes)
    return int(any(report["parts"][part.name]["status"] not in ("passed", "skipped") for part in parts))


if __name__ == "__main__":
    sys.exit(main())
