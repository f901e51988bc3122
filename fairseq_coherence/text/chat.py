"""Chat messages, in OpenAI's shape (`role`, `content`) or ShareGPT's (`from`, `value`)."""

from collections.abc import Mapping, Sequence
from typing import Any

from fairseq_coherence.errors import UserError

Message = Mapping[str, Any]
Text = str | Sequence[str] | Sequence[Message]

_ROLE_KEYS = ("role", "from", "speaker", "author")
_CONTENT_KEYS = ("content", "value", "text", "parts")
_ROLES = {
    **dict.fromkeys(("human", "prompter"), "user"),
    **dict.fromkeys(("gpt", "chatgpt", "model", "bot", "ai", "bard", "bing"), "assistant"),
}


def is_chat(text: object) -> bool:
    """Whether `text` is a list of messages."""
    return isinstance(text, Sequence) and bool(text) and all(isinstance(each, Mapping) for each in text)


def has_roles(text: Any) -> bool:
    """Whether `text` is one conversation, and not a list of other records that have an `author`."""
    if not is_chat(text):
        return False
    roles = set(map(_role, text))
    return "" not in roles and bool(roles & {"user", "assistant"})


def content_of(text: Any, role: str) -> str:
    """A string as it is, sentences joined, or of chat messages the last that `role` wrote.

    Args:
        role: "user" or "assistant"
    """
    if isinstance(text, str):
        return text
    if is_chat(text):
        written = (_content(message) for message in reversed(text) if _role(message) in (role, ""))
        return next(written, "")
    if isinstance(text, Sequence) and all(isinstance(each, str) for each in text):
        return " ".join(text)
    raise UserError(f"a source is a string, a list of sentences or of chat messages, not {text!r:.60}")


def source_and_answer(messages: Sequence[Message]) -> tuple[str, str]:
    """The assistant's last message, after the user's last before it. Either is empty if there is none."""
    answers = [place for place, message in enumerate(messages) if _role(message) in ("assistant", "")]
    if not answers:
        return content_of(messages, "user"), ""
    return content_of(messages[: answers[-1]], "user"), _content(messages[answers[-1]])


def prefilled_answer(prompt: Text | None) -> str:
    """How the assistant's answer starts, if a conversation ends with it."""
    last = prompt[-1] if prompt and is_chat(prompt) else None
    return _content(last) if isinstance(last, Mapping) and _role(last) == "assistant" else ""


def prompt_and_answer(messages: Sequence[Message]) -> tuple[list[Message], list[Message]]:
    """In OpenAI's shape, the messages that the assistant's last one answers, and that one if there is one."""
    answers = [place for place, message in enumerate(messages) if _role(message) == "assistant"]
    last = answers[-1] if answers else len(messages)
    return as_openai(messages[:last]), as_openai(messages[last : last + 1])


def as_openai(messages: Sequence[Message]) -> list[Message]:
    """Each message with a `role` and `content`. One that has that shape keeps its pictures and tool calls."""
    return [
        {**message, "role": _role(message)}
        if "role" in message and ("content" in message or "tool_calls" in message)
        else {"role": _role(message), "content": _content(message)}
        for message in messages
    ]


def _role(message: Message) -> str:
    name = next((message[key] for key in _ROLE_KEYS if isinstance(message.get(key), str)), "").strip().lower()
    return _ROLES.get(name, name)


def _content(message: Message) -> str:
    content = next((message[key] for key in _CONTENT_KEYS if message.get(key)), "")
    if isinstance(content, Mapping):
        content = [content]
    if not isinstance(content, Sequence) or isinstance(content, str):
        return str(content)
    return "\n\n".join(filter(None, map(_text_of_part, content)))


def _text_of_part(part: object) -> str:
    """A message may be a list of typed parts. Pictures, tool calls and reasoning have no text to judge."""
    if isinstance(part, Mapping):
        is_reasoning = part.get("type") in ("thinking", "reasoning", "reasoning_text") or part.get("thought")
        part = None if is_reasoning else part.get("text")
    return part if isinstance(part, str) else ""
