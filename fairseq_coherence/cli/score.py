"""`fairseq-coherence score`"""

import argparse
import json
from statistics import fmean

from fairseq_coherence.evaluation.generate_output import read_pairs


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--teacher", required=True, metavar="T", help="a teacher's checkpoint")
    parser.add_argument(
        "--hyp", required=True, metavar="H", help="fairseq-generate output, or one text a line"
    )
    parser.add_argument("--ref", metavar="R", help="one reference a line (default: the T- lines of H)")
    parser.add_argument("--summary", action="store_true", help="print the mean reward alone")


def run(args: argparse.Namespace) -> None:
    hypotheses, references = read_pairs(args.hyp, args.ref)
    from fairseq_coherence.restoring import load_teacher

    scores = load_teacher(args.teacher).score_sentences(hypotheses, references)
    mean = fmean(score.reward for score in scores)
    if args.json and args.summary:
        print(json.dumps({"reward": mean, "texts": len(scores)}))
    elif args.json:
        rows = [
            {
                "reward": score.reward,
                "sentences": [{"text": text, "reward": each} for text, each in score.sentences],
            }
            for score in scores
        ]
        print(json.dumps(rows))
    else:
        for number, score in enumerate([] if args.summary else scores):
            print(f"{score.reward:+.3f}  text {number}")
            for text, reward in score.sentences:
                print(f"    {reward:+.3f}  {text}")
        print(f"{mean:+.3f}  mean reward of {len(scores):,} texts in {args.hyp}")
