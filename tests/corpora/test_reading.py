"""Files as people and models write them give the right texts and sentences."""

import argparse
import gzip
import json

import pytest

from fairseq_coherence.cli.prepare_documents import prepare_quietly
from fairseq_coherence.corpora.documents import Fields, read_documents
from fairseq_coherence.corpora.preparation import Preparation
from fairseq_coherence.errors import UserError
from fairseq_coherence.files.skips import SkipLog
from fairseq_coherence.text.splitting import split_text
from tests.commands import coherence

CHAT = [
    {"role": "user", "content": "How?"},
    {"role": "assistant", "content": "Water it. Ease it out. Pot it."},
]
SHAREGPT = [{"from": "human", "value": "How?"}, {"from": "gpt", "value": CHAT[1]["content"]}]
WRAPPED = """The ferry left at dawn, before the fog had lifted from the
harbour. Nobody on deck could see the island. By noon it lay
straight ahead.

Our kettle broke on Monday, so we boiled water in a
saucepan. A new one came on Friday. It leaked.
"""
TWO = ["He came. He left.", "She sat. She ate. She slept."]
STORY = "It opened.\n\nIt was shut.\n\nAll is new.\n\n@highlight\n\nOpen again\n\n@highlight\n\nPiers\n"
WIKITEXT = " \n = Weir = \n \n It is 2 @.@ 5 m . Old . Wet . \n \n = = Use = = \n \n It broke . So . \n"


def prepare(folder, name, text, flags=""):
    (folder / name).write_text(text, encoding="utf-8")
    same = f"{folder}/{name} --valid {folder}/{name} --test {folder}/{name} --keep-duplicates"
    result = coherence(f"prepare documents {same} --destdir {folder}/bin {flags}")
    assert result.code == 0, result.err
    return [json.loads(line) for line in (folder / "bin/train.jsonl").read_text("utf-8").splitlines()]


def documents_of(path, **fields):
    return list(read_documents(str(path), Fields(**fields), None, SkipLog(strict=True)))


@pytest.mark.parametrize(
    ("name", "text", "counts"),
    [
        ("wrapped.txt", WRAPPED, [3, 3]),
        ("uncased.txt", WRAPPED.lower(), [3, 3]),
        ("one.txt", WRAPPED.partition("\n\n")[0], [3]),
        ("sentence_a_line.txt", "He came.\nHe saw.\nHe left.\n\nShe sat.\nShe ate.\n", [3, 2]),
        ("steps.txt", "Peel it\nBoil it\nEat it\n\nWash up\nDry up\n", [3, 2]),
        ("spaced.txt", "\nHe came. He left.\n\nShe sat. She ate.\n\n", [2, 2]),
        ("gap.txt", "He came. He left.\nShe sat. She ate.\n\nWe met. We won. We went.\n", [2, 2, 3]),
        ("commas.txt", "Well, text me. I will come.\nHe sat. He ate.\n", [2, 2]),
        ("tokens.txt", "he came . he\nshe sat . she\nwe met . we\n", [2, 2, 2]),
        (
            "digit.txt",
            "2 men came to the door of the inn . then\n" + "a man came to the inn . he sat down\n" * 2,
            [2] * 3,
        ),
        ("casual.txt", "Hi. so good\nlol. ok then\nwell. fine\n", [2, 2, 2]),
        ("notes.md", "# Soup\n\nPeel it. Boil it.\n\n- Eat it\n", [4]),
        ("wiki.tokens", WIKITEXT, [3, 2]),
        ("a.story", STORY, [3]),
        ("joined", f"{STORY}\n{STORY}", [3, 3]),
        ("piped", 'id,text\n1,"He came. He left."\n2,She sat.\n', [2, 1]),
        ("piped", "Sample ID\tText\n1\tHe came. He left.\n", [2]),
        ("titled.CSV", "Export\n\nID;Text\n1;He came. He left.\n;\n", [2]),
        ("lists.jsonl", '["He came", "He left"]\n["She sat"]\n', [2, 1]),
        ("strings.jsonl", '"He came. He left."\n"She sat."\n', [2, 1]),
        ("strings.json", '["He came. He left. He slept.", "She sat."]', [3, 1]),
        ("wrapper.json", json.dumps({"v": 1, "data": [{"text": "He came. He left."}] * 2}, indent=1), [2, 2]),
        ("pandas.json", json.dumps({"id": {"0": 7, "1": 8}, "text": dict(enumerate(TWO))}), [2, 3]),
        ("columns.json", json.dumps({"id": [7, 8], "text": TWO}), [2, 3]),
        ("named.json", json.dumps({"stories": TWO}, indent=1), [2, 3]),
        ("by_id.json", json.dumps({"a": {"text": TWO[0]}, "b": {"text": TWO[1]}}), [2, 3]),
        ("labelled.json", json.dumps({"text": ["He came.", "He left."], "labels": [0, 1]}), [2]),
        ("ready_made.json", json.dumps({"text": TWO}), [2]),
        ("padded.jsonl", '["He came", "He left", "", " "]\n', [2]),
        ("titled.txt", f"Export\n\nid,text\n1,{TWO[0]}\n2,{TWO[1]}\n", [2, 3]),
        ("amounts.txt", "1,000 men came. They left.\n2,500 stayed. They ate.\n", [2, 2]),
        ("authors.json", json.dumps([{"author": "Ann", "text": "He came. He left."}] * 2), [2, 2]),
    ],
)
def test_the_texts_of_a_file(tmp_path, name, text, counts):
    (tmp_path / name).write_text(text)
    texts = [document.text for document in documents_of(tmp_path / name)]
    assert [len(split_text(text) if isinstance(text, str) else text) for text in texts] == counts


@pytest.mark.parametrize(
    ("text", "flag"),
    [(WRAPPED, "--format text"), ("Come. Sit.\nEat. Rest.\n\nWake. Leave.", "--format paragraphs")],
)
def test_a_guess_between_lines_and_paragraphs_names_the_flag(tmp_path, caplog, text, flag):
    (tmp_path / "in").write_text(text)
    documents_of(tmp_path / "in")
    assert flag in caplog.text


@pytest.mark.parametrize(
    "text",
    [
        json.dumps({"id": 1, "messages": CHAT}),
        json.dumps({"id": 1, "conversations": SHAREGPT}),
        json.dumps(CHAT),
        json.dumps([CHAT], indent=1),
        f'id,messages\n1,"{CHAT!r}"',
    ],
)
def test_a_conversation_gives_its_question_and_answer(tmp_path, text):
    (tmp_path / "in").write_text(text)
    (document,) = documents_of(tmp_path / "in")
    assert (document.source, document.text, document.prompt) == ("How?", CHAT[1]["content"], CHAT[:1])


def test_one_paragraph_with_no_capitals_names_the_flag(tmp_path, caplog):
    (tmp_path / "in").write_text(WRAPPED.lower().partition("\n\n")[0])
    documents_of(tmp_path / "in")
    assert "--format paragraphs" in caplog.text


@pytest.mark.parametrize("row", ["{}\t{}\n", 'doc_{},"{}"\n'])
def test_ids_without_a_header_are_not_read_as_text(tmp_path, row):
    (tmp_path / "in.txt").write_text("".join(row.format(*each) for each in enumerate(TWO)))
    with pytest.raises(UserError, match="unknown columns.*--format text"):
        documents_of(tmp_path / "in.txt")


def test_quotes_in_an_unquoted_tsv_are_text(tmp_path):
    texts = ['"Hi," he said. She left.', '"Go away. He went.', "It rained."]
    (tmp_path / "in.tsv").write_text("id\ttext\n" + "".join(f"7\t{text}\n" for text in texts))
    assert [document.text for document in documents_of(tmp_path / "in.tsv")] == texts


def test_a_folder_of_articles(tmp_path):
    (tmp_path / "a.story").write_text(STORY)
    (tmp_path / "b.story.gz").write_bytes(gzip.compress(STORY.encode()))
    (tmp_path / "empty.story").touch()
    assert [len(split_text(document.text)) for document in documents_of(tmp_path)] == [3, 3]


@pytest.mark.parametrize(
    ("text", "flags", "sentences"),
    [
        (
            json.dumps({"text": "### 1. Drain it\n\n**Open it.** Wait."}),
            "",
            ["Drain it", "Open it.", "Wait."],
        ),
        ("It went dark . <newline> <newline> I climbed . <newline>", "", ["It went dark .", "I climbed ."]),
        (
            'headline,title\n"\nEmpty it.,\nSweep it.",Tidy',
            "--text-field headline",
            ["Empty it.", "Sweep it."],
        ),
        ('{"text": " = Weir = \\n"}\n{"text": " It is 2 @.@ 5 m . \\n"}', "", ["It is 2.5 m ."]),
    ],
)
def test_no_marker_reaches_the_corpus(tmp_path, text, flags, sentences):
    (record,) = prepare(tmp_path, "in", text, flags)
    assert record["sentences"] == sentences
    words = " ".join(sentence.lower().rstrip(" .") + " ." for sentence in sentences)
    assert (tmp_path / "bin/train.ref").read_text() == words + "\n"


def test_a_corpus_remembers_its_language(tmp_path):
    sentences = ["Am 3. Oktober fuhren wir los.", "Dort gab es z. B. Fisch."]
    assert prepare(tmp_path, "in", " ".join(sentences), "--language DE-at")[0]["sentences"] == sentences
    as_in_a_checkpoint = Preparation.from_json(Preparation.of_corpus(tmp_path / "bin").to_json())
    assert as_in_a_checkpoint.sentences(" ".join(sentences)) == sentences


@pytest.mark.parametrize(
    ("text", "flags"),
    [
        ("How?\n", ""),
        ("id,ask\n1,How?\n", "--source-field ask"),
        (json.dumps({"id": 1, "prompt": CHAT[:1]}), ""),
    ],
)
def test_a_corpus_of_prompts(tmp_path, text, flags):
    assert prepare(tmp_path, "in", text, f"--prompts {flags}") == [{"source": "How?", "sentences": []}]
    assert json.loads((tmp_path / "bin/corpus.json").read_text())["prompts_only"]
    assert "how" in (tmp_path / "bin/dict.target.txt").read_text()


def test_another_command_can_prepare_quietly(tmp_path, capsys):
    (tmp_path / "in").write_text("".join(f"He has {number} hens. They lay.\n" for number in range(20)))
    prepare_quietly(argparse.Namespace(files=[str(tmp_path / "in")], max_update=5), str(tmp_path / "bin"))
    assert capsys.readouterr().out == "" and len((tmp_path / "bin/train.ref").read_text().splitlines()) == 18
