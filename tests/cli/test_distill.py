import json
import shutil
from pathlib import Path

import pytest

from fairseq_coherence import load
from fairseq_coherence.corpora.preparation import Preparation
from fairseq_coherence.data import corpus
from fairseq_coherence.text.listed_source import flatten
from tests import toy
from tests.commands import coherence, generate, lines_of, train

RELEASED = Path(__file__).parents[1] / "fixtures" / "v1"


def binarised(folder, prefix, dictionary):
    symbols = corpus.load_dictionary(folder / dictionary)
    return [symbols.string(ids) for ids in corpus.load_binarised(folder / prefix, symbols)]


def changed(old, new):
    return {path.name for path in old.iterdir() if path.read_bytes() != (new / path.name).read_bytes()}


def test_every_view_of_the_training_recipes_holds_the_models_text(tmp_path):
    old, model = RELEASED / "recipes", RELEASED / "recipe_gru.pt"
    made = coherence(f"distill {old} --path {model} --destdir {tmp_path}/new --max-len-b 9 --beam 2 --json")
    assert made.json()["rewritten"] == 3
    new = tmp_path / "new"
    records = [json.loads(line) for line in (new / "train.jsonl").read_text().splitlines()]
    sources = [" ".join(flatten(record["title"], record["ingredients"])) for record in records]
    expected = load(model).generate(sources, beam=2, max_len_b=9)
    assert binarised(new, "train.source-target.target", "dict.target.txt") == expected
    assert [record["instructions"] for record in records] == expected
    assert (new / "train.ref").read_text().splitlines() == expected
    targets = {"train.source-target.target.bin", "train.source-target.target.idx", "train.ref", "train.jsonl"}
    assert changed(old, new) == {*targets, "corpus.json"}
    assert Preparation.of_corpus(new) == Preparation.of_corpus(old)


def test_fairseqs_translation_gives_what_fairseq_generate_does(tmp_path):
    english = toy.write_lines(tmp_path / "train.en", toy.SENTENCES[:22])
    german = toy.write_lines(tmp_path / "train.de", map(toy.foreign, toy.SENTENCES[:22]))
    old, new, model = tmp_path / "bin", tmp_path / "new", tmp_path / "checkpoint_last.pt"
    coherence(f"prepare parallel {german} {english} --destdir {old} --vocab-size 70 --json").json()
    flags = "--arch transformer --batch-size 32 --lr 0.02 --max-update 3 --disable-validation"
    train(f"{old} {toy.transformer(8)} {flags} --save-interval 3 --save-dir {tmp_path}")
    made = coherence(f"distill {old} --path {model} --destdir {new} --max-len-b 6 --batch-size 7 --json")
    assert made.json()["rewritten"] == 20
    output = generate(f"{old} --path {model} --gen-subset train --max-len-b 6")
    expected = [texts[0] for texts in lines_of(output).values()]
    assert binarised(new, "train.de-en.en", "dict.en.txt") == expected
    words = [" ".join(text.replace(" ", "").replace("▁", " ").split()) for text in expected]
    assert (new / "train.en").read_text().splitlines() == words
    assert changed(old, new) == {"train.de-en.en.bin", "train.de-en.en.idx", "train.en", "corpus.json"}


@pytest.mark.parametrize(
    ("model", "destdir", "message"),
    [
        ("recipe_gru.pt", "bin", "would overwrite an input"),
        ("order_teacher.pt", "new", "cannot be distilled"),
        ("missing.pt", "new", "missing.pt"),
    ],
)
def test_mistakes_get_one_message_and_change_nothing(tmp_path, model, destdir, message):
    shutil.copytree(RELEASED / "recipes", tmp_path / "bin")
    result = coherence(f"distill {tmp_path}/bin --path {RELEASED / model} --destdir {tmp_path / destdir}")
    assert result.code == 2 and message in result.err
    assert [path.name for path in tmp_path.iterdir()] == ["bin"]
    assert not changed(RELEASED / "recipes", tmp_path / "bin")
