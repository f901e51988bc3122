import subprocess
import sys
from pathlib import Path

import pytest

from fairseq_coherence.data import corpus
from tests.commands import coherence

SCRIPTS = Path(__file__).parents[2] / "scripts"


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    german = [f"Der Hund Nummer {n} läuft." for n in range(40)] + ["", "Ja"]
    english = [f"Dog no-{n} isn't running." for n in range(40)] + ["Nothing", "Yes , yes , yes"]
    Path("train.de").write_text("\n".join(german) + "\n", encoding="utf-8")
    Path("train.en").write_text("\n".join(english) + "\n\n", encoding="utf-8")
    Path("test.de").write_text("Der Hund.\n\nJa\n")
    Path("test.en").write_text("Dog no-1.\nDog\nDog <pad> Dog Dog Dog\n")


def decoded(split, language, post_process=None):
    dictionary = corpus.load_dictionary(f"bin/dict.{language}.txt")
    rows = corpus.load_binarised(f"bin/{split}.de-en.{language}", dictionary)
    return [dictionary.string(ids, post_process) for ids in rows]


def test_subwords_join_back_into_the_tokenised_text(files):
    summary = coherence("prepare parallel train.de train.en --destdir bin --vocab-size 60 --json").json()
    assert summary["splits"] == {"train": 36, "valid": 2, "test": 2}
    assert summary["skipped"] == {"an empty side": 1, "one side over 3 times as long as the other": 1}
    words = Path("bin/train.en").read_text(encoding="utf-8").splitlines()
    assert words[0] == "Dog no @-@ 0 isn &apos;t running ."
    assert decoded("train", "en", "sentencepiece") == words != decoded("train", "en")


@pytest.mark.parametrize("line", ["it &apos;s a dog .", "a &quot; dog &quot;", "a well @-@ known dog"])
def test_text_is_not_tokenised_twice(files, line):
    Path("train.en").write_text(f"{line}\n" * 42)
    command = "prepare parallel train.de train.en --destdir bin --bpe none"
    assert "train.en has Moses' tokens already" in coherence(command).err
    assert coherence(f"{command} --tokenizer none").code == 0
    assert decoded("train", "en")[0] == line


def test_a_given_test_set_is_never_filtered(files):
    flags = "--test test.de test.en --bpe none --tokenizer none --lowercase --joined-dictionary"
    assert coherence(f"prepare parallel train.de train.en --destdir bin {flags}").code == 0
    assert decoded("test", "de") == ["der <unk>", "", "<unk>"]
    assert decoded("test", "en")[2] == "dog <unk> dog dog dog"
    assert Path("bin/dict.de.txt").read_bytes() == Path("bin/dict.en.txt").read_bytes()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("train.de test.en", "train.de has 42 sentences but test.en has 3"),
        ("train.de missing.en", "missing.en"),
        ("train.de english", "give --target-lang"),
        ("train.de train.de", "both sides are named de"),
        ("train.de train.en -s ../x", "letters, digits"),
        ("train.de train.en --vocab-size 8", "--vocab-size 8 is too small"),
        ("train.de train.en --max-words 1", "no usable pair"),
    ],
)
def test_mistakes_get_one_message_and_no_corpus(files, arguments, message):
    result = coherence(f"prepare parallel {arguments} --destdir bin")
    assert result.code == 2 and message in result.err
    assert not Path("bin").exists()


@pytest.mark.parametrize("kind", ["parallel", "iwslt14"])
def test_the_scripts_call_the_command(kind, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=":")
    shown = subprocess.run(
        [SCRIPTS / f"prepare-{kind}.sh", "--help"], cwd=tmp_path, capture_output=True, text=True
    )
    assert f"usage: fairseq-coherence prepare {kind}" in shown.stdout
