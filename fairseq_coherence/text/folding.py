"""Compare words whatever their case, or the way their accents are written."""

import re
import unicodedata


def fold(text: str) -> str:
    """Lower case without accents: Sauté and saute are one word."""
    return "".join(
        c for c in unicodedata.normalize("NFKD", text.strip().lower()) if not unicodedata.combining(c)
    )


def composed(text: str) -> str:
    """Unicode's composed form. Its cost grows with the square of a run of accents, so such a run is cut."""
    return text if text.isascii() else unicodedata.normalize("NFC", re.sub("[\u0300-\u036f]{30}", "", text))
