"""Copy a corpus, and replace targets in every file that holds them."""

import contextlib
import json
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from fairseq.data import Dictionary

from fairseq_coherence.corpora.preparation import Preparation
from fairseq_coherence.corpora.spools import write_lines
from fairseq_coherence.data import corpus
from fairseq_coherence.errors import UserError

_FAIRSEQ_FILES = ("dict*.txt", "*.bin", "*.idx", "*.model")


class Target(NamedTuple):
    symbols: list[str]  # of the corpus's dictionary, where it has them
    text: str  # as the model wrote it


@contextlib.contextmanager
def copy_of_corpus(folder: str, destination: str, inputs: Iterable[str | None]) -> Iterator[Path]:
    """A copy to change, which becomes `destination` when the block ends. `inputs` are also read meanwhile."""
    manifest = corpus.read_manifest(folder)
    names = {path.name for pattern in _FAIRSEQ_FILES for path in Path(folder).glob(pattern)}
    names |= {Path(name).name for name in manifest.get("files", [])}
    # Word alignments would not fit the new targets.
    files = [Path(folder, name) for name in sorted(names) if not name.startswith("train.align.")]
    files = list(filter(Path.is_file, files))
    settings = {"kind": "", **manifest, "distilled": True}
    with corpus.new_corpus(destination, inputs=[*files, *inputs], **settings) as copy:
        for path in files:
            shutil.copyfile(path, copy / path.name)
        yield copy


def replace_targets(
    prefix: Path, dictionary: Dictionary, preparation: Preparation, targets: Mapping[int, Target]
) -> None:
    """Rewrite the binarised file at `prefix`, and the split's text beside it. Other sample ids stay."""
    old = corpus.load_binarised(prefix, dictionary)
    texts = (
        targets[index].symbols if index in targets else map(dictionary.__getitem__, old[index].tolist()[:-1])
        for index in range(len(old))
    )
    corpus.binarise(texts, dictionary, prefix.with_name("new"))
    for suffix in (".bin", ".idx"):
        prefix.with_name(f"new{suffix}").replace(f"{prefix}{suffix}")

    def words(line: str, target: Target) -> str:
        return " ".join(preparation.join_subwords(target.symbols))

    def record(line: str, target: Target) -> str:
        fields = json.loads(line)
        if preparation.kind == "recipes":
            fields["instructions"] = target.text
        else:
            fields["sentences"] = preparation.sentences(target.text)
            fields.pop("text", None)
        return json.dumps(fields, ensure_ascii=False)

    split, language = prefix.name.split(".")[0], prefix.name.split(".")[-1]
    views = {"recipes": ["ref", "jsonl"], "documents": ["ref", "jsonl"], "parallel": [language]}
    for extension in views.get(preparation.kind, ["txt"]):
        if (path := prefix.with_name(f"{split}.{extension}")).is_file():
            _replace_lines(path, len(old), targets, record if extension == "jsonl" else words)


def _replace_lines(
    path: Path, count: int, targets: Mapping[int, Target], rewrite: Callable[[str, Target], str]
) -> None:
    lines = path.read_bytes().decode("utf-8", "replace").removesuffix("\n").split("\n")
    if len(lines) != count:
        raise UserError(f"the corpus's {path.name} has {len(lines):,} lines for {count:,} samples")
    write_lines(
        path, (rewrite(line, targets[row]) if row in targets else line for row, line in enumerate(lines))
    )
