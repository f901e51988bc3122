"""Greedy decoding through `--arch pretrained`, beside transformers' own `generate` on the same weights."""

import argparse
import json
from argparse import Namespace
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from fairseq import tasks
from omegaconf import OmegaConf

from benchmarks.harness import Row, compare, place_batch, place_model
from fairseq_coherence.cli.main import main
from fairseq_coherence.files.text import read_lines

MODELS = ["google-t5/t5-small", "distilbert/distilgpt2"]
# Texts have a fixed length, so neither side gains from those that end early. fairseq takes one more step to
# write the end symbol, so `generate` is asked for one more token.
TOKENS = 40


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--pretrained-models", nargs="+", default=MODELS, help="hub names or folders")
    parser.add_argument("--pretrained-batches", nargs="+", type=int, default=[1, 16], help="batch sizes")


def story_corpus(args: argparse.Namespace) -> Path:
    """A task needs a corpus. The validation stories are enough for one."""
    corpus = args.work / "pretrained" / "bin"
    if not corpus.exists():
        stories = args.data / "stories" / "valid.jsonl"
        fields = "--text-field sentences --source-sentences 1".split()
        if status := main(["prepare", "documents", str(stories), *fields, "--destdir", str(corpus)]):
            raise SystemExit(status)
    return corpus


def ours(task: Any, model: Any, sources: list[str], args: argparse.Namespace) -> list[list[int]]:
    generator = task.build_generator([model], Namespace(beam=1, min_len=TOKENS, max_len_b=TOKENS))
    dataset = task.build_dataset_for_inference(*task.get_interactive_tokens_and_lengths(sources, None))
    batch = place_batch(dataset.collater(list(dataset)), args)
    found = dict(zip(batch["id"].tolist(), task.inference_step(generator, [model], batch), strict=True))
    return [found[row][0]["tokens"][:TOKENS].tolist() for row in range(len(sources))]


def theirs(task: Any, model: Any, sources: list[str], args: argparse.Namespace) -> list[list[int]]:
    tokenizer, is_causal = task.pretrained.codec.tokenizer, task.pretrained.is_causal
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    side = "left" if is_causal else "right"
    inputs = tokenizer(sources, padding=True, padding_side=side, return_tensors="pt").to(args.device)
    lengths = {"min_new_tokens": TOKENS, "max_new_tokens": TOKENS + 1}
    written = model.hugging_face_model.generate(
        **inputs, **lengths, do_sample=False, num_beams=1, pad_token_id=tokenizer.pad_token_id
    )
    start = inputs["input_ids"].size(1) if is_causal else 1
    return written[:, start : start + TOKENS].tolist()


def measure_model(name: str, corpus: Path, args: argparse.Namespace) -> Iterator[Row]:
    task = tasks.setup_task(OmegaConf.create({"_name": "document_generation", "data": str(corpus)}))
    model = place_model(task.build_model(OmegaConf.create({"_name": "pretrained", "pretrained": name})), args)
    model.eval()
    for size in args.pretrained_batches:
        sources = [json.loads(line)["source"] for line in islice(read_lines(corpus / "train.jsonl"), size)]
        job = task, model, sources, args
        same = sum(one == other for one, other in zip(ours(*job), theirs(*job), strict=True))
        yield compare(
            f"Greedy `{name}`, batches of {size} ({same} of {size} texts have the same tokens)",
            lambda job=job: ours(*job),
            "transformers' `generate`",
            lambda job=job: theirs(*job),
            args.repeats,
        )


def measure(args: argparse.Namespace) -> Iterator[Row]:
    corpus = story_corpus(args)
    for name in args.pretrained_models:
        yield from measure_model(name, corpus, args)
