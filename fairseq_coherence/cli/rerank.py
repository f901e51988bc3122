"""`fairseq-coherence rerank`"""

import argparse
import json

from tqdm import tqdm

from fairseq_coherence.errors import UserError, require_range
from fairseq_coherence.evaluation.generate_output import read_samples

MAX_CANDIDATES = 200  # every pair is scored


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--teacher", required=True, metavar="T", help="a teacher's checkpoint")
    parser.add_argument("--hyp", required=True, metavar="H", help="fairseq-generate output with --nbest")
    parser.add_argument(
        "--model-weight", type=float, default=0.0, metavar="W", help="add W times the H- score"
    )


def run(args: argparse.Namespace) -> None:
    require_range(args, "model_weight", 0)
    samples = read_samples(args.hyp)
    most = max(len(sample.hypotheses) for sample in samples)
    if not 2 <= most <= MAX_CANDIDATES:
        raise UserError(
            f"{args.hyp} has {most} for each input: decode with --nbest from 2 to {MAX_CANDIDATES}"
        )
    from fairseq_coherence.restoring import load_teacher
    from fairseq_coherence.teachers.reranking import consensus

    teacher = load_teacher(args.teacher)
    chosen = []
    for sample in tqdm(samples, leave=False, disable=None):
        rewards = consensus(teacher, [hypothesis.text for hypothesis in sample.hypotheses])
        scores = [
            reward + args.model_weight * (hypothesis.score or 0.0)
            for reward, hypothesis in zip(rewards, sample.hypotheses, strict=True)
        ]
        rank = scores.index(max(scores))
        chosen.append({"id": sample.id, "rank": rank, "text": sample.hypotheses[rank].text, "scores": scores})
    print(json.dumps(chosen) if args.json else "\n".join(str(choice["text"]) for choice in chosen))
