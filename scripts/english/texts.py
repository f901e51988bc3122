"""The texts that the ready teacher's findings are learned from: open prose, and those in written/."""

import json
import lzma
import random
import re
import zlib
from collections import defaultdict
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from fairseq_coherence.files.text import read_lines
from fairseq_coherence.text.splitting import split_text

WRITTEN = Path(__file__).with_name("written")
SPLITS = ("train", "train", "valid", "train", "test")  # in turn

_FAULT = re.compile(r" ?\{([!=])([^{}]*)\}")
_KINDS = {"!": "contradiction", "=": "repeat"}
_FUNCTION_WORDS = frozenset(
    """a an the what why how who which when where is are was were do does did can could should would i you me
    my your we it to of in on for and or if that this with about as at be have has give write tell explain
    describe some short please""".split()
)


class Fault(NamedTuple):
    """A sentence that contradicts or repeats the one at `earlier`."""

    kind: str
    earlier: int
    sentence: str


class Sound(NamedTuple):
    """A text with no fault, and faults that could be planted in it."""

    source: str
    sentences: list[str]
    origin: str
    faults: tuple[Fault, ...] = ()


def lines_of(name: str) -> list[str]:
    return [line for line in (WRITTEN / name).read_text("utf-8").splitlines() if not line.startswith("%")]


def in_split(items: list[Any], split: str) -> list[Any]:
    return [item for place, item in enumerate(items) if SPLITS[place % len(SPLITS)] == split]


def written(split: str) -> list[Sound]:
    texts = []
    for name in ("answers", "texts"):
        records = re.split(r"^===", "\n".join(lines_of(f"{name}.txt")), flags=re.MULTILINE)[1:]
        texts += [_with_faults(record, name) for record in in_split(records, split)]
    return texts


def _with_faults(record: str, origin: str) -> Sound:
    source, _, text = record.partition("\n")
    faults = []
    for found in _FAULT.finditer(text):
        before = split_text(_FAULT.sub("", text[: found.start()]))
        faults.append(Fault(_KINDS[found[1]], len(before) - 1, found[2]))
    return Sound(source.strip(), split_text(_FAULT.sub("", text)) or [text.strip()], origin, tuple(faults))


def poems(name: str = "verse.txt") -> list[list[str]]:
    return [poem.splitlines() for poem in "\n".join(lines_of(name)).split("\n\n")]


def records(path: Path) -> list[dict[str, Any]]:
    return [json.loads(line) for line in read_lines(path)]


@cache
def _paragraphs(data: Path) -> dict[tuple[str, str], list[dict[str, Any]]]:
    found = defaultdict(list)
    for path in sorted((data / "prose").glob("*.jsonl.xz")):
        with lzma.open(path) as file:
            for paragraph in map(json.loads, file):
                # The adapters that judge order were trained on no document with these remainders.
                remainder = zlib.crc32(paragraph["document"].encode()) % 50
                split = {0: "valid", 25: "test"}.get(remainder, "train")
                found[path.name.partition(".")[0], split].append(paragraph)
    return found


def prose(data: Path, genre: str, split: str, count: int, draw: random.Random) -> list[Sound]:
    """Paragraphs, with their document's title as the source of those that open one."""
    paragraphs = _paragraphs(data)[genre, split]
    texts = []
    for paragraph in draw.sample(paragraphs, min(count, len(paragraphs))):
        title = paragraph["document"].partition(":")[2] if paragraph["opening"] else ""
        texts.append(Sound(title, split_text(paragraph["text"]), genre))
    return texts


def with_topic(template: str, about: str, draw: random.Random) -> str:
    """The template, with some words of `about` in its gap."""
    words = re.findall(r"[\w'-]+", about)
    places = [place for place, word in enumerate(words) if word.lower() not in _FUNCTION_WORDS]
    if not places:
        return template.replace("{}", "this")
    first = draw.randrange(len(places))
    last = min(first + draw.choice([0, 1, 1, 2, 3]), len(places) - 1)
    sentence = template.replace("{}", " ".join(words[places[first] : places[last] + 1]))
    return sentence[0].upper() + sentence[1:]
