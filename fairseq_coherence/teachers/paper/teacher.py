"""A trained teacher: words in, rewards out."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, islice

import torch

from fairseq_coherence.corpora.preparation import Preparation
from fairseq_coherence.devices import to_device, without_gradients
from fairseq_coherence.errors import UserError
from fairseq_coherence.teachers.base import Teacher
from fairseq_coherence.teachers.paper.network import Documents, OrderEncoder
from fairseq_coherence.teachers.paper.order_rewards import absolute_rewards, relative_rewards
from fairseq_coherence.teachers.scores import TextScore
from fairseq_coherence.text.recipe_cleaning import tokenize
from fairseq_coherence.text.sentences import DELIMITERS, split_sentences
from fairseq_coherence.text.subwords import Vocabulary

TEXTS_AT_ONCE = 256

Sentences = Sequence[Sequence[int]]  # one text, as the teacher's own ids


def text_reward(sentence_rewards: Sequence[float], gold_sentences: int) -> float:
    """Divided by the longer text's number of sentences, or stopping early would raise it."""
    return sum(sentence_rewards) / max(len(sentence_rewards), gold_sentences, 1)


@dataclass
class PaperTeacher(Teacher):
    """It compares a text with its reference.

    Attributes:
        order: "absolute" or "relative"
        cleaned: whether its corpus was cleaned as recipes are, as its input then must be
        preparation: how its corpus was prepared, if that is known; it takes the place of `cleaned`
    """

    network: OrderEncoder
    vocabulary: Vocabulary
    order: str
    min_window: int = 3
    max_window: int = 6
    delimiters: Sequence[str] = DELIMITERS
    cleaned: bool = False
    preparation: Preparation | None = None

    def score(self, hypotheses: Sequence[str], references: Sequence[str]) -> list[float]:
        """Each hypothesis's reward, from -2 to 2. Texts may be raw or tokenised."""
        return [score.reward for score in self.score_sentences(hypotheses, references)]

    def score_sentences(self, hypotheses: Sequence[str], references: Sequence[str]) -> list[TextScore]:
        """With each sentence's reward too. An absolute teacher gives each the text's reward (Eq. 14)."""
        if isinstance(hypotheses, str) or isinstance(references, str):
            raise UserError("hypotheses and references must be lists of texts, not single strings")
        if len(hypotheses) != len(references):
            raise UserError(f"there are {len(hypotheses)} hypotheses, but {len(references)} references")
        scores = []
        for start in range(0, len(hypotheses), TEXTS_AT_ONCE):
            texts = [self.sentences_of(text) for text in hypotheses[start : start + TEXTS_AT_ONCE]]
            wanted = references[start : start + TEXTS_AT_ONCE]
            number = {text: row for row, text in enumerate(dict.fromkeys(wanted))}
            gold = [self.encode(self.sentences_of(text)) for text in number]
            reference_of = [number[text] for text in wanted]
            rewards = self.rewards([self.encode(text) for text in texts], gold, reference_of)
            for text, reward, row in zip(texts, rewards, reference_of, strict=True):
                each = reward if isinstance(reward, list) else [reward] * len(text)
                total = text_reward(reward, len(gold[row])) if isinstance(reward, list) else reward
                scores.append(TextScore(total, list(zip(map(" ".join, text), each, strict=True))))
        return scores

    def sentences_of(self, text: str) -> list[list[str]]:
        if self.preparation:
            return split_sentences(self.preparation.words(text), self.delimiters)
        return split_sentences(tokenize(text) if self.cleaned else text.split(), self.delimiters)

    def encode(self, sentences: Sequence[Sequence[str]]) -> Sentences:
        return [list(chain.from_iterable(map(self.vocabulary.ids_of, words))) for words in sentences]

    @without_gradients()
    def rewards(
        self, hypotheses: Sequence[Sentences], references: Sequence[Sentences], reference_of: Sequence[int]
    ) -> Sequence[float | list[float]]:
        """One number for each hypothesis (absolute), or one for each of its sentences (relative)."""
        device = self.network.embedding.weight.device
        # An empty text reads as one sentence with no words, and its reward is thrown away.
        if self.order == "relative":  # sentences past the gold's end score 0, so they are not read
            read = [text[: len(references[row])] for text, row in zip(hypotheses, reference_of, strict=True)]
        else:
            read = list(hypotheses)
        documents = Documents.of([text or [[]] for text in [*references, *read]], device)
        rows = to_device(reference_of, device)
        with torch.autocast(device.type, enabled=False):
            if self.order == "absolute":
                whole = absolute_rewards(self.network, documents, rows).tolist()
                return [reward if text else 0.0 for reward, text in zip(whole, read, strict=True)]
            flat = iter(
                relative_rewards(self.network, documents, rows, self.min_window, self.max_window).tolist()
            )
        return [
            list(islice(flat, max(len(part), 1)))[: len(part)] + [0.0] * (len(text) - len(part))
            for text, part in zip(hypotheses, read, strict=True)
        ]
