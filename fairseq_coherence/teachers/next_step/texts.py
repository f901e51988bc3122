"""The shapes in which a next-step teacher takes a text or a source."""

from collections.abc import Mapping, Sequence
from typing import Any

from fairseq_coherence.errors import UserError

Messages = Sequence[Mapping[str, Any]]
Text = str | Sequence[str] | Messages


def is_chat(text: Any) -> bool:
    return isinstance(text, Sequence) and bool(text) and all(isinstance(each, Mapping) for each in text)


def content_of(text: Any, role: str) -> str:
    """A string as it is, sentences joined, or of chat messages the last that `role` wrote."""
    if isinstance(text, str):
        return text
    if not is_chat(text):
        if isinstance(text, Sequence) and all(isinstance(each, str) for each in text):
            return " ".join(text)
        raise UserError(f"a source is a string, a list of sentences or of chat messages, not {text!r:.60}")
    written = [message.get("content") or "" for message in text if message.get("role", role) == role]
    content = written[-1] if written else ""
    # Multimodal messages hold a list of typed parts.
    return content if isinstance(content, str) else " ".join(part.get("text") or "" for part in content)
