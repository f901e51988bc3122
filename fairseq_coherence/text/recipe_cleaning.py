"""The one cleaning path, for training data and for typed input.

The result is lower-cased tokens in which `.`, `!` and `?` stand alone only at the end of a sentence.
Cleaning clean text changes nothing, so it is safe on a model's own output.
"""

import html
import unicodedata

import regex

# Abbreviations whose full stop never ends a sentence inside a line.
_LEADING = "approx|appx|apx|abt|dr|mr|mrs|ms|st|mt|vs|med|lg|lge|sm|incl|ca|e\\.g|i\\.e|u\\.s"
# What is measured comes next, and may have a capital: "2 tbsp. Worcestershire sauce".
_MEASURES = "tbsps?|tbs|tbls?|tblsp|tb|tsps?|ts|ozs?|lbs?|qts?|pts?|pkgs?|gal|fl|ml|kg|doz|env|sq"
# Letters and plain words are abbreviations only after a number: "2 c. flour", but "stir in. Serve".
_AFTER_NUMBER = "c|t|g|l|in|cm|mm"
# These often come last in a sentence: a capital after them starts the next.
_TRAILING = "mins?|hrs?|secs?|degs?|f|c|temp|etc|diam|a\\.m|p\\.m"
_COMMANDS = (
    "Add|Arrange|Bake|Beat|Blend|Boil|Bring|Chill|Chop|Combine|Cook|Cool|Cover|Cut|Drain|Fold|Garnish|Heat|Let|"
    "Melt|Mix|Place|Pour|Preheat|Put|Reduce|Refrigerate|Remove|Repeat|Return|Serve|Set|Simmer|Spread|Sprinkle|"
    "Stir|Transfer|Turn|Whisk"
)
_OPENERS = f"{_COMMANDS}|After|If|In|Makes|Meanwhile|Serves|The|Then|This|When|With"

_ABBREVIATION = regex.compile(
    rf"(?<![\p{{L}}.'])(?i:(?P<leading>{_LEADING}|no(?=\. ?\d))"
    rf"|(?<=(?:degrees?|deg\.?) *)(?P<trailing>c)"
    rf"|(?P<measure>{_MEASURES}|(?<=\d[ -]?)(?:{_AFTER_NUMBER}))"
    rf"|(?P<trailing>{_TRAILING}))\.(?!\.)"
)
_NEXT_SENTENCE = regex.compile(
    rf"[)\"']* *(?:$|\(?(?![FC]\b|Fahrenheit|Celsius)\p{{Lu}}(?:\p{{Ll}}|\b)"
    rf"|(?!IN\b)(?:{_OPENERS.upper()}|{_COMMANDS.lower()})\b)"
)
_NEXT_OPENER = regex.compile(rf"[)\"']* *(?:$|(?:{_OPENERS})\b)")
_STEP_NUMBER = regex.compile(
    r"(?<=^|\S[.!?] +)(?<!\b(?i:approx|appx|apx|abt|ca|no)\. +)"
    r"(?:(?:(?i:step) *\d{1,2}[.):]|\d{1,2}[.)]) *(?=\p{L})|(?i:step) *\d{1,2} +(?=\p{Lu}))"
)
_INNER_END = regex.compile(r"[.!?] ")
_FRACTION = regex.compile(r"[¼-¾⅐-⅞]")
_ENTITY = regex.compile(r"&#?\w{2,8};")
_INVISIBLE = regex.compile(r"[\p{Cf}\p{Cs}]")
_CONTROL = regex.compile(r"[^\P{Cc}\n]")
_END = regex.compile(r"([.!?])[.!?]*([)\]\"']*)(?=\s|$)|([.!?])[.!?]+")
_TOKEN = regex.compile(
    r"\p{L}[\p{L}\p{M}]*+(?![-'.:])"  # most tokens: tried first for speed
    r"|<<unk>>|<unk>|(?:https?://|www\.)\S*[\w/]"
    r"|\p{L}[\p{L}\p{M}]*(?:['-]\p{L}[\p{L}\p{M}]*)*"
    r"|\d+(?:[./]\d+|,\d{3}(?!\d))*|(?<!\S)\.\d+|\S"
)
_PLAIN = str.maketrans(
    {"‘": "'", "’": "'", "“": '"', "”": '"', "–": "-", "—": " - ", "⁄": "/", "×": "x"}
    | dict.fromkeys("°º˚", " degrees ")
    | {"℉": " degrees F", "℃": " degrees C"}
)


def tokenize(text: str) -> list[str]:
    """Lower-cased words, numbers and punctuation marks."""
    lines = [line for line in map(str.strip, _normalise(text).split("\n")) if line]
    tokens: list[str] = []
    for line in _unwrap(lines) if _is_prose(lines) else lines:
        if tokens and tokens[-1] not in ".!?,;:":
            tokens.append(".")  # a step on a line of its own is a sentence, with or without a full stop
        if "." in line or ")" in line or ":" in line or line[:4].lower() == "step":
            line = _ABBREVIATION.sub(_resolve_full_stop, _STEP_NUMBER.sub("", line))
        tokens += _TOKEN.findall(_END.sub(r"\2\1\3 ", line).lower())
    return tokens


def _normalise(text: str) -> str:
    if "&" in text:
        text = _ENTITY.sub(lambda match: html.unescape(match[0]), text)
    if not text.isascii():
        text = _FRACTION.sub(r" \g<0>", _INVISIBLE.sub("", text)).translate(_PLAIN)
        text = unicodedata.normalize("NFKC", text).translate(_PLAIN)
    return text if text.isprintable() else _CONTROL.sub(" ", text.replace("\r", "\n"))


def _is_prose(lines: list[str]) -> bool:
    """Whether a line may break inside a sentence. In a list of steps, each line is one."""
    if not any(line[-1] in ".!?" for line in lines):
        return False
    # With no capitals to go by, prose shows by a sentence that ends inside a line.
    return any(line != line.lower() or _INNER_END.search(_ABBREVIATION.sub("", line)) for line in lines)


def _unwrap(lines: list[str]) -> list[str]:
    """Join lines that were broken in the middle of a sentence."""
    paragraphs: list[list[str]] = []
    for line in lines:
        if paragraphs and line[0].islower():
            paragraphs[-1].append(line)
        else:
            paragraphs.append([line])
    return [" ".join(paragraph) for paragraph in paragraphs]


def _resolve_full_stop(match: "regex.Match[str]") -> str:
    """An abbreviation keeps its full stop only where that ends the sentence too."""
    word = match[0].replace(".", "")
    if match["leading"]:
        return word + " "
    follower = _NEXT_OPENER if match["measure"] else _NEXT_SENTENCE
    return word + ("." if follower.match(match.string, match.end()) else " ")
