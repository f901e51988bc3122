"""Learn the order of a text's sentences by REINFORCE, with a teacher as the only signal."""

import argparse

import torch

from fairseq_coherence import load

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("teacher", help="a checkpoint of --order relative or absolute")
parser.add_argument("reference", help="a text of several sentences")
args = parser.parse_args()

teacher = load(args.teacher)
if teacher.order == "next_step":
    parser.error("this example compares with a reference; a next_step teacher has sort() for the same job")
sentences = sorted(" ".join(words) for words in teacher.sentences_of(args.reference))
torch.manual_seed(1)
# A Plackett-Luce policy: the higher a sentence's score, the earlier it tends to come.
scores = torch.zeros(len(sentences), requires_grad=True)
optimizer = torch.optim.Adam([scores], lr=0.2)


def text_of(order: torch.Tensor) -> str:
    return " ".join(sentences[index] for index in order)


for _ in range(60):
    orders = (scores.detach() - torch.empty(32, len(sentences)).exponential_().log()).argsort(descending=True)
    rewards = torch.tensor(
        teacher.score([text_of(order) for order in orders], [args.reference] * len(orders))
    )
    log_probs = (scores[orders] - scores[orders].flip(1).logcumsumexp(1).flip(1)).sum(1)
    optimizer.zero_grad()
    (-(rewards - rewards.mean()) * log_probs).mean().backward()
    optimizer.step()

texts = [" ".join(sentences), text_of(scores.argsort(descending=True))]
for text, reward in zip(texts, teacher.score(texts, [args.reference] * 2), strict=True):
    print(f"{reward:+.2f}  {text}")
