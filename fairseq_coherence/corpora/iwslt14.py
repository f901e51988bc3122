"""The standard IWSLT'14 German-English splits (Ranzato et al. 2016), as fairseq's example makes them."""

import re
import shutil
import tarfile
import tempfile
import zlib
from pathlib import Path, PurePosixPath

from fairseq_coherence.corpora.parallel import Pair, clean_pairs, make_tokeniser, pair_up, tokenise_pairs
from fairseq_coherence.errors import UserError
from fairseq_coherence.files.skips import SkipLog
from fairseq_coherence.files.text import read_lines

URL = "https://dl.fbaipublicfiles.com/fairseq/data/iwslt14/de-en.tgz"
LANGUAGES = ("de", "en")
MAX_WORDS, MAX_RATIO, VALID_EVERY = 175, 1.5, 23
MAX_FILE_BYTES = 200_000_000  # about ten times the release's largest

_TRAIN = "train.tags.de-en.{}"
_TESTS = [
    f"IWSLT14.{name}.de-en.{{}}.xml"
    for name in ("TED.dev2010", "TEDX.dev2012", "TED.tst2010", "TED.tst2011", "TED.tst2012")
]
_FILES = [pattern.format(language) for pattern in (_TRAIN, *_TESTS) for language in LANGUAGES]
_METADATA = re.compile(
    r"<(url|talkid|keywords|speaker|reviewer|translator)\b[^>]*>|^\s*</?(doc|transcript)\b"
)
_TEXT_TAGS = re.compile(r"</?(title|description)>")  # translated text, which the standard corpus keeps
_SEGMENT = re.compile(r'<seg id="\d*">|</seg>')
# Moses splits the full stop off a line's last word even if that is an abbreviation. sacremoses does not.
_LAST_STOP = re.compile(r"(?<=[^\s.])\.$")
_BROKEN_ARCHIVE = (tarfile.TarError, EOFError, zlib.error, OSError)


def read_release(
    release: Path, skipped: SkipLog, max_words: int = MAX_WORDS, max_ratio: float = MAX_RATIO
) -> dict[str, list[Pair]]:
    """Tokenised, lower-cased splits from the archive, or from a folder that it was unpacked into."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = release if release.is_dir() else unpack(release, Path(scratch))
        files = locate(folder, _FILES, str(release))
        pairs, test = clean_pairs(_read_training(files), max_words, max_ratio, skipped), read_test(files)
    if len(pairs) < VALID_EVERY:
        raise UserError(
            f"{release} has only {len(pairs)} usable training pairs, too few for a validation set: "
            "see --max-words and --max-ratio"
        )
    train = [pair for number, pair in enumerate(pairs, start=1) if number % VALID_EVERY]
    return {"train": train, "valid": pairs[VALID_EVERY - 1 :: VALID_EVERY], "test": test}


def unpack(archive: Path, folder: Path) -> Path:
    """Copy out the files that are needed, by name. Paths and links in the archive are never followed."""
    if not archive.is_file():
        raise UserError(f"{archive}: no such archive or folder")
    try:
        with tarfile.open(archive) as tar:
            for member in tar:
                name = PurePosixPath(member.name).name
                if member.size > MAX_FILE_BYTES:
                    raise UserError(f"{archive}: {name} is over {MAX_FILE_BYTES:,} bytes: not the release")
                if name in _FILES and member.isfile() and (content := tar.extractfile(member)):
                    with open(folder / name, "wb") as file:
                        shutil.copyfileobj(content, file)
    except _BROKEN_ARCHIVE as error:
        cause = error.strerror if isinstance(error, OSError) and error.strerror else "not a whole tar archive"
        raise UserError(f"cannot unpack {archive}: {cause}") from None
    return folder


def check_archive(archive: Path) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        locate(unpack(archive, Path(scratch)), _FILES, str(archive))


def locate(folder: Path, names: list[str], release: str) -> dict[str, Path]:
    files = {path.name: path for path in sorted(folder.rglob("*de-en*")) if path.name in names}
    if missing := [name for name in names if name not in files]:
        raise UserError(f"{release} lacks {', '.join(missing[:2])}: is it the IWSLT'14 de-en release?")
    return files


def read_test(files: dict[str, Path]) -> list[Pair]:
    """The segments of the five development sets. They are read line by line, since the XML is ill-formed."""
    pairs = []
    for pattern in _TESTS:
        names = [pattern.format(language) for language in LANGUAGES]
        german, english = (
            [
                _SEGMENT.sub("", line).replace("’", "'")
                for line in read_lines(files[name])
                if "<seg id" in line
            ]
            for name in names
        )
        pairs += _tokenise(german, english, names)
    return pairs


def _read_training(files: dict[str, Path]) -> list[Pair]:
    names = [_TRAIN.format(language) for language in LANGUAGES]
    german, english = (
        [_TEXT_TAGS.sub("", line) for line in read_lines(files[name]) if not _METADATA.search(line)]
        for name in names
    )
    return _tokenise(german, english, names)


def _tokenise(german: list[str], english: list[str], names: list[str]) -> list[Pair]:
    tokenisers = [make_tokeniser(code, moses=True, lowercase=True, dash_splits=False) for code in LANGUAGES]
    pairs = tokenise_pairs(pair_up(german, english, *names), tokenisers, names[0])
    return [(_LAST_STOP.sub(" .", source), _LAST_STOP.sub(" .", target)) for source, target in pairs]
