"""The ready teacher: it gives each sentence a probability of each kind of fault, and scores by those."""

from collections.abc import Iterator, Sequence
from itertools import chain, islice, permutations

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F
from tqdm import tqdm

from fairseq_coherence.teachers.next_step import NextStepTeacher
from fairseq_coherence.teachers.ready import sorting
from fairseq_coherence.teachers.ready.head import FaultHead, as_rows
from fairseq_coherence.teachers.ready.network import Judgement
from fairseq_coherence.teachers.ready.reading import Pair
from fairseq_coherence.teachers.ready.scale import Costs, Scale
from fairseq_coherence.teachers.ready.signals import Evidence, Observer, Step
from fairseq_coherence.teachers.scores import KINDS, LOWEST, Finding, TextScore
from fairseq_coherence.text.markup import as_read, visible
from fairseq_coherence.text.sentences import DELIMITERS, has_words
from fairseq_coherence.text.splitting import split_text

STEPS_AT_ONCE = 256  # each such batch waits for the device once for each network
NO_END = 2 * LOWEST  # the logit of ending before the first sentence


class ReadyTeacher(NextStepTeacher):
    """See `NextStepTeacher` for what it does."""

    network: Observer
    reads_source = True
    is_slow = True
    end_bias = None  # it has learned where paragraphs end, so a guided generator keeps its own lengths

    def __init__(self, observer: Observer, head: FaultHead, scale: Scale, language: str = "en") -> None:
        self.network = observer.eval().requires_grad_(False)
        self.head = head.requires_grad_(False)
        self.scale = scale
        self._language = language

    @property
    def language(self) -> str:
        return self._language

    @property
    def expects_source(self) -> bool:
        return False

    @property
    def delimiters(self) -> Sequence[str]:
        return DELIMITERS

    def split_as_typed(self, text: str) -> list[str]:
        # To the splitter, a bare answer such as "144." or "B." is a list's marker.
        return split_text(text, self.language) or list(filter(has_words, [" ".join(visible(text).split())]))

    _split = split_as_typed

    def _weights(self) -> dict[str, Tensor]:
        return (
            super()._weights()
            | self.head.state_dict(prefix="faults.")
            | self.scale.state_dict(prefix="scale.")
        )

    def _knows(self, language: str, text: str) -> bool:
        return language in ("en", self.language)

    def _judge(self, texts: list[list[str]], sources: list[str]) -> list[TextScore]:
        evidence = self._observe(self._steps_of(texts, sources), sum(map(len, texts)))
        return [self._conclude(sentences, list(islice(evidence, len(sentences)))) for sentences in texts]

    def _steps_of(self, texts: list[list[str]], sources: list[str]) -> Iterator[Step]:
        for sentences, source in zip(texts, sources, strict=True):
            start, read = self._read_source(source), list(map(as_read, sentences))
            yield from (Step(start, read[:place], sentence) for place, sentence in enumerate(read))

    def _conclude(self, sentences: list[str], evidence: list[Evidence]) -> TextScore:
        if not any(map(has_words, sentences)):
            return TextScore(LOWEST, [(sentence, LOWEST) for sentence in sentences], LOWEST)
        probabilities, costs = self.weigh(evidence)
        signals = as_rows([each.signals for each in evidence])
        findings = []
        for place, column in self.head.found(signals, probabilities).items():
            kind, probability = KINDS[column], float(probabilities[place, column])
            earlier = evidence[place].partners.get(kind, -1)
            findings.append(Finding(kind, place, probability, earlier if earlier >= 0 else None))
        return TextScore(
            reward=float(self.scale.text_score(costs)),
            sentences=list(zip(sentences, self.scale.sentence_scores(costs).tolist(), strict=True)),
            end=max(LOWEST, float(F.logsigmoid(torch.tensor(evidence[-1].end)))),
            findings=findings,
        )

    def _next_log_probs(
        self, sources: list[str], prefixes: Sequence[Sequence[str]], candidates: Sequence[str | None]
    ) -> list[float]:
        starts = {source: self._read_source(source) for source in set(sources)}
        steps = [
            Step(starts[source], list(map(as_read, prefix)), as_read(candidate or ""))
            for source, prefix, candidate in zip(sources, prefixes, candidates, strict=True)
        ]
        ends = self._end_logits(steps)
        log_probs = F.logsigmoid(ends)
        going_on = F.logsigmoid(-ends)
        rows = [row for row, candidate in enumerate(candidates) if candidate is not None]
        evidence = self._observe((steps[row] for row in rows), len(rows))
        _, costs = self.weigh(list(evidence))
        log_probs[rows] = going_on[rows] + self.scale.sentence_scores(costs)
        return log_probs.tolist()

    def weigh(self, evidence: Sequence[Evidence]) -> tuple[Tensor, Costs]:
        """The probability of each fault (sentences, kinds), and what the sentences cost."""
        signals = as_rows([each.signals for each in evidence])
        probabilities = self.head.probabilities(signals)
        return probabilities, self.scale.costs(signals, probabilities)

    def _best_order(self, sentences: list[str], source: str) -> list[int]:
        start, reader = self._read_source(source), self.network.reader
        read = list(map(as_read, sentences))
        openings = self._verdicts([reader.pairs(start, sentence)[0] for sentence in read])
        links = self._verdicts([reader.pairs([one], other)[0] for one, other in permutations(read, 2)])
        orders, _ = sorting.search(openings, links)
        return orders[0]

    def _read_source(self, source: str) -> list[str]:
        return list(map(as_read, self.split_as_typed(source)))

    def _observe(self, steps: Iterator[Step], count: int) -> Iterator[Evidence]:
        batches = (list(islice(steps, STEPS_AT_ONCE)) for _ in _batch_starts(count, "scoring"))
        return chain.from_iterable(map(self.network, batches))

    def _end_logits(self, steps: list[Step]) -> Tensor:
        """(steps,): that the text ends after each one's prefix."""
        logits = torch.full([len(steps)], NO_END)
        if started := {row: step for row, step in enumerate(steps) if step.prefix}:
            reader = self.network.reader
            pairs = [
                reader.pairs([*source, *prefix[:-1]], prefix[-1])[-1]
                for source, prefix, _ in started.values()
            ]
            logits[list(started)] = self._verdicts(pairs).end
        return logits

    def _verdicts(self, pairs: list[Pair]) -> Judgement:
        batches = (pairs[start : start + STEPS_AT_ONCE] for start in _batch_starts(len(pairs), "comparing"))
        logits = torch.from_numpy(np.concatenate(list(map(self.network.verdicts, batches))))
        return Judgement(logits[:, :-1], logits[:, -1])


def _batch_starts(count: int, doing: str) -> Iterator[int]:
    """A terminal shows a bar during a long wait."""
    starts = range(0, count, STEPS_AT_ONCE)
    return iter(tqdm(starts, doing, delay=5, leave=False, disable=None if len(starts) > 1 else True))
