import pytest

from fairseq_coherence.corpora.preparation import Preparation
from fairseq_coherence.data.templates import Piece, template_pieces


def test_a_gap_needs_no_spaces_around_it():
    pieces = template_pieces("___Add____it ___.", str.lower)
    assert " ".join(piece.symbols for piece in pieces).split() == "___ add ___ it ___ .".split()


@pytest.mark.parametrize(
    ("word", "piece"),
    [
        ("R&B", Piece("▁r ▁&amp; ▁b", "▁R&B")),
        ("Paris", Piece("▁paris", "▁Paris")),
        ("dog's", Piece("▁dog ▁&apos;s")),  # reads back as typed
        ("&amp;", Piece("▁&amp;")),  # typed as the corpus has it
    ],
)
def test_a_word_that_would_not_read_back_keeps_its_spelling(word, piece):
    moses = Preparation(tokenizer="moses", lowercase=True)

    def encode(text):
        return " ".join(f"▁{token}" for token in moses.words(text))

    pieces = template_pieces(f"___ {word}", encode, lambda symbols: moses.decode(symbols.replace("▁", "")))
    assert pieces == [Piece("___"), piece]
