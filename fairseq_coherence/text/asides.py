"""Find what a text holds beside its prose: a model's reasoning, fenced code and metadata.

Only a closed block is left out, or a generator could hide the rest of its text from a reward.
"""

from collections.abc import Iterator

import regex

from fairseq_coherence.text.chat import Text, content_of, is_chat, prefilled_answer

Span = tuple[int, int]

_THOUGHT = r"(?:think(?:ing)?|thoughts?|reason(?:ing)?|reflection|scratchpad|analysis|seed:think)"
_OPENS_REASONING = (
    rf"(?i:<{_THOUGHT}(?: [^<>=]{{1,40}}=[^<>]{{0,200}})?>|\[think\]|◁think▷"
    r"|<\|begin_of_thought\|>|<\|channel\|>analysis<\|message\|>)"
)
_CLOSES_REASONING = (
    rf"(?i:</{_THOUGHT}>|\[/think\]|◁/think▷|<\|end_of_thought\|>|<\|channel\|>final<\|message\|>)"
)
# A tag in the middle of a sentence, or in quotes, is only being talked about.
_NO_MENTION = r"(?<![\w,] |`|(?<!\S)(?:[\"'(“‘]|[*_]{1,2}))"
_MARK = regex.compile(
    rf"(?=[<\[◁]){_NO_MENTION}(?:(?P<opens>{_OPENS_REASONING})|(?P<closes>{_CLOSES_REASONING}))"
    # A fence may be glued to the prose before it. Tildes above a blank line divide scenes.
    r"|(?<=^[ >]{0,40})(?P<fence>`{3,}+(?=[^`\n]*+$)|~{3,}+(?=[^~\n]*+$)(?![^\S\n]*+\n[^\S\n]*+$))"
    r"|(?P<fence>```(?=`*+[\w+#-]{0,20}+ *+$)(?<!````|```.{4,200})`*+)"
    # YAML front matter, the targets of links, HTML's comments and its blocks of code.
    r"|\A--- ?\n(?:[\w-]++:.*+\n(?:[ -] .*+\n)*+)++---|^\[[^\[\]\n]{1,80}\]: +https?://\S++ *+$"
    r"|(?<!`)<!--(?:[^<>]|(?<!--)>)*+>|(?<!`)<pre>(?:[^<]|<(?!/?pre>))*+</pre>",
    regex.MULTILINE,
)
# Chat templates open only these, and a model closes them with no space before.
_LONE_CLOSER = regex.compile(r"(?<! )(?!</(?!(?:seed:)?think>))", regex.IGNORECASE)
_END_OF_REASONING = regex.compile(rf"(?<!`){_CLOSES_REASONING}")
_END_OF_FENCE = {mark: regex.compile(rf"{mark}{{3,}}+(?=[^\S\n]*+$)", regex.MULTILINE) for mark in "`~"}


def asides(text: str) -> Iterator[Span]:
    """The spans that are not judged, in the order of their ends. One may hold those before it."""
    position = 0
    has_prose = has_reasoned = False
    never_closed: set[str] = set()  # so that no search is made twice in vain
    while mark := _MARK.search(text, position):
        start, end = mark.span()
        has_prose = has_prose or bool(text[position:start].strip())
        kind = "reasoning" if mark["opens"] else mark["fence"]
        if kind and kind not in never_closed:
            if (closed_at := _end_of_block(text, mark)) is None:
                never_closed.add(kind)
            end = closed_at or end
        if kind == "reasoning" and kind in never_closed and not has_prose:
            end = len(text)  # the model never got to its answer, which is then empty
        if mark["closes"] and not has_reasoned and _LONE_CLOSER.match(text, start):
            start = 0  # a chat template opened it, in the prompt
        has_reasoned = has_reasoned or bool(mark["opens"] or mark["closes"])
        yield start, end
        position = end


def _end_of_block(text: str, opener: "regex.Match[str]") -> int | None:
    fence = opener["fence"] or ""
    closers = (_END_OF_FENCE[fence[0]] if fence else _END_OF_REASONING).finditer(text, opener.end())
    return next((closer.end() for closer in closers if len(closer[0]) >= len(fence)), None)


def with_open_reasoning(prompt: Text | None, completion: Text) -> Text:
    """The completion, after the tag of any reasoning that its prompt left open.

    >>> with_open_reasoning("Describe tea.\\n<think>\\n", "The user wants")
    '<think>The user wants'
    """
    written = prompt if isinstance(prompt, str) else prefilled_answer(prompt)
    openers = [mark for mark in _MARK.finditer(written) if mark["opens"]]
    if not openers or _END_OF_REASONING.search(written, openers[-1].end()):
        return completion
    is_split = not isinstance(completion, str) and not is_chat(completion)
    return completion if is_split else openers[-1][0] + content_of(completion, "assistant")


def as_continuation(prompt: Text | None, completion: Text) -> Text:
    """As `with_open_reasoning`, where a plain prompt is all that the generator read.

    No template can then have opened reasoning unseen, so a lone closing tag hides nothing.

    >>> as_continuation("Describe tea.", "Hot.</think>Wet.")
    '<think></think>Hot.</think>Wet.'
    """
    opened = with_open_reasoning(prompt, completion)
    is_plain = isinstance(prompt, str) and bool(prompt) and opened is completion
    if is_plain and isinstance(completion, str) and _END_OF_REASONING.search(completion):
        return f"<think></think>{completion}"
    return opened
