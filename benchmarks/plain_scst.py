"""Self-critical training as one would first write it: fairseq's generator twice, and the literal rewards."""

from typing import Any

import torch
from fairseq import search
from fairseq.criterions.cross_entropy import CrossEntropyCriterion
from fairseq.data.data_utils import collate_tokens
from fairseq.sequence_generator import SequenceGenerator

from fairseq_coherence.metrics.overlap import bleu
from fairseq_coherence.teachers.paper.teacher import PaperTeacher, text_reward
from fairseq_coherence.text.sentences import split_sentences
from tests.literal import relative_rewards

TEMPERATURE, GAMMA = 0.5, 0.97


class PlainSelfCritical(CrossEntropyCriterion):
    def __init__(self, task: Any, teacher: PaperTeacher, max_tokens: int) -> None:
        super().__init__(task, sentence_avg=False)
        self.teacher = teacher
        self.max_tokens = max_tokens

    def reward(self, tokens: torch.Tensor, target: torch.Tensor) -> float:
        dictionary = self.task.target_dictionary
        words, gold = (dictionary.string(ids[ids != dictionary.pad()]).split() for ids in (tokens, target))
        text, reference = (self.teacher.encode(split_sentences(side)) for side in (words, gold))
        order = text_reward(relative_rewards(self.teacher.network, text, reference), len(reference))
        return order + bleu(words, gold, 4, smooth=True)

    def forward(
        self, model: Any, sample: dict[str, Any], reduce: bool = True
    ) -> tuple[Any, int, dict[str, Any]]:
        likelihood, size, log = super().forward(model, sample)
        dictionary = self.task.target_dictionary
        pad, end = dictionary.pad(), dictionary.eos()
        samples, greedy = (
            [
                found[0]["tokens"]
                for found in SequenceGenerator(
                    [model], dictionary, max_len_b=self.max_tokens, **way
                ).generate([model], sample)
            ]
            for way in ({"search_strategy": search.Sampling(dictionary), "temperature": TEMPERATURE}, {})
        )
        texts = zip(samples, greedy, sample["target"], strict=True)
        advantages = torch.tensor(
            [self.reward(ours, gold) - self.reward(base, gold) for ours, base, gold in texts],
            device=sample["target"].device,
        )
        actions = collate_tokens(samples, pad, end)
        previous = collate_tokens(samples, pad, end, move_eos_to_beginning=True)
        logits = model(**{**sample["net_input"], "prev_output_tokens": previous})[0]
        log_probs = (logits.float() / TEMPERATURE).log_softmax(2).gather(2, actions.unsqueeze(2)).squeeze(2)
        reinforcement = -(advantages.unsqueeze(1) * log_probs)[actions != pad].mean()
        return GAMMA * reinforcement * size + (1 - GAMMA) * likelihood, size, log
