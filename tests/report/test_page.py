import shutil
import subprocess
from pathlib import Path

import lxml.html
import pytest
import torch

from fairseq_coherence.teachers import loading
from fairseq_coherence.teachers.paper.teacher import PaperTeacher
from fairseq_coherence.teachers.scores import TextScore
from tests.commands import coherence
from tests.metrics.outputs import generated

MARKUP = '<script>document.title="ran"</script><img/src="x">'
GOLD = ["melt butter . stir . bake .", f"chop {MARKUP} ."]
OURS = ["bake . melt butter . stir .", f"fry {MARKUP} ."]
SOURCES = ["toast | butter ; bread", f"{MARKUP} | {MARKUP}"]


class FirstSentenceHater(PaperTeacher):
    def __init__(self):
        self.order, self.network = "relative", torch.nn.Linear(1, 1)

    def score_sentences(self, hypotheses, references):
        texts = [[part + "." for part in text.split(" .") if part] for text in hypotheses]
        return [TextScore(0.25, [(s, 0.5 if n else -1.0) for n, s in enumerate(text)]) for text in texts]


@pytest.fixture
def page(write, monkeypatch):
    monkeypatch.setattr(loading, "load_teacher", lambda path: FirstSentenceHater())
    write(ours=generated(OURS, GOLD, sources=SOURCES), silent=["", ""])
    write(trees=generated([f"how are {MARKUP} ?", ""], trees=["1-0 1-3 3-2", ""]))
    write(
        log=[
            '{"epoch": 1, "<img>": "2", "num_updates": "1"}',
            '{"epoch": 1, "<img>": "1", "num_updates": "2"}',
        ]
    )
    inputs = f"--hyp ours --hyp silent --name '{MARKUP}' --name b --teacher t --trees trees --log log"
    result = coherence(f"report {inputs} --title '{MARKUP}' --output page.html")
    assert result.code == 0, result.err
    return Path("page.html")


def check_page(document):
    def texts(path):
        return [element.text_content().strip() for element in document.xpath(path)]

    assert not document.xpath("//script | //img | //link | //*[@src] | //a[not(starts-with(@href, '#'))]")
    assert (
        texts("//head/title") == texts("//h1") == texts("(//*[@id='scores']//tbody)[1]/tr[1]/th") == [MARKUP]
    )
    table = [texts(f"//*[@id='scores']//{cells}") for cells in ("thead//th", "tbody/tr[1]/*")]
    assert dict(zip(*table, strict=True))["teacher_reward"] == "0.25"
    first = "//article[1]//div[@class='column'][1]"
    assert texts(f"{first}//span[@class='sentence loss']") == ["bake."]
    assert texts(f"{first}//li") == ["bake", "melt", "stir"]
    assert texts(f"{first}//li[@class='action common']") == ["melt", "stir"]
    assert texts("//article[2]//div[@class='column gold']//span[@class='sentence loss']") == [
        f"chop {MARKUP}."
    ]
    assert texts("//table[@class='orders'][.//th='latest words']/tbody/tr[1]/*") == [
        MARKUP,
        "1",
        "100",
        "3.0",
        "0",
    ]
    assert texts("//*[@class='word']") == ["are", "how", "?", MARKUP]
    assert len(document.xpath("//polyline")) == 1


def test_the_page_shows_everything_and_markup_stays_text(page):
    check_page(lxml.html.parse(page))


def test_a_real_browser_sees_the_same_and_lays_the_systems_side_by_side(page):
    browser = shutil.which("chromium") or shutil.which("google-chrome") or pytest.skip("needs chromium")
    # The page forbids scripts, so an outer one measures it in a frame.
    Path("outer.html").write_text("""<iframe src="page.html" width="1200" height="900" onload="
        const page = this.contentDocument, all = query => [...page.querySelectorAll(query)];
        const boxes = all('article:first-of-type .column').map(column => column.getBoundingClientRect());
        const colour = query => getComputedStyle(all(query)[0]).backgroundColor;
        const fits = word => word.getBBox().width <= word.previousElementSibling.getBBox().width;
        document.title = [
            boxes.length == 3 && boxes.every((box, n) => !n || box.left >= boxes[n - 1].right),
            page.documentElement.scrollWidth <= 1200,
            new Set(['article .gain', 'article .loss', '.gold p'].map(colour)).size == 3,
            all('.word').every(fits),
        ].join(' ');
        document.body.textContent = page.documentElement.outerHTML;
    "></iframe>""")
    flags = "--headless --no-sandbox --disable-gpu --no-first-run --disable-background-networking"
    flags += (
        f" --disable-component-update --allow-file-access-from-files --user-data-dir={Path.cwd()}/profile"
    )
    command = [browser, *flags.split(), "--dump-dom", Path("outer.html").absolute().as_uri()]
    outer = lxml.html.fromstring(subprocess.run(command, capture_output=True, check=True, timeout=120).stdout)
    assert outer.findtext(".//title") == "true true true true"
    check_page(lxml.html.fromstring(outer.body.text_content()))


@pytest.mark.parametrize(
    ("output", "preset"),
    [
        (generated(["a b"], ["a b"], sources=["t | i"]), "recipes"),
        (generated(["a b"], ["a b"], ["0-1"], sources=["b a"]), "reordering"),
        (generated(["a b"], ["a b"], ["0-0 2-1"], sources=["x"]), "translation"),
        (generated(["a b"], ["a b"], ["0-0 1-1"], sources=["x y"]), "translation"),
        (generated(["a b"], trees=["1-0"]), "samples"),
        (generated(["a b"], ["he ran . he fell ."], sources=["x"]), "documents"),
        (generated(["a b"], ["Tom cut a cake. He ate it."]), "documents"),
        (generated(["a b"], ["Cut the cake. Eat it."]), "recipes"),
        (generated(["b .\ta ."], ["a . b ."]), "ordering"),
    ],
)
def test_the_preset_and_the_trees_are_found_from_the_output(write, output, preset):
    write(out=output)
    only = "--only bleu" * (preset == "translation")
    assert (
        f"preset:{preset}|" in coherence(f"report --hyp out --output page {only} --json").json()["signature"]
    )
    assert ('class="tree"' in Path("page").read_text(encoding="utf-8")) == (
        preset in ("reordering", "samples")
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "nothing to report"),
        ("--log out", "has no training statistics"),
        ("--trees out", "decode with --print-alignment"),
        ("--trees out --ref out", "--ref needs --hyp"),
        ("--log out --only bleu", "--only needs --hyp"),
        ("--hyp page", "would overwrite an input, page"),
        ("--hyp out --src page", "would overwrite an input, page"),
        ("--hyp out --teacher out", "out"),
    ],
)
def test_a_mistake_leaves_the_earlier_page(write, arguments, message):
    write(out=generated(["a"], ["a"]), page=["earlier"])
    result = coherence(f"report {arguments} --output page")
    assert result.code == 2 and message in result.err
    assert Path("page").read_text() == "earlier\n"


def test_the_page_tells_better_from_worse_folds_loops_and_shows_a_trees_reference(write):
    gold = ["melt butter . stir . bake ."] * 20
    write(good=generated(gold, gold), looping=generated(["bake . " + "melt butter . " * 40] * 20, gold))
    write(trees=generated(["b a"], ["a b"], ["0-1"]))
    assert coherence("report --hyp good --hyp looping --preset recipes --trees trees --output page").code == 0
    page = lxml.html.parse("page")
    heads = page.xpath("//table[@class='scores']/thead//th[position() > 1]")
    cells = page.xpath("//table[@class='scores']/tbody/tr[2]/td")
    shown = {
        head.text_content(): (head.get("class"), cell.xpath("small")[0].text.split()[1:])
        for head, cell in zip(heads, cells, strict=True)
        if cell.xpath("small")
    }
    assert shown["repeated_sentences"] == ("lower", ["worse"]) and shown["bleu4"] == ("higher", ["worse"])
    assert shown["length_ratio"] == ("", [])
    looping = page.xpath("//article[1]//div[@class='column'][2]/p")[0]
    assert looping.text_content().split() == "bake . melt butter . × 40".split()
    assert page.xpath("//figcaption/span[@class='note reference']/text()") == ["reference: a b"]
