import csv
import io
import json

import pytest

from fairseq_coherence.corpora.documents import Fields, read_documents
from fairseq_coherence.corpora.preparation import Preparation
from fairseq_coherence.data import corpus
from fairseq_coherence.files.skips import SkipLog
from fairseq_coherence.text.sentences import parse_delimiters, split_sentences
from tests.commands import coherence

PROSE = ["We use e.g. BERT at 3.5 GHz.", "Lee et al. (2019) agree!", 'She said "it works."']
LISTED = ["No final stop", "Mr. Lee came. He left!", "... and so", '"Why?" she asked', "It is in the U.S."]
RECORDS = [{"Title": "First, one", "Body": PROSE}, {"Title": "Second", "Body": LISTED}]


def table(cell, **dialect):
    file = io.StringIO()
    csv.writer(file, **dialect).writerows(
        [["Title", "Body"], *([r["Title"], cell(r["Body"])] for r in RECORDS)]
    )
    return file.getvalue()


def prepare(folder, text, flags=""):
    (folder / "in").write_text(text, encoding="utf-8")
    same = f"{folder}/in --valid {folder}/in --test {folder}/in --keep-duplicates"
    return coherence(f"prepare documents {same} --destdir {folder}/bin {flags}")


def records_of(folder):
    return [json.loads(line) for line in (folder / "bin/train.jsonl").read_text("utf-8").splitlines()]


@pytest.mark.parametrize(
    "text",
    [
        "\n".join(map(json.dumps, RECORDS)),
        "```json\n" + ",\n\n".join(map(json.dumps, RECORDS)) + "\n```",
        json.dumps(RECORDS),
        json.dumps(RECORDS, indent=2),
        table(json.dumps),
        table(repr, delimiter="\t"),
        table(lambda sentences: f"[{' '.join(map(repr, sentences))}]", delimiter=";"),
    ],
    ids=["lines", "fenced", "list", "indented", "csv", "pandas", "numpy"],
)
def test_every_format_gives_the_same_documents(tmp_path, text):
    (tmp_path / "in").write_text(text)
    documents = read_documents(str(tmp_path / "in"), Fields(["body"], "title"), None, SkipLog(strict=True))
    assert [{"Title": each.source, "Body": each.text} for each in documents] == RECORDS


def test_a_field_for_each_sentence_and_a_nested_source(tmp_path):
    record = json.dumps({"meta": {"year": 2019}, "s1": "One", "s2": "Two. Three."})
    assert prepare(tmp_path, record, "--text-field s1 --text-field s2 --source-field meta.year").code == 0
    assert records_of(tmp_path) == [{"source": "2019", "sentences": ["One", "Two. Three."]}]


@pytest.mark.parametrize("flags", ["", "--keep-case", "--tokenized", "--delimiters '.;'", "--vocab-size 10"])
def test_the_binarised_sentences_are_exactly_the_listed_ones(tmp_path, flags):
    assert prepare(tmp_path, json.dumps({"sentences": [*LISTED, " ", "a ; b . c"]}), flags).code == 0
    preparation = Preparation.of_corpus(tmp_path / "bin")
    dictionary = corpus.load_dictionary(tmp_path / "bin/dict.target.txt")
    ids = corpus.load_binarised(tmp_path / "bin/train.source-target.target", dictionary)[0].tolist()[:-1]
    found = split_sentences(ids, [dictionary.index(mark) for mark in preparation.delimiters])
    assert records_of(tmp_path)[0]["sentences"] == [*LISTED, "a ; b . c"]
    assert list(map(len, found)) == [len(preparation.sentence_words(s)) for s in [*LISTED, "a ; b . c"]]
    assert not (tmp_path / "bin/dict.source.txt").exists()


def test_prose_keeps_its_abbreviations_and_gives_its_first_sentences_as_the_source(tmp_path):
    result = prepare(
        tmp_path, "\n".join([" ".join(PROSE), "Heat to 350°F. Wait.", "Alone."]), "--source-sentences 1"
    )
    assert "3: no sentence left after --source-sentences 1" in result.err
    assert records_of(tmp_path)[0] == {"source": PROSE[0], "sentences": PROSE[1:]}
    assert (
        (tmp_path / "bin/train.ref")
        .read_text()
        .startswith('lee et al. ( 2019 ) agree ! she said " it works " .\n')
    )
    dictionary = corpus.load_dictionary(tmp_path / "bin/dict.source.txt")
    sources = corpus.load_binarised(tmp_path / "bin/train.source-target.source", dictionary)
    assert list(map(dictionary.string, sources)) == ["we use e.g. bert at 3.5 ghz .", "heat to 350 ° f ."]


def test_recipe_cleaning_is_one_flag_away(tmp_path):
    assert prepare(tmp_path, "1. Add 2 tbsp. oil at 350°F. Stir", "--recipe-cleaning").code == 0
    assert (tmp_path / "bin/train.ref").read_text() == "add 2 tbsp oil at 350 degrees f . stir\n"


@pytest.mark.parametrize(
    ("text", "flags", "message"),
    [
        (json.dumps(RECORDS), "", "give --text-field). Its fields are 'Title', 'Body'"),
        (json.dumps(RECORDS), "--text-field body --source-field name", "--source-field name. Its fields"),
        (table(repr), "--text-field story", "Found 'title', 'body'"),
        ('[\n{"text": "a"}\n{"text"]', "", "line 3: broken JSON"),
        ('{"text": "a"}\n{"text', "--strict", "line 2: not valid JSON"),
        ("A text.", "--format text --text-field body", "has no fields"),
        ("A text.", "--delimiters a1", "--tokenized"),
    ],
)
def test_mistakes_get_one_message_and_no_corpus(tmp_path, text, flags, message):
    result = prepare(tmp_path, text, flags)
    assert result.code == 2 and message in result.err
    assert not (tmp_path / "bin").exists()


def test_both_spellings_of_delimiters_mean_the_same():
    for given in (".!?", ". ! ?", [".", "!", "?"], [".!", "? ."]):
        assert parse_delimiters(given) == [".", "!", "?"]
    assert parse_delimiters("<eos> ... .;", {"..."}.__contains__) == ["<eos>", "...", ".", ";"]
