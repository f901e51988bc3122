"""Undo what Moses' tokeniser does inside words, and redo it for a vocabulary learned on its output."""

import re
from collections.abc import Sequence

_ESCAPES = {
    "&": "&amp;",
    "|": "&#124;",
    "<": "&lt;",
    ">": "&gt;",
    "'": "&apos;",
    '"': "&quot;",
    "[": "&#91;",
    "]": "&#93;",
}
_CHARACTERS = {escape: character for character, escape in _ESCAPES.items()}
_ESCAPE = re.compile("|".join(_CHARACTERS))
_APOSTROPHE = _ESCAPES["'"]
_HYPHEN = "@-@"
_ENGLISH_ENDINGS = ("s", "t", "d", "m", "re", "ve", "ll")


def unescape_words(tokens: Sequence[str]) -> tuple[list[str], list[int]]:
    """The words, and for each token the position of its word.

    Escapes are undone, and `wouldn &apos;t`, `wouldn &apos; t`, `l&apos; eau` and `well @-@ known` are one
    word each. Punctuation stays apart, since sentences are found by it.
    """
    words: list[str] = []
    positions, join_next = [], False
    for token, following in zip(tokens, [*tokens[1:], ""], strict=False):
        after_word, before_word = bool(words) and words[-1][-1:].isalnum(), following[:1].isalnum()
        if token == _HYPHEN:
            text, joins, opens = "-", after_word, before_word
        elif token == _APOSTROPHE:  # or else it is a quotation mark
            text = "'"
            joins = opens = after_word and following.lower() in _ENGLISH_ENDINGS
        else:
            text = _ESCAPE.sub(lambda match: _CHARACTERS[match[0]], token) if "&" in token else token
            joins = after_word and token.startswith(_APOSTROPHE) and text[1:].isalpha()
            opens = before_word and token.endswith(_APOSTROPHE) and text[:-1].isalpha()
        if joins or join_next:
            words[-1] += text
        else:
            words.append(text)
        positions.append(len(words) - 1)
        join_next = opens
    return words, positions


def escaped_spellings(word: str) -> list[list[str]]:
    """The tokens that Moses may have made of `word`. They depend on the language and on its flags."""
    escaped = "".join(_ESCAPES.get(character, character) for character in word)
    spellings = [
        hyphenated.replace(_APOSTROPHE, apostrophe).split()
        for apostrophe in (f" {_APOSTROPHE}", f" {_APOSTROPHE} ", f"{_APOSTROPHE} ")
        for hyphenated in (escaped, re.sub(r"(?<=\w)-(?=\w)", f" {_HYPHEN} ", escaped))
    ]
    return [tokens for tokens in spellings if tokens != [word]]
