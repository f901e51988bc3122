import ast
import graphlib
import itertools
import subprocess
import sys

import pytest

from tests.commands import USER_DIR

SHELL = {"compat", "criterions", "data", "decoding", "hub", "models", "register", "restoring", "tasks"}


def imported_by(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_imports_point_from_the_command_line_to_the_shell_to_the_methods():
    wrong = []
    for path in USER_DIR.rglob("*.py"):
        layer = path.relative_to(USER_DIR).parts[0].removesuffix(".py")
        if layer in ("cli", "__init__", "__main__"):
            continue
        for name in imported_by(path):
            package, _, rest = name.partition(".")
            ours = rest.split(".")[0] if package == "fairseq_coherence" else None
            if ours == "cli" or (layer not in SHELL and (package == "fairseq" or ours in SHELL)):
                wrong.append(f"{path.relative_to(USER_DIR)} imports {name}")
    assert wrong == []


def cycle_among_rooms(package):
    """Folders that import each other, directly or not. A subfolder counts among its siblings."""
    graph = {}
    for path in package.rglob("*.py"):
        here = path.relative_to(package).with_suffix("").parts
        for name in imported_by(path):
            root, *there = name.split(".")
            if root != package.name or here[0] in ("__init__", "__main__"):
                continue
            if here[0] != there[0]:
                graph.setdefault(here[0], set()).add(there[0])
            elif len(here) > 2 and here[1] != there[1] and package.joinpath(*there[:2]).is_dir():
                graph.setdefault("/".join(here[:2]), set()).add("/".join(there[:2]))
    try:
        graphlib.TopologicalSorter(graph).prepare()
    except graphlib.CycleError as error:
        return set(error.args[1])
    return set()


def test_no_two_folders_import_each_other():
    assert cycle_among_rooms(USER_DIR) == set()


@pytest.mark.parametrize("rooms", [("a", "b"), ("a", "b", "c"), ("a/x", "a/y")])
def test_folders_that_import_each_other_are_found(tmp_path, rooms):
    for room, imported in zip(rooms, rooms[1:] + rooms[:1], strict=True):
        (tmp_path / "toy" / room).mkdir(parents=True)
        (tmp_path / "toy" / room / "m.py").write_text(f"from toy.{imported.replace('/', '.')}.m import f")
    assert cycle_among_rooms(tmp_path / "toy") == set(rooms)


@pytest.mark.parametrize(("kind", "other"), list(itertools.permutations(["small", "ready", "paper"], 2)))
def test_no_kind_of_teacher_imports_another(kind, other):
    imported = [name for path in (USER_DIR / "teachers" / kind).rglob("*.py") for name in imported_by(path)]
    assert imported
    assert [name for name in imported if name.startswith(f"fairseq_coherence.teachers.{other}")] == []


def test_commands_without_a_model_import_neither_torch_nor_fairseq():
    code = (
        "import sys; from fairseq_coherence.cli.main import build_parser\n"
        "for name in ('convert', 'evaluate', 'judge', 'report', 'trees', 'score'): build_parser([name])\n"
        "print(sorted({'torch', 'fairseq'} & set(sys.modules)))"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "[]\n"


def test_scoring_with_a_teacher_imports_neither_fairseq_nor_cooking(tmp_path):
    texts = tmp_path / "texts.txt"
    texts.write_text("Heat the oil. Add salt to taste. Serve hot.\n")
    teacher = USER_DIR.parent / "tests/fixtures/v1/order_teacher.pt"
    code = (
        "import sys; from fairseq_coherence import load; from fairseq_coherence.cli.main import main\n"
        f"load('{teacher}')\n"
        f"assert main('score --summary --teacher {teacher} {texts} --ref {texts}'.split()) == 0\n"
        "print(sorted({'fairseq', 'fairseq_coherence.recipes'} & set(sys.modules)))"
    )
    output = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert output.splitlines()[-1] == "[]"


@pytest.mark.parametrize("room", ["teachers", "text", "files", "metrics", "corpora"])
def test_the_general_parts_do_not_stand_on_cooking(room):
    imported = [name for path in (USER_DIR / room).rglob("*.py") for name in imported_by(path)]
    assert imported
    assert [name for name in imported if name.startswith("fairseq_coherence.recipes")] == []
