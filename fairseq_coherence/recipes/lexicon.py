"""Cooking verbs and the state changes that they cause (Bosselut et al. 2018, section 6.1).

The built-in lexicon.json is model-labelled. It is not the paper's lexicon.
"""

import hashlib
import json
import logging
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

import simplemma

from fairseq_coherence.errors import UserError
from fairseq_coherence.files.tables import Table
from fairseq_coherence.files.text import read_text
from fairseq_coherence.text.folding import fold

logger = logging.getLogger(__name__)

STATES = ("LOCATION", "COMPOSITION", "COOKEDNESS", "TEMPERATURE", "SHAPE", "CLEANLINESS")
BUILT_IN = Path(__file__).with_name("lexicon.json")
_SHAPE = 'a JSON object such as {"bake": ["COOKEDNESS", "TEMPERATURE"]}'
_VERB_COLUMNS = ("verb", "verbs", "action", "actions", "lemma")


class Lexicon:
    def __init__(self, states_of: Mapping[str, Iterable[str]]) -> None:
        # The paper's order, so that the order of a file's lists changes no score.
        rank = {state: position for position, state in enumerate(STATES)}
        self.states_of = {
            fold(verb): tuple(sorted(set(states), key=lambda state: (rank.get(state, len(rank)), state)))
            for verb, states in states_of.items()
        }
        self._action_of: dict[str, str | None] = {}

    @property
    def fingerprint(self) -> str:
        return hashlib.sha256(json.dumps(self.states_of, sort_keys=True).encode()).hexdigest()[:8]

    def actions(self, words: Iterable[str]) -> list[str]:
        """The lemmas that are in the lexicon, in order."""
        return [action for action in map(self._action, words) if action]

    def state_changes(self, actions: Iterable[str]) -> list[str]:
        return [state for action in actions for state in self.states_of[action]]

    def _action(self, word: str) -> str | None:
        if word not in self._action_of:
            self._action_of[word] = next(
                (lemma for lemma in _lemmas(fold(word)) if lemma in self.states_of), None
            )
        return self._action_of[word]


def _lemmas(word: str) -> Iterator[str]:
    """Candidates, the likeliest first."""
    yield word
    if not word[:1].isalpha():
        return
    yield simplemma.lemmatize(word, lang="en").lower()
    # The lemmatiser misses rare verbs, and participles that are also adjectives or nouns: mixed, frosting.
    if participle := re.fullmatch(r"(.{3,})(?:ing|ed)", word):
        stem = participle[1]
        yield from (stem + "e", stem, re.sub(r"(.)\1$", r"\1", stem), re.sub("i$", "y", stem))
    elif word.endswith("s"):
        yield from (word[:-1], re.sub("ies$", "y", word), re.sub("(?<=[hsxz])es$", "", word))


def load_lexicon(path: str | os.PathLike[str] | None = None) -> Lexicon:
    """The built-in lexicon, or a user's: JSON, or a table with the columns `verb` and `states`."""
    name, text = str(path or BUILT_IN), read_text(path) if path else read_text(BUILT_IN, "utf-8")
    states_of: dict[str, set[str]] = {}
    # Above the JSON there may be a title, a comment or a Markdown fence.
    opening = re.search(r"^[ \t]*([\[{])", text, re.MULTILINE)
    for verb, listed in (
        _json_entries(name, text, opening.start(1)) if opening else _table_entries(name, text)
    ):
        states = {state.upper() for cell in listed for state in re.findall(r"\w[\w-]*", fold(cell))}
        if len(verb.split()) != 1:
            raise UserError(f"{name}: {verb[:40]!r} is not one word, so it can never match")
        if states_of.setdefault(fold(verb), states) != states:
            raise UserError(f"{name}: {verb!r} is listed twice, with different states")
    if not any(states_of.values()):
        raise UserError(f"{name} has no verbs with states: expected {_SHAPE}")
    if unusual := sorted({state for states in states_of.values() for state in states} - set(STATES)):
        logger.warning(f"{name} has states beyond the paper's six: {', '.join(unusual[:5])}")
    return Lexicon(states_of)


def _json_entries(name: str, text: str, start: int) -> Iterator[tuple[str, Sequence[str]]]:
    try:
        # Objects as pairs, so that a repeated verb is seen.
        entries, end = json.JSONDecoder(object_pairs_hook=tuple).raw_decode(text, start)
        if text[end:].replace("`", "").strip():
            raise json.JSONDecodeError("more text after the object", text, end)
    except json.JSONDecodeError as error:
        raise UserError(f"{name}, line {error.lineno}: broken JSON: {error.msg}") from None
    except (RecursionError, ValueError):
        entries = None
    if not isinstance(entries, tuple):
        raise UserError(f"{name}: expected {_SHAPE}")
    for verb, states in entries:
        states = [states] if isinstance(states, str) else states
        if not isinstance(states, list) or not all(isinstance(state, str) for state in states):
            raise UserError(f"{name}: the states of {verb[:40]!r} are not a list of names. Expected {_SHAPE}")
        yield verb, states


def _table_entries(name: str, text: str) -> Iterator[tuple[str, Sequence[str]]]:
    def is_header(keys: list[str]) -> bool:
        return any(key in _VERB_COLUMNS for key in keys) and any(key.startswith("state") for key in keys)

    table = Table(name, text.split("\n"), is_header, f"the columns verb and states, or {_SHAPE}")
    verb_column = next(key for key in table.columns if key in _VERB_COLUMNS)
    for row in table.rows():
        if not row.cells[verb_column]:
            raise UserError(f"{name}, line {row.line}: no verb")
        yield row.cells[verb_column], [cell for key, cell in row.cells.items() if key.startswith("state")]
