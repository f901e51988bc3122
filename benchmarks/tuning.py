"""What `scst_teacher` does for a pretrained model, beside the untuned one, guiding and TRL's GRPO.

    python -m benchmarks.tuning DATA/stories OUT [--bf16] [--rows ROW...]
    python -m benchmarks.tuning DATA OUT --answers --model CHAT_MODEL

The model continues each story's first sentence, or answers a prompt of DATA/answers, where `people` are
GPT-3.5's answers. Whatever is finished is kept in OUT, so a run resumes.
It writes OUT/tuning.json, and OUT/pairs.txt for a blind reading of the first two rows. Put A, B or = for
each pair into OUT/verdicts.txt, and the next run counts them.

Rows: people, greedy, guided, tuned and grpo. tuned-halfway has had half of its time. grpo is the best of
four snapshots. untuned, tuned-penalised and grpo-penalised have their best repetition penalty and
temperature. All those choices are made on validation openings. ROW@2 is trained with seed 2.
"""

import argparse
import json
import random
import resource
import shlex
import subprocess
import sys
from collections import Counter
from collections.abc import Callable
from functools import cache, cached_property, partial
from itertools import islice
from pathlib import Path
from statistics import fmean
from typing import Any

import torch

from benchmarks import guiding, questions
from benchmarks.faults import ENTAILMENT_MODEL, Entailment, faults, words_of
from benchmarks.guiding import kept, paired_gain, whole_sentences
from fairseq_coherence import load
from fairseq_coherence.files.text import read_lines
from fairseq_coherence.metrics import statistics
from fairseq_coherence.policy.monitoring import unshared_pairs
from fairseq_coherence.pretrained.loading import load_pretrained
from fairseq_coherence.pretrained.network import with_dense_states
from fairseq_coherence.teachers.ready.layers import multiply_in_bfloat16
from fairseq_coherence.text.sentences import has_words
from scripts.english import held_out

ROWS = "untuned tuned tuned-halfway tuned-penalised grpo grpo-penalised guided greedy people".split()
SETTINGS = [
    {"repetition_penalty": penalty, **sampling}
    for sampling in ({"do_sample": False}, {"do_sample": True, "temperature": 0.7})
    for penalty in (1.0, 1.1, 1.3)
]
RANK, BATCH, PAIRS_READ = 8, 50, 50


class Benchmark:
    def __init__(self, args: argparse.Namespace) -> None:
        self.args, self.out = args, args.out
        self.dtype = torch.bfloat16 if args.bf16 else torch.float32
        self.entailment = Entailment(args.entailment_model, self.dtype)
        self.stories = self._stories(args.split, args.openings)
        self.openings = [story[0] for story in self.stories]

    def _stories(self, split: str, count: int) -> list[list[str]]:
        """Each starts with its opening or its prompt."""
        if self.args.answers:
            return [
                [text.source, *text.sentences] for text in held_out.answers(self.args.data, split)[:count]
            ]
        (path,) = self.args.data.glob(f"{split}.jsonl*")
        return [json.loads(line)["sentences"] for line in islice(read_lines(path), count)]

    @cached_property
    def teacher(self) -> Any:
        teacher = load(self.args.teacher)
        if self.args.bf16:
            multiply_in_bfloat16(teacher.network)
        return teacher

    # Training

    @cached_property
    def prompts(self) -> list[str]:
        if self.args.answers:
            return questions.training_prompts()
        return [story[0] for story in self._stories("train", 4000)]

    def _asked(self, prompts: list[str]) -> list[Any]:
        return [[{"role": "user", "content": prompt}] for prompt in prompts] if self.args.answers else prompts

    def trained(self, seed: str) -> dict[str, Any]:
        """The folder of its checkpoints, and the processor's seconds, those of starting up included."""

        def train() -> dict[str, Any]:
            args, corpus, folder = self.args, self.out / "prompts", self.out / f"adapters-{seed}"
            if not corpus.exists():
                (self.out / "prompts.txt").write_text("\n".join(self.prompts) + "\n", encoding="utf-8")
                prepare = [sys.executable, "-m", "fairseq_coherence", "prepare", "documents", "--prompts"]
                subprocess.run([*prepare, self.out / "prompts.txt", "--destdir", corpus], check=True)
            flags = (
                f"--task document_generation --arch pretrained --pretrained {shlex.quote(args.model)} "
                f"--lora-rank {RANK} --criterion scst_teacher --teacher {shlex.quote(args.teacher)} "
                f"--max-rollout-tokens {args.tokens} --max-update {args.updates} --seed {seed} "
                f"--save-interval-updates {args.updates // 2} --disable-validation --log-interval 5 "
                f"--log-format json --dump-samples {shlex.quote(str(folder))}.jsonl"
            )
            flags += " --teacher-bf16" * args.bf16
            before = _seconds_of_children()
            guiding.train(corpus, flags, folder)
            seconds = _seconds_of_children() - before
            return {"folder": folder.name, "seconds": seconds, "teacher": self.teacher.signature}

        return kept(self.out / f"adapters-{seed}.json", train)

    def trained_by_grpo(self, seed: str) -> dict[str, Any]:
        """For as long as `trained` took."""

        def train() -> dict[str, Any]:
            from benchmarks import grpo

            budget = grpo.Budget(
                self.out / f"grpo-{seed}", self.args.grpo_rate, self.trained(seed)["seconds"]
            )
            model, reward, prompts = (
                self._untuned_model(),
                self.teacher.as_reward(),
                self._asked(self.prompts),
            )
            return grpo.train(
                model,
                self.tokenizer,
                reward,
                prompts,
                budget,
                rank=RANK,
                tokens=self.args.tokens,
                seed=int(seed),
            )

        return kept(self.out / f"grpo-{seed}.json", train)

    # Writing

    @cached_property
    def tokenizer(self) -> Any:
        tokenizer = load_pretrained(self.args.model, "generator", "--model").tokenizer
        tokenizer.pad_token, tokenizer.padding_side = tokenizer.pad_token or tokenizer.eos_token, "left"
        return tokenizer

    def _untuned_model(self) -> Any:
        """In float32. In bfloat16 GPT-2's logits tie, and greedy decoding then takes the commonest token."""
        model = load_pretrained(self.args.model, "generator", "--model").model
        return with_dense_states(model)  # as in our own training

    def _model(self, name: str, seed: str) -> Any:
        from fairseq_coherence.restoring import restore

        method, _, variant = name.partition("-")
        if method == "grpo":
            return self._snapshot(seed, self.best_snapshot(seed))
        if method != "tuned":
            return self._untuned_model()
        updates = self.args.updates // 2 if variant == "halfway" else self.args.updates
        (checkpoint,) = (self.out / self.trained(seed)["folder"]).glob(f"checkpoint_*_{updates}.pt")
        return restore(checkpoint)[1].hugging_face_model.eval()

    def _snapshot(self, seed: str, name: str) -> Any:
        from peft import PeftModel

        folder = self.out / self.trained_by_grpo(seed)["folder"] / name
        return PeftModel.from_pretrained(self._untuned_model(), folder).eval()

    def continued(self, model: Any, openings: list[str], **options: Any) -> list[str]:
        torch.manual_seed(1)
        options |= {"max_new_tokens": self.args.tokens, "pad_token_id": self.tokenizer.pad_token_id}
        texts = []
        for start in range(0, len(openings), BATCH):
            batch = self._asked(openings[start : start + BATCH])
            if self.args.answers:
                batch = self.tokenizer.apply_chat_template(batch, add_generation_prompt=True, tokenize=False)
            inputs = self.tokenizer(batch, padding=True, return_tensors="pt")
            ids = model.generate(**inputs, **options)[:, inputs["input_ids"].size(1) :]
            texts += self.tokenizer.batch_decode(ids, skip_special_tokens=True)
        return texts

    def best_setting(self, name: str, seed: str) -> dict[str, Any]:
        model = cache(partial(self._model, name, seed))
        path = self.out / f"settings-{name}-{seed}.json"
        return self._best(
            path, SETTINGS, lambda setting, openings: self.continued(model(), openings, **setting)
        )

    def best_snapshot(self, seed: str) -> str:
        def write(name: str, openings: list[str]) -> list[str]:
            return self.continued(self._snapshot(seed, name), openings)

        names = self.trained_by_grpo(seed)["snapshots"]
        return self._best(self.out / f"settings-grpo-{seed}.json", names, write)

    def _best(self, path: Path, settings: list[Any], write: Callable[[Any, list[str]], list[str]]) -> Any:
        """The setting with the fewest faulty sentences on validation openings."""

        def tried() -> list[dict[str, Any]]:
            openings = [story[0] for story in self._stories("valid", self.args.tuning_openings)]
            return [
                {
                    "setting": setting,
                    "faulty": _faulty(self._faults(openings, write(setting, openings))).value,
                }
                for setting in settings
            ]

        return min(kept(path, tried), key=lambda each: each["faulty"])["setting"]

    def texts(self, row: str) -> list[str]:
        def write() -> list[str]:
            name, _, seed = row.partition("@")
            if name == "people":
                return [" ".join(story[1:]) for story in self.stories]
            seed = seed or "1"
            is_penalised = name == "untuned" or name.endswith("-penalised")
            options = self.best_setting(name, seed) if is_penalised else {}
            if name == "guided":
                options["custom_generate"] = self.teacher.as_guide(self.tokenizer)
            return self.continued(self._model(name, seed), self.openings, **options)

        return kept(self._file(row, "texts"), write)

    # Judging

    def _file(self, row: str, content: str) -> Path:
        return self.out / f"{self.args.split}-{len(self.openings)}" / f"{row}.{content}.json"

    def _faults(self, openings: list[str], texts: list[str]) -> list[list[str | None]]:
        return faults(openings, list(map(_sentences, texts)), self.entailment)

    @cached_property
    def story_teacher(self) -> Any:
        return guiding.trained_judge(self.args)

    def _story_scores(self, texts: list[str]) -> list[float]:
        """The mean over a text's sentences. It was cut off, so its end is not judged."""
        scores = self.story_teacher.score_sentences(list(map(_sentences, texts)), self.openings)
        return [fmean([step for _, step in each.sentences] or [each.reward]) for each in scores]

    def measure(self, rows: list[str]) -> dict[str, Any]:
        """Each row's scores, with 95% intervals of its differences from the first row."""
        table, first = {}, None
        for row in rows:
            texts = self.texts(row)
            found = kept(self._file(row, "faults"), partial(self._faults, self.openings, texts))
            judged = []
            if not self.args.answers:
                judged = kept(self._file(row, "judge"), partial(self._story_scores, texts))
            counts, faulty = Counter(fault for text in found for fault in text), _faulty(found)
            first = first or (faulty, judged)
            draws = [statistics.resample(each, 1000, seed=1) for each in (faulty, first[0])]
            difference = statistics.difference(faulty.value - first[0].value, draws[0] - draws[1])
            kinds = ("exact", "ngram", "contradiction", "empty")
            table[row] = {
                "faulty": faulty.value,
                **{kind: 100 * counts[kind] / counts.total() for kind in kinds},
                "words": fmean(len(words_of(text)) for text in texts),
                "sentences": counts.total() / len(texts),
                "unshared_pairs": 100 * unshared_pairs(list(map(words_of, texts))),
                "faulty_difference": difference and vars(difference),
            }
            if judged:
                table[row] |= {
                    "story_teacher": fmean(judged),
                    "story_teacher_gain": paired_gain(judged, first[1]),
                }
        return table

    def reading(self, rows: list[str]) -> dict[str, Any] | None:
        """Write the pairs, each in an order of its own, and count the verdicts if there are any."""
        draw, sheet, sides = random.Random(1), [], []
        for number, opening in enumerate(self.openings[:PAIRS_READ]):
            sides.append(dict(zip("AB", draw.sample(rows, 2), strict=True)))
            lines = [
                f"  {side}: {' '.join(self.texts(row)[number].split())}" for side, row in sides[-1].items()
            ]
            sheet += [f"{number + 1}. {opening}", *lines]
        (self.out / "pairs.txt").write_text("\n".join(sheet) + "\n", encoding="utf-8")
        if not (self.out / "verdicts.txt").exists():
            return None
        verdicts = (self.out / "verdicts.txt").read_text(encoding="utf-8").split()
        wins = Counter({**side, "=": "tie"}[verdict] for side, verdict in zip(sides, verdicts, strict=True))
        return {**wins, "verdicts": "".join(verdicts)}


def _sentences(text: str) -> list[str]:
    return list(filter(has_words, whole_sentences(text)))


def _faulty(found: list[list[str | None]]) -> statistics.Statistic:
    return statistics.ratio([sum(map(bool, text)) for text in found], list(map(len, found)), 100)


def _seconds_of_children() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--rows", nargs="+", default=ROWS, help="the first is the baseline of the intervals")
    parser.add_argument("--answers", action="store_true", help="tune a chat model on questions")
    parser.add_argument("--model", default="distilbert/distilgpt2")
    parser.add_argument("--teacher", default="english")
    parser.add_argument("--bf16", action="store_true", help="for the teacher and the entailment model")
    parser.add_argument("--updates", type=int, default=120)
    parser.add_argument("--grpo-rate", type=float, default=4e-4)
    parser.add_argument("--tokens", type=int, default=48)
    parser.add_argument("--split", default="test")
    parser.add_argument("--openings", type=int, default=200)
    parser.add_argument("--tuning-openings", type=int, default=50)
    parser.add_argument("--entailment-model", default=ENTAILMENT_MODEL)
    parser.add_argument("--judge-encoder", default="sentence-transformers/paraphrase-MiniLM-L3-v2")
    parser.add_argument("--judge-stories", type=int, default=4000)
    parser.add_argument("--judge-updates", type=int, default=500)
    args = parser.parse_args(argv)
    if unknown := [row for row in args.rows if row.partition("@")[0] not in ROWS]:
        parser.error(f"there is no row {unknown[0]}")
    args.out.mkdir(parents=True, exist_ok=True)
    benchmark = Benchmark(args)
    result: dict[str, Any] = {"rows": benchmark.measure(args.rows)}
    for kind in ("settings", "adapters", "grpo"):
        paths = sorted(args.out.glob(f"{kind}-*.json"))
        result |= {path.stem: json.loads(path.read_text(encoding="utf-8")) for path in paths}
    if len(args.rows) > 1:
        result["reading"] = benchmark.reading(args.rows[:2])
    settings = ("model", "teacher", "bf16", "updates", "grpo_rate", "tokens", "split", "openings")
    shown = json.dumps(result | {name: getattr(args, name) for name in settings}, indent=1)
    (args.out / "tuning.json").write_text(shown + "\n", encoding="utf-8")
    print(shown)


if __name__ == "__main__":
    main()
