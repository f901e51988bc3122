"""What stands in a text without being its words: a model's reasoning, Markdown's markers, corpora's codes."""

import regex

from fairseq_coherence.text.asides import asides
from fairseq_coherence.text.folding import composed

_BREAK = regex.compile(
    r"<newline>|<[bh]r ?/?>|</?(?:p|li|[ou]l|div|h[1-6]|blockquote|details|summary)>"
    r"|</?(?:answer|response|output|solution|final(?:_answer)?)>"
    r"|<\|\w{1,30}\|>|</s>|<eos>(?=\s*+\Z)|<end_of_turn>",
    regex.IGNORECASE,
)

STEP_NUMBER = (
    r"(?:(?i:step) ?\d{1,3} ?[.):–—-]|\d{1,3}(?:\.\d{1,2})*[.)]|\(\d{1,3}\)|\(?[a-z]\)|\d\ufe0f?\u20e3)"
)
LINE_MARKER = (
    rf"(?:>|[•◦▪‣●✅✔✓☑→➡➤▶]\ufe0f?|(?:#{{1,6}}|[-+*–]|\[[ xX]\]|\[\^\w{{1,20}}\]:|{STEP_NUMBER})(?=\s)"
    # These are markers only before a capital: "1.Boil", "-Boil", "1 - Boil", "2: Boil".
    r"|(?:\d{1,2}[.)]|-)(?=\p{Lu}\p{Ll})|\d{1,2}(?: [-–—]|:)(?= \p{Lu}\p{Ll}))"
)
_LEADING_MARKERS = regex.compile(rf"^(?:(?:{LINE_MARKER}|,(?=\s))\s*+)++(?=.*\w)")
_HEADING_END = regex.compile(r" #{1,6}$")
WIKI_HEADING = regex.compile(r"^(?:= ?){1,6}([^=]+?)(?: ?=){1,6}$")
_LINK = regex.compile(r"!?\[([^\[\]]*+)\]\((?:[^\s()]|\([^\s()]*+\))*+(?: \"[^\"]*+\")?\)")
INLINE_CODE = regex.compile(r"(?<!`)`([^`'\s][^`\n]{0,200}+)`(?!`)")
# A sentence may hold only one end of an emphasis, so each end is found by itself: at the edge of a word.
_EMPHASIS = regex.compile(
    r"(?<![\w*~\\])(?:[*_]{1,3}+|~~)(?=[^\s*_])|(?<=[^\s*_\\])(?:[*_]{1,3}+|~~)(?![\w*~])"
    r"|</?(?:b|i|u|em|strong|code|span|a|sub|sup)(?: [^<>]{0,200}=[^<>]{0,500})?>"
)
_FOOTNOTE = regex.compile(r"(?<=\S)\[\^\w{1,20}\]")
_ESCAPED = regex.compile(r"\\([*_#`.\[\]()>-])|\\$")
_WIKITEXT_JOINT = regex.compile(r" @([-.,])@ ")
_MAY_HAVE_ASIDES = regex.compile(r"[<\[◁`~]|\A---")
_MAY_HAVE_MARKUP = regex.compile(r"^[^\p{L}\"]|^.\)|^(?i:step)|[*_~`<\[\\@|]")
_FINAL_MARK = regex.compile(r"(?r)[\p{STerm}…:][\s\p{Pe}\p{Quotation_Mark}\p{So}\ufe0f]*\Z")


def visible(text: str) -> str:
    """`text` with reasoning, code and metadata blanked, and with line breaks for the tags that mean one.

    The result is as long as `text`, so a position in one is the same position in the other.
    """
    text = text.replace("\r\n", " \n").replace("\r", "\n").replace("\u2028", "\n").replace("\u2029", "\n")
    if not _MAY_HAVE_ASIDES.search(text):
        return text
    pieces: list[str] = []
    position = 0
    for start, end in asides(text):
        if start < position:
            pieces, position = [], 0
        pieces += [text[position:start], _blank(end - start)]
        position = end
    return _BREAK.sub(lambda tag: _blank(len(tag[0])), "".join(pieces) + text[position:])


def _blank(length: int) -> str:
    return "\n".rjust(length)


def plain_text(unit: str) -> str:
    """The words of one sentence, heading or list item: `2. **Stir** it` gives `Stir it`."""
    unit = unit.strip()
    if not _MAY_HAVE_MARKUP.search(unit):
        return unit
    unit = _BREAK.sub(" ", unit).strip()
    if unit.startswith("#"):
        unit = _HEADING_END.sub("", unit)
    is_whole_row = unit.startswith("|") and unit.endswith("|")
    if is_whole_row or unit.startswith("| ") or unit.endswith(" |"):  # a table's row, or a sentence of one
        unit = ", ".join(filter(None, map(str.strip, unit.split("|"))))
    unit = WIKI_HEADING.sub(r"\1", unit)
    unit = _FOOTNOTE.sub("", _LINK.sub(r"\1", unit))
    unit = INLINE_CODE.sub(r"\1", unit)
    unit = _EMPHASIS.sub("", unit)
    unit = _LEADING_MARKERS.sub("", unit.strip())
    unit = _ESCAPED.sub(r"\1", unit)
    return _WIKITEXT_JOINT.sub(r"\1", unit).strip()


def as_read(unit: str) -> str:
    """`plain_text`, with single spaces and a final mark, so that a list item reads like a sentence."""
    words = " ".join(plain_text(composed(unit)).split())
    return words if not words or _FINAL_MARK.match(words) else words.rstrip(",;") + "."
