import ast
import subprocess
import sys

from tests.commands import USER_DIR

SHELL = {"compat", "criterions", "data", "generators", "hub", "models", "register", "tasks"}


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


def test_commands_without_a_model_import_neither_torch_nor_fairseq():
    code = (
        "import sys; from fairseq_coherence.cli.main import build_parser\n"
        "for name in ('convert', 'evaluate', 'judge', 'report', 'trees', 'score'): build_parser([name])\n"
        "print(sorted({'torch', 'fairseq'} & set(sys.modules)))"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "[]\n"
