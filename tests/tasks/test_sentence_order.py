import json
from statistics import fmean

import pytest

from fairseq_coherence import load
from fairseq_coherence.errors import UserError
from fairseq_coherence.text.sentences import split_sentences
from tests.commands import coherence, fairseq, train
from tests.recipe_run import AT_THE_END, TEACHER, last


@pytest.mark.parametrize(("checkpoint", "log"), [("teacher", "teacher"), ("absolute_teacher", "absolute")])
@pytest.mark.learning
def test_a_teacher_learns_order(recipe_run, checkpoint, log):
    teacher = load(getattr(recipe_run, checkpoint))
    valid = last(recipe_run.logs[log], "valid")
    assert valid["valid_loss"] < -0.6 and valid["valid_margin"] > 0.3
    gold = recipe_run.references
    backwards = [" ".join(" ".join(words) for words in split_sentences(text.split())[::-1]) for text in gold]
    assert min(teacher.score(gold, gold)) > 1 and fmean(teacher.score(backwards, gold)) < 0.3


def test_odd_texts_are_scored(recipe_run):
    teacher = load(recipe_run.teacher)
    gold = "Preheat the oven to 350 deg. F. Add the eggs and mix well. Bake until golden."
    clean = "preheat the oven to 350 deg f . add the eggs and mix well . bake until golden ."
    empty, unstopped, foreign, raw, tokenised, no_gold = teacher.score_sentences(
        ["", "bake until golden", "Zyx wvu. Tsr.", gold, clean, gold], [gold] * 5 + [""]
    )
    assert (empty.reward, empty.sentences) == (0, [])
    assert unstopped.sentences == [("bake until golden", 0)]
    assert abs(foreign.reward) < raw.reward == pytest.approx(tokenised.reward)
    assert no_gold.reward == 0
    with pytest.raises(UserError, match="1 hypotheses, but 2 references"):
        teacher.score(["a"], ["a", "b"])


def test_a_teacher_of_other_documents_rewards_a_generator_by_words(recipe_run, tmp_path):
    texts = (recipe_run.bin / "train.ref").read_text().splitlines()[:60]
    (tmp_path / "texts").write_text(
        "".join(f"{text} ; zebra zebra zebra ;\n" for text in texts) + "\nalone\n"
    )
    flags = "--delimiters '.;' --vocab-size 40 --json"
    made = coherence(f"prepare documents {tmp_path}/texts --destdir {tmp_path}/bin {flags}")
    assert (sum(made.json()["splits"].values()), made.json()["skipped"]) == (
        61,
        {},
    )  # a blank line is no text
    train(f"{tmp_path}/bin {TEACHER} {AT_THE_END} --max-update 5 --save-dir {tmp_path}/teacher")
    checkpoint = tmp_path / "teacher/checkpoint_best.pt"
    teacher = load(checkpoint)
    assert teacher.sentences_of("Stir; bake! Eat.") == [["stir", ";"], ["bake", "!", "eat", "."]]

    recipe_run.finetune(
        tmp_path / "scst", f"--teacher {checkpoint} --dump-samples {tmp_path}/dump", updates=1
    )
    for record in map(json.loads, (tmp_path / "dump").read_text().splitlines()):
        expected = teacher.score([record["greedy"]["text"]], [record["reference"]])[0]
        assert record["greedy"]["rewards"]["relative_order"] == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("naming", ["", "-s a", "-s a -t b"])
def test_each_naming_of_fairseq_preprocess_is_read(recipe_run, tmp_path, naming):
    for name in ("text", "text.a"):
        (tmp_path / name).write_text("".join(text + "\n" for text in recipe_run.references))
    prefixes = f"--trainpref {tmp_path}/text --validpref {tmp_path}/text"
    fairseq("preprocess", f"--only-source {naming} {prefixes} --destdir {tmp_path}/bin")
    flags = f"{tmp_path}/bin {TEACHER} --max-update 1 --save-dir {tmp_path}"
    assert last(train(flags), "valid")["valid_bsz"] > 0
    with pytest.raises(UserError, match="--delimiters: # is no word"):
        train(f"{flags} --delimiters '#'")


def test_texts_of_one_sentence_have_no_order_to_learn(tmp_path):
    (tmp_path / "texts").write_text("One text.\nAnother text.\nA third.\n")
    coherence(f"prepare documents {tmp_path}/texts --destdir {tmp_path}/bin")
    with pytest.raises(UserError, match="no order to learn"):
        train(f"{tmp_path}/bin {TEACHER} --save-dir {tmp_path}")
