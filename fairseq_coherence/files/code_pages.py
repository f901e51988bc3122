"""Decode text that is not UTF-8.

charset-normalizer knows other scripts, but cannot tell Western code pages apart by the few signs in an
English text: one byte is the degree sign of `350°F` under DOS and the letter `ø` under Windows. So those
are ranked here, by how well each sign fits its neighbours.
"""

import codecs
import re

# In order of preference.
WESTERN = ("cp1252", "cp437", "cp850", "mac-roman", "cp1250")
OTHER_SCRIPTS = (
    *("cp1251", "koi8_r", "cp866", "cp1253", "cp1255", "cp1256"),
    *("cp932", "euc_jp", "gb18030", "big5", "cp949"),
)
SAMPLE_BYTES = 1 << 14
# How much better another code page must fit a line to overrule the file's. Archives mix them.
OVERRULING_MARGIN = 2

_LETTER_FIT = {
    **dict.fromkeys("ìòþðÿ", 0.5),
    **dict.fromkeys("øùýšžąćęłńśźżčďěňřťůőűăşţ", 1.5),
    **dict.fromkeys("éèêëàâäáãåæçñöôóõüûúíîïßœ", 2.0),
}
_NON_ASCII = re.compile(r"[^\x00-\x7f]")
_HIGH_RUN = re.compile(rb"[\x80-\xff]{2,}")
_STRAY_BYTE = re.compile("[\udc80-\udcff]")


def _fit(before: str, sign: str, after: str) -> float:
    inside_word = before.isalpha() and after.isalpha()
    if sign.lower() in _LETTER_FIT:
        if before.isdigit() or (sign.isupper() and before.islower()) or not (before + after).isascii():
            return -1 if not (before + after).isascii() else -2
        if not (before.isalpha() or after.isalpha()):
            return 2 if sign in "àè" else 0
        shouting = sign.islower() and after.isupper()
        return -1 if shouting else _LETTER_FIT[sign.lower()] - sign.isupper() / 2
    if sign in "°º":
        return 3 if before.isdigit() else -2 if before.isalpha() else 1
    if sign in "½¼¾":
        return -2 if before.isalpha() else 2
    if sign == "’":
        return 2
    if sign in "“‘„¿¡":
        return 2 if after.isalnum() and not before.isalnum() else -2
    if sign in "”…®™":
        return -2 if inside_word or before.isspace() else 2
    if sign in "–—\xa0":
        return 1 if inside_word else 2
    if sign == "¢":
        return 1 if before.isdigit() else -1
    if sign in "•·©€£«»µ×§±²":
        return -2 if inside_word else 1
    if "─" <= sign <= "▓":  # DOS draws rules and boxes with these
        return 1 if sign in (before, after) else -2
    return -3


def _plausibility(data: bytes, code_page: str) -> float:
    text = f" {data.decode(code_page, 'replace')} "
    return sum(_fit(*text[sign.start() - 1 : sign.end() + 1]) for sign in _NON_ASCII.finditer(text))


def guess_code_page(sample: bytes) -> str:
    western = max(WESTERN, key=lambda code_page: _plausibility(sample, code_page))
    in_runs = sum(len(run) for run in _HIGH_RUN.findall(sample))
    if (
        in_runs >= 6
        and 2 * in_runs > sum(byte > 127 for byte in sample)
        and _plausibility(sample, western) < 0
    ):
        import charset_normalizer

        words = b" ".join(word for word in sample.split() if not word.isascii())
        if match := charset_normalizer.from_bytes(words, cp_isolation=list(OTHER_SCRIPTS)).best():
            return match.encoding
    return western


class MixedDecoder:
    """UTF-8 where the bytes are valid UTF-8, and elsewhere the code page that fits them best."""

    def __init__(self, declared: str | None = None) -> None:
        self.declared = self.code_page = _legacy_codec(declared)
        self.sample = b""

    def decode(self, data: bytes) -> str:
        try:
            return data.decode("utf-8")
        except UnicodeDecodeError:
            lines = data.splitlines(keepends=True)
        if not self.declared and len(self.sample) < SAMPLE_BYTES:
            self.sample += b"".join(line for line in lines if _stray_share(line) >= 0.5)
            self.code_page = guess_code_page(self.sample)
        return "".join(self._decode_line(line) for line in lines)

    def _decode_line(self, line: bytes) -> str:
        usual, share = self.code_page or WESTERN[0], _stray_share(line)
        if usual not in WESTERN:
            return line.decode(usual if share else "utf-8", "replace")
        if share < 0.5:  # UTF-8, perhaps with a stray byte
            text = line.decode("utf-8", "surrogateescape")
            return _STRAY_BYTE.sub(lambda it: bytes([ord(it[0]) & 0xFF]).decode(usual, "replace"), text)
        fit = {code_page: _plausibility(line[:SAMPLE_BYTES], code_page) for code_page in WESTERN}
        best = max(fit, key=fit.__getitem__)
        return line.decode(best if fit[best] >= fit[usual] + OVERRULING_MARGIN else usual, "replace")


def _stray_share(line: bytes) -> float:
    """The share of the non-ASCII bytes that are not valid UTF-8."""
    if line.isascii():
        return 0
    stray = len(line) - len(line.decode("utf-8", "ignore").encode())
    return stray / (len(line) - len(line.decode("ascii", "ignore")))


def _legacy_codec(label: str | None) -> str | None:
    """Python's name for the code page that a file declares, if it is one that keeps ASCII as it is."""
    try:
        name = codecs.lookup(label or "").name
    except LookupError:
        return None
    if name in ("iso8859-1", "ascii"):  # what Windows programs call their own code page
        return "cp1252"
    known = ("cp125", "cp437", "cp85", "cp866", "cp9", "iso8859", "koi8", "shift_jis", "euc", "gb", "big5")
    return name if name.startswith(known) else None
