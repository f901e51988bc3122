"""A teacher whose verdicts follow from a few words, in place of whichever one a command opens."""

import csv
import json
import math

from fairseq_coherence.teachers import loading
from fairseq_coherence.teachers.scores import KINDS, Finding, TextScore
from fairseq_coherence.text.splitting import split_text
from tests.commands import USER_DIR

SMALL_TEACHER = USER_DIR.parent / "tests/fixtures/v1/next_step.pt"


class Checker:
    """A sentence with "never" contradicts the first, and one with "whales" is off the topic. Each costs 1.

    Attributes:
        calls: the texts of each call
        fails_at: the number of the call that raises KeyboardInterrupt
    """

    def __init__(self, monkeypatch):
        self.calls, self.fails_at, self.reward = [], None, None
        self.teacher = loading.load_teacher(SMALL_TEACHER)
        self.teacher.kinds = KINDS
        self.teacher.score_sentences = self.score_sentences
        self.teacher._split = self.teacher.split_as_typed = split_text
        monkeypatch.setattr(loading, "load_teacher", lambda name: self.teacher)

    def score_sentences(self, texts, sources):
        if len(self.calls) == self.fails_at:
            self.fails_at = None
            raise KeyboardInterrupt
        self.calls.append(texts)
        return list(map(self._score, map(self.teacher.split, texts), sources))

    def _score(self, sentences, source):
        if "¿" in "".join(sentences):
            return TextScore(math.nan, [], not_judged="not English")
        findings = []
        for place, sentence in enumerate(sentences):
            findings += [Finding("contradiction", place, 0.9, 0)] * ("never" in sentence)
            findings += [Finding("off_topic", place, 0.8)] * ("whales" in sentence.lower())
        reward = self.reward(sentences, source) if self.reward else -1.0 - len(findings)
        return TextScore(reward if sentences else -8.0, [(each, -1.0) for each in sentences], -0.5, findings)


def write_rows(path, rows):
    if path.suffix == ".csv":
        with open(path, "w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows([rows[0].keys(), *(row.values() for row in rows)])
    else:
        path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def json_lines(path):
    return list(map(json.loads, path.read_text(encoding="utf-8").splitlines()))
