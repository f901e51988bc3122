import gzip
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fairseq_coherence.errors import UserError
from fairseq_coherence.files import text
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
    ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"],
)
def test_encodings_and_line_ends_keep_empty_lines(lines_of, encoding, line_end):
    assert lines_of("".join(line + line_end for line in LINES).encode(encoding)) == LINES


@pytest.mark.parametrize(
    "lines",
    [
        ["don’t say “done” – it costs €5…"],
        ["Éclairs"],
        ["flour—slowly—and", "Whip ™", "POTATO PURÉE"],
        ["„Spaß“", "«\xa0café\xa0»"],  # some of these bytes happen to be UTF-8
    ],
)
def test_what_is_not_utf8_is_cp1252_and_one_warning_says_so(lines_of, caplog, lines):
    assert lines_of("\r\n".join(lines).encode("cp1252")) == lines
    (warning,) = caplog.messages
    assert warning.endswith("input is not UTF-8: reading it as cp1252 (see --encoding)")


@pytest.mark.parametrize(("encoding", "warnings"), [("utf-8", 0), ("utf-8-sig", 0), ("utf-16", 1)])
def test_only_utf8_goes_without_a_warning(lines_of, caplog, encoding, warnings):
    assert lines_of("crème".encode(encoding)) == ["crème"]
    assert len(caplog.messages) == caplog.text.count("reading it as utf-16") == warnings


def test_a_line_from_windows_spares_the_utf8_around_it(lines_of):
    assert lines_of("crème\n".encode() + b"350\xb0F\n" + "щи".encode()) == ["crème", "350°F", "щи"]


def test_a_named_encoding_is_obeyed(lines_of):
    assert lines_of("щи".encode("koi8-r"), encoding="koi8-r") == ["щи"]
    assert lines_of("щи".encode("utf-8-sig"), encoding="koi8-r") == ["щи"]
    for name in ("klingon", "hex"):
        with pytest.raises(UserError, match=f"--encoding {name}"):
            lines_of(b"a", encoding=name)


def test_only_line_ends_end_lines(lines_of):
    assert lines_of("a\rb\nc\u2028d\x0ce\x85f\n".encode()) == ["a b", "c\u2028d\x0ce\x85f"]


def test_padding_is_dropped_and_accents_are_composed(lines_of):
    assert lines_of("\ufeff\x1b[1mone line\x1b[0m\0\n\ufeffcafe\u0301\n\x1a".encode()) == ["one line", "café"]


def test_a_pile_of_accents_is_cut_short(lines_of):
    assert len(lines_of(("x" + "\u0301\u0316" * 1000).encode())[0]) < 40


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
    st.lists(st.text("ab é語🍰", max_size=30), min_size=20),
    st.sampled_from(["\n", "\r\n"]),
    st.sampled_from(["utf-8", "utf-16"]),
    st.integers(130, 200),
)
def test_the_block_size_changes_nothing(lines, line_end, encoding, size):
    content = "".join(line + line_end for line in lines).encode(encoding)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(text, "BLOCK_BYTES", size)
        assert list(split_lines(text.decode_stream(io.BytesIO(content), "input"))) == lines


@pytest.mark.parametrize(
    "content",
    [b"a\n", gzip.compress(b"a\n"), gzip.compress(gzip.compress(b"a\n"))],
    ids=["plain", "once", "twice"],  # gzip's bytes hold the time, and every worker must collect the same ids
)
def test_compression_is_found_from_the_content_whatever_the_name(tmp_path, content):
    (tmp_path / "input.xz").write_bytes(content)
    assert read_text(tmp_path / "input.xz") == "a"
