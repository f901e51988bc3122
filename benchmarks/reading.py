"""`python -m benchmarks.reading DATA`: time and memory of reading and splitting, at ten times the size.

DATA holds `abstracts/`. Each run is a process of its own. What it takes to start is measured on a tiny
input, and taken off the seconds.
"""

import argparse
import itertools
import json
import subprocess
import sys
import tempfile
from pathlib import Path

from tabulate import tabulate

from fairseq_coherence.files.text import read_lines

SIZES = (10, 1_000, 10_000)  # abstracts

# Imports are not timed. Linux's own high-water mark, because getrusage would report the parent's.
MEASURED = """
import sys, time
{imports}
start = time.process_time()
{work}
print(time.process_time() - start, open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
"""
COMMAND = "from fairseq_coherence.cli.main import main; assert main({}) == 0"
WORK = {
    "`split_text`, on one Markdown text": (
        "from fairseq_coherence.text.splitting import split_text; text = open(sys.argv[1] + '.md').read()",
        "split_text(text)",
    ),
    "`prepare documents`": (
        "import fairseq_coherence.data.preparing",
        COMMAND.format("['prepare', 'documents', sys.argv[1], '--destdir', sys.argv[1] + '.bin']"),
    ),
}


def _measure(imports: str, work: str, path: Path) -> tuple[float, float]:
    """Processor seconds and peak resident megabytes."""
    command = [sys.executable, "-c", MEASURED.format(imports=imports, work=work), path]
    seconds, kilobytes = subprocess.run(command, capture_output=True, check=True).stdout.split()[-2:]
    return float(seconds), int(kilobytes) / 2**10


def _write_inputs(papers: list[dict[str, str]], path: Path) -> Path:
    path.write_text("".join(json.dumps({"text": paper["abstract"]}) + "\n" for paper in papers))
    sections = (f"## {paper['title']}\n\n{paper['abstract']}\n\n" for paper in papers)
    Path(f"{path}.md").write_text("".join(sections), encoding="utf-8")
    return path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    args = parser.parse_args()
    lines = read_lines(args.data / "abstracts/train.jsonl.xz")
    papers = list(map(json.loads, itertools.islice(lines, SIZES[-1])))
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        paths = [_write_inputs(papers[:size], Path(folder, str(size))) for size in SIZES]
        for name, (imports, work) in WORK.items():
            runs = [_measure(imports, work, path) for path in paths]
            (start, _), (usual, usual_peak), (tenfold, peak) = runs
            rows.append([name, usual - start, (tenfold - start) / (usual - start), usual_peak, peak])
    headers = ["Work", "CPU seconds for 1,000", "Times as long for 10,000", "MB for 1,000", "MB for 10,000"]
    print(tabulate(rows, headers, tablefmt="github", floatfmt=("", ".1f", ".1f", ".0f", ".0f")))


if __name__ == "__main__":
    main()
