"""The ready teacher's own frozen layers and adapters, beside transformers' model with peft's adapters.

python -m benchmarks.frozen_layers
"""

import argparse

import torch
from peft import LoraConfig, get_peft_model
from transformers import AlbertModel

from benchmarks.harness import compare
from fairseq_coherence import load
from fairseq_coherence.teachers.ready import base_models
from fairseq_coherence.teachers.ready.layers import RANK
from fairseq_coherence.teachers.ready.reading import Pair

PAIRS, CONTEXT_TOKENS, CANDIDATE_TOKENS = 12, 48, 24


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=5)
    args = parser.parse_args()
    torch.set_num_threads(1)
    ours = load("english").network.order
    model = base_models.ALBERT
    albert = AlbertModel.from_pretrained(model.name, revision=model.revision, hidden_act="gelu")
    peer = get_peft_model(albert, LoraConfig(r=RANK, target_modules="all-linear")).merge_and_unload()

    ids = torch.randint(5, 1000, (PAIRS, CONTEXT_TOKENS + CANDIDATE_TOKENS + 3))  # with three marks
    pairs = [Pair(tuple(row[:CONTEXT_TOKENS]), tuple(row[-CANDIDATE_TOKENS:])) for row in ids.tolist()]
    row = compare("ALBERT", lambda: ours(pairs), "peft, merged", lambda: peer(ids), args.repeats)
    print(f"{row.work} beside {row.beside}: {row.ratio:.2f} ({min(row.ratios):.2f} to {max(row.ratios):.2f})")


if __name__ == "__main__":
    main()
