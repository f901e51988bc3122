"""Say which flag would keep what was skipped, and refuse to lose most of an input."""

import re
from collections import Counter

from fairseq_coherence.errors import UserError
from fairseq_coherence.files.skips import SkipLog

NO_TEXT = "no text"
HEADING = "a heading of WikiText"
DUPLICATE = "duplicate"
HELD_OUT_COPY = "also in the validation or test set"

# For the reasons that do not name their flag themselves. No flag keeps a broken or empty record.
_REMEDIES = {
    f"{DUPLICATE}|{HELD_OUT_COPY}": "--keep-duplicates keeps them",
    r"(over \d+ words|.* --max-words \d+)$": "A higher --max-words keeps them",
    "one side over": "A higher --max-ratio keeps them",
    "not a line of ParlAI": "--format plain keeps each line as it is",
    "not valid JSON": "--format text keeps each line as it is",
    "no title": "--title-column names the field that holds it",
    "no instructions": "--instructions-column names the field that holds them",
}
# Blank lines, copies of what is kept, and the pictures and scripts in a folder of saved pages.
_NO_LOSS = re.compile(f"({NO_TEXT}|{HEADING}|{DUPLICATE}|{HELD_OUT_COPY})$|unusable file|a file with no")


def remedy(reason: str) -> str:
    """A sentence to append to a reason for skipping, or nothing."""
    return "".join(f". {text}" for start, text in _REMEDIES.items() if re.match(start, reason))


def explained_skips(skipped: SkipLog) -> list[str]:
    """A line for each reason, with the flag that would keep those records."""
    lines = skipped.summaries()
    for row, (reason, _) in enumerate(skipped.counts.most_common()):
        lines[row] += remedy(reason)
    return lines


def refuse_losing_most(name: str, kept: int, reasons: Counter[str], skipped: SkipLog) -> None:
    """`kept` and `reasons` count one input, called `name`. `skipped` has all inputs."""
    lost = sum(count for reason, count in reasons.items() if not _NO_LOSS.match(reason))
    usable = kept + reasons[DUPLICATE]
    if lost > usable:
        raise UserError(
            f"most of {name} would be lost, {lost:,} of {lost + usable:,}: "
            f"{'; '.join(explained_skips(skipped))}. To go on without them, pass --allow-skips"
        )
