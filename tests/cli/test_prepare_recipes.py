import json

import pytest

from fairseq_coherence.data import corpus
from fairseq_coherence.recipes.recipe import Recipe
from fairseq_coherence.recipes.synthetic import synthetic_recipes
from fairseq_coherence.text.recipe_cleaning import tokenize
from tests.commands import coherence
from tests.recipe_run import write_recipes

RECIPES = list(synthetic_recipes(60))


def test_the_three_views_of_each_split_line_up_and_no_recipe_is_lost(tmp_path):
    odd = Recipe("Tab\tand\u2028line | x", ("a;b", ""), "Use </s> and <pad>.\nThen stop")
    write_recipes(tmp_path / "in.jsonl", [*RECIPES, odd])
    counts = coherence(f"prepare recipes {tmp_path}/in.jsonl --destdir {tmp_path}/bin --json").json()
    assert (counts["train"], counts["valid"], counts["test"], counts["skipped"]) == (55, 3, 3, {})
    dictionary = corpus.load_dictionary(tmp_path / "bin/dict.target.txt")
    found = []
    for split in corpus.SPLITS:
        records = [
            json.loads(line) for line in (tmp_path / f"bin/{split}.jsonl").read_text().split("\n")[:-1]
        ]
        references = (tmp_path / f"bin/{split}.ref").read_text().splitlines()
        binarised = corpus.load_binarised(tmp_path / f"bin/{split}.source-target.target", dictionary)
        for index, (record, reference) in enumerate(zip(records, references, strict=True)):
            assert reference.split() == tokenize(record["instructions"])
            assert (
                binarised[index].tolist()
                == dictionary.encode_line(reference, add_if_not_exist=False).tolist()
            )
        found += [record["instructions"] for record in records]
    assert sorted(found) == sorted(recipe.instructions for recipe in [*RECIPES, odd])


def test_what_is_skipped_is_counted_and_held_out_recipes_leave_the_training_set(tmp_path):
    renamed = Recipe(
        "Another name", RECIPES[5].ingredients, RECIPES[5].instructions.upper().replace("DEG. F.", "deg f .")
    )
    write_recipes(tmp_path / "train", [*RECIPES, renamed, Recipe("Long", (), "stir " * 91)])
    with open(tmp_path / "train", "a") as file:
        file.write('{"title": "cut short\n')
    write_recipes(tmp_path / "test", RECIPES[:2])
    command = (
        f"prepare recipes {tmp_path}/train --test {tmp_path}/test --destdir {tmp_path}/bin --max-words 90"
    )
    result = coherence(f"{command} --vocab-size 30 --json")
    counts = result.json()
    assert counts["skipped"]["duplicate"] == 3 and counts["skipped"]["longer than --max-words 90"] == 1
    assert sum(counts["skipped"].values()) == 5 and "line 63" in result.err
    assert (counts["train"], counts["valid"], counts["test"]) == (55, 3, 2)
    assert counts["source_vocabulary"] == counts["target_vocabulary"] == 30

    before = (tmp_path / "bin/dict.target.txt").read_text()
    strict = coherence(f"{command} --strict")
    assert strict.code == 2 and "line 63" in strict.err
    assert (tmp_path / "bin/dict.target.txt").read_text() == before


@pytest.mark.parametrize(
    ("count", "flags", "message"),
    [
        (0, "", "empty"),
        (2, "", "too few to split"),
        (9, "--max-words 3", "9 longer than --max-words 3"),
        (9, "--max-words 0", "--max-words"),
        (9, "--vocab-size 4", "--vocab-size"),
    ],
)
def test_no_corpus_is_made_of_too_little(tmp_path, count, flags, message):
    write_recipes(tmp_path / "in.jsonl", RECIPES[:count])
    result = coherence(f"prepare recipes {tmp_path}/in.jsonl --destdir {tmp_path}/bin {flags}")
    assert result.code == 2 and message in result.err
    assert [path.name for path in tmp_path.iterdir()] == ["in.jsonl"]


def test_evaluate_notices_the_recipes_of_the_other_split(recipe_run):
    command = f"evaluate --preset recipes --hyp {recipe_run.bin}/test.ref --ref {recipe_run.bin}/test.ref"
    assert coherence(f"{command} --recipes {recipe_run.bin}/test.jsonl").code == 0
    refused = coherence(f"{command} --recipes {recipe_run.bin}/valid.jsonl")
    assert refused.code == 2 and "same split" in refused.err
