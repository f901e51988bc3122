"""Typed templates: fixed words, and `___` for zero or more free ones."""

import logging
import re
from collections.abc import Callable
from typing import NamedTuple

from fairseq_coherence.errors import UserError
from fairseq_coherence.text.subwords import CONTINUED, WORD_START

logger = logging.getLogger(__name__)

GAP_MARK = "___"
TEMPLATE_ORDER_HELP = (
    "for tree_lstm and tree_transformer: any, or fixed_first to place all fixed words before the free ones "
    "(any after --oracle left_right, else fixed_first)"
)
_GAP = re.compile(r"_{3,}")
_SURELY_MEANT_AS_GAP = re.compile(
    r"(?<!\w)__(?!\w)|[<\[{](?:mask|blank|gap)[>\]}]|<extra_id_\d+>", re.IGNORECASE
)
_MAY_BE_MEANT_AS_GAP = re.compile(r"(?<![^\W_])[_＿]+|_+(?!\w)|\.{3,}|…|\*+|-{3,}|\{\}|\[\]")


class Piece(NamedTuple):
    """Part of a template: GAP_MARK, or fixed text as the corpus's symbols."""

    symbols: str
    typed: str | None = None  # one symbol to print in their place, where they would not read back as typed


def check_template(line: str) -> None:
    """Refuse a near miss of a gap, which would come back unchanged and look like the model's own text."""
    has_gap = bool(_GAP.search(line))
    near_miss = _SURELY_MEANT_AS_GAP.search(line) or (None if has_gap else _MAY_BE_MEANT_AS_GAP.search(line))
    if near_miss:
        raise UserError(
            f"the template {line.strip()[:60]!r} has {near_miss[0]}, which is no gap: "
            f"write a gap as three underscores, {GAP_MARK}"
        )
    if line.strip() and not has_gap:
        logger.warning(
            f"the template {line.strip()[:60]!r} has no gap ({GAP_MARK}), so it comes back as it is"
        )


def template_pieces(
    line: str, encode: Callable[[str], str], detokenise: Callable[[str], str] | None = None
) -> list[Piece]:
    """`detokenise` is what will turn the output into plain text, which must then hold each word as typed."""
    pieces = []
    for part in _GAP.split(line):
        words = [_word_piece(word, encode, detokenise) for word in part.split()] if detokenise else []
        if any(word.typed for word in words):
            pieces += words
        elif part.strip():
            pieces.append(Piece(encode(part.strip())))
        pieces.append(Piece(GAP_MARK))
    return pieces[:-1]


def _word_piece(word: str, encode: Callable[[str], str], detokenise: Callable[[str], str]) -> Piece:
    """Moses would give `R&B` back as `R & B`, and a lower-cased corpus `Paris` as `paris`."""
    symbols = encode(word)
    without_subwords = symbols.replace(f"{CONTINUED} ", "")
    if symbols.startswith(WORD_START):
        without_subwords = symbols.replace(" ", "").replace(WORD_START, " ").strip()
    if not symbols or word in (symbols, without_subwords) or detokenise(symbols) == word:
        return Piece(symbols)
    return Piece(symbols, WORD_START + word if symbols.startswith(WORD_START) else word)
