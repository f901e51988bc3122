"""Compare words without their case and accents."""

import unicodedata


def fold(text: str) -> str:
    """Lower case without accents: Sauté and saute are one word."""
    return "".join(
        c for c in unicodedata.normalize("NFKD", text.strip().lower()) if not unicodedata.combining(c)
    )
