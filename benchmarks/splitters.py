"""`python -m benchmarks.splitters DATA`: how often each sentence splitter finds exactly a text's sentences.

DATA holds `stories/` and `multi30k/`. The hard cases, in `hard_sentences.txt`, are model-written, and our
splitter was built with them in view. Each library is measured alone, and in the place of ours inside
`split_text`. One that is not installed is passed over: pip install syntok blingfire sentence-splitter pysbd
"""

import argparse
import functools
import importlib
import json
import re
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

from tabulate import tabulate

from fairseq_coherence.files.text import read_lines
from fairseq_coherence.text import splitting

Splitter = Callable[[str, str], Iterable[str]]


class Case(NamedTuple):
    text: str
    language: str
    sentences: list[str]


def hard_cases() -> list[Case]:
    rows = (line.split("\t") for line in read_lines(Path(__file__).with_name("hard_sentences.txt")))
    return [
        Case(text.replace(" ¦", "").replace("¦", ""), language, [part.strip() for part in text.split("¦")])
        for language, text in rows
    ]


def corpus_cases(data: Path, split: str) -> dict[str, list[Case]]:
    stories = [json.loads(line)["sentences"] for line in read_lines(data / f"stories/{split}.jsonl")]
    captions = [line for line in read_lines(data / f"multi30k/{split}.de") if line.endswith(".")]
    fives = [captions[start : start + 5] for start in range(0, len(captions) - 4, 5)]
    return {
        "stories": [Case(" ".join(story), "en", story) for story in stories],
        "German captions": [Case(" ".join(five), "de", five) for five in fives],
    }


def libraries() -> Iterator[tuple[str, Splitter]]:
    def syntok(module: Any, text: str, language: str) -> list[str]:
        sentences = (sentence for paragraph in module.analyze(text) for sentence in paragraph)
        return ["".join(token.spacing + token.value for token in sentence) for sentence in sentences]

    def moses(module: Any, text: str, language: str) -> list[str]:
        sentences = _for_language(module.SentenceSplitter, language).split(text)
        return _with_spaces_of(text, sentences)

    def blingfire(module: Any, text: str, language: str) -> list[str]:
        return _with_spaces_of(text, module.text_to_sentences(text).split("\n"))

    calls: dict[str, Callable[..., Any]] = {
        "sentencex": lambda module, text, language: module.segment(language, text),
        "syntok.segmenter": syntok,
        "blingfire": blingfire,
        "sentence_splitter": moses,
        "pysbd": lambda module, text, language: _for_language(module.Segmenter, language).segment(text),
    }
    for name, call in calls.items():
        try:
            yield name.partition(".")[0], functools.partial(call, importlib.import_module(name))
        except ImportError:
            continue


@functools.cache
def _for_language(make: Callable[[str], Any], language: str) -> Any:
    try:
        return make(language)
    except Exception:  # each library has its own for a language that it lacks
        return make("en")


def _with_spaces_of(text: str, sentences: Iterable[str]) -> list[str]:
    """Undo a library's squeezing of spaces."""
    words = iter(re.findall(r"\s*\S+", text))
    return ["".join(next(words, "") for _ in sentence.split()) for sentence in sentences]


def _right(split: Splitter, cases: list[Case]) -> str:
    def squeezed(sentences: Iterable[str]) -> list[str]:
        return ["".join(sentence.split()) for sentence in sentences if sentence.strip()]

    return str(sum(squeezed(split(case.text, case.language)) == squeezed(case.sentences) for case in cases))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--split", choices=["valid", "test"], default="test")
    args = parser.parse_args()
    sets = {"hard cases": hard_cases(), **corpus_cases(args.data, args.split)}

    def row(name: str, split: Splitter) -> list[str]:
        start = time.process_time()
        counts = [_right(split, cases) for cases in sets.values()]
        return [name, *counts, f"{time.process_time() - start:.2f}"]

    rows = []
    for name, library in libraries():
        rows.append(row(f"{name} alone", library))
        with mock.patch.object(splitting, "_segment", library):
            rows.append(row(f"{name} in `split_text`", splitting.split_text))
    headers = ["Splitter", *(f"Of {len(cases):,} {name}" for name, cases in sets.items()), "CPU seconds"]
    print(tabulate(rows, headers, tablefmt="github"))


if __name__ == "__main__":
    main()
