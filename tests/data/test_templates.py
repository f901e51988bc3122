import pytest

from fairseq_coherence.corpora.preparation import Preparation
from fairseq_coherence.data.templates import Piece, check_template, template_pieces
from fairseq_coherence.errors import UserError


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


@pytest.mark.parametrize(
    "line",
    ["__ puppy __", "_ puppy _", "__puppy__", "___ a __ b", "[MASK] puppy ___", "... puppy …", "* puppy"],
)
def test_a_near_miss_of_a_gap_is_named(line):
    with pytest.raises(UserError, match="which is no gap: write a gap as three underscores"):
        check_template(line)


@pytest.mark.parametrize(
    ("line", "warns"),
    [("___ wait ... ___", False), ("___ __init__ ___", False), ("", False), ("a_b c", True)],
)
def test_a_template_with_no_gap_gets_a_warning(line, warns, caplog):
    check_template(line)
    assert ("has no gap" in caplog.text) == warns
