"""A tokeniser's chat template: a source is the user's turn, and a text is the assistant's answer."""

import os
import re
from typing import Any

# Stand-ins for the turns, by which to find what the template writes around them.
_QUESTION, _ANSWER, _SECOND_QUESTION = "Aquestion", "Ananswer", "Anotherquestion"


class ChatTemplate:
    """What the template writes around each turn, special tokens included.

    Attributes:
        before_question, after_question: around the source, in a prompt
        before_answer: between a prompt and the answer's first word, such as a space
        after_answer: what closes the assistant's turn

    Args:
        system: a turn to put first, for a template that needs one
    """

    def __init__(self, tokenizer: Any, system: str | None = None) -> None:
        self.tokenizer = tokenizer
        self._first_turns = [{"role": "system", "content": system}] if system else []
        self.before_question, _, self.after_question = self.prompt(_QUESTION).partition(_QUESTION)
        exchange = self._render(_QUESTION, _ANSWER).partition(_QUESTION)[2]
        between, _, self.after_answer = exchange.partition(_ANSWER)
        self.before_answer = ""
        if between.startswith(self.after_question):
            self.before_answer = between.removeprefix(self.after_question)

        # What opens the user's turn is what the first turn and a later one both start with.
        dialogue = self._render(_QUESTION, _ANSWER, _SECOND_QUESTION)
        before_later, _, after_later = dialogue.rpartition(_SECOND_QUESTION)
        opening = os.path.commonprefix([self.before_question[::-1], before_later[::-1]])[::-1]
        self._opens_question = opening.strip() or self.before_question.strip()
        self._closes_question = after_later.strip() or self.after_question.strip()

    def prompt(self, source: str) -> str:
        return self._render(source, add_generation_prompt=True)

    def question_in(self, prompt: str) -> str | None:
        """The user's last turn in a decoded prompt, or None if this template did not write the prompt."""
        found = self._find_question(prompt)
        return found[1].strip() if found else None

    def answer_in(self, prompt: str) -> str:
        """What a decoded prompt already holds of the answer to its last question."""
        found = self._find_question(prompt)
        rest = prompt[found.end(1) :] if found else ""
        header = re.match(_with_any_spaces(self.after_question), rest)
        return rest[header.end() :].strip() if header else ""

    def _find_question(self, prompt: str) -> re.Match[str] | None:
        # Decoding may change the spaces around special tokens.
        opening, closing = map(_with_any_spaces, (self._opens_question, self._closes_question))
        if not closing:
            return None
        return re.match(f".*{opening}(.*){closing}" if opening else f"(.*){closing}", prompt, re.DOTALL)

    def _render(self, *turns: str, add_generation_prompt: bool = False) -> str:
        roles = ("user", "assistant", "user")
        messages = [{"role": role, "content": turn} for role, turn in zip(roles, turns, strict=False)]
        return self.tokenizer.apply_chat_template(
            self._first_turns + messages, tokenize=False, add_generation_prompt=add_generation_prompt
        )


def _with_any_spaces(text: str) -> str:
    return r"\s*".join(map(re.escape, "".join(text.split())))
