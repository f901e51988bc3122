"""Read Persona-Chat in ParlAI's text format, or plain sentences, as tokenised utterances."""

import itertools
import os
import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass

import regex

from fairseq_coherence.errors import UserError
from fairseq_coherence.files.skips import SkipLog
from fairseq_coherence.files.text import read_lines

_LINES_TO_DETECT = 50
_NUMBERED = re.compile(r"\s*(\d{1,9})[^\S\t](.*)", re.DOTALL)
_PERSONA = re.compile(r"(?:your|partner['’]s)\spersona:\s*", re.IGNORECASE)
_FIELD = re.compile(r"(?:^|\t)(?:text|labels|eval_labels):([^\t]*)")  # ParlAI's newer format
_SILENCE = "__silence__"  # ParlAI's stand-in for a turn that nobody took
# A word keeps its inner apostrophes and hyphens, and a number its separators: i'm, e-mail, 1.5, 10:30.
_TOKEN = regex.compile(r"<unk>|\w+(?:(?:['\-]|(?<=\d)[.,:](?=\d))\w+)*|\.{2,}|(?=\S)\X")


@dataclass(frozen=True)
class DialogueSettings:
    format: str = "auto"
    tokenise: bool = True
    lowercase: bool = True
    personas: bool = False


def read_utterances(
    path: str | os.PathLike[str], settings: DialogueSettings, skipped: SkipLog
) -> Iterator[tuple[str, str]]:
    """Each utterance, with its tokens joined by spaces, and the place where it stands."""
    lines = ((number, line) for number, line in enumerate(read_lines(path), start=1) if line.strip())
    head = list(itertools.islice(lines, _LINES_TO_DETECT))
    if not head:
        raise UserError(f"{path} is empty")
    first = head[0][1].strip()
    if settings.format == "auto" and (re.match(r'[\[\s]*\{\s*"', first) or first in ("{", "[")):
        raise UserError(f"{path} looks like JSON: give ParlAI text or one sentence a line, or --format plain")
    parlai = settings.format == "parlai" or (
        settings.format == "auto" and _is_parlai([line for _, line in head])
    )
    for number, line in itertools.chain(head, lines):
        place = f"{path}, line {number}"
        for text in _turns(line, settings.personas, place, skipped) if parlai else [line]:
            if utterance := clean(text, settings):
                yield utterance, place


def clean(text: str, settings: DialogueSettings) -> str:
    if settings.lowercase:
        text = text.lower()
    if not settings.tokenise:
        return " ".join(text.split())
    return " ".join(" ".join(_TOKEN.findall(unicodedata.normalize("NFC", text).replace("’", "'"))).split())


def _is_parlai(lines: list[str]) -> bool:
    """Most lines have named fields, or are numbered and hold a persona or a pair of turns."""
    bodies = [match[2] for line in lines if (match := _NUMBERED.match(line))]
    numbered = sum(1 for body in bodies if "\t" in body.strip() or _PERSONA.match(body))
    return 2 * (numbered + sum(1 for line in lines if "\t" in line and _FIELD.search(line))) >= len(lines)


def _turns(line: str, personas: bool, place: str, skipped: SkipLog) -> Iterator[str]:
    if numbered := _NUMBERED.match(line):
        # After the two turns come a reward and the candidate replies, which belong to other dialogues.
        turns = numbered[2].split("\t")[:2]
    elif fields := _FIELD.findall(line):
        turns = [turn.replace("__PIPE__", "|") for field in fields for turn in re.split(r"\\n|\|", field)]
    else:
        skipped.add("not a line of ParlAI text", place)
        return
    for turn in map(str.strip, turns):
        if persona := _PERSONA.match(turn):
            yield from [turn[persona.end() :]] if personas else []
        elif turn.lower() != _SILENCE:
            yield turn
