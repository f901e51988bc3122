"""Tokenise prose of any subject so that a delimiter is a token of its own only where a sentence ends."""

import html
import unicodedata
from collections.abc import Sequence
from functools import lru_cache

import regex

from fairseq_coherence.text.markup import plain_text
from fairseq_coherence.text.sentences import DELIMITERS
from fairseq_coherence.text.splitting import split_text

_ENTITY = regex.compile(r"&#?\w{2,8};")
_INVISIBLE = regex.compile(r"[\p{Cf}\p{Cs}]")
_FRACTION = regex.compile(r"[¼-¾⅐-⅞]")
_PLAIN = str.maketrans({"‘": "'", "’": "'", "“": '"', "”": '"', "–": "-", "—": " - ", "⁄": "/", "。": "."})
_LETTERS = r"[^\P{L}\p{Han}](?:[^\P{L}\p{Han}]|\p{M})*"  # Chinese has no spaces: a character is a token
_TOKEN = regex.compile(
    r"[a-z]++(?= )"  # most tokens: tried first for speed
    r"|<<unk>>|<unk>|(?:https?://|www\.)\S*[\w/]"
    rf"|{_LETTERS}(?:['.-]{_LETTERS})*"  # don't, e.g, left-to-right
    r"|\d+(?:[./]\d+|,\d{3}(?!\d))*|(?<!\S)\.\d+"  # 3.5, 1/2, 10,000, .05
    r"|[.!?]+|[^\s\p{Cc}]"
)
_CLOSERS = frozenset(")]\"'»」")


@lru_cache(maxsize=1024)
def tokenise(sentence: str, lowercase: bool = True) -> tuple[str, ...]:
    """The words, numbers and marks of one sentence. Its final mark comes last, after any closing quote."""
    if "&" in sentence:
        sentence = _ENTITY.sub(lambda match: html.unescape(match[0]), sentence)
    if not sentence.isascii():
        spaced = _FRACTION.sub(r" \g<0>", _INVISIBLE.sub("", sentence))  # or 1½ would become 11/2
        sentence = unicodedata.normalize("NFKC", spaced).translate(_PLAIN)
    words = _TOKEN.findall(sentence.lower() if lowercase else sentence)
    last = len(words) - 1
    while last > 0 and words[last] in _CLOSERS:
        last -= 1
    if words and not words[last].strip(".!?"):
        words.append(words.pop(last)[0])
    return tuple(words)


def as_one_sentence(words: Sequence[str], delimiters: Sequence[str], complete: bool = True) -> list[str]:
    """Words that `split_sentences` will not split: an inner delimiter joins its neighbour, as in "mr.".

    With `complete`, words that lack a final delimiter get the first of `delimiters`.
    """
    end = list(words[-1:]) if words and words[-1] in delimiters else []
    body: list[str] = []
    for word in words[: len(words) - len(end)]:
        if body and (word in delimiters or body[-1] in delimiters):
            body[-1] += word
        else:
            body.append(word)
    if len(body) == 1 and body[0] in delimiters:
        return body
    return body + (end or ([delimiters[0]] if complete and body else []))


def split_at(text: str, delimiters: Sequence[str], lowercase: bool = True, language: str = "en") -> list[str]:
    """The sentences of raw text as typed, where only `delimiters` end one."""
    pieces = split_text(text, language)
    if set(delimiters) == set(DELIMITERS):
        return pieces
    others = set(delimiters) - set(DELIMITERS)
    clauses = []
    for piece in pieces:
        start = 0
        for token in _TOKEN.finditer(piece):
            if others.intersection(tokenise(token[0], lowercase)):
                clauses.append(piece[start : token.end()])
                start = token.end()
        clauses.append(piece[start:])
    sentences: list[list[str]] = [[]]
    for clause in clauses:
        if words := tokenise(plain_text(clause), lowercase):
            sentences[-1].append(clause.strip())
            if words[-1] in delimiters:
                sentences.append([])
    return [" ".join(sentence) for sentence in sentences if sentence]
