"""Draw a tree in the terminal: words in reading order from left to right, one row for each level."""

import unicodedata
from collections.abc import Sequence

from fairseq_coherence.tree.structure import Tree

PLAIN_LINES = str.maketrans("┌┐┘└┴─", "+++++-")


def printable(text: str) -> str:
    """A user's text stays text: control characters are spelled out."""
    return "".join(ascii(c)[1:-1] if unicodedata.category(c) == "Cc" else c for c in text)


def _width(text: str) -> int:
    return sum(0 if unicodedata.combining(c) else 1 + (unicodedata.east_asian_width(c) in "WF") for c in text)


def draw(tree: Tree, words: Sequence[str]) -> list[str]:
    """Each word is followed by its place in the order of generation. A fixed word is in square brackets."""
    came = {position: number for number, position in enumerate(tree.order[len(tree.fixed) :], start=1)}
    labels = [
        f"{printable(word)}({came[position]})" if position in came else f"[{printable(word)}]"
        for position, word in enumerate(words)
    ]
    starts = [0]
    for label in labels:
        starts.append(starts[-1] + _width(label) + 1)
    middles = [start + (_width(label) - 1) // 2 for start, label in zip(starts, labels, strict=False)]
    rows = []
    for level in tree.levels:
        text, column, lines = "", 0, ""
        for position in level:
            text += " " * (starts[position] - column) + labels[position]
            column = starts[position + 1] - 1
            if children := tree.children.get(position):
                middle = middles[position]
                left, right = min(middles[children[0]], middle), max(middles[children[-1]], middle)
                lines = lines.ljust(left) + ("┌".ljust(middle - left, "─") if left < middle else "")
                lines += "┘" if right == middle else "└" if left == middle else "┴"
                lines += "┐".rjust(right - middle, "─") if right > middle else ""
        rows += [text, lines] if lines else [text]
    return rows
