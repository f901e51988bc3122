"""The ready teacher: ALBERT judges how a sentence fits, and a language model how it reads."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import islice, permutations

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from tqdm import tqdm

from fairseq_coherence.teachers.next_step import NextStepTeacher
from fairseq_coherence.teachers.ready import sorting
from fairseq_coherence.teachers.ready.base_models import BaseModel, fetch
from fairseq_coherence.teachers.ready.fluency import Fluency
from fairseq_coherence.teachers.ready.network import Judgement, Verdict
from fairseq_coherence.teachers.ready.reading import Pair, as_written
from fairseq_coherence.teachers.ready.storing import Stored, build
from fairseq_coherence.teachers.repeats import is_repeat
from fairseq_coherence.teachers.scores import LOWEST
from fairseq_coherence.text.markup import as_read
from fairseq_coherence.text.sentences import DELIMITERS
from fairseq_coherence.text.splitting import split_text

# These were chosen on the validation rows of the rated sets.
# Each is added to a fault's logit. People mind a sentence that comes too late far more than a gap.
STRICTNESS = {
    Verdict.EARLIER: 3.0,
    Verdict.LATER: -1.0,
    Verdict.FOREIGN: 2.0,
    Verdict.REPEATED: 2.0,
    Verdict.GARBLED: 1.0,
    Verdict.GENERATED: 1.0,
}
FLUENCY_WEIGHT = 0.7
FLUENT_ENOUGH = -1.5  # a mean log-probability of tokens; a likelier sentence gains no more

TEXTS_AT_ONCE = 8
PAIRS_AT_ONCE = 8
REMEMBERED_PAIRS = 2**13


class ReadyTeacher(NextStepTeacher):
    """It reads a source as the start of the text. See `NextStepTeacher` for what it does."""

    network: nn.ModuleDict
    reads_source = True
    is_slow = True
    end_bias = None  # it has learned where paragraphs end, so a guided generator keeps its own lengths

    def __init__(self, stored: Stored, language_model: BaseModel, language: str = "en") -> None:
        _, language_model_folder = fetch(BaseModel(**stored.description), language_model)
        with torch.random.fork_rng(devices=[]):  # leave the caller's random numbers alone
            _, pair_network, self.reader = build(stored)
        self.network = nn.ModuleDict({"pairs": pair_network, "fluency": Fluency(language_model_folder)})
        self.network.eval().requires_grad_(False)
        self.language = language
        self._judged: dict[Pair, Tensor] = {}  # a guide and an audit ask about many pairs again

    @property
    def expects_source(self) -> bool:
        return False

    @property
    def delimiters(self) -> Sequence[str]:
        return DELIMITERS

    def split_as_typed(self, text: str) -> list[str]:
        return split_text(text, self.language)

    _split = split_as_typed

    def _steps(self, texts: list[list[str]], sources: list[str]) -> list[list[float]]:
        steps = []
        for first in tqdm(range(0, len(texts), TEXTS_AT_ONCE), "scoring", delay=5, leave=False, disable=None):
            batch = slice(first, first + TEXTS_AT_ONCE)
            steps += self._batch_steps(texts[batch], sources[batch])
        return steps

    def _batch_steps(self, texts: list[list[str]], sources: list[str]) -> list[list[float]]:
        prefixes, candidates, wholes = [], [], []
        for sentences, source in zip(texts, sources, strict=True):
            start = self._read_source(source)
            whole = [*start, *map(as_read, sentences)]
            prefixes += [whole[:place] for place in range(len(start), len(whole))]
            candidates += whole[len(start) :]
            wholes.append(whole)
        scores = iter(self._sentence_scores(prefixes, candidates))
        ends = F.logsigmoid(self._end_logits(wholes)).tolist()
        return [[*islice(scores, len(sentences)), end] for sentences, end in zip(texts, ends, strict=True)]

    def _text_scores(
        self, texts: list[list[str]], sources: list[str], steps: list[list[float]]
    ) -> list[float]:
        return list(map(_mean_over_words, texts, steps))

    def _next_steps(
        self, sources: list[str], prefixes: Sequence[Sequence[str]], candidates: Sequence[str | None]
    ) -> list[float]:
        starts = {source: self._read_source(source) for source in set(sources)}
        read = [
            [*starts[source], *map(as_read, prefix)] for source, prefix in zip(sources, prefixes, strict=True)
        ]
        rows = [row for row, candidate in enumerate(candidates) if candidate is not None]
        fits = self._sentence_scores(
            [read[row] for row in rows], [as_read(candidates[row] or "") for row in rows]
        )
        # No text ends before its first sentence, whatever its source looks like.
        ends = self._end_logits([text if prefix else [] for text, prefix in zip(read, prefixes, strict=True)])
        steps = F.logsigmoid(ends)
        steps[rows] = F.logsigmoid(-ends[rows]) + torch.tensor(fits)
        return steps.tolist()

    def _best_order(self, sentences: list[str], source: str) -> list[int]:
        start = self._read_source(source)
        read = list(map(as_read, sentences))
        openings = self._judge([self.reader.pairs(start, sentence)[0] for sentence in read])
        pairs = [self.reader.pairs([one], other)[0] for one, other in permutations(read, 2)]
        links = self._judge(pairs, progress="sorting")
        orders, _ = sorting.search(openings, links)
        return orders[0]

    def _read_source(self, source: str) -> list[str]:
        return list(map(as_read, self.split_as_typed(source)))

    def _sentence_scores(self, prefixes: list[list[str]], candidates: list[str]) -> list[float]:
        scores = [LOWEST] * len(candidates)
        rows = [
            row for row, candidate in enumerate(candidates) if not is_repeat(candidate, prefixes[row][-1:])
        ]
        asked = [prefixes[row] for row in rows], [candidates[row] for row in rows]
        pieces = list(map(self.reader.pairs, *asked))
        verdicts = self._judge([pair for pairs in pieces for pair in pairs]).verdicts
        strictness = torch.tensor([STRICTNESS.get(verdict, 0.0) for verdict in Verdict])
        fits = iter((verdicts + strictness).log_softmax(1)[:, Verdict.NEXT].tolist())
        with self._inference():
            fluencies = self.network["fluency"](*asked)
        for row, pairs, fluency in zip(rows, pieces, fluencies, strict=True):
            fit = min(islice(fits, len(pairs)))  # a long sentence is as good as its worst piece
            total = fit + FLUENCY_WEIGHT * min(0.0, fluency - FLUENT_ENOUGH)
            scores[row] = LOWEST * math.tanh(total / LOWEST)  # so that only a repeat reaches the floor
        return scores

    def _end_logits(self, texts: list[list[str]]) -> Tensor:
        """(texts,): that each ends after its last sentence."""
        logits = torch.full([len(texts)], 2 * LOWEST)
        rows = [row for row, text in enumerate(texts) if text]
        logits[rows] = self._judge(
            [self.reader.pairs(texts[row][:-1], texts[row][-1])[-1] for row in rows]
        ).end
        return logits

    def _judge(self, pairs: list[Pair], progress: str = "") -> Judgement:
        """On the CPU, in float32. `progress` labels a bar, which a terminal shows during a long wait."""
        if len(self._judged) > REMEMBERED_PAIRS:
            self._judged.clear()
        new = [pair for pair in dict.fromkeys(pairs) if pair not in self._judged]
        starts = range(0, len(new), PAIRS_AT_ONCE)
        for start in tqdm(starts, progress, delay=5, leave=False, disable=None if progress else True):
            batch = new[start : start + PAIRS_AT_ONCE]
            with self._inference():
                logits = torch.column_stack(self.network["pairs"](batch)).cpu()
            self._judged.update(zip(batch, logits, strict=True))
        outputs = self.network["pairs"].head.out_features
        logits = torch.stack([self._judged[pair] for pair in pairs]) if pairs else torch.zeros(0, outputs)
        return Judgement(logits[:, :-1], logits[:, -1])

    @contextmanager
    def _inference(self) -> Iterator[None]:
        with torch.no_grad(), torch.autocast(self.network["pairs"].device.type, enabled=False):
            yield


def _mean_over_words(sentences: list[str], steps: list[float]) -> float:
    """So that one long bad sentence costs what it should. The end is left out."""
    words = [max(1, len(as_written(as_read(sentence)).split())) for sentence in sentences]
    return sum(step * count for step, count in zip(steps[:-1], words, strict=True)) / sum(words)
