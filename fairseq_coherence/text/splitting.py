"""The one sentence splitter for raw text. `python -m benchmarks.splitters` compares its library to others."""

from collections.abc import Iterable, Iterator
from itertools import pairwise

import regex
import sentencex
import simplemma

from fairseq_coherence.text.asides import Span
from fairseq_coherence.text.blocks import find_blocks
from fairseq_coherence.text.markup import INLINE_CODE, LINE_MARKER

# The library never ends a sentence between two quotes or brackets, and a stray one pairs with any other.
# So it is shown a copy of the same length without them.
_PAIRED = regex.compile(r"[\p{Quotation_Mark}\p{Ps}\p{Pe}`*_~\s\p{Cs}\p{Cc}--[ ]]", regex.V1)
_INSIDE_WORD = regex.compile(r"(?<=\w)['’](?=\w)|@[.,]@")
# Its English abbreviations include these, such as "me." for Maine.
_ORDINARY_WORD = regex.compile(r"\b(?:me|no|ok|OK|art|etc|fed|ill|[mM]ay|miss|mins?)(?=\. +\p{Lu})")
# And they lack these, which papers put before numbers.
_BEFORE_NUMBER = regex.compile(r"\b(?i:approx|eqn?s?|tab|thm|alg|refs?|sect|ch|pp)\.(?= +\(?\d)")
_RUSSIAN_REFERENCE = regex.compile(r"\b(?i:рис|табл|стр|гл)\.(?= +\d)")
_FOOTNOTES = regex.compile(r"(?<=[.!?\"”)])(?:\[\^?\d{1,3}\])++")
_GERMAN_OPENER = r"(?:Ich|Du|Er|Sie|Es|Wir|Man|Der|Die|Das|Eine?|Dann|Danach|Da|Doch|Aber|Und|Als|Am|Im|In)\b"
_GERMAN_ORDINAL = regex.compile(rf"(?<=(?<!\S)\d{{1,3}})\.(?= +(?!{_GERMAN_OPENER})\p{{L}})")
_ORDINAL = regex.compile(r"(?<=(?<!\S)\d{1,2})\.(?= +\p{L})")
_ORDINAL_LANGUAGES = frozenset("cs da et fi hr hu is lv nb nn no pl sk sl sr tr".split())

# A mark with whatever closes after it. In tokenised text, spaces come between.
_ENDING = regex.compile(
    r"(?P<marks>[\p{STerm}…]++)[\p{Pe}\p{Quotation_Mark}*_~]*+(?:\[\^?\d{1,3}\])*+"
    r"(?:\s++(?:''|[\p{Pe}”’»\p{STerm}]++)(?!\S))*+(?P<quote>\s++\"(?!\S))?"
)
_NEXT = regex.compile(r"\s*+(.?)")
_GLUED_SENTENCES = regex.compile(r"(?<=\s\p{Ll}{2,30})[.!?]\p{Lu}\p{Ll}++[ ,]")
# Steps that a program joined with commas, as in wikiHow's dumps. "Jr., Tom" and "etc., Tom" are none.
_STEP_JOINT = regex.compile(
    r"(?<=(?:\w\w|\))(?<!\b(?:etc|\p{Lu}\p{L}{1,3}))\.|\b\p{Ll}++[!?])[,;]++(?=\s*+\p{Lu})"
)
_ANY_JOINT = regex.compile(r"(?<=(?:\w\w|\))(?<!\betc)[.!?])[,;]++(?=\s*+\p{Lu})")
_SENTENCE_LEAD = regex.compile(r"(?:[\s,;]*+(?=\p{Lu})|\s*+)")
# The library takes every lone capital for an initial. This one follows a noun, or another such label.
_LABEL = regex.compile(
    r"(?<=(?:\b(?!(?:and|or|by|with|to|from|of|for|as|see|said|says) )\p{Ll}+"
    r"|\b(?:\p{Lu}|[IVX]+)(?:,|,? and|,? or))"
    r" \p{Lu})\. +(?=(\p{Lu}\p{Ll}+)\b)"
)
_SHORT_FORM = regex.compile(r"(?<=\d ?\p{L}{1,4}|\b\p{L}\. ?\p{L})\.")  # "2 tbsp.", "т. е."
_DASHED_ASIDE = regex.compile(r"(?<=[!?…]) +[—–] +\p{Ll}")
_ONLY_MARKERS = regex.compile(
    rf"(?:[\s*_]*+(?:{LINE_MARKER}|\d{{1,3}} ?\.|(?i:step) \d+\.|(?:[IVX]{{2,4}}|\p{{Lu}})\.))++[\s*_]*+"
)
_WORD = regex.compile(r"[\p{L}\p{N}]")
_LINE_BREAK = regex.compile(r"[^\S\n]*+(?:\n\s*+|(*SKIP)(*FAIL))")
_MAY_END = regex.compile(r"(?r)(?:\n|>|[\p{STerm}…])[\p{Pe}\p{Quotation_Mark}*_~ \t]*+\Z")
_UNFINISHED_NUMBER = regex.compile(r"(?r)(?<!\d)\d{1,3}\.\Z")
_ANY_NEXT_SENTENCE = "Xyz"
_CLOSING_FENCES = "\n````````\n~~~~~~~~"  # of code that is still being written


def split_text(text: str, language: str = "en") -> list[str]:
    """The sentences of a raw or tokenised text, as typed and each on one line.

    A heading, a list item and an unpunctuated line are sentences too, and keep their markers:
    `markup.plain_text` removes those. Closed blocks of code or of reasoning are left out.

    Args:
        text: prose or Markdown
        language: an ISO 639 code, which chooses the abbreviations
    """
    shown, spans = _find(text, language)
    sentences = (shown[start:end] for start, end in spans)
    return [_LINE_BREAK.sub(" ", sentence) if "\n" in sentence else sentence for sentence in sentences]


def sentence_spans(text: str, language: str = "en") -> list[Span]:
    """Where each sentence of `split_text` starts and ends in `text`."""
    return _find(text, language)[1]


def spans_in(text: str, sentences: Iterable[str]) -> list[Span] | None:
    """Where each sentence stands in `text`, whatever the spaces. None if one is not there, in its turn."""
    positions = [position for position, character in enumerate(text) if not character.isspace()]
    squeezed = "".join(text.split())
    spans, end = [], 0
    for sentence in sentences:
        characters = "".join(sentence.split())
        if not characters or (start := squeezed.find(characters, end)) < 0:
            return None
        end = start + len(characters)
        spans.append((positions[start], positions[end - 1] + 1))
    return spans


def ends_sentence(text: str, language: str = "en") -> bool:
    """Whether a text that is still being written has just finished a sentence.

    "Mr.", a list's "2." and anything in open reasoning or code have not. Nor has "It costs 3.", until a
    space shows that no decimals follow. A line break finishes a heading, a list item or a bare line.
    """
    if not _MAY_END.match(text) or _UNFINISHED_NUMBER.match(text):
        return False
    spans = sentence_spans(f"{text} {_ANY_NEXT_SENTENCE}{_CLOSING_FENCES}", language)
    return len(spans) > 1 and spans[-1][0] > len(text)


def _find(text: str, language: str) -> tuple[str, list[Span]]:
    shown, blocks = find_blocks(text)
    spans = []
    for offset, block_end in blocks:
        block = shown[offset:block_end]
        for start, end in _whole_sentences(block, _cuts(block, language)):
            sentence = block[start:end]
            lead = _SENTENCE_LEAD.match(sentence).end()
            spans.append((offset + start + lead, offset + start + len(sentence.rstrip())))
    return shown, spans


def _segment(text: str, language: str) -> Iterable[str]:
    return sentencex.segment(language, text)


def _library_starts(block: str, language: str) -> tuple[str, set[int]]:
    """The copy that the library is shown, and the position in it of each sentence's first character."""
    copy = INLINE_CODE.sub(_as_letters, block) if "`" in block else block
    copy = _FOOTNOTES.sub(lambda notes: " " * len(notes[0]), copy) if "[" in copy else copy
    copy = _PAIRED.sub(" ", _INSIDE_WORD.sub(_as_letters, copy))
    copy = _joints_of(block).sub(lambda commas: " " * len(commas[0]), copy)
    if language == "en":
        copy = _BEFORE_NUMBER.sub(_as_letters, _ORDINARY_WORD.sub(_as_letters, copy))
    elif language == "ru":
        copy = _RUSSIAN_REFERENCE.sub(_as_letters, copy)
    elif language == "de":  # "im 2. Stock", but not "Er wurde 18. Dann"
        copy = _GERMAN_ORDINAL.sub(_as_letters, copy)
    elif language in _ORDINAL_LANGUAGES:
        copy = _ORDINAL.sub(_as_letters, copy)
    starts = set()
    position = 0
    for sentence in filter(None, map(str.strip, _segment(copy, language))):
        if (found := copy.find(sentence, position)) >= 0:
            starts.add(found)
            position = found + len(sentence)
    if language == "en":
        starts.update(label.end() for label in _LABEL.finditer(copy) if _is_common_word(label[1]))
    return copy, starts


def _joints_of(block: str) -> "regex.Pattern[str]":
    """Beside one sure joint of steps, "TV., Sit" is one too."""
    return _ANY_JOINT if _STEP_JOINT.search(block) else _STEP_JOINT


def _is_common_word(capitalised: str) -> bool:
    """Whether the dictionary has it in lower case, and not as a name."""
    return simplemma.is_known(capitalised, "en") and simplemma.lemmatize(capitalised, "en").islower()


def _as_letters(match: "regex.Match[str]") -> str:
    return "x" * len(match[0])


def _cuts(block: str, language: str) -> list[int]:
    """The positions at which sentences end."""
    copy, starts = _library_starts(block, language)
    is_cased, joints = block != block.lower(), _joints_of(block)
    after_tokens, after_words = [], []
    has_full_stop_token = False
    for ending, end in _endings(block):
        position, marks = ending.start(), ending["marks"]
        if copy[position] == "x":  # hidden, as in code
            continue
        is_spaced = not block[end : end + 1].strip()
        if is_spaced and len(marks) == 1 and block[position - 1 : position].isspace():
            has_full_stop_token |= marks == "."
            if not (is_cased and _is_quoted_aside(block, ending, end)):
                after_tokens.append(end)
            continue
        is_glued = _GLUED_SENTENCES.match(block, position) or joints.match(block, end)
        can_cut = is_spaced or is_glued or not marks.isascii()
        library_cuts = _NEXT.match(copy, end).start(1) in starts
        if can_cut and library_cuts and not _runs_on(block, ending, end, is_cased):
            after_words.append(end)
    # In a corpus's tokens, a mark that was left on its word, as in "yahoo!", ends nothing.
    if has_full_stop_token and len(after_tokens) >= len(after_words) and not is_cased:
        return after_tokens
    return sorted(after_tokens + after_words)


def _endings(block: str) -> Iterator[tuple["regex.Match[str]", int]]:
    """Each mark, and where its sentence would end. A quote between spaces closes if one is open."""
    quotes = counted_to = 0
    for ending in _ENDING.finditer(block):
        quotes += block.count('"', counted_to, ending.end())
        counted_to = ending.end()
        opens_quote = ending["quote"] and quotes % 2 == 1
        yield ending, ending.start("quote") if opens_quote else ending.end()


def _is_quoted_aside(block: str, ending: "regex.Match[str]", end: int) -> bool:
    """As in `"Why?" she asked`."""
    is_closed = end > ending.end("marks")
    return is_closed and ending["marks"] != "." and _NEXT.match(block, end)[1].islower()


def _runs_on(block: str, ending: "regex.Match[str]", end: int, is_cased: bool) -> bool:
    """Whether lower case follows a quotation, an ellipsis or a short form such as "2 tbsp."."""
    if is_cased and _DASHED_ASIDE.match(block, end):  # speech that is set off by dashes
        return True
    if not _NEXT.match(block, end)[1].islower():
        return False
    is_short_form = is_cased and _SHORT_FORM.match(block, ending.start())
    return bool(is_short_form or ending["marks"] in ("...", "…") or _is_quoted_aside(block, ending, end))


def _whole_sentences(block: str, cuts: list[int]) -> Iterator[Span]:
    """A bare number joins the sentence after it, and stray punctuation the one before."""
    held: Span | None = None
    start = 0
    for previous, end in pairwise([0, *cuts, len(block)]):
        if not _WORD.search(block, previous, end):
            if held and start == previous:
                held, start = (held[0], end), end
        elif start < previous or not _ONLY_MARKERS.fullmatch(block, previous, end):
            if held:
                yield held
            held, start = (start, end), end
    if held:
        yield held[0], len(block)
    elif start < len(block) and _WORD.search(block) and not _ONLY_MARKERS.fullmatch(block):
        yield 0, len(block)
