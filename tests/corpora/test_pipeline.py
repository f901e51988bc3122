"""What holds for every `prepare` command."""

import json
import shutil
from pathlib import Path

import pytest

from fairseq_coherence.corpora.preparation import Preparation
from fairseq_coherence.data import corpus
from fairseq_coherence.errors import UserError
from tests.commands import coherence

RELEASED = Path(__file__).parents[1] / "fixtures" / "v1"
TEXTS = [f"Isn't item {number} well-made?" for number in range(50)]
# The numbers of the validation texts and then the test texts, as release 0.1 draws them.
HELD_OUT_TEXTS, HELD_OUT_SENTENCES = [8, 36, 4, 48], [8, 36, 4, 16]
KINDS = ["recipes", "documents", "dialogues", "parallel"]
TARGET_TEXT = {"recipes": "ref", "documents": "ref", "dialogues": "txt", "parallel": "en"}


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def prepare(kind, texts, flags=""):
    recipes = [json.dumps({"title": "T", "ingredients": ["1 egg"], "instructions": text}) for text in texts]
    for name in ("in.de", "in.en"):
        Path(name).write_text("".join(line + "\n" for line in (recipes if kind == "recipes" else texts)))
    files = "in.de in.en --vocab-size 60" if kind == "parallel" else "in.en"
    return coherence(f"prepare {kind} {files} --destdir bin --json {flags}")


def target_lines(kind, split):
    return Path(f"bin/{split}.{TARGET_TEXT[kind]}").read_text().splitlines()


@pytest.mark.parametrize("kind", KINDS)
def test_the_released_held_out_examples_are_drawn_and_typed_text_is_prepared_alike(kind):
    prepare(kind, TEXTS).json()
    preparation = Preparation.from_json(json.loads(json.dumps(Preparation.of_corpus("bin").to_json())))
    held_out = HELD_OUT_TEXTS if kind in ("recipes", "documents") else HELD_OUT_SENTENCES
    assert target_lines(kind, "valid") + target_lines(kind, "test") == [
        " ".join(preparation.words(TEXTS[number])) for number in held_out
    ]
    symbols = preparation.encode(TEXTS[0])
    assert preparation.encode(symbols) == symbols == preparation.encode(target_lines(kind, "train")[0])
    assert preparation.decode(symbols) == (TEXTS[0] if kind == "parallel" else symbols)


@pytest.mark.parametrize("kind", KINDS)
def test_losing_most_of_the_input_is_an_error_that_names_the_flags(kind):
    texts = [*TEXTS[:9], *(f"{text} {'very ' * 9}" for text in TEXTS[:10])]
    refused = prepare(kind, texts, "--max-words 12")
    assert refused.code == 2 and not Path("bin").exists()
    assert all(part in refused.err for part in ("10 of 19", "higher --max-words", "--allow-skips"))
    allowed = prepare(kind, texts, "--max-words 12 --allow-skips")
    assert allowed.json()["train"] == 7 and "higher --max-words" in allowed.err
    assert prepare(kind, texts[:-1], "--max-words 12").code == 0


def test_prompts_and_stories_are_kept_by_the_flag_that_the_error_names():
    Path("in.src").write_text("".join(f"Prompt {number}\n" for number in range(50)))
    Path("in.tgt").write_text("Short\n" * 3 + "".join(f"{text} {text}\n" for text in TEXTS[3:]))
    command = "prepare parallel in.src in.tgt --bpe none --destdir bin --json"
    refused = coherence(command)
    assert refused.code == 2 and "47 of 50" in refused.err and "higher --max-ratio" in refused.err
    assert coherence(f"{command} --max-ratio 20").json()["skipped"] == {}


@pytest.mark.parametrize("kind", KINDS)
def test_copies_are_no_loss_and_a_flag_keeps_them(kind):
    result = prepare(kind, TEXTS[:20] * 3)
    assert result.json()["train"] == (18 if kind in ("recipes", "documents") else 54)
    assert "--keep-duplicates" in result.err
    assert prepare(kind, TEXTS[:20] * 3, "--keep-duplicates").json()["train"] == 58


@pytest.mark.parametrize("kind", KINDS)
def test_no_input_is_overwritten_and_an_empty_one_is_named(kind):
    prepare(kind, TEXTS).json()
    before = {path: path.read_bytes() for path in Path("bin").iterdir()}
    own = {"parallel": "bin/test.de bin/test.en", "dialogues": "bin/test.txt"}.get(kind, "bin/test.jsonl")
    for result in (coherence(f"prepare {kind} {own} --destdir bin"), prepare(kind, TEXTS, f"--test {own}")):
        assert result.code == 2 and "would overwrite an input" in result.err
    for nothing in ([], [" "] * (kind != "recipes")):
        empty = prepare(kind, nothing)
        assert empty.code == 2 and empty.err.count("\n") == 1 and "in." in empty.err
    assert {path: path.read_bytes() for path in Path("bin").iterdir()} == before


@pytest.mark.parametrize("suffix", ["bin", "idx"])
def test_a_file_that_is_cut_anywhere_is_named(suffix):
    shutil.copytree(RELEASED / "recipes", "bin")
    dictionary, path = (
        corpus.load_dictionary("bin/dict.target.txt"),
        Path(f"bin/train.source-target.target.{suffix}"),
    )
    whole = path.read_bytes()
    for size in (0, 5, 20, 26, len(whole) // 2, len(whole) - 1):
        path.write_bytes(whole[:size])
        with pytest.raises(UserError, match=f"{path} is cut short"):
            corpus.load_binarised(path.with_suffix(""), dictionary)


def test_released_corpora_tell_how_they_were_prepared():
    recipes, documents = (Preparation.of_corpus(RELEASED / kind) for kind in ("recipes", "documents"))
    assert recipes.encode("Pie | 2 Tbsp. butter; salt", "source") == "pie | 2 tbsp butter ; salt"
    assert documents.encode("Bake at 350°F. Serve") == "bake at 350 degrees f . serve"
    assert Preparation.of_corpus(".").encode("As  It's typed.") == "As It's typed."
