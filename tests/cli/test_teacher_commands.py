import pytest

from fairseq_coherence import load
from fairseq_coherence.text.sentences import split_sentences
from tests.commands import coherence


def test_score_gives_each_text_and_sentence(recipe_run, tmp_path):
    gold = recipe_run.references
    (tmp_path / "hyp").write_text("\n".join(["", *gold[1:]]) + "\n")
    command = f"score --teacher {recipe_run.teacher} {tmp_path}/hyp --ref {recipe_run.bin}/test.ref"
    rows = coherence(f"{command} --json").json()
    assert rows[0] == {"reward": 0, "sentences": [], "findings": []}
    assert [row["reward"] for row in rows[1:]] == pytest.approx(
        load(recipe_run.teacher).score(gold[1:], gold[1:]), abs=1e-5
    )
    assert " ".join(sentence["text"] for sentence in rows[1]["sentences"]) == gold[1]
    assert f"{rows[1]['reward']:+.3f}  text 1" in coherence(command).out

    (tmp_path / "hyp").write_text("one\n")
    result = coherence(command)
    assert result.code == 2 and "1 hypotheses" in result.err and "11 references" in result.err


def test_audit_ranks_the_cheats_below_gold(recipe_run, tmp_path):
    audit = coherence(f"audit --teacher {recipe_run.teacher} --ref {recipe_run.bin}/test.ref --json").json()
    shares = {kind: row["share"] for kind, row in audit.items()}
    assert shares.pop("gold") == 100 and 70 < shares.pop("thinned") < 100
    cheats = ["shuffled", "reversed", "unrelated", "looping", "truncated", "one_size_fits_all", "filler"]
    assert shares["shuffled"] < 20 and max(map(shares.get, cheats)) < 70
    assert audit["neighbours_swapped"]["gold_wins"] > 80
    (tmp_path / "one").write_text("mix . bake .\n")
    result = coherence(f"audit --teacher {recipe_run.teacher} --ref {tmp_path}/one")
    assert result.code == 2 and "two texts" in result.err


def test_rerank_picks_the_order_that_most_candidates_share(recipe_run, tmp_path):
    gold = recipe_run.references[0]
    backwards = " ".join(" ".join(words) for words in split_sentences(gold.split())[::-1])
    candidates = [(-1, backwards), (-2, gold), (-3, gold.replace(" the ", " ", 1))]
    (tmp_path / "nbest").write_text(
        "".join(f"H-0\t{score}\t{text}\n" for score, text in candidates) + "H-1\t-1\tserve .\n"
    )
    command = f"rerank --teacher {recipe_run.teacher} {tmp_path}/nbest"
    assert coherence(f"{command} --model-weight 0.1").out.splitlines() == [gold, "serve ."]
    assert coherence(f"{command} --model-weight 10 --json").json()[0]["rank"] == 0
    result = coherence(f"rerank --teacher {recipe_run.teacher} {recipe_run.bin}/test.ref")
    assert result.code == 2 and "--nbest" in result.err
