import json
import random
from itertools import permutations
from statistics import fmean

import pytest
import torch
from torch.nn import functional as F

from fairseq_coherence import load
from fairseq_coherence.corpora.typed_records import typed_records
from fairseq_coherence.errors import UserError
from fairseq_coherence.rewards.credit import CREDITS, advantages
from fairseq_coherence.rewards.formula import Formula
from fairseq_coherence.rewards.terms import Resources
from fairseq_coherence.rewards.texts import Texts
from fairseq_coherence.teachers.negatives import texts as corruptions
from fairseq_coherence.teachers.small import objective, sorting
from fairseq_coherence.teachers.small.inputs import Inputs, PrefixTree
from fairseq_coherence.teachers.small.questions import ask
from fairseq_coherence.teachers.word_ids import Example
from tests.commands import coherence, train
from tests.teachers.conftest import NEXT_STEP


@pytest.fixture(scope="module")
def teacher(next_step_checkpoint):
    return load(next_step_checkpoint)


@pytest.fixture(scope="module")
def recipes(recipe_run, teacher):
    """The test recipes' sources, and their sentences as typed."""
    records = list(typed_records((recipe_run.bin / "test.jsonl").read_text().splitlines(), "test"))
    return [source for source, _ in records], [teacher.reader.split_as_typed(text) for _, text in records]


def write_lines(path, lines):
    path.write_text("".join(line + "\n" for line in lines))
    return path


def test_each_corruption_does_what_its_name_says():
    text, other = list("abcd"), list("xy")
    made = {
        kind: {"".join(corrupt(text, other, random.Random(seed))) for seed in range(300)}
        for kind, corrupt in corruptions.CORRUPTIONS.items()
    }
    assert made.pop("shuffled") == set(map("".join, permutations(text))) - {"abcd"}
    assert made.pop("foreign_step") == {"abcd"[:at] + new + "abcd"[at:] for at in range(5) for new in other}
    assert made == {
        "neighbours_swapped": {"bacd", "acbd", "abdc"},
        "step_missing": {"bcd", "acd", "abd", "abc"},
        "step_repeated": set("aabcd abacd abcad abcda abbcd abcbd abcdb abccd abcdc abcdd".split()),
        "truncated": {"ab"},
        "looping": {"abab"},
        "unrelated": {"xy"},
    }


@pytest.mark.learning
def test_gold_outscores_its_corruptions(recipe_run, next_step_checkpoint):
    command = f"audit --teacher {next_step_checkpoint} --ref {recipe_run.bin}/test.ref"
    rows = coherence(f"{command} --src {recipe_run.bin}/test.jsonl --json").json()
    assert rows.pop("gold")["share"] == pytest.approx(100)
    assert set(rows) == {*corruptions.CORRUPTIONS, "reversed", "one_size_fits_all", "stock_text", "padded"}
    assert fmean(rows[kind]["gold_wins"] for kind in corruptions.CORRUPTIONS) > 80
    assert max(rows[kind]["share"] for kind in ("shuffled", "reversed", "looping")) < 50
    without = coherence(command)
    assert "give --src" in without.err and "shuffled" in without.out and "unrelated" not in without.out


def test_a_texts_steps_are_those_that_guiding_gets_whatever_the_batch(teacher, recipes):
    sources, texts = recipes
    scores = teacher.score_sentences([*texts, "", "Zyx wvu"], [*sources, None, ""])
    for source, text, score in zip(sources[:3], texts, scores, strict=False):
        steps = [
            max(-8, *teacher.next_log_probs([source], [text[:place]], [candidate]))
            for place, candidate in enumerate([*text, None])
        ]
        assert [*(reward for _, reward in score.sentences), score.end] == pytest.approx(steps, abs=1e-4)
    assert (scores[-2].reward, scores[-2].sentences) == (-8, [])


def test_every_form_of_a_text_scores_alike(recipe_run, teacher, recipes):
    source, text = recipes[0][0], recipes[1][0]
    chat = [{"role": "assistant", "content": " ".join(text)}]
    parts = [{"role": "assistant", "content": [{"type": "text", "text": " ".join(text)}]}]
    asked = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": source}]
    forms = [text, " ".join(text), recipe_run.references[0], chat, asked + parts]
    scores = teacher.score(forms, [source, source, source.upper(), asked, asked])
    assert scores == pytest.approx([scores[0]] * 5, abs=1e-4)
    assert teacher.score([text]) != pytest.approx(scores[:1], abs=1e-3)
    for texts, sources, message in [("A.", None, "lists"), (["A."], [], "0 sources"), ([3], None, "not 3")]:
        with pytest.raises(UserError, match=message):
            teacher.score(texts, sources)


@pytest.mark.learning
def test_the_reward_function_never_favours_saying_little(teacher, recipes):
    source, text = recipes[0][0], recipes[1][0]
    reward, completions = teacher.as_reward(), [" ".join(text), "", text[0], " \n"]
    rewards = reward(prompts=[source] * 4, completions=completions, completion_ids=None)
    assert rewards == [pytest.approx(teacher.score([text], [source])[0], abs=1e-4), -8, -8, -8]
    assert rewards[0] > -4 and reward.__name__ == "next_step"


def test_training_compares_the_scores_that_users_get_but_for_the_plan(teacher, recipes, monkeypatch):
    monkeypatch.setattr(teacher, "_reward", None)
    monkeypatch.setattr("fairseq_coherence.teachers.small.questions.SOURCE_DROPOUT", 0)
    monkeypatch.setattr("fairseq_coherence.teachers.negatives.forgeries.Forger.stock_text", lambda *_: [])
    (sources, texts), reader = recipes, teacher.reader
    examples = [
        Example(reader.source(source), list(map(reader.sentence, text)))
        for source, text in zip(sources, texts, strict=True)
    ]
    questions = ask(examples, reader.source(""), random.Random(1))
    (group,) = questions.groups
    typed = {group.tree.number(reader.sentence(each)): each for text in texts for each in text}

    def score(text, row):
        return fmean(teacher._steps([text], [sources[row]])[0])

    margins = [
        score(texts[row], row) - score([typed[number] for number in copy], row)
        for _, copy, row in group.copies
    ]
    _, counts = objective.next_step_loss(teacher.network, questions)
    assert float(counts["margin"]) == pytest.approx(sum(margins), abs=1e-2)


def test_the_search_scores_every_order_as_a_literal_sum_does(teacher, recipes):
    network, reader = teacher.network, teacher.reader
    source, sentences = reader.source(recipes[0][0]), list(map(reader.sentence, recipes[1][0][:4]))
    tree = PrefixTree()
    assert [tree.number(sentence) for sentence in sentences] == [0, 1, 2, 3]
    paths = {order: tree.add(source, order) for order in permutations(range(4))}
    encoded = network.encode(tree)
    prefixes, vectors = network.read(encoded, tree), encoded.vectors[:4]

    def literal(order):
        total = 0
        for place, row in enumerate(tree.rows(paths[order])):
            remaining = torch.tensor(order[place:] or [0])
            judgement = network(encoded, prefixes.select(torch.tensor([row])), remaining[None])
            total += sorting.STEP_WEIGHT * judgement.step_log_probs(torch.tensor([place == 4]))[0]
            before = network.precedence(vectors, vectors.mean(0).expand(4, -1), remaining[:1], remaining[1:])
            total += (
                judgement.fit.log_softmax(1)[0, 0] + sorting.PRECEDENCE_WEIGHT * F.logsigmoid(before).sum()
            )
        return float(total)

    orders, scores = sorting.search(network, source, sentences)
    found = dict(zip(map(tuple, orders.tolist()), scores.tolist(), strict=True))
    assert found == pytest.approx({order: literal(order) for order in paths}, abs=1e-3)


@pytest.mark.learning
def test_sort_restores_shuffled_recipes(next_step_checkpoint, teacher, recipes, tmp_path):
    sources, texts = recipes
    shuffles = [corruptions.reordered(text, random.Random(1)) for text in texts]
    write_lines(tmp_path / "shuffled", [" ".join(shuffles[0]), *map("\t".join, shuffles[1:]), ""])
    write_lines(tmp_path / "sources", [*sources, ""])
    command = f"sort --teacher {next_step_checkpoint} {tmp_path}/shuffled --src {tmp_path}/sources"
    *lines, blank = coherence(command).out.splitlines()
    assert blank == "" and lines[0].split("\t") == teacher.sort(texts[0], sources[0])
    write_lines(tmp_path / "sorted", lines), write_lines(tmp_path / "gold", map("\t".join, texts))
    scores = coherence(f"evaluate --preset ordering --hyp {tmp_path}/sorted --ref {tmp_path}/gold --json")
    assert scores.json()["systems"][0]["scores"]["kendall_tau"] > 0.7
    assert teacher.sort([]) == [] and sorted(teacher.sort(["Mix.", "Bake.", "Mix."])) == [
        "Bake.",
        "Mix.",
        "Mix.",
    ]


def test_a_typed_recipe_is_split_as_its_corpus_was(teacher):
    steps = ["1. Heat to 350 deg. F.", "2. Add 2 tbsp. butter (or 1.5 oz. oil).", "Mix well", "Bake!"]
    assert teacher.reader.split_as_typed("{} {}\n\n{}\n\n{} ".format(*steps)) == steps
    assert teacher.reader.split_as_typed("mix . bake .") == ["mix .", "bake ."]


def test_a_word_is_marked_where_its_sentence_has_it_again(teacher):
    tree = PrefixTree()
    sentences = [
        tree.number(teacher.reader.sentence(text))
        for text in ("Chop the pears and the pears.", "Chop pears.")
    ]
    tree.add(teacher.reader.source(""), sentences)
    assert Inputs.of(tree, torch.device("cpu")).repeated.nonzero().flatten().tolist() == [4, 5]


def test_score_and_rerank_need_no_reference(next_step_checkpoint, recipes, tmp_path):
    source, text = recipes[0][0], recipes[1][0]
    repeating = " ".join([*text[:3], text[0], *text[3:]])
    write_lines(tmp_path / "out", [f"S-0\t{source}", f"H-0\t-1\t{repeating}", f"H-0\t-2\t{' '.join(text)}"])
    flags = f"--teacher {next_step_checkpoint} {tmp_path}/out --json"
    (row,) = coherence(f"score {flags}").json()
    rewards = [sentence["reward"] for sentence in row["sentences"]]
    assert rewards.index(min(rewards)) == 3
    assert [row["reward"]] == pytest.approx(load(next_step_checkpoint).score([repeating], [source]), abs=1e-4)
    (choice,) = coherence(f"rerank {flags}").json()
    assert choice["rank"] == 1 and choice["scores"][0] == pytest.approx(row["reward"], abs=1e-4)


def test_overlap_reranks_with_no_teacher(tmp_path):
    write_lines(tmp_path / "out", ["H-0\t-1\tx y z", "H-0\t-2\ta b c", "H-0\t-3\ta b z", "H-1\t-1\talone"])
    first, second = coherence(f"rerank --overlap bleu1 {tmp_path}/out --json").json()
    assert first["scores"] == pytest.approx([1 / 6, 1 / 3, 1 / 2]) and first["text"] == "a b z"
    assert second["text"] == "alone"


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("score --teacher {ours} {two} --ref {two}", "leave out --ref"),
        ("score --teacher {ours} {two} --src {long}", "has 2 texts, but --src"),
        ("score --teacher {released} {two} --src {two}", "--src needs a teacher of --order next_step"),
        ("sort --teacher {released} {two}", "--order next_step"),
        ("sort --teacher {ours} {long}", "over the limit of 100 sentences"),
        ("rerank {two}", "--nbest"),
    ],
)
def test_mistakes_are_named(recipe_run, next_step_checkpoint, tmp_path, command, message):
    two, long = write_lines(tmp_path / "two", ["A. B.", "C."]), write_lines(tmp_path / "long", ["A\t" * 101])
    result = coherence(
        command.format(ours=next_step_checkpoint, released=recipe_run.teacher, two=two, long=long)
    )
    assert result.code == 2 and message in result.err


@pytest.mark.parametrize("credit", CREDITS)
def test_the_reward_term_gives_each_credit(teacher, recipe_run, recipes, credit):
    source, gold = recipes[0][0], recipe_run.references[0].split()
    first = gold[: gold.index(".") + 1]
    texts = Texts([source.split()], [gold], [first + gold, []], [0, 0], ["."])
    rewards = Formula("2*next_step", Resources({"next_step": teacher}, list, 6, True))(texts)
    (score,) = teacher.score_sentences([" ".join(first + gold)], [source])
    assert rewards.totals == pytest.approx([2 * score.reward, -16], abs=1e-4)
    words = len(first + gold)
    given = advantages(credit, rewards, texts, [range(words), []], [words + 1, 1], lambda values: values[:1])[
        0
    ]
    if credit == "sentence":
        assert float(given[len(first)]) == pytest.approx(2 * score.sentences[1][1], abs=1e-4)
    else:
        assert float(given[0]) == pytest.approx(2 * score.reward, abs=1e-4)


def test_self_critical_training_takes_the_term(recipe_run, next_step_checkpoint, teacher, tmp_path):
    flags = (
        f"--teacher {next_step_checkpoint} --reward next_step --credit to_go --dump-samples {tmp_path}/dump"
    )
    recipe_run.finetune(tmp_path, flags, updates=1)
    records = list(map(json.loads, (tmp_path / "dump").read_text().splitlines()))
    expected = teacher.score(
        *zip(*((each["greedy"]["text"], each["source"]) for each in records), strict=True)
    )
    assert [record["greedy"]["reward"] for record in records] == pytest.approx(expected, abs=1e-4)


def test_negatives_are_learned_and_idle_flags_refused(recipe_run, tmp_path):
    flags = f"{recipe_run.bin} {NEXT_STEP} --max-update 1 --save-dir {tmp_path}"
    with pytest.raises(UserError, match="--windows needs another --order"):
        train(f"{flags} --windows 3")
    with pytest.raises(UserError, match="--negatives needs --order next_step"):
        train(f"{flags} --order relative --negatives x")
    with pytest.raises(UserError, match="has 999 texts"):
        train(f"{flags} --negatives {write_lines(tmp_path / 'many', ['Mix.'] * 999)}")
    write_lines(tmp_path / "negatives", ["Zebra zebra. Zebra."] * 190)
    train(f"{flags} --negatives {tmp_path}/negatives")
    train(f"{flags}/plain")
    taught, plain = (
        load(folder / "checkpoint_last.pt").score(["Chop the zebra. Add the oil and mix."])
        for folder in (tmp_path, tmp_path / "plain")
    )
    assert taught != plain


def test_a_reward_too_large_for_float32_is_named(monkeypatch):
    texts = Texts([[]], [["a"]], [["a", "."]], [0], ["."])
    for formula, value in [("huge", 1e39), ("huge", [-1e30]), ("1e38*huge", 2), ("huge", 10**400)]:
        monkeypatch.setattr(
            "fairseq_coherence.rewards.terms.REGISTERED", {"huge": lambda *_, value=value: [value]}
        )
        with pytest.raises(UserError, match=r"reward huge .* too large .*float32"):
            Formula(f"bleu1+{formula}", Resources({}, list, 6, False))(texts)
