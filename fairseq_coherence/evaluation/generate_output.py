"""Read a system's texts: what fairseq-generate or fairseq-interactive printed, or one text a line."""

import html
import logging
import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from rapidfuzz import fuzz

from fairseq_coherence.errors import UserError
from fairseq_coherence.files.sources import FilePath
from fairseq_coherence.files.text import read_lines
from fairseq_coherence.metrics.unknown_words import UNKNOWN

logger = logging.getLogger(__name__)

MAX_TEXT_CHARACTERS = 100_000  # some metrics take time in the square of the length
# An editor may have stripped the tab after an empty text.
_RECORD = re.compile(r"([STHDPA])-(\d{1,12})(?:\t(.*)|\s*)", re.DOTALL)
_LOG_LINE = re.compile(r"[\d\-]+ [\d:,]+ \| [A-Z]+ \| fairseq|(INFO|DEBUG|WARNING):fairseq")
_TOTAL = re.compile(r"Translated ([\d,]+) sentences \(")
_SHARD = re.compile(r"num_shards['\"]: (\d{1,9}), ['\"]shard_id['\"]: (\d{1,9})")


@dataclass
class ScoredText:
    text: str
    """The `D-` line (detokenised), or failing that the `H-` line."""
    tokenised: str
    """The `H-` line."""
    score: float | None = None
    """fairseq's score, a logarithm to base 2."""
    token_scores: str | None = None
    """The `P-` line, as printed."""
    alignment: str | None = None
    """The `A-` line, as printed."""


@dataclass
class Sample:
    id: int
    source: str | None = None
    reference: str | None = None
    hypotheses: list[ScoredText] = field(default_factory=list)
    """Best first."""


def read_samples(path: FilePath) -> list[Sample]:
    """Every sample in the order of its id, each with at least one hypothesis.

    In a plain file, an empty line is an empty hypothesis.
    """
    return samples_of(list(read_lines(path)), path)


def is_fairseq_output(head: str) -> bool:
    """Whether the start of a file holds fairseq's numbered lines or its log."""
    lines = head.split("\n")
    return any(_LOG_LINE.match(line) or (_RECORD.fullmatch(line) and "\t" in line) for line in lines)


def samples_of(lines: Sequence[str], path: FilePath) -> list[Sample]:
    """`read_samples`, for the lines of the file at `path`."""
    if not lines:
        raise UserError(f"{path} is empty")
    from_fairseq = any(_RECORD.fullmatch(line) and ("\t" in line) for line in lines)
    for number, line in enumerate(lines, start=1):
        is_text = not from_fairseq or line.startswith(("S-", "T-", "H-", "D-"))
        if is_text and len(line) > MAX_TEXT_CHARACTERS:
            raise UserError(f"{path}, line {number}: longer than {MAX_TEXT_CHARACTERS:,} characters")
    if from_fairseq:
        return _parse_fairseq_output(path, lines)
    if any(_LOG_LINE.match(line) for line in lines):
        raise UserError(f"{path} is a fairseq log with no H- lines: did decoding fail, or run with --quiet?")
    refuse_json(path, lines[0])
    return [Sample(id, hypotheses=[ScoredText(line.strip(), line.strip())]) for id, line in enumerate(lines)]


def refuse_json(path: FilePath, first_line: str) -> None:
    """Refuse JSON given as text: test.jsonl lies beside test.ref, with as many lines."""
    if re.match(r'\s*\[?\s*\{\s*"[^"]*"\s*:', first_line):
        raise UserError(f"{path} is JSON: expected one text a line, as in a prepared corpus's .ref files")


def read_references(path: FilePath) -> list[str]:
    """One text a line, or the `T-` lines of a fairseq-generate output."""
    samples = read_samples(path)
    if samples[0].hypotheses[0].score is None:
        return [sample.hypotheses[0].text for sample in samples]
    if any(sample.reference is None for sample in samples):
        raise UserError(f"{path} is fairseq output without T- lines, so it holds no references")
    return [sample.reference or "" for sample in samples]


def own_references(samples: Sequence[Sample], path: FilePath) -> list[str]:
    if any(sample.reference is None for sample in samples):
        raise UserError(f"{path} has no references (T- lines): give them with --ref")
    return [sample.reference or "" for sample in samples]


def line_up(
    samples: Sequence[Sample], references: Sequence[str], path: FilePath, reference_path: FilePath
) -> tuple[list[Sample], list[str]]:
    """Pair samples with references. Only blank lines past the end of the other file may be left over."""
    count = min(len(samples), len(references))
    surplus = [sample.hypotheses[0] for sample in samples[count:]]
    if any(references[count:]) or any(extra.text or extra.score is not None for extra in surplus):
        raise UserError(
            f"{path} has {len(samples)} hypotheses, but {reference_path} has {len(references)} references"
        )
    if surplus:
        logger.warning(f"{path}: {len(surplus):,} blank lines after the last reference's are left out")
    if look_unrelated([sample.reference for sample in samples], references):
        raise UserError(
            f"{reference_path} is unlike the T- lines of {path}: give the references of the split that was "
            "decoded, in its order. To score against other references, drop the T- lines with grep -v ^T-"
        )
    return list(samples[:count]), list(references[:count])


def look_unrelated(texts: Sequence[str | None], references: Sequence[str]) -> bool:
    """Whether hardly any of the first texts is like its reference, as when test.ref stands for valid.ref."""
    are_alike = [
        fuzz.ratio(copy, reference, processor=_letters) >= 80
        for copy, reference in zip(texts[:100], references, strict=False)
        if copy and not _is_much_unknown(copy) and not _is_much_unknown(reference)
    ]
    return 10 * sum(are_alike) < len(are_alike)


def _letters(text: str) -> str:
    """What is left of a text however it was tokenised, cased or split into subwords."""
    return "".join(filter(str.isalnum, html.unescape(UNKNOWN.sub("", text)).lower()))


def _is_much_unknown(text: str) -> bool:
    return 5 * len(UNKNOWN.findall(text)) > len(text.split())


def _parse_fairseq_output(path: FilePath, lines: Sequence[str]) -> list[Sample]:
    samples: dict[int, Sample] = {}
    translated = 0
    # `grep ^D-` leaves no H- lines. Then each D- line starts a hypothesis.
    opener = "H" if any(line.startswith("H-") for line in lines) else "D"
    for number, line in enumerate(lines, start=1):
        record = _RECORD.fullmatch(line)
        if record is None:
            if total := _TOTAL.search(line):
                translated += int(total[1].replace(",", ""))
            continue
        kind, id, rest = record[1], int(record[2]), record[3] or ""
        _add_record(samples.setdefault(id, Sample(id)), kind, rest, opener, f"{path}, line {number}")
    complete = {id for id, sample in samples.items() if sample.hypotheses}
    if not complete:
        raise UserError(f"{path} has no hypotheses (H- or D- lines)")
    expected, shard = max(max(samples) + 1, translated), _absent_shard(lines)
    if len(complete) < expected:
        first = next(id for id in range(expected) if id not in complete)
        advice = (
            f"it has no {shard}, so join the outputs of all shards with cat"
            if shard
            else "join the outputs of all shards, or decode again with --user-dir fairseq_coherence"
        )
        raise UserError(
            f"{path} lacks {expected - len(complete)} of {expected} samples, first id {first}: {advice}"
        )
    if shard:  # a shard that held only the last samples leaves no gap in the ids
        raise UserError(f"{path} has no {shard}: join the outputs of all shards with cat")
    return [samples[id] for id in range(expected)]


def _absent_shard(lines: Sequence[str]) -> str | None:
    """The flags of the first shard whose configuration fairseq did not log, if the run was sharded."""
    logged = {(int(shard[1]), int(shard[2])) for line in lines if (shard := _SHARD.search(line))}
    shards = max((count for count, _ in logged), default=0)
    absent = (id for id in range(shards) if (shards, id) not in logged)
    return next((f"--shard-id {id} of --num-shards {shards}" for id in absent), None)


def _add_record(sample: Sample, kind: str, rest: str, opener: str, place: str) -> None:
    if kind in "ST":
        name = "source" if kind == "S" else "reference"
        if getattr(sample, name) is not None:
            raise UserError(f"{place}: a second {kind}-{sample.id} line. Does the file hold two runs?")
        setattr(sample, name, rest.strip())
        return
    if kind in "HD":
        printed, _, rest = rest.partition("\t")
        try:
            score = float(printed)
        except ValueError:
            raise UserError(f"{place}: expected a score after {kind}-{sample.id}, then a tab") from None
        if kind == opener:
            sample.hypotheses.append(ScoredText(rest.strip(), rest.strip(), score))
            return
    if not sample.hypotheses:
        raise UserError(f"{place}: {kind}-{sample.id} comes before its H- line. Was the file sorted?")
    name = {"D": "text", "P": "token_scores", "A": "alignment"}[kind]
    setattr(sample.hypotheses[-1], name, rest.strip())
