"""Tiny networks, and slow literal versions of what the package does fast."""

import functools
import itertools

import torch
import torch.nn.functional as F

from fairseq_coherence.tree.decoding import Distribution
from fairseq_coherence.tree.networks.base import TreeOptions
from fairseq_coherence.tree.networks.lstm import TreeLSTM
from fairseq_coherence.tree.networks.transformer import StackSizes, TreeTransformer
from fairseq_coherence.tree.slots.scoring import Scorer
from fairseq_coherence.tree.structure import EDGE, END, PAD, UNKNOWN, GrowingTree
from fairseq_coherence.tree.trajectories import stack_trees
from fairseq_coherence.tree.vocabulary import OutputVocabulary

VARIANTS = {
    "lstm": {"lstm": True, "source": "bag"},
    "lstm-sentence": {"lstm": True, "end_head": True, "tree_encoding": True, "slot_context": True},
    "lstm-attending": {"lstm": True, "source": "bag", "bag_attention": True, "end_head": True},
    "transformer": {"source": "bag"},
    "transformer-head": {"end_head": True, "tree_encoding": True, "slot_context": True},
    "transformer-free": {"source": "none", "end_head": True},
    "level-parallel": {"end_head": True, "tree_encoding": True, "level_parallel": True, "slot_context": True},
}


def network(variant, vocabulary=9, seed=0):
    """Untrained, but with uneven outputs, so that no two actions tie."""
    given = dict(VARIANTS[variant])
    lstm = given.pop("lstm", False)
    bag_attention = given.pop("bag_attention", False)
    switches = dict.fromkeys(["tree_encoding", "end_head", "level_parallel", "slot_context"], False)
    sizes = {"source_vocabulary": vocabulary, "vocabulary": vocabulary, "share_source_embedding": True}
    options = TreeOptions(**{"source": "sequence", "dropout": 0.1, **sizes, **switches, **given})
    torch.manual_seed(seed)
    stack = StackSizes(8, 16, 2, 2)
    made = TreeLSTM(options, 8, 12, 2, bag_attention) if lstm else TreeTransformer(options, stack, stack)
    with torch.no_grad():
        made.output_bias.normal_(std=0.3)[END] += 1.5
        made.embedding.weight.mul_(2 if lstm else 0.7)
    return made.eval()


def batch(sentences):
    width = max(map(len, sentences))
    return torch.tensor([[*words, EDGE, *[PAD] * (width - len(words))] for words in sentences])


@functools.cache
def _nested(words):
    if not words:
        return [None]
    return [
        (word, left, right)
        for at, word in enumerate(words)
        for left, right in itertools.product(_nested(words[:at]), _nested(words[at + 1 :]))
    ]


def all_trees(words):
    """Every binary tree that reads as `words`."""
    trees = []
    for root in _nested(tuple(words)):
        queue = [root]
        for node in queue:
            queue += node[1:] if node else []
        trees.append(GrowingTree.from_actions(node[0] if node else END for node in queue))
    return trees


def all_sentences(words, longest, shortest=0):
    return [s for length in range(shortest, longest + 1) for s in itertools.product(words, repeat=length)]


def dense_log_probs(net, source, trees, temperature=1.0, threshold=0.5):
    """(trees, steps, vocabulary) from one full pass, with `<end>` in column END."""
    slots, _ = stack_trees(trees)
    features = net(net.encode(batch([source] * len(trees))), slots)
    logits = (features @ net.embedding.weight.T + net.output_bias) / temperature
    ids = torch.arange(logits.size(2))
    if net.end_head is None:
        return logits.masked_fill((ids != END) & (ids < UNKNOWN), -torch.inf).log_softmax(2)
    ends = (net.end_head(features) - torch.tensor(threshold).logit()) / temperature
    words = logits.masked_fill(ids < UNKNOWN, -torch.inf).log_softmax(2) + F.logsigmoid(-ends)
    return torch.where(ids == END, F.logsigmoid(ends), words)


def tree_log_probs(net, source, trees, **settings):
    actions = stack_trees(trees)[1]
    taken = dense_log_probs(net, source, trees, **settings).gather(2, actions[..., None])[..., 0]
    return taken.masked_fill(actions == PAD, 0).sum(1).tolist()


@torch.no_grad()
def decode(net, sources, rules, search, shortlist, vocabulary=None, **settings):
    """`search(rule, vocabulary)` for each source."""
    vocabulary = vocabulary or OutputVocabulary(net.options.vocabulary)
    encoded = net.encode(batch(sources).to(net.embedding.weight.device))
    scorer = Scorer(net, encoded, rules, vocabulary, Distribution(**settings), shortlist)
    return scorer.run([search(rule, vocabulary) for rule in rules])
