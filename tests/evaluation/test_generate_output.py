import pytest

from fairseq_coherence.errors import UserError
from fairseq_coherence.evaluation.generate_output import read_samples
from fairseq_coherence.evaluation.systems import read_systems, with_references

LOG = "2024-01-01 10:00:00 | INFO | fairseq_cli.generate | "
OUTPUT = f"""{LOG}loading model(s)
S-1\tzwei
T-1\ttwo <<unk>>
H-1\t-0.5\ttw@@ o
D-1\t-0.5\ttwo
P-1\t-0.1 -0.9
A-1\t0-1
H-1\t-inf\t
D-1\t-inf
{LOG}a line between
S-0\teins
W-0\t0.1\tseconds
T-0\tone
H-0\t-0.25\tone
D-0\t-0.25\tone
{LOG}Translated 2 sentences (4 tokens) in 0.1s
Generate test with beam=2: BLEU4 = 0.00
"""


def write(folder, text, name="out"):
    (folder / name).write_text(text, encoding="utf-8")
    return folder / name


def read_pairs(path, reference_path=None):
    [system], references = with_references(read_systems([path]), reference_path)
    return system.texts, references


def test_fairseq_output_comes_back_in_id_order_with_its_n_best(tmp_path):
    first, second = read_samples(write(tmp_path, OUTPUT))
    assert (first.source, first.reference, first.hypotheses[0].score) == ("eins", "one", -0.25)
    best, empty = second.hypotheses
    assert (best.text, best.tokenised, best.alignment, best.token_scores) == (
        "two",
        "tw@@ o",
        "0-1",
        "-0.1 -0.9",
    )
    assert (empty.text, empty.alignment) == ("", None)


@pytest.mark.parametrize(("kind", "second"), [("D", "two"), ("H", "tw@@ o")])
def test_one_kind_of_line_is_enough(tmp_path, kind, second):
    kept = "".join(line + "\n" for line in OUTPUT.splitlines() if line.startswith(f"{kind}-"))
    assert read_pairs(write(tmp_path, kept), write(tmp_path, OUTPUT, "ref")) == (
        ["one", second],
        ["one", "two <<unk>>"],
    )


def test_an_empty_line_is_an_empty_hypothesis(tmp_path):
    pairs = read_pairs(write(tmp_path, "a\n\nH-1\n\n"), write(tmp_path, "w\nx\ny\nz\n\n", "ref"))
    assert pairs == (["a", "", "H-1", ""], ["w", "x", "y", "z"])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        (OUTPUT.replace("-1\t", "-2\t"), "lacks 1 of 3 samples, first id 1"),
        (OUTPUT.replace("Translated 2", "Translated 3"), "first id 2"),
        (OUTPUT + "S-2\tcut short\n", "first id 2"),
        ("H-99999999999\t0\ta\n", "first id 0"),
        (OUTPUT + OUTPUT, "line 19: a second S-1"),
        ("H-0\tno score\n", "line 1: expected a score"),
        ("D-0\t0\ta\nH-0\t0\ta\n", "line 1: D-0 comes before"),
        (f"{LOG}loading\nTraceback\n", "no H- lines"),
        ("a\nb\n", "give them with --ref"),
        ("a\n" + "b " * 60_000, "line 2: longer than 100,000"),
    ],
    ids=lambda value: value[:20],
)
def test_broken_output_is_refused(tmp_path, text, message):
    with pytest.raises(UserError, match=message):
        read_pairs(write(tmp_path, text))


def test_blank_lines_past_the_references_are_left_out_and_reported(tmp_path, caplog):
    pairs = read_pairs(write(tmp_path, "a\n\n \n\n"), write(tmp_path, "x\ny\n", "ref"))
    assert pairs == (["a", ""], ["x", "y"]) and "2 blank lines" in caplog.text


@pytest.mark.parametrize(
    "copy",
    [
        "▁it ▁& apos ; s ▁a ▁z e b r a ▁on ▁a ▁very ▁small ▁hill",
        "it &apos;s a z@@ e@@ bra on a very small hill .",
        "<<unk>> " * 8,
    ],
)
def test_references_may_differ_from_the_t_lines_by_their_preparation(tmp_path, copy):
    reference = "It's a zebra, on a very small hill."
    output = write(tmp_path, f"T-0\t{copy}\nH-0\t0\ta\n")
    assert read_pairs(output, write(tmp_path, reference, "ref")) == (["a"], [reference])


def test_references_in_another_order_are_refused_though_one_is_in_place(tmp_path):
    gold = [letter * 9 for letter in "abcdefghijklm"]
    output = write(tmp_path, "".join(f"T-{id}\t{text}\nH-{id}\t0\ta\n" for id, text in enumerate(gold)))
    with pytest.raises(UserError, match="ref is unlike the T- lines of"):
        read_pairs(output, write(tmp_path, "\n".join(gold[::-1]), "ref"))


def test_counts_must_agree(tmp_path):
    with pytest.raises(UserError, match="has 2 hypotheses, but .*ref has 1 references"):
        read_pairs(write(tmp_path, "a\nb\n"), write(tmp_path, "a\n", "ref"))


def shard(number, ids):
    config = f"{LOG}{{'dataset': {{'num_shards': 2, 'shard_id': {number}}}, 'model': '{'x' * 100_000}'}}\n"
    records = "".join(f"T-{id}\tgold {id}\nH-{id}\t0\ttext {id}\n" for id in ids)
    return f"{config}{records}{LOG}Translated {len(ids)} sentences (9 tokens) in 0.1s\n"


def test_shards_joined_in_any_order_are_one_run(tmp_path):
    texts, references = read_pairs(write(tmp_path, shard(1, [3, 0]) + shard(0, [2, 4, 1])))
    assert texts == [f"text {id}" for id in range(5)] and references == [f"gold {id}" for id in range(5)]


def test_a_missing_shard_is_named_even_when_it_leaves_no_gap(tmp_path):
    with pytest.raises(UserError, match="first id 1: it has no --shard-id 0 of --num-shards 2"):
        read_pairs(write(tmp_path, shard(1, [2, 0])))
    with pytest.raises(UserError, match="has no --shard-id 1 of --num-shards 2"):
        read_pairs(write(tmp_path, shard(0, [1, 0])))
