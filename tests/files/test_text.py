import gzip
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fairseq_coherence.errors import UserError
from fairseq_coherence.files import decoding
from fairseq_coherence.files.text import MAX_RECORD, read_lines, read_text, split_lines

LINES = ["sauté the jalapeños at 350°F .", "", "add ½ cup crème fraîche .", ""]


@pytest.fixture
def lines_of(tmp_path):
    def lines_of(content, **options):
        (tmp_path / "input").write_bytes(content)
        return list(read_lines(tmp_path / "input", **options))

    return lines_of


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r", "\r\r\n"])
@pytest.mark.parametrize(
    "encoding",
    ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252", "cp437", "cp850"],
)
def test_encodings_and_line_ends_keep_empty_lines(lines_of, encoding, line_end):
    assert lines_of("".join(line + line_end for line in LINES).encode(encoding)) == LINES


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("don’t say “done” – it costs €5…", "cp1252"),
        ("Größe: schöne Möhren würfeln, Öl zufügen", "cp1252"),
        ("Größe: schöne Möhren würfeln, Öl zufügen", "cp850"),
        ("café", "cp1252"),
        ("rør smør og fløde på panden", "cp1252"),
        ("não há ações à mão", "cp1252"),
        ("don’t sauté the crème", "mac-roman"),
        ("═════ bake at 350° ═════", "cp437"),
        ("Pokrój cebulę, dodaj mąkę i masło, smaż pięć minut", "cp1250"),
        ("Нарежьте лук и морковь, обжарьте на масле и добавьте в суп. Варите десять минут.", "cp1251"),
        ("玉ねぎとにんじんを切って、油で炒めてからスープに入れます。十分ほど煮てください。", "cp932"),
    ],
)
def test_code_pages_are_guessed_and_the_guess_is_said(lines_of, caplog, text, encoding):
    assert lines_of(text.encode(encoding)) == [text]
    assert "input is not UTF-8: reading it as" in caplog.text


def test_a_stray_byte_spares_the_utf8_around_it(lines_of):
    assert lines_of("crème brûlée\ncrème brûlée 350".encode() + b"\xb0F") == [
        "crème brûlée",
        "crème brûlée 350°F",
    ]


def test_a_named_encoding_is_obeyed(lines_of):
    assert lines_of("щи".encode("koi8-r"), encoding="koi8-r") == ["щи"]
    for name in ("klingon", "hex"):
        with pytest.raises(UserError, match=f"--encoding {name}"):
            lines_of(b"a", encoding=name)


def test_only_line_ends_end_lines(lines_of):
    assert lines_of("a\rb\nc\u2028d\x0ce\x85f\n".encode()) == ["a b", "c\u2028d\x0ce\x85f"]


def test_padding_is_dropped_and_accents_are_composed(lines_of):
    assert lines_of("\ufeff\x1b[1mone line\x1b[0m\0\n\ufeffcafe\u0301\n\x1a".encode()) == ["one line", "café"]


def test_a_pile_of_accents_is_cut_short(lines_of):
    assert len(lines_of(("x" + "\u0301\u0316" * 1000).encode())[0]) < 40


def test_each_line_of_a_mixed_archive_gets_its_own_code_page(lines_of):
    dos, windows = ["bake at 350°F"] * 9, ["add ½ cup", "Gruyère", "at 325°"]
    content = "\n".join(dos).encode("cp437") + b"\n" + "\n".join(windows).encode("cp1252")
    assert lines_of(content) == dos + windows


def test_an_empty_file_has_no_lines(lines_of):
    assert lines_of(b"") == []


@pytest.mark.parametrize(
    "content",
    [
        bytes(range(256)),
        b"\0" * 99,
        b"\x00\x01\x02",
        b"%PDF-1.4",
        b"\xff\xfe\x00\x01" + bytes(range(9)) * 9 + b"\1\0" * 9,
    ],
)
def test_binary_files_are_refused(lines_of, content):
    with pytest.raises(UserError, match="input: is a binary file"):
        lines_of(content)


def test_missing_files_and_folders_are_named(tmp_path):
    with pytest.raises(UserError, match="absent: no such file"):
        read_text(tmp_path / "absent")
    with pytest.raises(UserError, match="is a folder"):
        read_text(tmp_path)


def test_an_endless_line_is_refused_without_reading_it_all(monkeypatch):
    data = io.BytesIO(b"short\n" + b"x" * 4 * MAX_RECORD)
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(data))
    with pytest.raises(UserError, match="standard input, line 2: longer than the limit"):
        list(read_lines("-"))
    assert data.tell() < 2 * MAX_RECORD


def test_standard_input_may_be_compressed(monkeypatch):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(gzip.compress(b"a\n\nb\n"))))
    assert read_text("-") == "a\n\nb"


@given(
    st.lists(st.text("ab é語🍰", max_size=30)),
    st.sampled_from(["\n", "\r\n"]),
    st.sampled_from(["utf-8", "utf-16"]),
    st.integers(8, 40),
)
def test_the_block_size_changes_nothing(lines, line_end, encoding, size):
    content = "".join(line + line_end for line in lines).encode(encoding)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(decoding, "BLOCK_BYTES", size)
        assert list(split_lines(decoding.decode_stream(io.BytesIO(content), "input"))) == lines
