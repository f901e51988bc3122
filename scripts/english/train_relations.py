"""Train the adapters for contradictions and repeats: python -m scripts.english.train_relations DATA RUN"""

import argparse
import random
import re
from itertools import combinations
from pathlib import Path
from typing import NamedTuple

import torch
from safetensors.torch import load_file, save_file
from torch.nn import functional as F

from fairseq_coherence.teachers.ready.base_models import ENTAILMENT, fetch
from fairseq_coherence.teachers.ready.layers import multiply_in_bfloat16
from fairseq_coherence.teachers.ready.relations import Relation, RelationNetwork
from fairseq_coherence.teachers.repeats import is_repeat, wording
from fairseq_coherence.text.markup import as_read
from scripts.english import texts

PAIRS_IN_AN_UPDATE = 24
PARAGRAPHS = {"narrative": 900, "procedural": 450, "encyclopaedic": 600, "news": 150, "expository": 100}
ENTAILMENT_PAIRS = 2200
WRITTEN_REPEATS = 3
SEARCHED_PAIRS, HARDEST_PAIRS = 4500, 700  # of real stories, for the second stage
SHORT = 28  # words in a pair that is searched
LONGEST = 50  # words in a pair
LABELS = {"contradiction": Relation.CONTRADICTION, "entailment": Relation.REPEAT, "repeat": Relation.REPEAT}

_AUXILIARY = re.compile(r"\b(is|are|was|were|has|had|can|could|will|would|should|did|does|do)( not)?\b(?!')")


class Example(NamedTuple):
    earlier: str
    later: str
    relation: Relation


def negated(sentence: str) -> str | None:
    """The first clause, with its verb's "not" put in or taken out."""
    clause = re.split(r"[,;:(]| (?:and|but|because|which) ", sentence)[0].rstrip(". ")
    verb = _AUXILIARY.search(clause)
    if not verb or len(clause.split()) < 5 or re.search(r'["“?]|\b(?i:if|when|no|never|as)\b', clause):
        return None
    return clause[: verb.end(1)] + ("" if verb[2] else " not") + clause[verb.end() :] + "."


def shortened(sentence: str) -> str | None:
    """The part before a last clause, which the whole sentence has already said."""
    parts = re.split(r", (?:and|but|which|while|although) | because ", sentence)
    return parts[0] + "." if len(parts) > 1 and len(parts[0].split()) > 5 and '"' not in sentence else None


def from_prose(sentences: list[str], draw: random.Random) -> list[Example]:
    """Two harmless pairs, one of which shares the most words, and sometimes a fault that a rule makes."""
    pairs = [(one, other) for one, other in combinations(sentences, 2) if not is_repeat(other, [one])]
    pairs = [pair for pair in pairs if len(" ".join(pair).split()) <= LONGEST]
    if not pairs:
        return []

    def overlap(pair: tuple[str, str]) -> float:
        ours, theirs = (wording(sentence).words for sentence in pair)
        return len(ours & theirs) / (len(ours | theirs) + 1)

    chosen = [max(pairs, key=overlap), draw.choice(pairs)]
    examples = [Example(*pair, Relation.HARMLESS) for pair in chosen]
    sentence = draw.choice(chosen[1])
    spoil, relation = draw.choice([(negated, Relation.CONTRADICTION), (shortened, Relation.REPEAT)])
    if spoiled := spoil(sentence):
        examples.append(Example(sentence, spoiled, relation))
    return examples


def from_pairs(name: str, split: str) -> list[Example]:
    examples = []
    for line in texts.in_split(texts.lines_of(name), split):
        first, contradiction, repeat, *harmless = line.split(" | ")
        examples += [Example(first, contradiction, Relation.CONTRADICTION)]
        examples += [Example(first, repeat, Relation.REPEAT)]
        examples += [Example(first, other, Relation.HARMLESS) for other in harmless]
    return examples


def from_written(split: str, draw: random.Random) -> list[Example]:
    examples = from_pairs("pairs.txt", split)
    for text in texts.written(split):
        sentences = list(map(as_read, text.sentences))
        for kind, earlier, sentence in text.faults:
            pair = [sentences[earlier], as_read(sentence)]
            is_swapped = kind == "contradiction" and draw.random() < 0.2
            examples.append(Example(*(pair[::-1] if is_swapped else pair), LABELS[kind]))
        pairs = [pair for pair in combinations(sentences, 2) if pair[0] != pair[1]]
        examples += [Example(*pair, Relation.HARMLESS) for pair in draw.sample(pairs, min(len(pairs), 7))]
    return examples


def training_examples(data: Path, draw: random.Random) -> list[Example]:
    labelled = texts.records(data / "pairs/entailment.jsonl.xz")
    short = [row for row in labelled if len(f"{row['first']} {row['second']}".split()) <= LONGEST]
    examples = [
        Example(row["first"], row["second"], LABELS.get(row["label"], Relation.HARMLESS))
        for row in draw.sample(short, ENTAILMENT_PAIRS)
    ]
    for genre, count in PARAGRAPHS.items():
        for text in texts.prose(data, genre, "train", count, draw):
            examples += from_prose(list(map(as_read, text.sentences)), draw)
    for _ in range(WRITTEN_REPEATS):
        examples += from_written("train", draw)
    return draw.sample(examples, len(examples))


@torch.no_grad()
def report(network: RelationNetwork, examples: list[Example]) -> None:
    """The share of each fault that is found where 2% of the harmless pairs are taken for one."""
    network.memory.results.clear()
    odds = torch.tensor(network([example[:2] for example in examples]))
    relations = torch.tensor([example.relation for example in examples])
    for fault in (Relation.CONTRADICTION, Relation.REPEAT):
        threshold = odds[relations == Relation.HARMLESS, fault].quantile(0.98)
        print(f"{fault.name}: {(odds[relations == fault, fault] > threshold).float().mean():.0%}", flush=True)


@torch.no_grad()
def harder_examples(network: RelationNetwork, data: Path, draw: random.Random) -> list[Example]:
    """The pairs of real stories that the first stage most takes for faults, and implied faults."""
    pairs = []
    for text in texts.prose(data, "narrative", "train", SEARCHED_PAIRS, draw):
        within = combinations(map(as_read, text.sentences), 2)
        short = [
            pair
            for pair in within
            if len(" ".join(pair).split()) <= SHORT and not is_repeat(pair[1], pair[:1])
        ]
        pairs += draw.sample(short, min(len(short), 2))
    pairs = pairs[:SEARCHED_PAIRS]
    suspicion = network(pairs).max(1)
    examples = [Example(*pairs[row], Relation.HARMLESS) for row in suspicion.argsort()[-HARDEST_PAIRS:]]
    examples += from_pairs("implied_pairs.txt", "train") * WRITTEN_REPEATS + from_written("train", draw)
    examples += training_examples(data, draw)[:1200]
    return draw.sample(examples, len(examples))


def train(network: RelationNetwork, examples: list[Example], rate: float, path: Path) -> None:
    updates = len(examples) // PAIRS_IN_AN_UPDATE
    optimizer = torch.optim.AdamW(network.parameters(), rate, betas=(0.9, 0.98))
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda n: min((n + 1) / 20, 1 - n / updates))
    for update in range(updates):
        batch = examples[update::updates]
        with torch.autocast("cpu", torch.bfloat16):
            logits = network.logits([network.pairs(earlier, later)[0] for earlier, later, _ in batch])
        relations = torch.tensor([example.relation for example in batch])
        loss = F.cross_entropy(logits.float(), relations, label_smoothing=0.01)
        loss.backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), 1)
        optimizer.step()
        optimizer.zero_grad()
        schedule.step()
        if update % 20 == 0:
            print(f"update {update} of {updates}: loss {loss:.3f}", flush=True)
    save_file(network.state_dict(), path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("run", type=Path)
    args = parser.parse_args()
    args.run.mkdir(parents=True, exist_ok=True)
    torch.manual_seed(1)
    network = RelationNetwork(*fetch(ENTAILMENT))
    multiply_in_bfloat16(network)
    valid = from_written("valid", random.Random(1)) + from_pairs("implied_pairs.txt", "valid")

    first_stage = args.run / "relations-first.safetensors"
    if not first_stage.exists():
        train(network, training_examples(args.data, random.Random(1)), 2e-3, first_stage)
    network.load_state_dict(load_file(first_stage))
    report(network, valid)
    examples = harder_examples(network, args.data, random.Random(2))
    train(network, examples, 1.5e-3, args.run / "relations.safetensors")
    report(network, valid)


if __name__ == "__main__":
    main()
