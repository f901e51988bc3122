"""A next-step teacher beside GPT-2's likelihood: sorting stories, and telling a story from its shuffle."""

import argparse
import json
import random
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from statistics import fmean, median, pstdev
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from benchmarks.harness import Row, place_model, seconds_of
from fairseq_coherence.files.text import read_lines
from fairseq_coherence.metrics.kendall import kendall_tau
from fairseq_coherence.pretrained.loading import load_pretrained
from fairseq_coherence.pretrained.network import name_of_cache
from fairseq_coherence.teachers.loading import load_teacher
from fairseq_coherence.teachers.negatives.texts import reordered

Story = list[str]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--story-teacher", help="a next_step teacher of whole stories, with no source")
    parser.add_argument("--language-model", default="openai-community/gpt2", help="the teacher's peer")
    parser.add_argument("--sorted-stories", type=int, default=20, help="how many test stories to sort")
    parser.add_argument(
        "--kept-orders",
        type=int,
        default=2,
        help="of each set of sentences, by the peer; 24 misses no order of five",
    )
    parser.add_argument("--shuffled-stories", type=int, default=200, help="how many to tell from a shuffle")


class Likelihood:
    """What a user would do with a causal language model and no teacher."""

    def __init__(self, model: Any, tokenizer: Any, kept_orders: int) -> None:
        self.model, self.tokenizer, self.kept_orders = model, tokenizer, kept_orders
        self.cache_name = name_of_cache(model)

    def score(self, stories: Sequence[Story]) -> list[float]:
        """Each story's log-probability. Sixteen stories of about one length go through the model at once."""
        rows = [
            [self.tokenizer.bos_token_id, *self.tokenizer(" ".join(story))["input_ids"]] for story in stories
        ]
        by_length, scores = sorted(range(len(rows)), key=lambda row: len(rows[row])), [0.0] * len(rows)
        for start in range(0, len(rows), 16):
            batch = by_length[start : start + 16]
            ids = pad_sequence([torch.tensor(rows[row]) for row in batch], True, -100).to(self.model.device)
            with torch.inference_mode():
                losses = _losses(self.model(ids[:, :-1].clamp(min=0), use_cache=False).logits, ids[:, 1:])
            for row, loss in zip(batch, losses.tolist(), strict=True):
                scores[row] = -loss
        return scores

    @torch.inference_mode()
    def sort(self, sentences: Story) -> Story:
        """Places one sentence at a time, and keeps the likeliest few orders of each set of sentences."""
        device = self.model.device
        orders: list[tuple[int, ...]] = [()]
        scores, cache = torch.zeros(1, device=device), None
        last = torch.tensor([[self.tokenizer.bos_token_id]], device=device)  # (orders, 1), not yet read
        mask = last[:, :0]  # (orders, cached positions)
        for place in range(len(sentences)):
            tokens = [
                torch.tensor(self.tokenizer(" " * bool(place) + each)["input_ids"]) for each in sentences
            ]
            steps = [
                (row, new) for row, old in enumerate(orders) for new in range(len(tokens)) if new not in old
            ]
            parents = torch.tensor([row for row, _ in steps], device=device)
            ids = pad_sequence([tokens[new] for _, new in steps], True, -100).to(device)
            mask = torch.cat([mask[parents], ids >= 0], 1)
            if cache:
                cache.reorder_cache(parents)
            output = self.model(
                torch.cat([last[parents], ids[:, :-1].clamp(min=0)], 1),
                attention_mask=mask,
                position_ids=mask.cumsum(1)[:, -ids.size(1) :] - 1,
                use_cache=True,
                **{self.cache_name: cache},
            )
            scores = scores[parents] - _losses(output.logits, ids)
            orders = [(*orders[row], new) for row, new in steps]
            best = self._best_of_each_set(orders, scores)
            orders, scores, mask, cache = (
                [orders[row] for row in best],
                scores[best],
                mask[best],
                getattr(output, self.cache_name),
            )
            cache.reorder_cache(torch.tensor(best, device=device))
            last = torch.stack([tokens[order[-1]][-1:] for order in orders]).to(device)
        return [sentences[number] for number in orders[0]]

    def _best_of_each_set(self, orders: list[tuple[int, ...]], scores: Tensor) -> list[int]:
        seen: Counter[frozenset[int]] = Counter()
        best = []
        for row in scores.argsort(descending=True).tolist():
            seen[frozenset(orders[row])] += 1
            best += [row] * (seen[frozenset(orders[row])] <= self.kept_orders)
        return best


def _losses(logits: Tensor, ids: Tensor) -> Tensor:
    """(rows,), summed over the (rows, time) `ids` that are not padding."""
    losses = torch.nn.functional.cross_entropy(logits.float().flatten(0, 1), ids.flatten(), reduction="none")
    return losses.view_as(ids).sum(1)


def measure(args: argparse.Namespace) -> Iterator[Row]:
    if not args.story_teacher:
        raise SystemExit("--only sorting needs --story-teacher")
    stories = [json.loads(line)["sentences"] for line in read_lines(args.data / "stories" / "test.jsonl")]
    draw = random.Random(1)
    pairs = [(story, reordered(story, draw)) for story in stories]
    loaded = load_pretrained(args.language_model, "generator", "--language-model")
    peer = Likelihood(place_model(loaded.model, args), loaded.tokenizer, args.kept_orders)

    def sort(judge: Any) -> str:
        taus = [kendall_tau(judge.sort(shuffle), story) for story, shuffle in pairs[: args.sorted_stories]]
        return f"tau {fmean(taus):.2f} ± {pstdev(taus) / len(taus) ** 0.5:.2f}"

    def tell(judge: Any) -> str:
        scores = judge.score([story for pair in pairs[: args.shuffled_stories] for story in pair])
        right = fmean(gold > shuffle for gold, shuffle in zip(scores[::2], scores[1::2], strict=True))
        return f"{right:.1%} right"

    if args.sorted_stories:
        yield _side_by_side(f"Sorting {args.sorted_stories} stories", sort, peer, args)
    if args.shuffled_stories:
        yield _side_by_side(f"Telling {args.shuffled_stories} stories from their shuffles", tell, peer, args)


def _side_by_side(work: str, run: Callable[[Any], str], peer: Likelihood, args: argparse.Namespace) -> Row:
    """Unlike `harness.compare`, each repeat takes a fresh teacher, whose caches hold none of the stories."""
    results: dict[str, str] = {}

    def timed(name: str, judge: Any) -> float:
        judge.score([["This warms the model up."]])
        return seconds_of(lambda: results.update({name: run(judge)}))

    times = [
        (timed("ours", load_teacher(args.story_teacher).to(args.device)), timed("peer", peer))
        for _ in range(args.repeats)
    ]
    return Row(
        f"{work} ({results['ours']})",
        f"{args.language_model}'s likelihood ({results['peer']})",
        [ours / theirs for ours, theirs in times],
        median(ours for ours, _ in times),
    )
