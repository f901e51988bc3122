"""fairseq-generate, fairseq-interactive and our commands on trained tree policies."""

import re
from argparse import Namespace

import pytest

from fairseq_coherence import load
from fairseq_coherence.errors import UserError
from fairseq_coherence.tree.structure import Tree
from tests import toy
from tests.commands import coherence, generate, interactive, lines_of
from tests.toy import SPLITS, best


def fits(template, text):
    parts = [r"(\S+ )*" if word == "___" else re.escape(word + " ") for word in template.split()]
    return re.fullmatch("".join(parts), "".join(word + " " for word in text.split()))


@pytest.mark.learning
def test_reordering_learns_and_generate_equals_interactive_in_any_order(reordering, tmp_path):
    flags = f"{reordering.flags} --beam 4 --nbest 3 --use-all-words --print-alignment"
    output = generate(flags)
    assert sum(map(str.__eq__, best(output), SPLITS["test"])) >= 7
    references = best(output, "T")
    assert references[10] == "the zebra sees okapis ." and best(output, "S")[10] == ". sees the okapis zebra"
    for number, texts in lines_of(output).items():
        assert len(set(texts)) == 3
        assert all(sorted(text.split()) == sorted(references[number].split()) for text in texts)
    typed = interactive(
        f"{flags} --buffer-size 4 --batch-size 3", [" ".join(r.split()[::-1]) for r in references]
    )
    assert (lines_of(typed), lines_of(typed, "A")) == (lines_of(output), lines_of(output, "A"))

    score = float(re.search(r"^H-0\t(\S+)", output, re.MULTILINE)[1])
    positional = [float(value) for value in best(output, "P")[0].split()]
    assert len(positional) == len(references[0].split()) + 1
    assert score == pytest.approx(sum(positional) / len(positional), abs=1e-3)

    path = toy.write_lines(tmp_path / "trees.out", [output])
    drawn = coherence(f"trees {path} --id 1 --json").json()
    assert len(drawn) == 3 and drawn[0]["words"] == best(output)[1].split()
    assert drawn[0]["order"] == Tree.from_alignment(best(output, "A")[1]).order
    text = coherence(f"trees {path} --limit 1 --ascii").out
    assert text.startswith(f"0: {best(output)[0]}\n") and text.isascii() and text.count("(1)") == 3


def test_odd_bags_each_get_their_output(reordering):
    bags = ["", "cat", "qq zz yy", "</s> <pad> <unk> ___ <s>", "the cat sees us now . .", "   "]
    output = interactive(
        f"{reordering.flags} --use-all-words --max-len-b 5 --print-alignment --tokenizer space", bags
    )
    assert [sorted(text.split()) for text in best(output)] == [sorted(bag.split()) for bag in bags]
    assert re.findall(r"line (\d+) holds 7 words", output) == ["5"]


def test_a_typed_bag_is_cleaned_as_the_corpus_was(writer):
    assert writer.generate("Us sees the CAT.", use_all_words=True) == "the cat sees us ."


def test_a_line_over_the_limit_is_named(reordering):
    with pytest.raises(UserError, match="line 2 has 5000 tokens.*--max-source-positions 1024"):
        load(reordering.checkpoint).generate(["a cat", "a " * 5000])
    with pytest.raises(UserError, match=r"line \d+ \(sample \d+\) has . tokens.*--max-target-positions"):
        generate(f"{reordering.flags} --max-target-positions 7")


@pytest.mark.learning
def test_samples_are_sentences_and_follow_the_seed(language_model):
    flags = f"{language_model.flags} --sampling --beam 1 --temperature 0.7"
    samples = best(generate(f"{flags} --num-samples 43 --seed 3"))
    assert len(samples) == 43 and len(set(samples)) > 20
    assert sum(sample in toy.SENTENCES for sample in samples) > 25
    assert best(interactive(f"{flags} --seed 3 --buffer-size 7 --batch-size 5", ["___"] * 43)) == samples
    assert best(generate(f"{flags} --num-samples 43 --seed 4")) != samples
    assert len(set(best(generate(f"{language_model.flags} --num-samples 9")))) > 4


TEMPLATES = [
    "___ dog ___ .",
    "___ ___ zebra ___ ___",
    "the cat sees us .",
    "",
    "___",
    "___ a ___ a ___",
    "now ___",
]


@pytest.mark.parametrize(
    "search", ["--sampling --beam 6 --nbest 6", "--beam 3 --nbest 2 --template-order fixed_first"]
)
@pytest.mark.learning
def test_templates(language_model, search):
    found = lines_of(
        interactive(f"{language_model.flags} {search} --buffer-size 9 --batch-size 4", TEMPLATES)
    )
    assert list(found) == list(range(len(TEMPLATES)))
    assert all(fits(TEMPLATES[number], text) for number, texts in found.items() for text in texts)
    assert len(set(found[0] + found[1])) > 2 and max(len(text.split()) for text in found[0]) > 3
    assert max(len(text.split()) for texts in found.values() for text in texts) < 20


@pytest.mark.learning
def test_level_parallel_translation_learns_and_takes_a_pass_for_each_level(translation):
    output = generate(f"{translation.flags} --beam 1 --print-alignment --print-step")
    assert best(output) == SPLITS["test"]
    assert best(output, "I") == [str(Tree.from_alignment(text).depth + 1) for text in best(output, "A")]
    assert (
        load(translation.checkpoint).generate([toy.foreign(s) for s in SPLITS["test"]], beam=3)
        == SPLITS["test"]
    )


@pytest.mark.learning
def test_translation_templates_survive_moses(translation):
    source = toy.foreign("the dog sees us .")
    lines = [
        source,
        f"{source}\t___ zebra's ___.",
        f"{source}\t___ sees ___",
        "",
        f"{source}\tjust this",
        "ZZ QQ",
        f"{source}\t___ R&B and AT&T ___",
    ]
    output = interactive(f"{translation.flags} --tokenizer moses --beam 4", lines)
    plain, templated, agreeing, empty, fixed, unknown, spelled = best(output, "D")
    assert plain == agreeing == "the dog sees us." and (empty, fixed) == ("", "just this") and unknown
    assert fits("___ zebra &apos;s ___ .", best(output)[1]) and "zebra's" in templated
    assert "R&B and AT&T" in spelled


def test_odd_lines_of_a_corpus_are_not_lost(translation):
    texts = best(
        generate(
            f"{translation.flags} --gen-subset test1 --unkpen 1000 --min-len 2 --max-len-a 1 --max-len-b 1"
        )
    )
    assert (
        texts[0] == ""
        and [2 <= len(t.split()) <= limit for t, limit in zip(texts[1:], (2, 5, 3), strict=True)]
        == [True] * 3
    )


@pytest.mark.learning
def test_the_threshold_sets_the_length_and_tune_end_finds_a_good_one(translation, language_model):
    flags = "--max-len-b 12 --thresholds 1e-9,0.5,0.999999999 --json"
    trials = coherence(f"tune-end {translation.data} --path {translation.checkpoint} {flags}").json()
    short, right, long = (trial["length_ratio"] for trial in trials["trials"])
    assert trials["end_threshold"] == 0.5 and short < right == 1 < long
    printed = coherence(
        f"tune-end {language_model.data} --path {language_model.checkpoint} --max-len-b 12"
    ).out
    *rows, flag = (line.split() for line in printed.splitlines()[1:])
    assert flag[0] == "--end-threshold" and len(rows) >= 10
    assert abs(float({row[0]: row[2] for row in rows}[flag[1]]) - 1) == min(
        abs(float(row[2]) - 1) for row in rows
    )


def test_tune_end_needs_an_end_head(reordering):
    result = coherence(f"tune-end {reordering.data} --path {reordering.checkpoint}")
    assert result.code == 2 and "--end-head on" in result.err


@pytest.mark.parametrize(
    ("flag", "value"),
    [
        *{
            "no_repeat_ngram_size": 2,
            "diverse_beam_groups": 2,
            "diversity_rate": 0.5,
            "prefix_size": 1,
        }.items(),
        *{
            "match_source_len": True,
            "constraints": "ordered",
            "lm_path": "lm.pt",
        }.items(),
        *{
            "replace_unk": "",
            "retain_dropout": True,
            "print_alignment": "soft",
            "iter_decode_max_iter": 3,
        }.items(),
        *{
            "beam": 0,
            "nbest": 6,
            "temperature": 0,
            "sampling_topk": 3,
            "sampling_topp": 0.5,
            "min_len": 999,
        }.items(),
    ],
)
def test_flags_that_cannot_be_honoured_are_refused_by_name(writer, flag, value):
    with pytest.raises(UserError, match="--" + flag.replace("_", "-")):
        writer.task.build_generator([writer.models[0]], Namespace(**{flag: value}))


@pytest.fixture(scope="module")
def writer(reordering):
    return load(reordering.checkpoint)


def test_other_refusals(writer, reordering):
    with pytest.raises(UserError, match="--no-repeat-ngram-size"):
        generate(f"{reordering.flags} --no-repeat-ngram-size 3")
    for threshold, complaint in [(0.6, "--end-head on"), (1.0, "between 0 and 1")]:
        with pytest.raises(UserError, match=complaint):
            writer.generate("a cat", end_threshold=threshold)


@pytest.mark.parametrize(
    ("lines", "complaint"),
    [
        (["H-0\t-1\ta b"], "--print-alignment"),
        (["H-0\t-1\tab c", "A-0\t0-1 1-2"], "--post-process"),
        (["a b"], "A- line"),
    ],
)
def test_trees_says_what_it_needs(tmp_path, lines, complaint):
    result = coherence(f"trees {toy.write_lines(tmp_path / 'out', lines)}")
    assert result.code == 2 and "sample 0" in result.err and complaint in result.err
