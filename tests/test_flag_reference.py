import runpy

from tests.warm_shell import ROOT


def test_the_flag_reference_is_up_to_date():
    current = runpy.run_path(str(ROOT / "scripts/flag_reference.py"))["reference"]()
    stored = (ROOT / "docs/flags.md").read_text(encoding="utf-8")
    assert stored == current, "run: python scripts/flag_reference.py > docs/flags.md"
