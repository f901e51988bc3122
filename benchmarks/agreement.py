"""Agreement with people: python -m benchmarks.agreement DATA RUN [--split valid] [--scorers ...]

DATA holds ratings/*.jsonl and prose/news.jsonl.xz. RUN keeps every score, so a stopped run goes on, and gets
agreement.json.
"""

import argparse
import json
import lzma
from collections.abc import Callable
from itertools import islice, pairwise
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
from fairseq_coherence.teachers.ready import storing
from fairseq_coherence.teachers.ready.base_models import ALBERT
from fairseq_coherence.teachers.ready.reading import as_written
from fairseq_coherence.text.markup import as_read
from fairseq_coherence.text.splitting import split_text

Row = dict[str, Any]
Scorer = Callable[[list[Row]], list[Row]]  # each result has a "score"

SETS = ("summeval", "cohesentia", "ctrleval", "union_roc", "union_wp")
PEERS = ("bartscore", "shuffle_classifier_cnndm", "union")  # published scores, which the rated sets hold
ROWS_AT_ONCE = 32
PROBED_PAIRS = 100


def ready_teacher(args: argparse.Namespace) -> Scorer:
    teacher = load(args.teacher)

    def score(rows: list[Row]) -> list[Row]:
        results = []
        for row, found in zip(rows, teacher.score_sentences([row["text"] for row in rows]), strict=True):
            results.append({"score": found.reward})
            if _marked(row):
                if [sentence for sentence, _ in found.sentences] != row["sentences"]:
                    (found,) = teacher.score_sentences([row["sentences"]])
                steps = [step for _, step in found.sentences]
                results[-1]["weakest"] = steps.index(min(steps))
        return results

    return score


def gpt2_likelihood(args: argparse.Namespace) -> Scorer:
    """The mean log-probability of a text's tokens, with a tokeniser's spaces taken out as for the teacher."""
    loaded = load_pretrained("openai-community/gpt2", "generator", "the baseline")

    def score(row: Row) -> Row:
        ids = torch.tensor([loaded.tokenizer.bos_token_id, *loaded.tokenizer.encode(as_written(row["text"]))])
        logits = loaded.model(ids[None, :-1], use_cache=False).logits[0]
        return {"score": -float(F.cross_entropy(logits, ids[1:]))}

    return lambda rows: list(map(score, rows))


def number_of_sentences(args: argparse.Namespace) -> Scorer:
    return lambda rows: [{"score": len(split_text(row["text"]))} for row in rows]


def untrained_albert(args: argparse.Namespace) -> Scorer:
    """ALBERT's pooled vector, as it was pretrained to tell the order of two segments.

    The published weights lack the last layer of that head. In its place stands the mean difference between
    pairs of neighbouring sentences in order and swapped.
    """
    _, network, reader = storing.build(storing.Stored(ALBERT._asdict(), None))

    def pooled(steps: list[tuple[list[str], str]]) -> torch.Tensor:
        pairs = [reader.pairs(prefix, candidate)[0] for prefix, candidate in steps]
        return network.features(pairs)[:, : network.config.hidden_size]

    with lzma.open(args.data / "prose/news.jsonl.xz") as file:
        openings = [split_text(json.loads(line)["text"])[:2] for line in islice(file, PROBED_PAIRS)]
    neighbours = [pair for opening in openings for pair in pairwise(opening)]
    differences = [pooled([([one], other)]) - pooled([([other], one)]) for one, other in neighbours]
    direction = torch.cat(differences).mean(0)

    def score(row: Row) -> Row:
        sentences = list(map(as_read, split_text(row["text"])))
        steps = [(sentences[:place], sentences[place]) for place in range(1, len(sentences))]
        return {"score": float((pooled(steps) @ direction).mean()) if steps else 0.0}

    return lambda rows: list(map(score, rows))


SCORERS = {
    "teacher": ready_teacher,
    "gpt2": gpt2_likelihood,
    "sentences": number_of_sentences,
    "untrained": untrained_albert,
}


def _marked(row: Row) -> list[int]:
    """The sentences that most raters found at fault."""
    return [place for place, share in enumerate(row.get("faulted", [])) if share > 0.5]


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
    for name in SETS:
        scored = [(row, score) for row, score in zip(rows, scores, strict=True) if row["set"] == name]
        if all(score is not None for _, score in scored):
            groups = [row["group"] for row, _ in scored] if "group" in scored[0][0] else None
            result = agreement([score for _, score in scored], [row["rating"] for row, _ in scored], groups)
            found[name] = {"spearman": result.spearman, "interval": result.interval, "texts": result.texts}
    if len(found) == len(SETS):
        found["mean"] = {"spearman": fmean(each["spearman"] for each in found.values())}
    return found


def weakest_sentences(rows: list[Row], results: list[Row]) -> Row:
    stories = [(row, result) for row, result in zip(rows, results, strict=True) if "weakest" in result]
    return {
        "stories": len(stories),
        "marked": fmean(result["weakest"] in _marked(row) for row, result in stories),
        "chance": fmean(len(_marked(row)) / len(row["sentences"]) for row, _ in stories),
    }


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("run", type=Path)
    parser.add_argument("--split", choices=["valid", "test"], default="test")
    parser.add_argument("--teacher", default="english")
    parser.add_argument("--scorers", nargs="+", choices=SCORERS, default=list(SCORERS))
    args = parser.parse_args()
    args.run.mkdir(parents=True, exist_ok=True)
    rows = [{**row, "set": name} for name in SETS for row in _read(args.data / f"ratings/{name}.jsonl")]
    rows = [row for row in rows if row["split"] == args.split]

    table, report = {}, {"split": args.split}
    for name in args.scorers:
        results = results_of(name, rows, args)
        table[name] = correlations(rows, [result["score"] for result in results])
        if name == "teacher":
            report["weakest_sentence"] = weakest_sentences(rows, results)
    for peer in PEERS:
        table[peer] = correlations(rows, [row.get("peers", {}).get(peer) for row in rows])
    (args.run / "agreement.json").write_text(json.dumps({**report, "agreement": table}, indent=1) + "\n")

    columns = [*SETS, "mean"]
    cells = [[name, *(row.get(each, {}).get("spearman") for each in columns)] for name, row in table.items()]
    print(tabulate(cells, ["scorer", *columns], "pipe", floatfmt=".2f"))
    print(report)


if __name__ == "__main__":
    main()
