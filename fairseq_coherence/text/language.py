"""Tell a text's language, where the text is long enough to be sure."""

from functools import cache

import regex

SURE = 15.0  # in nats: how much likelier another language must be than the expected one


def other_language(text: str, expected: str) -> str | None:
    """The ISO 639 code of the text's language, if it is surely not `expected`."""
    import py3langid

    if expected not in _languages():
        return None
    # Each word counts once, or a name that is said over and over would decide.
    words = list(dict.fromkeys(regex.findall(r"[\p{L}\p{M}]+", text.casefold())))
    plain = [word for word in words if word.isascii()]
    # In English, a few accented names or loan words would outweigh all the rest.
    is_mostly_plain = expected == "en" and 2 * sum(map(len, plain)) > sum(map(len, words))
    scores = dict(py3langid.rank(" ".join(plain if is_mostly_plain else words)))
    best = max(scores, key=scores.__getitem__)
    return best if scores[best] - scores[expected] > SURE else None


@cache
def _languages() -> frozenset[str]:
    import py3langid

    return frozenset(language for language, _ in py3langid.rank("a"))
