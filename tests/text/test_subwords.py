import pytest

from fairseq_coherence.text.subwords import Vocabulary

SPECIAL = ["<s>", "<pad>", "</s>", "<unk>"]


@pytest.mark.parametrize(
    ("symbols", "words", "positions"),
    [
        (["melt", "butter", "."], ["melt", "butter", "."], [0, 1, 2]),
        (["melt", "bu@@", "tt@@", "er", "."], ["melt", "butter", "."], [0, 1, 1, 1, 2]),
        (["▁melt", "▁bu", "tter", "▁", "."], ["melt", "butter", "."], [0, 1, 1, 2, 2]),
    ],
)
def test_symbols_become_words_and_words_symbols(symbols, words, positions):
    vocabulary = Vocabulary(SPECIAL + symbols)
    ids = list(range(4, 4 + len(symbols)))
    assert vocabulary.words(ids) == (words, positions)
    assert [number for word in ["Melt", "butter", "."] for number in vocabulary.ids_of(word)] == ids
    assert vocabulary.ids_of("xyz") == vocabulary.ids_of("<pad>") == (3,)


def test_a_text_may_start_or_stop_inside_a_word():
    assert Vocabulary([*SPECIAL, "tter", "▁a", "▁"]).words([4, 5, 6]) == (["tter", "a"], [0, 1, 1])
    assert Vocabulary([*SPECIAL, "a@@", "b@@"]).words([4, 5]) == (["ab"], [0, 0])


@pytest.mark.parametrize(
    ("escaped", "plain"),
    [
        ("we wouldn &apos;t go", "we wouldn't go"),
        ("we wouldn &apos; t go", "we wouldn't go"),
        ("l&apos; eau", "l'eau"),
        ("a well @-@ known &quot; x &amp; y &quot; .", 'a well-known " x & y " .'),
        ("say &apos; hello &apos; now", "say ' hello ' now"),
        ("we wo@@ u@@ ldn &apos;t", "we wouldn't"),
    ],
)
def test_moses_escapes_are_undone_and_a_vocabulary_of_them_still_knows_the_words(escaped, plain):
    vocabulary = Vocabulary(SPECIAL + list(dict.fromkeys(escaped.split())))
    ids = [vocabulary.index[symbol] for symbol in escaped.split()]
    read = vocabulary.read(ids)
    assert read.text == plain
    assert len(read.word_of_token) == len(ids) and read.word_of_token[-1] == len(read.words) - 1
    assert [number for word in read.words for number in vocabulary.ids_of(word)] == ids
