"""Choose the open texts that the ready teacher learns from, and have a weak language model continue some."""

import json
import lzma
import random
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
import transformers
from tqdm import tqdm

from fairseq_coherence.text.splitting import split_text

Record = dict[str, Any]

# Of every 100 texts. Most generated text is plain and modern, so the small sources of that kind count most.
SHARES = {
    "storybooks": 22,
    "fairytaleqa": 6,
    "standardebooks": 7,
    "wikinews": 17,
    "wikipedia openings": 19,
    "wikipedia": 8,
    "medquad": 5,
    "recipes": 8,
    "abstracts": 8,
}
MAX_SENTENCE_WORDS = 50
NO_SOURCE = "..."  # `prepare` skips a text whose source is empty, and a teacher reads no sentence in this
PROMPTED = 0.25
FRAMED = 0.06
REQUESTS = {
    "recipes": ["How do I make {}?", "Give me a recipe for {}.", "{}"],
    "wikipedia openings": ["Tell me about {}.", "Write a paragraph on {}.", "Can you explain {}?", "{}"],
    "abstracts": ["{}", "Write an abstract for the paper {}."],
    "storybooks": ["Write a short story.", "Tell me a story for children."],
    "fairytaleqa": ["Tell me a tale.", "Write a fairy tale."],
}
GREETINGS = ["Sure!", "Of course!", "Certainly.", "Great question!", "Happy to help.", "Absolutely!", "Okay."]
LEAD_INS = ["Here you go:", "Here is one version:", "Here's what I came up with:", "Here is an overview."]
SIGN_OFFS = [
    "I hope this helps!",
    "Would you like me to go on?",
    "Let me know if you have any other questions.",
    "Feel free to ask for more detail.",
    "Enjoy!",
    "Tell me if you'd like any changes.",
]
WRITER = "distilbert/distilgpt2"
WRITTEN_AT_ONCE = 48
WRITERS_CONTEXT = 40  # tokens
WRITERS_LIMIT = 32


def choose(data: Path, count: int, draw: random.Random) -> list[Record]:
    """`count` texts in a random order, each a `source`, its `sentences` and its `document`."""
    by_origin = defaultdict(list)
    for paragraph in _paragraphs(data):
        by_origin[_origin(paragraph)].append(paragraph)
    chosen = []
    for origin, share in SHARES.items():
        paragraphs = draw.sample(by_origin[origin], len(by_origin[origin]))
        records = filter(None, (_record(paragraph, origin, draw) for paragraph in paragraphs))
        chosen += [record for record, _ in zip(records, range(count * share // 100), strict=False)]
    return draw.sample(chosen, len(chosen))


def _paragraphs(data: Path) -> Iterator[Record]:
    for path in sorted((data / "prose").glob("*.jsonl.xz")):
        with lzma.open(path) as file:
            yield from map(json.loads, file)
    with lzma.open(data / "abstracts/train.jsonl.xz") as file:
        for paper in map(json.loads, file):
            document = f"arxiv:{paper['title']}"
            yield {"text": paper["abstract"], "document": document, "origin": "abstracts", "opening": True}


def _origin(paragraph: Record) -> str:
    origin = paragraph["origin"]
    if "wikinews" in origin:
        return "wikinews"
    if origin.startswith("wikipedia"):
        return "wikipedia openings" if paragraph["opening"] else "wikipedia"
    return "recipes" if "cook" in origin else origin


def _record(paragraph: Record, origin: str, draw: random.Random) -> Record | None:
    sentences = split_text(" ".join(paragraph["text"].split()))
    if len(sentences) < 3 or max(len(sentence.split()) for sentence in sentences) > MAX_SENTENCE_WORDS:
        return None
    source = ""
    if not paragraph["opening"]:  # its first sentence is no opening, so it is only context
        source, *sentences = sentences
    elif origin in REQUESTS and draw.random() < PROMPTED:
        source = draw.choice(REQUESTS[origin]).format(paragraph["document"].partition(":")[2])
    if paragraph["opening"] and draw.random() < (4 * FRAMED if source else FRAMED):
        greeting = [draw.choice(GREETINGS), draw.choice(LEAD_INS)][: draw.randint(1, 2)]
        sentences = [*greeting, *sentences[: draw.randint(3, 5)], draw.choice(SIGN_OFFS)]
    return {"source": source or NO_SOURCE, "sentences": sentences, "document": paragraph["document"]}


def continuations(records: list[Record], draw: random.Random) -> list[list[str]]:
    """For each text, its first sentences and then one that the language model wrote."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(
        WRITER, padding_side="left", truncation_side="left"
    )
    tokenizer.pad_token = tokenizer.eos_token
    model = transformers.AutoModelForCausalLM.from_pretrained(WRITER)
    torch.manual_seed(draw.getrandbits(32))
    prefixes = [record["sentences"][: draw.randrange(1, len(record["sentences"]))] for record in records]
    texts = []
    for start in tqdm(range(0, len(records), WRITTEN_AT_ONCE), "wrong sentences", disable=None):
        batch = prefixes[start : start + WRITTEN_AT_ONCE]
        prompts = [" ".join(prefix) for prefix in batch]
        inputs = tokenizer(
            prompts, padding=True, truncation=True, max_length=WRITERS_CONTEXT, return_tensors="pt"
        )
        ids = model.generate(
            **inputs,
            do_sample=True,
            top_k=draw.choice([5, 20, 100]),
            max_new_tokens=WRITERS_LIMIT,
            suppress_tokens=tokenizer.convert_tokens_to_ids(["Ċ", "ĊĊ", tokenizer.eos_token]),  # line ends
            pad_token_id=tokenizer.eos_token_id,
        )
        for prefix, written in zip(batch, tokenizer.batch_decode(ids[:, -WRITERS_LIMIT:]), strict=True):
            sentences = split_text(" ".join(written.split()))
            is_finished = len(sentences) > 1
            texts.append([*prefix, sentences[0]] if is_finished else prefix)
    return texts
