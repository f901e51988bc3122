"""Read, tokenise and clean parallel text as the Moses scripts do, without Perl."""

import os
import re
from collections.abc import Callable, Iterable, Sequence

from sacremoses import MosesTokenizer
from tqdm import tqdm

from fairseq_coherence.corpora.losses import NO_TEXT
from fairseq_coherence.errors import UserError
from fairseq_coherence.files.skips import SkipLog
from fairseq_coherence.files.text import read_lines

Pair = tuple[str, str]
Tokeniser = Callable[[str], str]
# Moses' regular expressions take too long on more, and no sentence comes near it.
MAX_LINE_CHARACTERS = 20_000
_MOSES_TOKEN = re.compile(r"(?<!\S)(?:&apos;\w*|&quot;|&#(?:91|93|124);|@-@)(?!\S)")
TOKENISED_SHARE = 0.05  # of the lines. Raw text from the web has a few such tokens too.


def make_tokeniser(language: str, *, moses: bool, lowercase: bool, dash_splits: bool) -> Tokeniser:
    """With `dash_splits`, the same tokens as fairseq's `--tokenizer moses`."""
    tokenizer = MosesTokenizer(language) if moses else None

    def tokenise(line: str) -> str:
        words = tokenizer.tokenize(line, aggressive_dash_splits=dash_splits) if tokenizer else line.split()
        text = " ".join(words)
        return text.lower() if lowercase else text

    return tokenise


def read_pairs(source: str | os.PathLike[str], target: str | os.PathLike[str]) -> list[Pair]:
    return pair_up(list(read_lines(source)), list(read_lines(target)), str(source), str(target))


def pair_up(sources: list[str], targets: list[str], source_name: str, target_name: str) -> list[Pair]:
    for lines, other, name in ((sources, targets, source_name), (targets, sources, target_name)):
        if not any(line.strip() for line in lines):
            raise UserError(f"{name} holds no sentences")
        while len(lines) > len(other) and not lines[-1].strip():  # blank lines at the end of one file
            lines.pop()
    if len(sources) != len(targets):
        raise UserError(
            f"{source_name} has {len(sources)} sentences but {target_name} has {len(targets)}: "
            "parallel files must match line by line"
        )
    return list(zip(sources, targets, strict=True))


def refuse_tokenised(pairs: Sequence[Pair], names: Sequence[str]) -> None:
    """A second pass would make four tokens of `&apos;s`, which raises BLEU and garbles the plain text."""
    for side, name in enumerate(names):
        marks = [found[0] for pair in pairs if (found := _MOSES_TOKEN.search(pair[side]))]
        if len(marks) > TOKENISED_SHARE * len(pairs):
            raise UserError(f"{name} has Moses' tokens already, such as {marks[0]}: pass --tokenizer none")


def tokenise_pairs(pairs: Sequence[Pair], tokenisers: Sequence[Tokeniser], name: str) -> list[Pair]:
    for number, pair in enumerate(pairs, start=1):
        if max(map(len, pair)) > MAX_LINE_CHARACTERS:
            raise UserError(f"{name}, sentence {number}: over {MAX_LINE_CHARACTERS:,} characters in one line")
    of_source, of_target = tokenisers
    progress = tqdm(pairs, desc=os.path.basename(name), unit=" pairs", disable=None, leave=False)
    return [(of_source(source), of_target(target)) for source, target in progress]


def clean_pairs(pairs: Iterable[Pair], max_words: int, max_ratio: float, skipped: SkipLog) -> list[Pair]:
    """The rule of Moses' clean-corpus-n.perl, with a minimum of one word."""
    kept = []
    for number, pair in enumerate(pairs, start=1):
        shorter, longer = sorted(len(side.split()) for side in pair)
        if longer == 0:
            reason = NO_TEXT
        elif shorter == 0:
            reason = "an empty side"
        elif longer > max_words:
            reason = f"over {max_words} words"
        elif longer / shorter > max_ratio:
            reason = f"one side over {max_ratio:g} times as long as the other"
        else:
            kept.append(pair)
            continue
        skipped.add(reason, f"pair {number}", fault=False)
    return kept
