"""What `as_guide` gains and costs, and the size of a checkpoint of adapters.

    python -m benchmarks.guiding {stories,time,size} DATA/stories OUT

Whatever is finished is kept in OUT, so a run resumes. Each measure writes OUT/MEASURE.json.
"""

import argparse
import json
import shlex
import shutil
import subprocess
import sys
import time
from collections.abc import Callable
from functools import cache, partial
from itertools import islice
from pathlib import Path
from statistics import fmean
from typing import Any

import torch

from fairseq_coherence import load
from fairseq_coherence.files.atomic import atomic_file
from fairseq_coherence.files.text import read_lines
from fairseq_coherence.guiding.transformers_guide import TransformersGuide
from fairseq_coherence.metrics import statistics
from fairseq_coherence.pretrained.loading import load_pretrained
from fairseq_coherence.teachers.scores import LOWEST
from fairseq_coherence.text.splitting import ends_sentence, split_text

MODELS = {
    "stories": "distilbert/distilgpt2",
    "time": "openai-community/gpt2",
    "size": "HuggingFaceTB/SmolLM2-135M-Instruct",
}
OPENINGS = {"stories": 200, "time": 6, "size": 0}
ROWS = ("sampled", "candidates", "guided")
SAMPLING = {"do_sample": True, "temperature": 0.8, "top_k": 50}
BATCH = 20
JUDGE = (
    "--task sentence_order --arch order_teacher --criterion sentence_order --order next_step --clip-norm 1 "
    "--dropout 0.2 --encoder-embed-dim 64 --encoder-hidden-size 128 --batch-size 32 --lr 3e-3 "
    "--lr-scheduler polynomial_decay --warmup-updates 30 --save-interval 9999 --validate-interval 9999"
)


def openings_of(args: argparse.Namespace) -> list[str]:
    lines = islice(read_lines(args.data / f"{args.split}.jsonl"), args.openings)
    return [json.loads(line)["sentences"][0] for line in lines]


def kept(path: Path, make: Callable[[], Any]) -> Any:
    """What `make` returns, from `path` if an earlier run got that far."""
    if not path.exists():
        made = make()
        with atomic_file(path) as file:
            json.dump(made, file, indent=1)
    return json.loads(path.read_text(encoding="utf-8"))


def story_corpus(args: argparse.Namespace) -> Path:
    """The first training stories, each with its first sentence as the source."""
    corpus = args.out / f"bin-{args.judge_stories}"
    if not corpus.exists():
        (source,) = args.data.glob("train.jsonl*")
        stories = args.out / "train.jsonl"
        stories.write_text("\n".join(islice(read_lines(source), args.judge_stories)) + "\n", encoding="utf-8")
        fields = "--text-field sentences --source-sentences 1 --held-out 50".split()
        command = [sys.executable, "-m", "fairseq_coherence", "prepare", "documents", stories, *fields]
        subprocess.run([*command, "--destdir", corpus], check=True, stdout=sys.stderr)
    return corpus


def train(corpus: Path, flags: str, folder: Path) -> Path:
    common = "--user-dir fairseq_coherence --optimizer adam --num-workers 0 --no-epoch-checkpoints"
    command = ["fairseq-train", corpus, *shlex.split(f"{common} {flags}"), "--save-dir", folder]
    subprocess.run(command, check=True, stdout=sys.stderr)
    return folder / "checkpoint_last.pt"


def trained_judge(args: argparse.Namespace) -> Any:
    """A story teacher on a frozen encoder that the guide does not use."""
    updates = args.judge_updates
    folder = args.out / f"judge-{args.judge_stories}-{updates}"
    flags = f"{JUDGE} --sentence-encoder {shlex.quote(args.judge_encoder)}"
    flags += f" --total-num-update {max(updates, 31)} --max-update {updates}"
    if not (folder / "checkpoint_last.pt").exists():
        train(story_corpus(args), flags, folder)
    return load(folder / "checkpoint_last.pt")


class Continuer:
    """Every continuation has the same number of tokens, and no line break."""

    def __init__(self, args: argparse.Namespace) -> None:
        loaded = load_pretrained(args.model, "generator", "--model")
        self.model = loaded.model
        self.tokenizer = loaded.tokenizer
        self.tokenizer.pad_token = self.tokenizer.pad_token or self.tokenizer.eos_token
        pieces = self.tokenizer.batch_decode([[number] for number in range(len(self.tokenizer))])
        self.options = {
            "min_new_tokens": args.tokens,
            "max_new_tokens": args.tokens,
            "pad_token_id": self.tokenizer.pad_token_id,
            "suppress_tokens": [number for number, piece in enumerate(pieces) if "\n" in piece],
        }

    def __call__(self, openings: list[str], **options: Any) -> dict[str, Any]:
        """The texts, and the processor's seconds for them."""
        inputs = self.tokenizer(openings, padding=True, padding_side="left", return_tensors="pt")
        start = time.process_time()
        ids = self.model.generate(**inputs, **self.options, **options)
        seconds = time.process_time() - start
        texts = self.tokenizer.batch_decode(ids[:, inputs["input_ids"].size(1) :], skip_special_tokens=True)
        return {"openings": openings, "texts": texts, "seconds": seconds}


def whole_sentences(text: str) -> list[str]:
    """Without the one that the length limit cut, unless that is all there is."""
    sentences = split_text(text)
    return sentences if ends_sentence(text) else sentences[:-1] or sentences


def measure_stories(args: argparse.Namespace) -> dict[str, Any]:
    """Plain sampling, the search with no teacher, and the search with it, as a second teacher judges them."""
    judge = trained_judge(args)
    openings = openings_of(args)
    continuer, teacher = cache(lambda: Continuer(args)), cache(lambda: load(args.teacher))

    def continued(row: str, start: int) -> dict[str, Any]:
        write, guide = continuer(), None
        if row != "sampled":
            guide = TransformersGuide(teacher() if row == "guided" else None, write.tokenizer)
        torch.manual_seed(start)
        return write(openings[start : start + BATCH], custom_generate=guide, **SAMPLING)

    rows, scores, floored = {}, {}, {}
    for row in args.rows:
        folder = texts_folder(args) / (f"guided-{Path(args.teacher).name}" if row == "guided" else row)
        batches = [
            kept(folder / f"{start}-{min(start + BATCH, len(openings))}.json", partial(continued, row, start))
            for start in range(0, len(openings), BATCH)
        ]
        texts = [whole_sentences(text) for batch in batches for text in batch["texts"]]
        judged = judge.score_sentences(texts, openings)
        # A text was cut off, so its end is not judged.
        steps = [[step for _, step in each.sentences] or [each.reward] for each in judged]
        scores[row] = list(map(fmean, steps))
        floored[row] = {number for number, each in enumerate(steps) if min(each) <= LOWEST}
        rows[row] = {
            "judge": fmean(scores[row]),
            "words": fmean(len(" ".join(text).split()) for text in texts),
            "sentences": fmean(map(len, texts)),
            "repeated_sentences": sum(
                len(text) + 1 - len({opening, *text}) for opening, text in zip(openings, texts, strict=True)
            ),
            "texts_at_the_floor": len(floored[row]),
            "seconds": sum(batch["seconds"] for batch in batches),
        }
    *baselines, last = args.rows
    gains = {f"{last} - {row}": paired_gain(scores[last], scores[row]) for row in baselines}
    # Guide and judge share the rule that a repeat or a loop gets the lowest score. Is there a gain beside it?
    above_the_floor = {}
    for row in baselines:
        sound = sorted(set(range(len(openings))) - floored[last] - floored[row])
        ours, theirs = ([scores[name][number] for number in sound] for name in (last, row))
        gain = paired_gain(ours, theirs) if sound else None
        above_the_floor[f"{last} - {row}"] = {"openings": len(sound), "gain": gain}
    return {"rows": rows, "gains": gains, "gains_above_the_floor": above_the_floor, **SAMPLING}


def paired_gain(scores: list[float], baseline: list[float]) -> dict[str, float] | None:
    """With a 95% bootstrap interval over the openings."""
    gain = statistics.mean([ours - theirs for ours, theirs in zip(scores, baseline, strict=True)])
    found = statistics.difference(gain.value, statistics.resample(gain, 1000, seed=1))
    return vars(found) if found else None


def texts_folder(args: argparse.Namespace) -> Path:
    return args.out / f"{args.measure}-{Path(args.model).name}-{args.split}-{args.tokens}"


def measure_time(args: argparse.Namespace) -> dict[str, Any]:
    """One opening at a time, in turns, each side with its defaults."""

    @cache
    def sides() -> dict[str, Callable[[list[str]], dict[str, Any]]]:
        write = Continuer(args)
        guided = partial(write, custom_generate=load(args.teacher).as_guide(write.tokenizer, candidates=4))
        beam = partial(write, num_beams=4)
        guided(["It was late."]), beam(["It was late."])  # to warm up
        return {"guided": guided, "beam": beam}

    def timed(opening: str) -> dict[str, Any]:
        return {name: write([opening]) for name, write in sides().items()}

    folder = texts_folder(args) / Path(args.teacher).name
    pairs = [kept(folder / f"{n}.json", partial(timed, text)) for n, text in enumerate(openings_of(args))]
    guided, beam = ([pair[side]["seconds"] for pair in pairs] for side in ("guided", "beam"))
    ratios = [ours / theirs for ours, theirs in zip(guided, beam, strict=True)]
    return {"ratio": sum(guided) / sum(beam), "spread": [min(ratios), max(ratios)], "seconds": sum(guided)}


def measure_size(args: argparse.Namespace) -> dict[str, Any]:
    """Of a checkpoint after one update, with Adam's state, as training writes it."""
    run = f"--task document_generation --arch pretrained --pretrained {shlex.quote(args.model)} "
    run += "--batch-size 1 --required-batch-size-multiple 1 --max-update 1 --lr 1e-4 --disable-validation"

    def size(flags: str) -> int:
        folder = args.out / "sized"
        try:
            return train(story_corpus(args), f"{run} {flags}", folder).stat().st_size
        finally:
            shutil.rmtree(folder, ignore_errors=True)

    sizes = {
        name: kept(args.out / f"size-{Path(args.model).name}" / f"{name}.json", partial(size, flags))
        for name, flags in (("adapters", "--lora-rank 8"), ("full", ""))
    }
    return {"bytes": sizes, "share": sizes["adapters"] / sizes["full"]}


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.guiding", description=__doc__)
    parser.add_argument("measure", choices=MODELS)
    parser.add_argument("data", type=Path, help="the stories: train.jsonl[.xz], valid.jsonl and test.jsonl")
    parser.add_argument("out", type=Path)
    parser.add_argument("--model", help="a causal model, in place of the measure's own")
    parser.add_argument("--teacher", default="english")
    parser.add_argument("--split", choices=("valid", "test"), default="test")
    parser.add_argument("--openings", type=int)
    parser.add_argument("--tokens", type=int, default=40, help="of each continuation")
    parser.add_argument(
        "--rows", nargs="+", choices=ROWS, default=ROWS, help="the last is set against the rest"
    )
    parser.add_argument("--judge-encoder", default="sentence-transformers/all-MiniLM-L6-v2")
    parser.add_argument("--judge-stories", type=int, default=4000)
    parser.add_argument("--judge-updates", type=int, default=500)
    args = parser.parse_args(argv)
    args.model = args.model or MODELS[args.measure]
    args.openings = args.openings or OPENINGS[args.measure]
    args.out.mkdir(parents=True, exist_ok=True)
    torch.set_num_threads(1)

    measure = {"stories": measure_stories, "time": measure_time, "size": measure_size}[args.measure]
    result = {"model": args.model, **measure(args)}
    if args.measure != "size":
        result |= {name: getattr(args, name) for name in ("teacher", "split", "openings", "tokens")}
    with atomic_file(args.out / f"{args.measure}.json") as file:
        print(json.dumps(result, indent=1), file=file)
    print(json.dumps(result, indent=1))


if __name__ == "__main__":
    main()
