"""Run the commands that the manual shows, at a tiny size. docs/contributing.md has the rules."""

import functools
import json
import re
import shlex
import shutil
import textwrap

import pytest

from fairseq_coherence.recipes.synthetic import synthetic_recipes
from fairseq_coherence.text.recipe_cleaning import tokenize
from fairseq_coherence.text.sentences import split_sentences
from tests.warm_shell import ROOT, shell

PAGES = ["README.md", *sorted(str(page.relative_to(ROOT)) for page in ROOT.glob("docs/*.md"))]
BLOCK = re.compile(
    r"(?:`(?P<file>[\w./-]+\.\w+)`:\n+)?^ *```(?P<kind>\w*)\n(?P<code>.*?)^ *```$", re.M | re.S
)
CONTINUES = re.compile(r"<!-- continues: (\S+) -->")


def script_of(page):
    commands = []
    for block in BLOCK.finditer(page):
        code, place = textwrap.dedent(block["code"]), page.count("\n", 0, block.start("kind")) + 1
        if block["file"] and block["kind"] in ("python", "json", "yaml", "csv"):
            code = f'mkdir -p "$(dirname {block["file"]})"; printf %s {shlex.quote(code)} > {block["file"]}'
        elif block["kind"] == "python":
            code = f"python -c {shlex.quote(code)}"
        elif block["kind"] not in ("sh", "bash"):
            continue
        commands.append(f"echo '>>> the block at line {place}' >&2\n{code}")
    return "\n".join(commands)


def write_inputs(folder):
    recipes = list(synthetic_recipes(120))
    documents = [tokenize(recipe.instructions) for recipe in recipes]
    sentences = list(dict.fromkeys(" ".join(words) for text in documents for words in split_sentences(text)))
    files = {
        "recipes.jsonl": [json.dumps(recipe.to_json()) for recipe in recipes],
        "documents.txt": [" ".join(words) for words in documents],
        "sentences.txt": sentences,
    }
    for split, lines in {"train": sentences[20:], "valid": sentences[:10], "test": sentences[10:20]}.items():
        files |= {f"{split}.txt": lines, f"{split}.en": lines, f"{split}.de": [line[::-1] for line in lines]}
    for name, lines in files.items():
        (folder / name).write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
    for name in ("benchmarks", "examples", "scripts"):
        (folder / name).symlink_to(ROOT / name)


@pytest.fixture(scope="module")
def run_page(tmp_path_factory):
    @functools.cache
    def run_page(name):
        page, folder = (ROOT / name).read_text(encoding="utf-8"), tmp_path_factory.mktemp("page")
        earlier = CONTINUES.findall(page)
        for other in earlier:
            its_folder, result = run_page(
                next(path for path in PAGES if path.endswith(f"/{other}") or path == other)
            )
            assert result.returncode == 0, f"{other}, which this page continues, failed"
            for link in (path for path in folder.iterdir() if path.is_symlink()):
                link.unlink()
            shutil.copytree(its_folder, folder, symlinks=True, dirs_exist_ok=True)
        if not earlier:
            write_inputs(folder)
        return folder, shell(script_of(page), folder, shrink=True)

    return run_page


@pytest.mark.parametrize(
    "name", [name for name in PAGES if script_of((ROOT / name).read_text(encoding="utf-8"))]
)
def test_the_commands_of_a_page_run(run_page, name):
    folder, result = run_page(name)
    last_block = result.stderr[result.stderr.rfind(">>> the block") :]
    assert result.returncode == 0, f"{name}, run in {folder}\n{last_block[:40]}\n{last_block[40:][-3000:]}"


@pytest.mark.parametrize("name", PAGES)
def test_the_links_of_a_page_lead_somewhere(name):
    text = BLOCK.sub("", (ROOT / name).read_text(encoding="utf-8"))
    links = re.findall(r"\]\((?!\w+:)([^)#\s]*)#?([^)\s]*)\)", text)

    def leads_somewhere(target, anchor):
        path = (ROOT / name).parent / target if target else ROOT / name
        if not (path.exists() and anchor):
            return path.exists()
        headings = re.findall(r"^#+ (.*)", path.read_text(encoding="utf-8"), re.MULTILINE)
        return anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]

    assert [link for link in links if not leads_somewhere(*link)] == []


@pytest.mark.parametrize(
    ("block", "code"),
    [
        ("sh\nfairseq-coherence convert absent | cat", 2),
        ("sh\nfairseq-train bin --task recipe_generation --arch recipe_gru", 2),
        ("python\nassert open('saved.json').read() != '[1]\\n'", 1),
        ("console\nfalse", 0),
    ],
)
def test_the_harness_fails_when_a_block_does(tmp_path, block, code):
    page = (
        f"Save this as `saved.json`:\n\n```json\n[1]\n```\n\n```{block}\n```\n\n```sh\ntouch reached\n```\n"
    )
    assert shell(script_of(page), tmp_path, shrink=True).returncode == code
    assert (tmp_path / "reached").exists() == (code == 0)
