"""Tell a text's language, where the text is long enough to be sure."""

from functools import cache

SURE = 15.0  # in nats: how much likelier another language must be than the expected one


def other_language(text: str, expected: str) -> str | None:
    """The ISO 639 code of the text's language, if it is surely not `expected`."""
    import py3langid

    if expected not in _languages():
        return None
    words = text.casefold().encode("utf-8", "replace").decode().split()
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
