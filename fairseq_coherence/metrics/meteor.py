"""NLTK's METEOR: exact, stem and WordNet matches. It is not Meteor 1.5."""

import functools
import io
import os
import warnings
from collections.abc import Sequence
from typing import Any

from fairseq_coherence.metrics.missing import MissingMetric

SYSTEM_WORDNET = "/usr/share/wordnet"
_LEXICOGRAPHER_FILES = 45


class Meteor:
    def __init__(self) -> None:
        try:
            import nltk
        except ImportError:
            raise MissingMetric("install NLTK with: pip install nltk") from None
        self._wordnet = _load_wordnet(os.environ.get("WNSEARCHDIR", SYSTEM_WORDNET))
        self._stemmer = _CachedStemmer(nltk.PorterStemmer())
        self.signature = f"nltk-{nltk.__version__},wordnet-{self._wordnet.get_version()}"

    def score(self, hypothesis: Sequence[str], reference: Sequence[str]) -> float:
        """The METEOR of one sentence, from 0 to 1."""
        from nltk.translate.meteor_score import single_meteor_score

        return single_meteor_score(reference, hypothesis, stemmer=self._stemmer, wordnet=self._wordnet)


class _CachedStemmer:
    def __init__(self, stemmer: Any) -> None:
        self.stem = functools.cache(stemmer.stem)


@functools.cache
def _load_wordnet(folder: str) -> Any:
    """The system's WordNet if there is one, and otherwise the one that NLTK's downloader installs."""
    import nltk
    from nltk.corpus.reader import WordNetCorpusReader

    class EnglishWordNet(WordNetCorpusReader):
        def open(self, file: str) -> Any:
            if file == "lexnames":  # Debian leaves out these names of topics, which METEOR never reads
                return io.StringIO("".join(f"{n} topic{n} 0\n" for n in range(_LEXICOGRAPHER_FILES)))
            return super().open(file)

        def map_wn(self, version: str = "wordnet") -> None:
            """Skip the slow map between WordNet's versions, which only other languages need."""

    if os.path.isfile(os.path.join(folder, "data.noun")):
        nltk.data.path.append(folder)  # NLTK reads corpora only from its data path
        root: Any = folder
    else:
        root = _downloaded_wordnet()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The multilingual functions")
        return EnglishWordNet(root, None)


def _downloaded_wordnet() -> Any:
    import nltk

    for name in ("corpora/wordnet", "corpora/wordnet.zip/wordnet/"):
        try:
            return nltk.data.find(name)
        except LookupError:
            continue
    raise MissingMetric(
        "install WordNet with: apt install wordnet-base, or: python -m nltk.downloader wordnet"
    )
