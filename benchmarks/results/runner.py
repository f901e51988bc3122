"""Train, tune, decode and score the rows of a table. Whatever is finished is kept, so a run resumes."""

import json
import os
import re
import shlex
import subprocess
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from benchmarks.results.table import compact, markdown

_EVERY_COMMAND = "--user-dir fairseq_coherence --num-workers 0"
_EVERY_TRAINING = "--log-format json --no-epoch-checkpoints"
# glibc would hand every large tensor back to the system, and fault it in again on the next update.
_ALLOCATOR = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": "8000000000"}


class Failure(Exception):
    """Shown as one message."""


@dataclass
class Row:
    """One system: a model, and how it decodes.

    Attributes:
        tune: finds more flags on the validation set
        then: a `fairseq-coherence` command that turns the decoded `{output}` into the row's texts
        write: makes the row's texts some other way, given the split and the file
    """

    model: str = ""
    flags: str = ""
    tune: Callable[["Run", "Row", str], str] | None = None
    then: str = ""
    write: Callable[["Run", str, Path], object] | None = None


@dataclass
class Table:
    """In flags, `{NAME}` is the checkpoint of that model, which is trained first.

    `{bin}` is the corpus, `{data}` the raw data's folder, and `{split}` the split that is scored.

    Attributes:
        prepare: the arguments of `prepare`; a pattern such as `train.jsonl*` is expanded
        models: each one's training flags. They start with `--task NAME`, and may follow another corpus.
        corpora: further corpora, each with the `fairseq-coherence` command that writes it
        default_rows: the first is the baseline of the intervals
        shared: models that every seed shares
        more_scores: what else is read from a row's output
        optimizer: flags for every training; without them, a tree task chooses its own settings
        before, after: steps before preparing and after scoring
    """

    prepare: str
    models: dict[str, str]
    rows: dict[str, Row]
    evaluate: str
    default_rows: Sequence[str] = ()
    corpora: dict[str, str] = field(default_factory=dict)
    shared: Sequence[str] = ()
    more_scores: Callable[[Path], dict[str, float]] | None = None
    optimizer: str = "--optimizer adam"
    before: Callable[["Run"], object] | None = None
    after: Callable[["Run"], object] | None = None


def decaying(rate: float, updates: int, warmup: int) -> str:
    """Flags for a learning rate that rises to `rate`, then falls linearly to 0."""
    return (
        f"--lr {rate} --lr-scheduler polynomial_decay --warmup-updates {min(warmup, updates // 2)} "
        f"--total-num-update {updates} --max-update {updates}"
    )


def validating_every(updates: int) -> str:
    return (
        f"--save-interval-updates {updates} --keep-interval-updates 1 "
        "--save-interval 99999 --validate-interval 99999"
    )


def best_of(score: str, *options: str) -> Callable[["Run", Row, str], str]:
    """Tuning: the flags among `options` with the highest `score` on the validation set."""

    def tune(run: Run, row: Row, name: str) -> str:
        outputs = {
            flags: run.decode(row, name, flags, "valid", f"{name}.option{number}")
            for number, flags in enumerate(options)
        }
        systems = json.loads(run.evaluate(outputs, "valid", f"--only {score}"))["systems"]
        return options[max(range(len(options)), key=lambda number: systems[number]["scores"][score])]

    return tune


class Run:
    """A row's or a model's name may end in @SEED."""

    def __init__(self, table: Table, out: Path, data: Path) -> None:
        self.table, self.out, self.data, self.bin = table, out, data, out / "bin"

    def tabulate(self, name: str, rows: Sequence[str] = (), split: str = "test") -> str:
        """Keeps the scores in OUT/NAME.json, and returns them as Markdown."""
        rows = rows or self.table.default_rows or list(self.table.rows)
        for row in rows:
            if re.sub(r"@\d+$", "", row) not in self.table.rows:
                raise Failure(f"there is no row {row}")
        self.prepare()
        outputs = {row: self.output(row, split) for row in rows}
        evaluation = json.loads(self.evaluate(outputs, split))
        if self.table.more_scores:
            for system in evaluation["systems"]:
                system["scores"] |= self.table.more_scores(outputs[system["name"]])
        scores = compact(json.dumps(evaluation))
        _write(self.out / (f"{name}.json" if split == "test" else f"{name}.{split}.json"), scores + "\n")
        if self.table.after:
            self.table.after(self)
        return markdown(json.loads(scores)["systems"])

    def prepare(self) -> None:
        self.out.mkdir(parents=True, exist_ok=True)
        if self.table.before:
            self.table.before(self)
        if not (self.bin / "corpus.json").exists():
            print(self.command(f"prepare {self.table.prepare} --destdir {{bin}}"), end="", file=sys.stderr)

    def checkpoint(self, name: str) -> Path:
        model, at, seed = name.partition("@")
        if model in self.table.shared or seed == "1":
            name, at, seed = model, "", ""
        folder = self.out / name
        if not (folder / "done").exists():
            flags = f"{self.table.models[model]} {self.table.optimizer}"
            corpus = "{bin}" if flags.startswith("--") else ""
            arguments = self.arguments(f"{corpus} --seed {seed or 1} {flags} {_EVERY_TRAINING}", at + seed)
            print(f"Training {name} (log: {folder}.log)", file=sys.stderr)
            _logged("fairseq-train", [*arguments, "--save-dir", str(folder)], self.out / f"{name}.log")
            (folder / "done").touch()
        return folder / "checkpoint_best.pt"

    def output(self, name: str, split: str) -> Path:
        row, file = self.table.rows[name.partition("@")[0]], self.out / f"{name}.{split}.out"
        if file.exists():
            return file
        if row.write:
            row.write(self, split, file)
            return file
        tuned = row.tune(self, row, name) if row.tune else ""
        if tuned:
            print(f"{name}: {tuned}", file=sys.stderr)
        return self.decode(row, name, tuned, split, name)

    def decode(self, row: Row, name: str, flags: str, split: str, stem: str) -> Path:
        file, partial = self.out / f"{stem}.{split}.out", self.out / f"{stem}.{split}.partial"
        if file.exists():
            return file
        seed = "".join(name.partition("@")[1:])
        task = self.task_of(row.model)
        flags = f"{{bin}} --task {task} --path {{{row.model}}} --gen-subset {split} {row.flags} {flags}"
        partial.unlink(missing_ok=True)
        _logged("fairseq-generate", [*self.arguments(flags, seed, split=split), "--no-progress-bar"], partial)
        if row.then:
            _write(partial, self.command(row.then, seed, split=split, output=str(partial)))
        return partial.replace(file)

    def task_of(self, model: str) -> str:
        return re.findall(r"--task (\S+)", self.table.models[model])[-1]

    def evaluate(self, outputs: dict[str, Path], split: str, flags: str = "") -> str:
        systems = [shlex.join(["--hyp", str(file), f"--name={name}"]) for name, file in outputs.items()]
        return self.command(f"evaluate --json {self.table.evaluate} {flags} {' '.join(systems)}", split=split)

    def command(self, line: str, seed: str = "", **values: str) -> str:
        """What a `fairseq-coherence` command prints."""
        arguments = ["fairseq-coherence", *self.arguments(line, seed, **values)]
        result = subprocess.run(arguments, stdout=subprocess.PIPE, encoding="utf-8")
        if result.returncode:
            raise Failure(f"{shlex.join(arguments[:3])} failed")
        return result.stdout

    def arguments(self, line: str, seed: str = "", **values: str) -> list[str]:
        """Split as a shell would, with each `{NAME}` filled in and a final `*` expanded."""
        known = {"bin": self.bin, "data": self.data, "out": self.out, **values}

        def value(match: re.Match[str]) -> str:
            if match[1] in self.table.corpora:
                return str(self._corpus(match[1]))
            return str(known[match[1]] if match[1] in known else self.checkpoint(match[1] + seed))

        words = [re.sub(r"\{([\w-]+)\}", value, word) for word in shlex.split(line)]
        return [_first_match(Path(word)) if word.endswith("*") else word for word in words]

    def _corpus(self, name: str) -> Path:
        folder = self.out / name
        if not (folder / "corpus.json").exists():
            self.command(f"{self.table.corpora[name]} --destdir {{out}}/{name}")
        return folder


def _first_match(pattern: Path) -> str:
    if not (matches := sorted(pattern.parent.glob(pattern.name))):
        raise Failure(f"no file matches {pattern}")
    return str(matches[0])


def _logged(program: str, arguments: list[str], log: Path) -> None:
    with log.open("ab") as file:
        command = [program, *arguments, *_EVERY_COMMAND.split()]
        # In the same file, a warning could land in the middle of a line of decoded text.
        errors = file if command[0] == "fairseq-train" else subprocess.PIPE
        result = subprocess.run(command, stdout=file, stderr=errors, env=os.environ | _ALLOCATOR)
        os.write(file.fileno(), result.stderr or b"")
        failed = result.returncode
    if failed:
        ending = log.read_text("utf-8", "replace").splitlines()[-5:]
        raise Failure("\n".join([f"{program} failed. The end of {log}:", *ending]))


def _write(file: Path, text: str) -> None:
    temporary = file.with_name(f"{file.name}.{os.getpid()}")
    temporary.write_text(text, encoding="utf-8")
    temporary.replace(file)
