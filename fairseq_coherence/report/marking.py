"""Render a text's Markdown, with each sentence marked where it stands and followed by its findings."""

from collections.abc import Sequence

import regex
from markdown_it import MarkdownIt
from markdown_it.token import Token
from markupsafe import Markup, escape

from fairseq_coherence.teachers.scores import REASONS, Finding, TextScore
from fairseq_coherence.text.blocks import find_blocks
from fairseq_coherence.text.markup import LINE_MARKER
from fairseq_coherence.text.splitting import spans_in

# Unicode keeps these two for a program's own use. They carry each sentence's place through the parser.
_START, _END = "\ufdd0", "\ufdd1"
_EDGE = regex.compile(f"([{_START}{_END}])")
# They go inside a sentence's markers, which the parser must still find at the edges of their line.
_WORDS = regex.compile(rf"(?:[\s*_~|]|{LINE_MARKER})*+(.*[^\s*_~|#\\])", regex.DOTALL)
# With no links, pictures or HTML, all that a user wrote stays text.
_MARKDOWN = (
    MarkdownIt("commonmark", {"html": False, "breaks": True})
    .enable("table")
    .disable(["link", "image", "autolink", "reference", "entity"])
)
_PARAGRAPHS_ONLY = MarkdownIt("zero", {"breaks": True}).enable("newline")


def marked_html(text: str, sentences: Sequence[str], score: TextScore, id: str) -> Markup:
    """
    Args:
        sentences: those of `score`, as typed. If `text` does not hold them, they are shown in its place.
        id: of the text on its page. A sentence's anchor is `{id}-{its number}`.
    """
    text = _with_edges(_EDGE.sub("\ufffd", text), [_EDGE.sub("\ufffd", sentence) for sentence in sentences])
    for parser in (_MARKDOWN, _PARAGRAPHS_ONLY):
        marker, tokens = _Marker(score, id), parser.parse(text)
        marker.mark(tokens)
        if marker.ends == len(sentences):
            break  # or Markdown has dropped something, such as a table's spare cell
    return Markup(parser.renderer.render(tokens, parser.options, {}))


def _with_edges(text: str, sentences: Sequence[str]) -> str:
    spans = spans_in(find_blocks(text)[0], sentences)
    if spans is None:
        return "\n".join(f"{_START}{sentence}{_END}" for sentence in sentences)
    pieces, position = [], 0
    for span in spans:
        words = _WORDS.match(text, *span)
        start, end = words.span(1) if words else span
        pieces += [text[position:start], _START, text[start:end], _END]
        position = end
    return "".join(pieces) + text[position:]


class _Marker:
    """Wraps each piece of text by itself, so that a sentence may cross emphasis or a table's cells."""

    def __init__(self, score: TextScore, id: str) -> None:
        self._score, self._id = score, id
        self._is_inside = self._needs_anchor = False
        self._earlier = {finding.earlier for finding in score.findings}
        self._findings: dict[int, list[Finding]] = {}
        for finding in score.findings:
            self._findings.setdefault(finding.sentence, []).append(finding)
        self.ends = 0

    def mark(self, tokens: list[Token]) -> None:
        wrappers = {"text": "{}", "code_inline": "<code>{}</code>"}
        wrappers |= dict.fromkeys(("fence", "code_block"), "<pre>{}</pre>")
        for token in tokens:
            if token.type in wrappers:
                html = Markup("").join(map(self._piece, _EDGE.split(token.content)))
                token.type, token.content = "html_inline", wrappers[token.type].format(html)
            self.mark(token.children or [])

    def _piece(self, piece: str) -> Markup:
        place = self.ends
        findings = self._findings.get(place, [])
        if piece == _START:
            self._is_inside = self._needs_anchor = True
            return Markup('<sup class="number">{}</sup>').format(place + 1) * (place in self._earlier)
        if piece == _END:
            self._is_inside = False
            self.ends += 1
            return Markup("").join(map(self._label, findings))
        if not (piece and self._is_inside):
            return escape(piece)
        anchor = Markup(' id="{}-{}"').format(self._id, place + 1) * self._needs_anchor
        self._needs_anchor = False
        style = f" found {findings[0].kind}" if findings else " earlier" * (place in self._earlier)
        title = f"sentence {place + 1}: {self._score.sentences[place][1]:+.2f}"
        return Markup('<span class="judged{}"{} title="{}">{}</span>').format(style, anchor, title, piece)

    def _label(self, finding: Finding) -> Markup:
        reason = escape(finding.reason)
        if finding.earlier is not None:
            link = Markup('{} <a href="#{}-{number}">sentence {number}</a>')
            reason = link.format(REASONS[finding.kind], self._id, number=finding.earlier + 1)
        label = Markup(' <span class="reason {}" title="probability {:.2f}">{}</span>')
        return label.format(finding.kind, finding.probability, reason)
