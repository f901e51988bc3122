"""Several systems' outputs on one test set, with the files that go with them."""

import dataclasses
import re
from collections.abc import Sequence
from dataclasses import dataclass

from fairseq_coherence.errors import UserError
from fairseq_coherence.evaluation.generate_output import (
    Sample,
    ScoredText,
    line_up,
    look_unrelated,
    own_references,
    read_references,
    read_samples,
    refuse_json,
)
from fairseq_coherence.files.skips import SkipLog
from fairseq_coherence.files.text import read_lines
from fairseq_coherence.metrics.unknown_words import UNKNOWN, UNKNOWN_REFERENCE
from fairseq_coherence.recipes.options import ReadOptions
from fairseq_coherence.recipes.reading import read_recipes
from fairseq_coherence.recipes.recipe import Recipe
from fairseq_coherence.tree.structure import Tree

_SUBWORD_MARKS = {re.compile("▁"): "sentencepiece", re.compile(r"[^\s@]@@ "): "subword_nmt"}
_MOSES_MARK = re.compile("&apos;|@-@")  # which sacrebleu's tokenisers do not undo
_SPACED_MARK = re.compile(r"&apos;|@-@|\w [.,](?!\S)")
_ATTACHED_STOP = re.compile(r"\w\.$")
_STRAY_SHARE = 0.01  # of the texts: so few marks are part of the text


@dataclass(frozen=True)
class System:
    name: str
    path: str
    samples: Sequence[Sample]

    @property
    def texts(self) -> list[str]:
        """The best hypothesis of each sample."""
        return [sample.hypotheses[0].text for sample in self.samples]

    @property
    def has_references(self) -> bool:
        return all(sample.reference is not None for sample in self.samples)

    @property
    def sources(self) -> list[str | None]:
        return [sample.source for sample in self.samples]

    def tree(self, sample: Sample, hypothesis: ScoredText) -> Tree | None:
        """The hypothesis's tree, if one was printed."""
        if hypothesis.alignment is None:
            return None
        try:
            return Tree.from_alignment(hypothesis.alignment, None if hypothesis.tokenised else 0)
        except ValueError as error:
            raise UserError(f"{self.path}: A-{sample.id} is no tree of a tree model: {error}") from None


def read_systems(paths: Sequence[str], names: Sequence[str] | None = None) -> list[System]:
    if names and len(names) != len(paths):
        raise UserError(f"{len(names)} --name for {len(paths)} --hyp: give one for each, or none")
    named = zip(names or paths, paths, strict=True)
    return [System(name, path, read_samples(path)) for name, path in named]


def scoring_fault(
    systems: Sequence[System], references: Sequence[str], tokenize: str | None = None
) -> str | None:
    """Why scores of these texts under --tokenize would be wrong, and the cure. None if no reason is known."""
    named_texts = [(system.path, system.texts) for system in systems] + [("the reference", references)]
    for name, texts in named_texts:
        for mark, scheme in _SUBWORD_MARKS.items():
            if sum(bool(mark.search(text)) for text in texts) > _STRAY_SHARE * len(texts):
                return (
                    f"{name} is in subwords, so its scores would be wrong: "
                    f"decode with --post-process {scheme}, and give --ref as whole words"
                )
    for system in systems:
        is_split_unlike = (
            tokenize == "none" and are_tokenised(references) and _has_attached_stops(system.texts)
        )
        mark = _SPACED_MARK if tokenize == "none" else _MOSES_MARK
        if is_split_unlike or _is_plainer_than(system, references, mark):
            return (
                f"{system.path} has plain text, but the references are tokenised, so the scores would be "
                "wrong: give --ref as plain text, or decode with --post-process sentencepiece "
                "(--tokenizer space, for a corpus of whole words) to keep the tokens"
            )
        if tokenize == "none" and are_tokenised(system.texts) and _has_attached_stops(references):
            return (
                f"{system.path} is tokenised, but the references are plain text, so the scores would be "
                "wrong: give the corpus's own test.txt, test.en or test.ref as --ref"
            )
    if unknown := sum(text.count(UNKNOWN_REFERENCE) for text in references):
        return (
            f"the references have {unknown:,} {UNKNOWN_REFERENCE} for words outside the model's dictionary, "
            "so the scores would be wrong: give the true text with --ref, such as the corpus's test.ref, "
            "test.txt or test.en"
        )
    return None


def are_tokenised(texts: Sequence[str]) -> bool:
    """Whether most texts end in a full stop that stands alone."""
    return 2 * sum(text.endswith(" .") for text in texts) > len(texts)


def _has_attached_stops(texts: Sequence[str]) -> bool:
    return 2 * sum(bool(_ATTACHED_STOP.search(text)) for text in texts) > len(texts)


def _is_plainer_than(system: System, references: Sequence[str], mark: re.Pattern[str]) -> bool:
    """Whether the D- lines have undone a tokeniser's `mark`, which the references still have."""

    def has_marks(texts: Sequence[str]) -> bool:
        return sum(bool(mark.search(text)) for text in texts) > _STRAY_SHARE * len(texts)

    was_decoded = any(
        sample.hypotheses[0].text != sample.hypotheses[0].tokenised for sample in system.samples
    )
    return was_decoded and has_marks(references) and not has_marks(system.texts)


def check_same_inputs(systems: Sequence[System]) -> None:
    first = systems[0]
    for system in systems[1:]:
        if len(system.samples) != len(first.samples):
            ours, theirs = len(system.samples), len(first.samples)
            raise UserError(f"{system.path} has {ours} hypotheses, but {first.path} has {theirs}")


def with_references(systems: Sequence[System], path: str | None) -> tuple[list[System], list[str]]:
    """The systems lined up with one reference each: from `path`, or else from T- lines, which must agree."""
    first = next((system for system in systems if system.has_references), systems[0])
    references = read_references(path) if path else own_references(first.samples, first.path)
    lined_up = []
    for system in systems:
        samples, references = line_up(system.samples, references, system.path, path or first.path)
        lined_up.append(System(system.name, system.path, samples))
        for sample, reference in zip(samples, references, strict=True):
            if not path and sample.reference is not None and not _may_be_same(sample.reference, reference):
                raise UserError(
                    f"{system.path} and {first.path} differ at T-{sample.id}: "
                    "decode the same test set, or give the references with --ref"
                )
    check_same_inputs(lined_up)
    if not any(references):
        raise UserError(f"{path or first.path}: every reference is empty")
    return lined_up, references


def with_sources(systems: Sequence[System], sources: Sequence[str | None]) -> list[System]:
    """The systems with `sources` in place of their S- lines."""
    check_same_inputs(systems)
    return [
        dataclasses.replace(
            system,
            samples=[dataclasses.replace(sample, source=sources[sample.id]) for sample in system.samples],
        )
        for system in systems
    ]


def answer_same_sources(systems: Sequence[System]) -> bool:
    """Whether the systems' texts come in pairs, though they may have no references."""
    first, *others = (system.sources for system in systems)
    return len(set(first)) > 1 and all(sources == first for sources in others)


def _may_be_same(first: str, second: str) -> bool:
    """Whether two T- lines may be one text: different dictionaries leave different words unknown."""
    return first == second or bool(UNKNOWN.search(first) or UNKNOWN.search(second))


def read_recipes_for(path: str, count: int, references: Sequence[str] = ()) -> list[Recipe]:
    """The recipes behind `count` samples, in the order of their ids."""
    # A skipped record would shift every later recipe onto another sample.
    recipes = list(read_recipes([path], ReadOptions(), SkipLog(strict=True)))
    if len(recipes) != count:
        raise UserError(f"--recipes {path} has {len(recipes)} recipes, but there are {count} hypotheses")
    if look_unrelated([recipe.instructions for recipe in recipes], references):
        raise UserError(f"--recipes {path} is unlike the references: give the file of the same split")
    return recipes


def read_training_texts(path: str) -> list[str]:
    texts = [text for line in read_lines(path) if (text := line.strip())]
    if not texts:
        raise UserError(f"--train {path} is empty")
    refuse_json(path, texts[0])
    return texts
