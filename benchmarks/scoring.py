"""`python -m benchmarks.scoring DATA`: how `score` scales, with workers and with the size of its input.

DATA holds `answers/`. Each run is the whole command, in a process of its own with one thread.
"""

import argparse
import itertools
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from fairseq_coherence.files.text import read_lines

FIELDS = ["--source-field", "prompt", "--text-field", "answer", "--system-field", "model"]
# Linux's own high-water mark, because getrusage would report the parent's.
MEASURED = """
import sys
from fairseq_coherence.cli.main import main
assert main(sys.argv[1:]) == 0
print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
"""
LONG_WORDS = 20_000


def _run(start: list[str], rows: list[dict], teacher: str) -> tuple[float, str, list[float | None]]:
    """The seconds that `score` takes on `rows`, the last word that it prints, and its scores."""
    with tempfile.TemporaryDirectory() as folder:
        given, scored = Path(folder, "in.jsonl"), Path(folder, "out.jsonl")
        given.write_text("".join(json.dumps(row) + "\n" for row in rows))
        command = [
            *start,
            "score",
            given,
            *FIELDS,
            "--teacher",
            teacher,
            "--device",
            "cpu",
            "--output",
            scored,
        ]
        began = time.perf_counter()
        run = subprocess.run(
            command, env=os.environ | {"OMP_NUM_THREADS": "1"}, capture_output=True, text=True
        )
        seconds = time.perf_counter() - began
        if run.returncode:
            raise SystemExit(run.stderr)
        return seconds, run.stdout.split()[-1], [json.loads(line)["coherence"] for line in read_lines(scored)]


def _megabytes(rows: list[dict], teacher: str) -> float:
    return int(_run([sys.executable, "-c", MEASURED], rows, teacher)[1]) / 2**10


def workers(answers: list[dict], teacher: str) -> str:
    module = ["-m", "fairseq_coherence"]
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node", "2"]
    one, _, alone = _run([sys.executable, *module], answers, teacher)
    two, _, shared = _run([*torchrun, "--local-addr", "127.0.0.1", *module], answers, teacher)
    gap = max(abs((ours or 0) - (theirs or 0)) for ours, theirs in zip(alone, shared, strict=True))
    scores = f"scores within {gap:.0e}"
    return f"{len(answers)} answers: {one:.0f} s, and {two:.0f} s with two workers: {two / one:.2f}, {scores}"


def many(answers: list[dict], teacher: str) -> str:
    """Each round through the answers has prompts of its own, so that the pairs grow too."""
    rounds = ({**row, "prompt": f"{turn}. {row['prompt']}"} for turn in itertools.count(1) for row in answers)
    rows = list(itertools.islice(rounds, 10_000))
    few, all_rows = _megabytes(rows[:1000], teacher), _megabytes(rows, teacher)
    return f"{few:.0f} MB for 1,000 answers, and {all_rows:.0f} MB for 10,000: {all_rows / few:.2f}"


def long(answers: list[dict], teacher: str, count: int = 64) -> str:
    """Each text joins a model's answers, from another first one."""
    stream = itertools.cycle(row["answer"] for row in answers if row["model"] == "gpt35")
    rows = []
    for number in range(count):
        parts, words = [], 0
        while words < LONG_WORDS:
            parts.append(next(stream))
            words += len(parts[-1].split())
        rows.append({"model": "joined", "prompt": f"Write part {number}.", "answer": "\n\n".join(parts)})
    return f"{_megabytes(rows, teacher):.0f} MB for {count} texts of {LONG_WORDS:,} words"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--teacher", default="english")
    parser.add_argument(
        "--only", nargs="+", choices=["workers", "many", "long"], default=["workers", "many", "long"]
    )
    parser.add_argument("--long-texts", type=int, default=64, metavar="N")
    parser.add_argument("--answers", type=int, metavar="N", help="time the workers on the first N (all)")
    args = parser.parse_args()
    answers = list(map(json.loads, read_lines(args.data / "answers/vicuna_bench.jsonl.xz")))
    if "workers" in args.only:
        print(workers(answers[: args.answers], args.teacher), flush=True)
    if "many" in args.only:
        print(many(answers, args.teacher), flush=True)
    if "long" in args.only:
        print(long(answers, args.teacher, args.long_texts), flush=True)


if __name__ == "__main__":
    main()
