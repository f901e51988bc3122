from fairseq_coherence.data.templates import tokenise_template


def test_a_gap_needs_no_spaces_around_it():
    assert tokenise_template("___Add____it ___.", str.lower).split() == "___ add ___ it ___ .".split()
