"""What holds for every format."""

import bz2
import gzip
import io
import json
import lzma
import tarfile
import zipfile
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fairseq_coherence.errors import UserError
from fairseq_coherence.files.skips import SkipLog
from fairseq_coherence.files.text import MAX_RECORD
from fairseq_coherence.recipes.formats import READERS
from fairseq_coherence.recipes.readers.base import MAX_RECIPE
from fairseq_coherence.recipes.reading import ReadOptions, read_recipes
from tests.recipe_files import LAYOUTS, RECIPES, read, written

every_layout = pytest.mark.parametrize("layout", LAYOUTS)
FIRST, SECOND, THIRD = RECIPES
JSON_DOCUMENTS = ("array", "wrapper", "recipe1m")


def read_all(*paths, strict=False):
    skipped = SkipLog(strict)
    return list(read_recipes(paths, ReadOptions(), skipped)), skipped


def test_real_files_come_out_as_expected(shared_data):
    folder = shared_data / "recipe-files"
    for name, expected in json.loads((folder / "expected.json").read_text(encoding="utf-8")).items():
        recipes, _ = read_all(folder / name, strict=True)
        assert expected == {
            "recipes": len(recipes),
            "first_title": recipes[0].title,
            "first_ingredient_count": len(recipes[0].ingredients),
            "last_title": recipes[-1].title,
        }, name


@every_layout
@pytest.mark.parametrize(
    ("encoding", "line_end"),
    [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n"), ("utf-16-be", "\r"), ("cp1252", "\r\n")],
)
def test_format_and_encoding_are_found_from_the_content(tmp_path, layout, encoding, line_end):
    content = written(layout).replace("\n", line_end).encode(encoding)
    assert read(tmp_path, content, strict=True)[0] == RECIPES


@every_layout
def test_records_may_span_the_blocks_that_are_read(tmp_path, monkeypatch, layout):
    monkeypatch.setattr("fairseq_coherence.files.text.BLOCK_BYTES", 101)
    monkeypatch.setattr("fairseq_coherence.recipes.reading.HEAD_CHARACTERS", 900)
    content = written(layout, RECIPES * 30).replace("\n", "\r\n")
    assert read(tmp_path, content, strict=True)[0] == RECIPES * 30


@every_layout
@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"instructions": ""}, "no instructions"),
        ({"title": ""}, "no title"),
        ({"instructions": "Stir. " * (MAX_RECIPE // 5)}, "limit of 100,000"),
        ({"instructions": "Stir. " * (MAX_RECORD // 5)}, "limit of 2,000,000"),
    ],
)
def test_a_bad_record_is_reported_with_its_line_and_spares_its_neighbours(tmp_path, layout, change, reason):
    before, write, _ = LAYOUTS[layout]
    if layout in JSON_DOCUMENTS:  # where only the recipe's own limit applies
        reason = reason.replace("2,000,000", "100,000")
    content = written(layout, [FIRST, replace(SECOND, **change), THIRD])
    recipes, skipped = read(tmp_path, content)
    assert recipes == [FIRST, THIRD]
    line = (before + write(FIRST)).count("\n") + 1
    place = next(places[0] for found, places in skipped.places.items() if reason in found)
    assert int(place.rpartition("line ")[2]) in (line, line + 1)  # a page's record is inside its script
    with pytest.raises(UserError, match=f"{place}: .*{reason}"):
        read(tmp_path, content, strict=True)


@pytest.mark.parametrize("layout", [it for it in LAYOUTS if it not in JSON_DOCUMENTS])
def test_a_record_cut_anywhere_spares_its_neighbours(tmp_path, layout):
    whole = LAYOUTS[layout][1](SECOND)
    for length in range(1, len(whole), 3):
        cut = whole[:length] + ("\n</script>\n" if layout == "html" else "\n")
        recipes, skipped = read(tmp_path, written(layout, [FIRST, cut, THIRD, FIRST]))
        assert [recipes[0], *recipes[-2:]] == [FIRST, THIRD, FIRST], cut
        if len(recipes) == 3 and "Mac &" in cut:
            assert skipped.counts, cut


@pytest.fixture(scope="module")
def scratch(tmp_path_factory):
    return tmp_path_factory.mktemp("fuzz")


def assert_recipes_or_our_error(folder, content, **options):
    try:
        recipes, _ = read(folder, content, **options)
    except UserError as error:
        assert "input" in str(error)
    else:
        assert recipes and all(recipe.title and recipe.instructions for recipe in recipes)
        json.dumps([recipe.to_json() for recipe in recipes], ensure_ascii=False).encode()


STARTS = [b"", b"\xff\xfe", b"\x1f\x8b", b"PK\x03\x04", b"\xfd7zXZ\x00", b"BZh91AY&SY", b" " * 257 + b"ustar"]
MARKS = [bytes([mark]) for mark in b'{}[]",;\t\n\r\\<>&\0\x81\xff'] + [
    b"\\ud800",
    b"MMMMM\n",
    b"END\n",
    b"null",
]


@given(st.sampled_from(STARTS), st.binary(max_size=600), st.sampled_from([None, *READERS]))
def test_any_bytes_yield_recipes_or_our_own_error(scratch, start, content, name):
    assert_recipes_or_our_error(scratch, start + content, format=name)


@every_layout
@given(st.lists(st.tuples(st.floats(0, 1), st.integers(0, 40), st.sampled_from(MARKS)), max_size=8))
def test_any_damage_yields_recipes_or_our_own_error(scratch, layout, edits):
    content = written(layout).encode()
    for where, length, mark in edits:
        at = int(where * len(content))
        content = content[:at] + mark + content[at + length :]
    assert_recipes_or_our_error(scratch, content)


def zipped(members):
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return data.getvalue()


def tarred(members):
    data = io.BytesIO()
    with tarfile.open(fileobj=data, mode="w:gz") as archive:
        for name, content in members.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))
    return data.getvalue()


MEMBERS = {
    "a/1.txt": written("mealmaster", [FIRST]).encode("cp437"),
    "a/2.png": b"\x89PNG....",
    "a/.hidden": written("jsonl").encode(),
    "b.gz": gzip.compress(written("foodcom", [SECOND, THIRD]).encode()),
}


@pytest.mark.parametrize("compress", [gzip.compress, lzma.compress, bz2.compress])
def test_compressed_files(tmp_path, compress):
    content = compress(written("jsonl").encode())
    assert read(tmp_path, content)[0] == RECIPES
    with pytest.raises(UserError, match="input: the compressed data is damaged or cut short"):
        read(tmp_path, content[:-9])


@pytest.mark.parametrize("pack", [zipped, tarred])
def test_archives(tmp_path, pack):
    recipes, skipped = read(tmp_path, pack(MEMBERS))
    assert recipes == RECIPES
    assert [skipped.places[reason] for reason in skipped.counts] == [[f"{tmp_path}/input/a/2.png"]]


def test_a_zip_of_zips_as_tandoor_exports(tmp_path):
    inner = {f"{n}.zip": zipped({"recipe.json": written("jsonl", [it])}) for n, it in enumerate(RECIPES)}
    assert read(tmp_path, zipped(inner), strict=True)[0] == RECIPES


@pytest.mark.parametrize("pack", [zipped, tarred])
def test_a_damaged_archive_yields_recipes_or_our_own_error(tmp_path, pack):
    content = pack(MEMBERS)
    for at in range(0, len(content), 3):
        assert_recipes_or_our_error(tmp_path, content[:at] + b"\xf1" + content[at + 1 :])


def test_folders_are_read_in_order_and_their_other_files_are_counted(tmp_path):
    for name, content in MEMBERS.items():
        path = tmp_path / name.replace("b.gz", "b/b.gz")
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(content)
    (tmp_path / "a" / "loop").symlink_to(tmp_path)
    (tmp_path / "README").write_text("Some recipes.")
    recipes, skipped = read_all(tmp_path)
    assert (recipes, skipped.counts.total()) == (RECIPES, 2)
    with pytest.raises(UserError, match="README: is in no known recipe format"):
        read_all(tmp_path, strict=True)


@pytest.mark.parametrize("layout", ["jsonl", "array", "recipenlg", "mealmaster", "mx2", "kiddon"])
def test_the_first_recipe_comes_before_the_file_is_read(monkeypatch, layout):
    data = io.BytesIO(written(layout, [LAYOUTS[layout][1](FIRST)] * 20_000).encode())
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(data))
    assert next(read_recipes(["-"], ReadOptions(), SkipLog())) == FIRST
    assert data.tell() < len(data.getvalue()) / 3


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "input: is empty"),
        (b" \n\n", "input: is empty"),
        (bytes(range(256)), "input: is a binary file"),
        (zipped({"[Content_Types].xml": ""}), "input: is a spreadsheet .* Save it as CSV"),
        (b"Once upon a time.", "input: is in no known recipe format. --format takes"),
        (b"Title: Toast\nIngredients:\n- bread\nMethod:\n- Toast it.\n", "is in no known recipe format"),
        (b"Title: Toast\nIngredients: bread\nDirections: Toast it.\n", "is in no known recipe format"),
        (b"---\ntitle: A post\n---\nIngredients: words\n", "no key for the instructions"),
        (b"---\ntitle: &a Pie\nsteps: [*a, *a]\n---\n", "a YAML alias, which is never expanded"),
        (b"a,b\n1,2\n", "input: unknown columns. Found 'a', 'b'.* --title-column"),
        (b"title,steps\n", "no recipes in .*input"),
        (b'{"title": "a", "body": "b"}', "--instructions-column.*line 1, with keys 'title', 'body'"),
        (b"<html><p>Stir.</p></html>", "no schema.org Recipe"),
    ],
)
def test_an_unusable_file_is_named_with_the_cause(tmp_path, content, message):
    with pytest.raises(UserError, match=message):
        read(tmp_path, content)


def test_a_missing_file_is_refused_before_any_is_read(tmp_path):
    (tmp_path / "there").write_text(written("jsonl"), encoding="utf-8")
    with pytest.raises(UserError, match="absent: no such file"):
        next(read_recipes([tmp_path / "there", tmp_path / "absent"], ReadOptions(), SkipLog()))
