import pytest
from hypothesis import given
from hypothesis import strategies as st

from fairseq_coherence.corpora.dialogues import DialogueSettings, clean, read_utterances
from fairseq_coherence.data import corpus
from fairseq_coherence.files.skips import SkipLog
from tests.commands import coherence

PARLAI = """1 your persona: i keep bees.
2 partner's persona: i row.
3 __SILENCE__\thi , how are you ?\t\tno .|hi , how are you ?
4 i'm fine , café au lait ?\t2 cups please !
"""
TURNS = ["hi , how are you ?", "i'm fine , café au lait ?", "2 cups please !"]


def utterances(path, **settings):
    return [text for text, _ in read_utterances(path, DialogueSettings(**settings), SkipLog())]


def test_parlai_gives_turns_without_candidates_or_personas(tmp_path):
    (tmp_path / "chat").write_text(PARLAI, encoding="utf-8")
    assert utterances(tmp_path / "chat") == TURNS
    assert utterances(tmp_path / "chat", personas=True) == ["i keep bees .", "i row .", *TURNS]


def test_the_format_with_named_fields_gives_the_same(tmp_path):
    lines = [
        f"text:your persona: i keep bees.\\n__SILENCE__\tlabels:{TURNS[0]}\tlabel_candidates:no .|yes .",
        f"text:{TURNS[1]}\tlabels:{TURNS[2]}\tepisode_done:True",
    ]
    (tmp_path / "chat").write_text("\n".join(lines), encoding="utf-8")
    assert utterances(tmp_path / "chat") == TURNS


def test_no_break_spaces_and_a_code_page_change_nothing(tmp_path):
    (tmp_path / "chat").write_bytes(PARLAI.replace(" ", "\xa0").replace("\n", "\r\n").encode("cp1252"))
    assert utterances(tmp_path / "chat") == TURNS


def test_plain_sentences_keep_their_numbers(tmp_path):
    (tmp_path / "plain").write_text("1 dog barks.\n\n2 Cats don’t, at 10:30...\n", encoding="utf-8")
    assert utterances(tmp_path / "plain") == ["1 dog barks .", "2 cats don't , at 10:30 ..."]


@given(st.text(alphabet="aB1é '’-.,:?\t_<>"))
def test_cleaning_twice_changes_nothing(text):
    once = clean(text, DialogueSettings())
    assert clean(once, DialogueSettings()) == once


def test_real_persona_chat(shared_data):
    folder = shared_data / "personachat"
    with_candidates = utterances(folder / "parlai/train_self_original.txt")
    assert len(with_candidates) == 14
    assert with_candidates == utterances(folder / "parlai/train_self_original_no_cands.txt")[:14]
    assert utterances(folder / "test.txt") == (folder / "test.txt").read_text(encoding="utf-8").splitlines()


def test_the_corpus_reads_back_and_its_splits_share_nothing(tmp_path):
    (tmp_path / "all").write_text("".join(f"Word{n % 60} is here.\n" for n in range(120)))
    summary = coherence(f"prepare dialogues {tmp_path}/all --destdir {tmp_path}/bin --json").json()
    assert summary["splits"] == {"train": 108, "valid": 3, "test": 3}
    assert summary["skipped"] == {"also in the validation or test set": 6}
    texts = [(tmp_path / f"bin/{split}.txt").read_text().splitlines() for split in corpus.SPLITS]
    assert sum(len(set(split)) for split in texts) == len(set().union(*texts)) == 60
    dictionary = corpus.load_dictionary(tmp_path / "bin/dict.txt")
    assert [
        dictionary.string(ids) for ids in corpus.load_binarised(tmp_path / "bin/train", dictionary)
    ] == texts[0]


def test_given_sets_keep_their_order(tmp_path):
    (tmp_path / "train").write_text("a\nb\nc\n")
    (tmp_path / "held").write_text("z\na\nz\n")
    given = f"--valid {tmp_path}/held --test {tmp_path}/held"
    assert coherence(f"prepare dialogues {tmp_path}/train {given} --destdir {tmp_path}/bin").code == 0
    assert (tmp_path / "bin/test.txt").read_text() == "z\na\nz\n"
    assert (tmp_path / "bin/train.txt").read_text() == "b\nc\n"


@pytest.mark.parametrize(
    ("text", "flags", "message"),
    [
        ("\n \n", "", "is empty"),
        ("a\nb\n", "", "too little text"),
        ('{"train": []}', "", "looks like JSON"),
        ("a b c\n", "--max-words 2", "over --max-words 2"),
        (PARLAI + "stray\n", "--strict", "line 5: not a line of ParlAI"),
    ],
)
def test_mistakes_get_one_message_and_no_corpus(tmp_path, text, flags, message):
    (tmp_path / "chat").write_text(text, encoding="utf-8")
    result = coherence(f"prepare dialogues {tmp_path}/chat --destdir {tmp_path}/bin {flags}")
    assert result.code == 2 and message in result.err
    assert not (tmp_path / "bin").exists()
