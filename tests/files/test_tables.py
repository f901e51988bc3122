import pytest

from fairseq_coherence.errors import UserError
from fairseq_coherence.files.skips import SkipLog
from fairseq_coherence.files.tables import read_table

PLAIN = 'item,best text\n1,"a, b; c"\n2,d\n'
ROWS = [{"item": "1", "best_text": "a, b; c"}, {"item": "2", "best_text": "d"}]


@pytest.fixture
def table_of(tmp_path):
    def table_of(text):
        (tmp_path / "input").write_text(text, encoding="utf-8")
        return read_table(
            tmp_path / "input", lambda keys: {"item", "best_text"} <= set(keys), "item, best text"
        )

    return table_of


@pytest.mark.parametrize(
    "text",
    [
        PLAIN,
        'sep=;\nitem;best text\n1;"a, b; c"\n2;d',
        "item\tbest text\n1\ta, b; c\n2\td\n",
        '"ITEM ", "Best-Text"\n"1", "a, b; c" \n"2", " d"\n',
        'Sheet "one, judged\nExported: today,\n,\n' + PLAIN,
        PLAIN.replace("\n", "\n\n  \n,,\n"),
        f"```csv\n{PLAIN}```\n",
        PLAIN.replace("2,d", "item,best text\n2,d,,"),
    ],
)
def test_a_table_however_it_was_saved(table_of, text):
    assert [row.cells for row in table_of(text).rows()] == ROWS


def test_an_old_mac_table_with_line_feeds_in_its_cells(table_of):
    rows = table_of('item,best text\r1,"a\nb\nc\nd"\r2,e\r').rows()
    assert [row.cells["best_text"] for row in rows] == ["a\nb\nc\nd", "e"]


def test_rows_know_their_first_line_and_short_ones_are_filled(table_of):
    rows = table_of('title\nitem,best text\n1,"a\nb"\n\n2\n').rows()
    assert [(row.line, row.cells["best_text"]) for row in rows] == [(3, "a\nb"), (6, "")]


@pytest.mark.parametrize(
    ("row", "reason"), [('0,"open', "quote that is not closed"), ("0,a,b", "more cells")]
)
def test_a_broken_row_spares_those_below_it(table_of, row, reason):
    text = PLAIN.replace("\n", f"\n{row}\n", 1)
    skipped = SkipLog()
    assert [row.cells for row in table_of(text).rows(skipped)] == ROWS
    assert skipped.counts.total() == 1
    with pytest.raises(UserError, match=f"input, line 2: .*{reason}"):
        list(table_of(text).rows())


def test_unknown_columns_are_named(table_of):
    with pytest.raises(
        UserError, match="input: unknown columns. Found 'id', 'text'. Expected item, best text"
    ):
        table_of("My sheet\nid;text\n1;a\n")


def test_a_row_may_start_with_a_fence_or_hold_only_marks(table_of):
    rows = table_of("best text\titem\n```x = 1``` sets x.\t1\n...\t\n").rows()
    assert [row.cells["best_text"] for row in rows] == ["```x = 1``` sets x.", "..."]


def test_two_stray_quotes_of_a_tsv_do_not_join_the_rows_between_them(table_of):
    texts, skipped = ['"Go home.', "He ate.", 'It was 12"', "It rained."], SkipLog()
    rows = table_of("item\tbest text\n" + "".join(f"7\t{text}\n" for text in texts)).rows(skipped)
    assert [row.cells["best_text"] for row in rows] == texts
    assert "a quote is read as text" in skipped.summaries()[0]
    (row,) = table_of('item\tbest text\n7\t"Type:\n\tx = 1"\n').rows()
    assert row.cells["best_text"] == "Type:\n\tx = 1"


def test_a_spreadsheets_every_column_may_be_there(table_of):
    (row,) = table_of("".join(line + "," * 16_382 + "\n" for line in ("item,best text", "1,a"))).rows()
    assert len(row.typed) == 16_384 and row.cells["best_text"] == "a"
