"""The ready teacher's time beside BARTScore's."""

import argparse
import json
import random
from collections.abc import Iterator

import torch
from torch.nn import functional as F

from benchmarks.harness import Row, place_model, seconds_of
from fairseq_coherence import load
from fairseq_coherence.files.text import read_lines
from fairseq_coherence.pretrained.loading import load_pretrained

BART = "facebook/bart-large-cnn"
SOURCE_WORDS = 500


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--summary-groups", type=int, default=1, help="SummEval groups of 16 in each repeat")


def measure(args: argparse.Namespace) -> Iterator[Row]:
    """Each repeat scores other summaries, since the teacher remembers pairs of sentences.

    The rated set has no articles, so news paragraphs of the usual length stand in for them.
    """
    summaries: dict[int, list[str]] = {}
    for row in map(json.loads, read_lines(args.data / "ratings/summeval.jsonl")):
        summaries.setdefault(row["group"], []).append(row["text"])
    news = " ".join(json.loads(line)["text"] for line in read_lines(args.data / "prose/news.jsonl.xz"))
    source = " ".join(news.split()[:SOURCE_WORDS])
    teacher = load("english").to(args.device)
    bart = load_pretrained(BART, "generator", "BARTScore")
    model = place_model(bart.model, args)

    @torch.inference_mode()
    def bartscore(text: str) -> float:
        inputs = bart.tokenizer(source, text_target=text, return_tensors="pt").to(args.device)
        return -float(F.cross_entropy(model(**inputs, use_cache=False).logits[0], inputs["labels"][0]))

    teacher.score(["This warms it up. So does this."])
    bartscore("This warms it up.")
    groups = random.Random(1).sample(list(summaries.values()), args.repeats * args.summary_groups)
    ratios, seconds = [], []
    for repeat in range(args.repeats):
        texts = [text for group in groups[repeat :: args.repeats] for text in group]
        seconds.append(seconds_of(lambda texts=texts: teacher.score(texts)))
        ratios.append(seconds[-1] / seconds_of(lambda texts=texts: list(map(bartscore, texts))))
    yield Row(
        f"Scoring {len(texts)} summaries", f"BARTScore with {BART}", ratios, sum(seconds) / len(seconds)
    )
