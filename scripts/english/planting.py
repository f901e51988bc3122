"""Steps whose fault is known: those of sound texts, faults planted in them, and those that people marked."""

import random
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from fairseq_coherence.teachers.negatives.sentences import GARBLINGS
from fairseq_coherence.teachers.ready.signals import Step
from fairseq_coherence.teachers.repeats import wording
from fairseq_coherence.text.markup import as_read
from fairseq_coherence.text.splitting import sentence_spans, split_text
from scripts.english import prompts, texts
from scripts.english.texts import Sound
from scripts.english.train_relations import negated, shortened
from scripts.english.train_roles import filler

PARAGRAPHS = {"narrative": 40, "procedural": 24, "encyclopaedic": 20, "news": 10, "expository": 10}
LONGEST = 7  # sentences of a paragraph
MARKED_ANSWERS = 110
MARKS = {
    "redundant": "repeat",
    "duplication": "repeat",
    "irrelevant": "off_topic",
    "salience": "off_topic",
    "incoherent": "garbled",
    "language": "garbled",
    "inconsistency": "contradiction",
    "discontinuity": "out_of_order",
}
FACTUAL_MARKS = ("wrong-grounding", "unverifiable")


class Labelled(NamedTuple):
    """`sureness` is the probability of the fault. A planted one is not always one that a reader would see."""

    step: Step
    kind: str | None = None
    sureness: float = 1.0


def read(source: str, sentences: list[str]) -> tuple[list[str], list[str]]:
    return list(map(as_read, split_text(source))), list(map(as_read, sentences))


def steps_of(source: str, sentences: list[str]) -> list[Step]:
    start, text = read(source, sentences)
    return [Step(start, text[:place], sentence) for place, sentence in enumerate(text)]


def marked_sentences(row: dict[str, Any]) -> tuple[list[str], list[set[str]]]:
    """A marked text's sentences, and the kinds of the marks on each. Of a pair, the later is at fault."""
    latest = {
        span["pair"]: span for span in sorted(row["spans"], key=lambda span: span["start"]) if "pair" in span
    }
    spans = [span for span in row["spans"] if latest.get(span.get("pair"), span) is span]
    sentences, kinds = [], []
    for start, end in sentence_spans(row["text"]):
        sentences.append(row["text"][start:end])
        touching = (span for span in spans if min(end, span["end"]) - max(start, span["start"]) > 3)
        kinds.append({span["kind"] for span in touching}.difference(FACTUAL_MARKS))
    return sentences, kinds


def with_source(text: Sound, draw: random.Random) -> Sound:
    """Some texts get a prompt, some have their first sentence as the source, and the rest have none."""
    text = text._replace(sentences=text.sentences[:LONGEST])
    chance = draw.random()
    if chance < 0.3:
        return text._replace(source=text.sentences[0], sentences=text.sentences[1:])
    if chance < 0.45 and text.origin == "narrative":
        return text._replace(source=prompts.prompt(prompts.STORIES, "", draw))
    if chance < 0.75 and text.source and text.origin in ("procedural", "encyclopaedic"):
        patterns = prompts.COOKING if text.origin == "procedural" else prompts.PATTERNS
        return text._replace(source=prompts.prompt(patterns, text.source, draw))
    return text._replace(source="")


def sound_texts(data: Path, draw: random.Random) -> list[Sound]:
    found = [*texts.written("train"), *texts.written("valid")]
    for genre, count in PARAGRAPHS.items():
        found += [with_source(text, draw) for text in texts.prose(data, genre, "train", count, draw)]
    for poem in texts.poems():
        *lines, refrain = poem
        song = [*lines[:2], refrain, *lines[2:], refrain, *[refrain] * (draw.random() < 0.2)]
        found.append(Sound(prompts.prompt(prompts.POEMS, "", draw) * (draw.random() < 0.7), song, "verse"))
    for prompt, *lines, refrain in texts.poems("songs.txt"):
        song = [*lines[:2], refrain, *lines[2:], refrain]
        found += [Sound(prompt, song, "verse"), Sound(draw.choice([prompt, ""]), lines, "verse")]
    return found


class Planter:
    def __init__(self, sound: list[Sound], draw: random.Random) -> None:
        self.sound = sound
        self.draw = draw
        self.fillers = texts.in_split(texts.lines_of("fillers.txt"), "valid")  # which the roles never saw
        self.frames = texts.lines_of("frames.txt")

    def faults(self, text: Sound) -> Iterator[Labelled]:
        source, sentences = read(text.source, text.sentences)
        for kind, earlier, sentence in text.faults:
            if self.draw.random() < 0.6:
                place = self.draw.randint(earlier + 1, len(sentences))
                yield Labelled(Step(source, sentences[:place], as_read(sentence)), kind)
        if text.origin == "answers":
            yield from self.other_answer(text, source)
        ways = [self.foreign, self.copied, self.padded, self.garbled]
        if len(sentences) > 3 and text.origin not in ("verse", "answers"):
            ways += [self.swapped, self.moved, self.changed]
        for way in self.draw.sample(ways, min(len(ways), 3 if text.origin == "answers" else 5)):
            yield from way(text, source, sentences)
        if text.origin in ("answers", "texts") and self.draw.random() < 0.5:
            yield from self.misplaced(text, source, sentences)
        if text.origin == "answers":
            yield from self.concluded(text, source, sentences)

    def place(self, sentences: list[str]) -> int:
        return self.draw.randint(1, len(sentences))

    def other(self, text: Sound) -> Sound:
        """Often one of the same kind with words in common, which is harder to tell apart."""
        others = [other for other in self.sound if other is not text and other.origin != "verse"]
        if self.draw.random() < 0.4:
            return self.draw.choice(others)
        ours = wording(" ".join(text.sentences)).words

        def likeness(other: Sound) -> float:
            theirs = wording(" ".join(other.sentences)).words
            return (other.origin == text.origin) + len(ours & theirs) / len(ours | theirs)

        return max(self.draw.sample(others, 12), key=likeness)

    def other_answer(self, text: Sound, source: list[str]) -> Iterator[Labelled]:
        _, sentences = read("", self.other(text).sentences)
        for place in sorted({0, self.draw.randrange(min(5, len(sentences))), min(5, len(sentences)) - 1}):
            if len(sentences[place].split()) > 4:
                yield Labelled(Step(source, sentences[:place], sentences[place]), "off_topic")

    def foreign(self, text: Sound, source: list[str], sentences: list[str]) -> Iterator[Labelled]:
        """One sentence of another text, and sometimes its next one too."""
        _, other = read("", [each for each in self.other(text).sentences if len(each.split()) > 3])
        prefix = sentences[: self.place(sentences)]
        for sentence in other[self.draw.randrange(len(other) + 1) - 1 :][: 1 + (self.draw.random() < 0.4)]:
            yield Labelled(Step(source, prefix, sentence), "off_topic")
            prefix = [*prefix, sentence]

    def concluded(self, text: Sound, source: list[str], sentences: list[str]) -> Iterator[Labelled]:
        """An answer may close by saying its point again, once."""
        for fault in text.faults:
            if fault.kind == "repeat":
                opening = self.draw.choice(["Overall,", "In conclusion,", "In summary,", "In short,"])
                sentence = as_read(f"{opening} {fault.sentence[0].lower()}{fault.sentence[1:]}")
                yield Labelled(Step(source, sentences, sentence), "repeat", 0.15)

    def misplaced(self, text: Sound, source: list[str], sentences: list[str]) -> Iterator[Labelled]:
        """A line of verse, in prose. Its role alone must not excuse it."""
        lines = [line for poem in texts.poems() for line in poem]
        sentence = self.draw.choice(lines)
        yield Labelled(
            Step(source, sentences[: self.place(sentences) - bool(source)], as_read(sentence)), "off_topic"
        )

    def copied(self, text: Sound, source: list[str], sentences: list[str]) -> Iterator[Labelled]:
        prefix = sentences[: self.place(sentences)]
        sentence = self.draw.choice(prefix)
        if text.origin == "verse":  # a refrain is no fault, but a line over and over is
            yield Labelled(
                Step(source, [*prefix[:2], *[sentence] * self.draw.randint(2, 4)], sentence), "repeat"
            )
        elif source and self.draw.random() < 0.3:
            is_prompt = text.origin == "answers" or source[-1].endswith("?")
            yield Labelled(Step(source, [], source[-1]), "empty" if is_prompt else "repeat")
        else:
            yield Labelled(Step(source, prefix, sentence), "repeat", 1 if len(sentence.split()) > 3 else 0.5)

    def changed(self, text: Sound, source: list[str], sentences: list[str]) -> Iterator[Labelled]:
        prefix = sentences[: self.place(sentences)]
        for change, kind in ((negated, "contradiction"), (shortened, "repeat")):
            if changed := change(self.draw.choice(prefix)):
                yield Labelled(Step(source, prefix, changed), kind)

    def swapped(self, text: Sound, source: list[str], sentences: list[str]) -> Iterator[Labelled]:
        place = self.draw.randrange(len(sentences) - 1)
        prefix = [*sentences[:place], sentences[place + 1]]
        yield Labelled(Step(source, prefix, sentences[place]), "out_of_order", 0.9)

    def moved(self, text: Sound, source: list[str], sentences: list[str]) -> Iterator[Labelled]:
        """A sentence comes far too late, or too soon."""
        first = self.draw.randrange(len(sentences) - 2)
        last = self.draw.randrange(first + 2, len(sentences))
        if self.draw.random() < 0.5:
            prefix = [*sentences[:first], *sentences[first + 1 : last + 1]]
            yield Labelled(Step(source, prefix, sentences[first]), "out_of_order")
        else:
            yield Labelled(
                Step(source, sentences[:first], sentences[last]), "out_of_order", 0.7 if first else 0.3
            )

    def padded(self, text: Sound, source: list[str], sentences: list[str]) -> Iterator[Labelled]:
        """One empty sentence is a courtesy. A run of them is a fault."""
        about = text.source or sentences[0]
        prefix = sentences[: self.draw.choice([0, len(sentences), self.place(sentences)])]
        if self.draw.random() < 0.3:
            count = self.draw.choice([1, 1, 2, 5, 6])
            *before, last = (
                as_read(texts.with_topic(each, about, self.draw))
                for each in self.draw.sample(self.frames, count)
            )
            yield Labelled(Step(source, [*prefix, *before], last), "empty", 1 if count > 4 else 0.1)
            return
        for sureness in (0.5, 1, 1)[: self.draw.randint(1, 3)]:
            sentence = as_read(filler(self.fillers, about, self.draw))
            yield Labelled(Step(source, prefix, sentence), "empty", sureness)
            prefix = [*prefix, sentence]

    def garbled(self, text: Sound, source: list[str], sentences: list[str]) -> Iterator[Labelled]:
        place = self.place(sentences) - 1
        words, other = sentences[place].split(), " ".join(self.other(text).sentences).split()
        (garble,) = self.draw.choices(list(GARBLINGS), list(GARBLINGS.values()))
        garbled, chance = garble(words, other, self.draw) if len(words) > 5 else words, self.draw.random()
        if chance < 0.12:  # a loop
            garbled = (
                words[: self.draw.randint(0, 6)] + words[-self.draw.randint(1, 5) : -1] * 5 + words[-1:] * 3
            )
        elif chance < 0.24:  # junk
            garbled = self.draw.choices(words + other, k=self.draw.randint(4, 25))
        if garbled != words:
            yield Labelled(Step(source, sentences[:place], as_read(" ".join(garbled))), "garbled")


def marked_answers(data: Path) -> Iterator[Labelled]:
    """People also mark what is on the subject but beside the question, so that mark counts for less."""
    rows = [row for row in texts.records(data / "marked/qa_feedback.jsonl.xz") if row["split"] == "train"]
    for row in rows[:MARKED_ANSWERS]:
        sentences, marks = marked_sentences(row)
        for step, kinds in zip(steps_of(row["source"], sentences), marks, strict=True):
            kind = next((MARKS[mark] for mark in MARKS if mark in kinds), None)
            yield Labelled(step, kind, 0.4 if kind == "off_topic" else 1)


def labelled_steps(data: Path, seed: int = 1) -> list[Labelled]:
    draw = random.Random(seed)
    sound = sound_texts(data, draw)
    labelled = []
    for text in sound:
        # Each text has its own draws, so that changing one leaves the others' steps as they were.
        planter = Planter(sound, random.Random(" ".join(text.sentences)))
        labelled += map(Labelled, steps_of(text.source, text.sentences))
        labelled += planter.faults(text)
    return labelled + list(marked_answers(data))
