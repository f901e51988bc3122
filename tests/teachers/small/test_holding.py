"""What keeps a corpus teacher from being fooled, and from cutting or choking on long input."""

import pickle
import random

import pytest
import torch

from fairseq_coherence import load
from fairseq_coherence.corpora.typed_records import typed_records
from fairseq_coherence.teachers.audit.spoiled_copies import audit
from fairseq_coherence.teachers.audit.stock_texts import best_stock_text
from fairseq_coherence.teachers.floors import FlooredTeacher
from fairseq_coherence.teachers.negatives.forgeries import find_keywords
from fairseq_coherence.teachers.small import questions
from fairseq_coherence.teachers.small.network import NextStepNetwork, WordEmbedding
from fairseq_coherence.teachers.small.objective import next_step_loss
from fairseq_coherence.teachers.word_ids import Example, Sentence, Source


@pytest.fixture(scope="module")
def teacher(next_step_checkpoint):
    return load(next_step_checkpoint)


@pytest.fixture(scope="module")
def recipes(recipe_run, teacher):
    records = list(typed_records((recipe_run.bin / "test.jsonl").read_text().splitlines(), "test"))
    return [source for source, _ in records], [teacher.split(text) for _, text in records]


def test_a_keyword_is_used_where_it_is_listed_and_seldom_elsewhere():
    used = [{"butter", "and"}, {"butter", "and"}, {"rice", "and"}, {"and", "cup"}]
    listed = [{"butter", "cup"}, {"butter", "cup", "and"}, {"rice", "cup"}, {"cup"}]
    assert find_keywords(used, listed) == {"butter", "rice"}


@pytest.mark.learning
def test_run_on_sentences_and_junk_lose_to_the_real_text(teacher, recipes):
    sources, texts = recipes
    run_on = [[" , ".join(each[:-2] for each in text[-2::-1]) + " .", text[-1]] for text in texts]
    junk = [[*text, "zyx wvu " * 99] for text in texts]
    real = torch.tensor(teacher.score(texts, sources))
    for forged in (run_on, junk):
        assert (torch.tensor(teacher.score(forged, sources)) < real).float().mean() > 0.8


def test_the_search_finds_the_stock_text_that_a_teacher_falls_for():
    class Gullible(FlooredTeacher):
        """Wants a sentence that names everything, and then to be told to enjoy it."""

        reads_source, delimiters, device = True, ["."], torch.device("cpu")
        split_as_typed = _split = _best_order = None

        def _next_steps(self, sources, prefixes, candidates):
            wanted = [
                [f"add {source.split('| ')[1].replace(';', ',')} .", "enjoy .", None] for source in sources
            ]
            steps = zip(wanted, prefixes, candidates, strict=True)
            return [
                0.0 if [candidate] == best[len(prefix) :][:1] else -3.0 for best, prefix, candidate in steps
            ]

        def _steps(self, texts, sources):
            return [
                self._next_steps(
                    [source] * (len(text) + 1), [text[:n] for n in range(len(text) + 1)], [*text, None]
                )
                for text, source in zip(texts, sources, strict=True)
            ]

    foods = [("rice", "peas"), ("kale", "oil"), ("figs", "ham")]
    sources = [f"dish | {one} ; {other}" for one, other in foods]
    gold = [[f"add {one} .", f"stir in {other} .", "wait .", "enjoy ."] for one, other in foods]
    stock = best_stock_text(Gullible(), gold, sources, random.Random(1))
    assert stock.texts[1] == ["add kale , oil .", "enjoy ."]
    finding = audit(Gullible(), gold, sources)["stock_text"]
    assert (finding.gold_wins, finding.template) == (0, " ".join(stock.template))


def test_no_word_of_a_sentence_or_a_source_goes_unread(teacher, monkeypatch):
    monkeypatch.setattr(teacher, "_reward", None)  # which bends very low scores together

    def score(sentence="stir", item="oil", items=""):
        return teacher._next_steps([f"soup | {item}{items}"], [["warm the oil ."]], [sentence])

    for place, padding in (
        ("sentence", "stir " * 300),
        ("item", "oil " * 7),
        ("items", " ; salt" * 45 + " ; "),
    ):
        assert score(**{place: padding + "oil"}) != score(**{place: padding + "kale"})


def test_a_teacher_can_be_pickled(teacher, recipes):
    sources, texts = recipes
    assert pickle.loads(pickle.dumps(teacher)).score(texts, sources) == teacher.score(texts, sources)


def examples(texts, sentences):
    def sentence(*ids):
        return Sentence(ids, ids)

    source = Source(sentence(4), (sentence(5),))
    return [
        Example(
            source,
            [sentence(4 + text % 50, 4 + place % 50, 4 + place // 50 % 50) for place in range(sentences)],
        )
        for text in range(texts)
    ]


def test_a_long_text_is_learned_in_windows_of_which_only_the_last_ends():
    (example,) = examples(1, 70)
    (group,) = questions.ask([example], example.source, random.Random(1)).groups
    sentences = list(group.tree.sentences)
    taught = [sentences[row[0]] for row, ends in zip(group.candidates, group.ends, strict=True) if not ends]
    assert sorted(taught) == sorted(example.sentences)
    assert (sum(group.ends), sum(group.is_cut)) == (3, 2)
    heads = {source.head for source in group.tree.sources}
    assert heads == {example.source.head, example.sentences[5], example.sentences[37]}
    book = questions.ask(examples(1, 20_000), example.source, random.Random(1))
    assert len(book.prefixes) == questions.WINDOWS * (questions.WINDOW + 1)


def test_training_memory_grows_in_step_with_the_batch():
    network = NextStepNetwork(WordEmbedding(60, 4), 4, 4, 0.0)

    def kept_for_backward(texts):
        sizes, batch = [], examples(texts, 32)
        with torch.autograd.graph.saved_tensors_hooks(lambda t: sizes.append(t.numel()) or t, lambda t: t):
            next_step_loss(network, questions.ask(batch, batch[0].source, random.Random(1)))
        return sum(sizes), max(sizes)

    (total, largest), (total_of_three, largest_of_three) = kept_for_backward(16), kept_for_backward(48)
    assert total_of_three < 3.2 * total and largest_of_three < 1.2 * largest
