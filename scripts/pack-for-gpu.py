#!/usr/bin/env python3
"""Pack the project, the packages that a GPU host lacks and a corpus into one archive: see docs/install.md."""

import argparse
import itertools
import re
import runpy
import shutil
import subprocess
import sys
import tarfile
import tempfile
import zipfile
from collections.abc import Iterable
from email.parser import BytesHeaderParser
from pathlib import Path
from unittest import mock

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from fairseq_coherence.cli.values import whole_number
from fairseq_coherence.errors import UserError
from fairseq_coherence.files.atomic import refuse_overwriting
from fairseq_coherence.files.text import read_lines

PROJECT = Path(__file__).resolve().parents[1]
MAX_MEBIBYTES = 60
HOST = {
    "python_version": "3.12",
    "python_full_version": "3.12.0",
    "sys_platform": "linux",
    "platform_system": "Linux",
    "platform_machine": "x86_64",
    "extra": "",
}
PLATFORMS = ["manylinux2014_x86_64", *(f"manylinux_2_{minor}_x86_64" for minor in range(5, 29))]
ON_THE_HOST = "torch transformers sacrebleu sentencepiece pytest".split()
THEIR_REQUIREMENTS = (
    "filelock jinja2 lxml numpy packaging pyyaml regex tabulate tqdm typing-extensions".split()
)
# Required by fairseq or by the overlap benchmark's peer, but never imported here.
NEVER_IMPORTED = "cffi cython pycocotools torchaudio".split()
FOR_THE_CHECKS = ["hypothesis", "pycocoevalcap"]
WITHOUT_A_WHEEL = {"antlr4-python3-runtime"}  # pure Python, so one built here fits there
# Whole, the wheels are three times the limit. These parts of them are never read.
UNUSED = re.compile(
    r"(.*/)?tests/|.*\.(pyx|pxd|pyi|c|cpp|h)$"
    r"|examples/|fairseq/(examples/|lib(nat|base)\.)|alignment_train"
    r"|pycocoevalcap/(meteor|spice|tokenizer|example)/|simplemma/.*/data/(?!en\.)"
)
SPLITS = ("train", "valid", "test")
CORPORA = [f"recipes/{split}.jsonl" for split in SPLITS]
CORPORA += [f"multi30k/{split}.{language}" for split in SPLITS for language in ("de", "en")]
OPTIONAL_CORPORA = ["stories/valid.jsonl", "stories/test.jsonl"]
OPTIONAL_CORPORA += [f"iwslt14/{split}.{language}" for split in SPLITS for language in ("de", "en")]


def project_requirements() -> list[str]:
    with mock.patch("setuptools.setup") as setup:
        runpy.run_path(str(PROJECT / "setup.py"))
    return setup.call_args.kwargs["install_requires"]


def lacking(requirements: Iterable[str], present: set[str]) -> list[Requirement]:
    """The requirements that apply on the host and are not in `present`, to which their names are added."""
    found = []
    for requirement in map(Requirement, requirements):
        requirement.name = canonicalize_name(requirement.name)
        if requirement.name not in present and (not requirement.marker or requirement.marker.evaluate(HOST)):
            requirement.marker = None  # pip would test it against this machine
            present.add(requirement.name)
            found.append(requirement)
    return found


def fetch_wheels(requirements: list[Requirement], folder: Path) -> list[Path]:
    pip = [sys.executable, "-m", "pip"]
    common = ["--quiet", "--no-deps", "--constraint", str(PROJECT / "constraints.txt")]
    target = ["--python-version", HOST["python_version"], *(f"--platform={name}" for name in PLATFORMS)]
    if built := [str(each) for each in requirements if each.name in WITHOUT_A_WHEEL]:
        subprocess.run([*pip, "wheel", *common, "--wheel-dir", folder, *built], check=True)
    if ready := [str(each) for each in requirements if each.name not in WITHOUT_A_WHEEL]:
        subprocess.run([*pip, "download", *common, *target, "--dest", folder, *ready], check=True)
    return sorted(folder.glob("*.whl"))


def unpack_wheel(wheel: Path, packages: Path) -> list[str]:
    """Extract what is used of a wheel. Returns its requirements."""
    with zipfile.ZipFile(wheel) as archive:
        names = archive.namelist()
        archive.extractall(packages, [name for name in names if not UNUSED.match(name)])
        metadata = next(name for name in names if re.fullmatch(r"[^/]+\.dist-info/METADATA", name))
        return BytesHeaderParser().parsebytes(archive.read(metadata)).get_all("Requires-Dist", [])


def add_packages(packages: Path, have: Iterable[str]) -> None:
    """Follow requirements a level at a time. pip's own resolver would download torch."""
    present = {*ON_THE_HOST, *THEIR_REQUIREMENTS, *NEVER_IMPORTED, *map(canonicalize_name, have)}
    wanted = [*project_requirements(), *FOR_THE_CHECKS]
    while requirements := lacking(wanted, present):
        print("fetching", ", ".join(each.name for each in requirements), file=sys.stderr)
        with tempfile.TemporaryDirectory() as folder:
            wheels = fetch_wheels(requirements, Path(folder))
            wanted = [requirement for wheel in wheels for requirement in unpack_wheel(wheel, packages)]


def add_project(root: Path) -> None:
    listing = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    names = subprocess.run(listing, cwd=PROJECT, check=True, stdout=subprocess.PIPE, text=True).stdout
    for name in names.split("\0"):
        if (PROJECT / name).is_file() and not name.endswith(".tar.xz"):
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(PROJECT / name, root / name)


def add_corpora(data: Path, folder: Path, examples: int) -> None:
    for name in CORPORA + OPTIONAL_CORPORA:
        found = sorted(data.glob(f"{name}*"))  # it may be compressed
        if not found and name in CORPORA:
            raise UserError(f"{data / name} is missing: see docs/install.md")
        for path in found[:1]:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            lines = itertools.islice(read_lines(path), examples)
            (folder / name).write_text("".join(line + "\n" for line in lines), encoding="utf-8")


def pack(args: argparse.Namespace) -> float:
    """Write the archive, and return its size in mebibytes."""
    refuse_overwriting([args.data], [args.archive])
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=args.archive.parent) as scratch:
        root, partial = Path(scratch, "fairseq-coherence"), Path(scratch, "archive")
        add_corpora(args.data, root / "data", args.examples)
        add_project(root)
        add_packages(root / "packages", args.have)
        with tarfile.open(partial, "w:xz", preset=2) as archive:
            archive.add(root, root.name)
        size = partial.stat().st_size / 2**20
        if size >= MAX_MEBIBYTES:
            raise UserError(
                f"the archive would take {size:.1f} MiB, and the limit is {MAX_MEBIBYTES}: "
                "lower --examples, or name more packages with --have"
            )
        partial.replace(args.archive)
    return size


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the benchmarks' folder of corpora")
    parser.add_argument("archive", type=Path, help="the .tar.xz file to write")
    parser.add_argument(
        "--examples", type=whole_number(40), default=20_000, metavar="N", help="lines of each file (20000)"
    )
    parser.add_argument(
        "--have", nargs="+", default=[], metavar="NAME", help="more packages that the host has"
    )
    args = parser.parse_args()
    try:
        print(f"{args.archive}: {pack(args):.1f} MiB")
    except (UserError, OSError, subprocess.CalledProcessError) as error:
        parser.exit(2, f"error: {error}\n")


if __name__ == "__main__":
    main()
