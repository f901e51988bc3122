"""Agreement with people: python -m benchmarks.agreement DATA RUN [--split valid] [--scorers ...]

DATA holds ratings/*.jsonl. RUN keeps every score, so a stopped run goes on, and gets agreement.json.
"""

import argparse
import json
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

import torch
from tabulate import tabulate
from torch.nn import functional as F
from tqdm import tqdm

from fairseq_coherence import load
from fairseq_coherence.metrics.agreement import agreement
from fairseq_coherence.pretrained.loading import load_pretrained
from fairseq_coherence.teachers.ready.batching import in_batches, padded
from fairseq_coherence.teachers.ready.layers import multiply_in_bfloat16
from fairseq_coherence.teachers.ready.reading import as_written
from fairseq_coherence.text.splitting import split_text
from scripts.english.held_out import RATED_SETS
from scripts.english.remembering import Archive

Row = dict[str, Any]
Scorer = Callable[[list[Row]], list[Row]]  # each result has a "score"

PEERS = ("bartscore", "shuffle_classifier_cnndm", "union")  # published scores, which the rated sets hold
ROWS_AT_ONCE = 128
QUESTION = "{}\n\nIs this text coherent, with sentences that follow from each other? Answer yes or no."


def ready_teacher(args: argparse.Namespace) -> Scorer:
    teacher = load(args.teacher)
    if args.bf16:
        multiply_in_bfloat16(teacher.network)
    archive = Archive(teacher.network, args.run / "read")

    def score(rows: list[Row]) -> list[Row]:
        scores = teacher.score_sentences([row["text"] for row in rows])
        archive.save()
        return [{"score": each.as_reward, "signature": teacher.signature} for each in scores]

    return score


def likelihood(name: str, args: argparse.Namespace) -> Scorer:
    """The mean log-probability of a text's tokens, with a tokeniser's spaces taken out as for the teacher."""
    loaded = load_pretrained(name, "generator", "the baseline")
    model = loaded.model.to(torch.bfloat16 if args.bf16 else torch.float32)

    def read(rows: list[list[int]]) -> torch.Tensor:
        ids, is_token = padded(rows, model.device)
        logits = model(ids[:, :-1], use_cache=False).logits
        losses = F.cross_entropy(logits.flatten(0, 1).float(), ids[:, 1:].flatten(), reduction="none")
        return -(losses.view(len(rows), -1) * is_token[:, 1:]).sum(1) / is_token[:, 1:].sum(1)

    def score(rows: list[Row]) -> list[Row]:
        start = loaded.tokenizer.bos_token_id
        tokens = [[start, *loaded.tokenizer.encode(as_written(row["text"]))] for row in rows]
        means = in_batches(read, tokens, list(map(len, tokens)), model.device)
        return [{"score": mean} for mean in means.tolist()]

    return score


def prompted_judge(args: argparse.Namespace) -> Scorer:
    """The log-odds with which flan-t5-base answers yes."""
    loaded = load_pretrained("google/flan-t5-base", "generator", "the baseline")
    model = loaded.model.to(torch.bfloat16 if args.bf16 else torch.float32)
    yes, no = (loaded.tokenizer.encode(word)[0] for word in ("yes", "no"))

    def read(rows: list[list[int]]) -> torch.Tensor:
        ids, is_token = padded(rows, model.device)
        start = torch.full((len(rows), 1), model.config.decoder_start_token_id)
        logits = model(ids, is_token, decoder_input_ids=start, use_cache=False).logits[:, 0].float()
        return logits[:, yes] - logits[:, no]

    def score(rows: list[Row]) -> list[Row]:
        tokens = [loaded.tokenizer.encode(QUESTION.format(as_written(row["text"]))) for row in rows]
        odds = in_batches(read, tokens, list(map(len, tokens)), model.device)
        return [{"score": each} for each in odds.tolist()]

    return score


def number_of_sentences(args: argparse.Namespace) -> Scorer:
    return lambda rows: [{"score": len(split_text(row["text"]))} for row in rows]


SCORERS: dict[str, Callable[[argparse.Namespace], Scorer]] = {
    "teacher": ready_teacher,
    "smollm2": partial(likelihood, "HuggingFaceTB/SmolLM2-135M"),
    "flan-t5": prompted_judge,
    "sentences": number_of_sentences,
}


def _read(path: Path) -> list[Row]:
    return list(map(json.loads, path.read_bytes().splitlines())) if path.exists() else []


def results_of(name: str, rows: list[Row], args: argparse.Namespace) -> list[Row]:
    path = args.run / f"{name}.{args.split}.jsonl"
    starts = range(len(_read(path)), len(rows), ROWS_AT_ONCE)
    score = SCORERS[name](args) if starts else None
    for start in tqdm(starts, name, disable=None):
        lines = [json.dumps(result) + "\n" for result in score(rows[start : start + ROWS_AT_ONCE])]
        with path.open("a") as file:
            file.writelines(lines)
    return _read(path)


def correlations(rows: list[Row], scores: list[float | None]) -> Row:
    """Spearman's rho with its interval, on each set that has scores."""
    found = {}
    for name in RATED_SETS:
        scored = [(row, score) for row, score in zip(rows, scores, strict=True) if row["set"] == name]
        if all(score is not None for _, score in scored):
            groups = [row["group"] for row, _ in scored] if "group" in scored[0][0] else None
            result = agreement([score for _, score in scored], [row["rating"] for row, _ in scored], groups)
            found[name] = {"spearman": result.spearman, "interval": result.interval, "texts": result.texts}
    if len(found) == len(RATED_SETS):
        found["mean"] = {"spearman": fmean(each["spearman"] for each in found.values())}
    return found


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("run", type=Path)
    parser.add_argument("--split", choices=["valid", "test"], default="test")
    parser.add_argument("--teacher", default="english")
    parser.add_argument("--scorers", nargs="+", choices=SCORERS, default=list(SCORERS))
    parser.add_argument("--bf16", action="store_true", help="multiply in bfloat16, which can halve the time")
    args = parser.parse_args()
    args.run.mkdir(parents=True, exist_ok=True)
    rows = [{**row, "set": name} for name in RATED_SETS for row in _read(args.data / f"ratings/{name}.jsonl")]
    rows = [row for row in rows if row["split"] == args.split]

    table, report = {}, {"split": args.split, "bf16": args.bf16}
    for name in args.scorers:
        results = results_of(name, rows, args)
        table[name] = correlations(rows, [result["score"] for result in results])
        if name == "teacher":
            report["signature"] = results[0]["signature"]
    for peer in PEERS:
        table[peer] = correlations(rows, [row.get("peers", {}).get(peer) for row in rows])
    (args.run / "agreement.json").write_text(json.dumps({**report, "agreement": table}, indent=1) + "\n")

    columns = [*RATED_SETS, "mean"]
    cells = [[name, *(row.get(each, {}).get("spearman") for each in columns)] for name, row in table.items()]
    print(tabulate(cells, ["scorer", *columns], "pipe", floatfmt=".2f"))
    print(report)


if __name__ == "__main__":
    main()
