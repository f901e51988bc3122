"""Where evaluation tools put an answer and its prompt, in the JSON that they write."""

from collections.abc import Mapping
from typing import NamedTuple

from fairseq_coherence.files.records import lookup


class ToolFields(NamedTuple):
    text: str
    source: str | None = None


TOOL_FIELDS = (
    ToolFields("filtered_resps.0", "arguments.gen_args_0.arg_0"),  # lm-eval's samples
    ToolFields("filtered_resps.0", "arguments.0.0"),  # and those of its older releases
    ToolFields("choices.0.turns.0"),  # MT-Bench's answers
    ToolFields("output", "instruction"),  # AlpacaEval's outputs
    ToolFields("response.body.choices.0.message.content"),  # OpenAI's batches, of chats
    ToolFields("response.body.choices.0.text"),  # and of completions
    ToolFields("response.body.output.-1.content.0.text"),  # and of Responses, after any reasoning
    ToolFields("choices.0.message.content"),  # one of its responses
)


def tool_fields(record: Mapping[str, object]) -> ToolFields | None:
    fitting = [each for each in TOOL_FIELDS if isinstance(lookup(record, each.text), str)]
    with_source = [each for each in fitting if each.source and lookup(record, each.source)]
    return next(iter(with_source or fitting), None)


def next_answer(record: Mapping[str, object], field: str) -> str | None:
    """The field of a second turn or choice, if the record has one beside the first at `field`."""
    parts = field.split(".")
    seconds = (".".join([*parts[:at], "1", *parts[at + 1 :]]) for at, part in enumerate(parts) if part == "0")
    return next((second for second in seconds if lookup(record, second)), None)


def is_failed_request(record: Mapping[str, object]) -> bool:
    """Of a batch. It has an error where its answer would be, which is not the model's fault."""
    has_error = lookup(record, "error") or lookup(record, "response.body.error")
    return "response" in record and bool(has_error)
