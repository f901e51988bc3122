"""Train the head that tells a sentence's role: python -m scripts.english.train_roles DATA RUN"""

import argparse
import random
import re
from collections import Counter
from pathlib import Path

import torch
from safetensors.torch import save_file
from torch.nn import functional as F
from torch.nn.utils.rnn import pad_sequence

from fairseq_coherence.teachers.ready.base_models import ENCODER, fetch
from fairseq_coherence.teachers.ready.batching import by_length
from fairseq_coherence.teachers.ready.meaning import MeaningNetwork, Role
from fairseq_coherence.text.markup import as_read
from fairseq_coherence.text.splitting import split_text
from scripts.english import prompts, texts

PARAGRAPHS = {"narrative": 220, "procedural": 110, "encyclopaedic": 110, "news": 40, "expository": 90}
EPOCHS = 12
BATCH = 64
CONNECTIVES = (
    "However,|Also,|Moreover,|Furthermore,|In addition,|Overall,|Ultimately,|First,|Finally,|Of course,|"
    "Indeed,|In conclusion,|Additionally,|"
    "Generally speaking,|Remember that|It is important to note that|In fact,|So"
).split("|")
CELLS = "Yes|No|Yes|No|High|Low|None|Free|N/A|Fast|Slow|Small|Large|Optional".split("|")

Example = tuple[str, Role]


def connected(sentence: str, draw: random.Random) -> str:
    """Both filler and statements get these openings, or the opening would pass for the role."""
    return f"{draw.choice(CONNECTIVES)} {sentence[0].lower()}{sentence[1:]}"


def filler(templates: list[str], about: str, draw: random.Random) -> str:
    sentence = texts.with_topic(draw.choice(templates), about, draw)
    if draw.random() < 0.25:
        second = texts.with_topic(draw.choice(templates), about, draw)
        joint = draw.choice([", and ", ", but ", ", so ", ", because ", "; "])
        sentence = sentence[:-1] + joint + second[0].lower() + second[1:]
    return connected(sentence, draw) if draw.random() < 0.2 else sentence


def vague(about: str, draw: random.Random) -> str:
    """Filler from a small grammar, so that the head learns the kind and not the written sentences."""
    slots = dict(line.split(" = ") for line in texts.lines_of("filler_grammar.txt"))
    sentence = "<sentence>"
    while slot := re.search(r"<(\w+)>", sentence):
        sentence = sentence.replace(slot[0], draw.choice(slots[slot[1]].split(" | ")), 1)
    return texts.with_topic(sentence + ".", about, draw)


def entry(names: list[str], draw: random.Random) -> str:
    """A name, a number, a formula, or a row of a table."""
    one, other = draw.randint(1, 99), draw.randint(2, 2025)
    letter = draw.choice("xynf")
    cells = [draw.choice([*CELLS, *CELLS, str(one), str(other), *draw.sample(names, 9)]) for _ in range(9)]
    return draw.choice(
        [
            *draw.sample(names, 3),
            str(other),
            f"{one} {draw.choice(['g', 'cups', 'km', 'tsp', 'ml'])} {draw.choice(names).lower()}",
            f"{letter} = {one}",
            f"{one}{letter} {draw.choice('+-*/')} {other} = {draw.randint(0, 500)}",
            f"f({one}) = {draw.randint(2, 9)}({one})^2 {draw.choice('+-')} {other}",
            ", ".join(cells[: draw.randint(3, 9)]),
            ", ".join([draw.choice(names), *draw.choices(CELLS[:2], k=draw.randint(3, 14))]),
        ]
    )


def role_in_writing(typed: str) -> Role | None:
    """Of a sentence of the written texts. None where its form leaves that open."""
    words = len(as_read(typed).split())
    if typed.startswith("#") or (typed.endswith(":") and words < 8):
        return Role.FRAME
    if typed.startswith("|") or (typed.startswith("- ") and typed[-1].isalnum()):
        return Role.ENTRY
    is_courtesy = re.search(r"!$|\?$|(?i:thank|sorry|let me know|apologi|glad|here is|here are)", typed)
    return Role.STATEMENT if re.search(r'[."*`]$', typed) and words > 2 and not is_courtesy else None


def examples_of(data: Path, split: str, draw: random.Random) -> list[Example]:
    share = 1 if split == "train" else 0.15
    prose = [
        text
        for genre, count in PARAGRAPHS.items()
        for text in texts.prose(data, genre, split, int(share * count), draw)
    ]
    written = [text for text in texts.written(split) if not re.search("poem|song|lullaby|haiku", text.source)]
    encyclopaedia = texts.prose(data, "encyclopaedic", split, 3000, draw)
    titles = [text.source for text in encyclopaedia if text.source]
    dishes = [text.source for text in texts.prose(data, "procedural", split, 400, draw) if text.source]
    marked = texts.records(data / "marked/qa_feedback.jsonl.xz")
    asked = [text.source for text in written if text.source]
    questions = [row["source"] for row in marked if row["split"] == split]
    topics = [*asked * 6, *questions, *titles[:200], *dishes[:50]]

    statements = [
        each for text in prose for each in text.sentences if len(each.split()) > 3 and "?" not in each
    ]
    papers = texts.records(data / "abstracts/train.jsonl.xz")[:90] if split == "train" else []
    statements += [sentence for paper in papers for sentence in split_text(paper["abstract"])]
    examples = [(sentence, Role.STATEMENT) for sentence in statements]
    examples += [(connected(each, draw), Role.STATEMENT) for each in statements[::12]]
    for text in written:
        for sentence in [*text.sentences, *(fault.sentence for fault in text.faults)]:
            if (role := role_in_writing(sentence)) is not None:
                examples.append((sentence, role))
                if role == Role.STATEMENT and draw.random() < 0.3:
                    examples.append((connected(as_read(sentence), draw), role))
    pairs = texts.in_split(texts.lines_of("pairs.txt") + texts.lines_of("implied_pairs.txt"), split)
    examples += [(sentence, Role.STATEMENT) for line in pairs for sentence in line.split(" | ")]
    examples += [
        (each, Role.STATEMENT) for each in texts.in_split(texts.lines_of("statements.txt"), split) * 3
    ]

    # The test rows of the fillers are never learned, so that the benchmark can try them.
    fillers = texts.in_split(texts.lines_of("fillers.txt"), split)
    frames = texts.lines_of("frames.txt")
    count = int(share * 1800)
    examples += [(filler(fillers, draw.choice(topics), draw), Role.FILLER) for _ in range(count)]
    if split == "train":
        examples += [(vague(draw.choice(topics), draw), Role.FILLER) for _ in range(1500)]
    examples += [(texts.with_topic(each, draw.choice(topics), draw), Role.FRAME) for each in frames * 3]
    examples += [(entry(titles + dishes, draw), Role.ENTRY) for _ in range(count // 4)]
    examples += [(line, Role.VERSE) for poem in texts.poems() for line in poem * 2]
    requests = [*asked * 2, *questions]
    for patterns, names in ((prompts.PATTERNS, titles), (prompts.COOKING, dishes), (prompts.STORIES, [""])):
        requests += [prompts.prompt(patterns, draw.choice(names), draw) for _ in range(count // 20)]
    requests += [prompts.prompt(prompts.TASKS, draw.choice(titles), draw) for _ in range(count // 8)]
    examples += [(request, Role.REQUEST) for request in requests]
    return [(as_read(sentence), role) for sentence, role in examples]


@torch.no_grad()
def encode(network: MeaningNetwork, examples: list[Example]) -> list[torch.Tensor]:
    """(tokens, 2 * hidden) for each."""
    pieces = [network.pieces(sentence)[0] for sentence, _ in examples]
    found = {}
    for batch in by_length(list(map(len, pieces)), network.device):
        states, _ = network.states([pieces[place] for place in batch])
        found |= {
            place: row[: len(pieces[place])].bfloat16() for place, row in zip(batch, states, strict=True)
        }
    return [found[place] for place in range(len(pieces))]


def logits_of(network: MeaningNetwork, states: list[torch.Tensor], dropout: float) -> torch.Tensor:
    lengths = torch.tensor(list(map(len, states)))
    batch = pad_sequence(states, batch_first=True)
    kept = F.dropout(batch.new_ones(len(batch), 1, batch.size(2)), dropout)
    with torch.autocast("cpu", torch.bfloat16):
        return network.roles(batch * kept, torch.arange(batch.size(1)) < lengths.unsqueeze(1)).float()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("run", type=Path)
    args = parser.parse_args()
    args.run.mkdir(parents=True, exist_ok=True)
    draw = random.Random(1)
    torch.manual_seed(1)
    network = MeaningNetwork(*fetch(ENCODER))
    train, valid = (examples_of(args.data, split, draw) for split in ("train", "valid"))
    states = encode(network, train)

    updates = EPOCHS * (len(train) // BATCH + 1)
    optimizer = torch.optim.AdamW(network.roles.parameters(), 3e-3, weight_decay=0.1)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda update: 1 - update / updates)
    for _ in range(EPOCHS):
        order = sorted(range(len(train)), key=lambda place: len(states[place]) * draw.uniform(0.5, 1.5))
        batches = [order[start : start + BATCH] for start in range(0, len(order), BATCH)]
        for batch in draw.sample(batches, len(batches)):
            logits = logits_of(network, [states[place] for place in batch], dropout=0.3)
            roles = torch.tensor([train[place][1] for place in batch])
            F.cross_entropy(logits, roles, label_smoothing=0.01).backward()
            optimizer.step()
            optimizer.zero_grad()
            schedule.step()
    save_file(network.state_dict(), args.run / "meaning.safetensors")

    with torch.no_grad():
        found = [Role(meaning.roles.argmax()) for meaning in network([sentence for sentence, _ in valid])]
    counts = Counter((role.name, guess.name) for (_, role), guess in zip(valid, found, strict=True))
    for (role, guess), count in sorted(counts.items()):
        print(f"{role} taken for {guess}: {count}")


if __name__ == "__main__":
    main()
