"""Whatever the files hold, a command gives a result or one message, and never a traceback."""

import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.commands import coherence

KEY = Path(__file__).parents[1] / "fixtures" / "v1" / "judge" / "sheet.key.json"
PIECES = [
    *("", " ", "stir .", "<unk>", "é", "\x00", "{", '"', "1 a\tb", "S-0\ta | b", "T-0\ta b", "T-0\t"),
    *("H-0\tnan\ta b", "H-0\t0\t", "D-0\t0\ta", "A-0\t0-1", "A-0\t", "H-1\t0\tb", "verb,states", "cut,SHAPE"),
    *("item,fluency", "qjcbmqbcqf,A", '{"epoch": 1, "num_updates": 0, "x": 1e400, "y": [], "z": true}'),
]
contents = st.binary(max_size=20) | st.lists(st.sampled_from(PIECES), max_size=4).map("\n".join).map(
    str.encode
)


@pytest.mark.parametrize(
    "command",
    [
        "evaluate --hyp {0} --hyp {0} --ref {0} --preset recipes --train {0} --resamples 3",
        "evaluate --hyp {0} --hyp {0} --ref {0} --preset translation --only bleu,bp,chrf,ribes --resamples 3",
        "evaluate --hyp {0} --preset samples --only mean_span",
        "evaluate --hyp {0}.txt --ref {0}.txt --preset recipes --lexicon {0}",
        "report --hyp {0} --hyp {0} --preset samples --resamples 3 --output {0}.html",
        "report --log {0} --output {0}.html",
        "judge --hyp {0} --hyp {0} --output {0}.csv",
        f"judge --tally {{0}} --key {KEY}",
        "prepare dialogues {0} --destdir {0}.bin",
    ],
)
@settings(max_examples=40)
@given(content=contents)
def test_a_result_or_one_message(command, content):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "file").write_bytes(content)
        Path(folder, "file.txt").write_text("cut .")
        result = coherence(command.format(Path(folder, "file")))
    assert result.code == 0 or (result.code == 2 and result.err.count("error: ") == 1)
