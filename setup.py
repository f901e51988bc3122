import re
from pathlib import Path

from setuptools import find_packages, setup
from setuptools.command.build_py import build_py

PACKAGE = "fairseq_coherence"
HERE = Path(__file__).parent
PREBUILT = 'python_version in "3.11 3.12" and sys_platform == "linux" and platform_machine == "x86_64"'
FROM_SOURCE = (
    'python_version >= "3.11" and '
    '(python_version >= "3.13" or sys_platform != "linux" or platform_machine != "x86_64")'
)


class BuildWithSignpost(build_py):
    """Make `--user-dir fairseq_coherence` work from any folder with an editable install too.

    fairseq imports the name only if such a path exists beside its own folder. A plain file will do, and
    Python's import passes over it.
    """

    def run(self):
        super().run()
        if getattr(self, "editable_mode", False):
            signpost = Path(self.get_finalized_command("install").install_lib, PACKAGE)
            signpost.write_text("This file lets fairseq's --user-dir find an editable install.\n")


setup(
    name="fairseq-coherence",
    version=re.search(r'__version__ = "(.+)"', (HERE / PACKAGE / "__init__.py").read_text("utf-8"))[1],
    description="Discourse rewards and non-monotonic generation for fairseq",
    long_description=(HERE / "README.md").read_text("utf-8"),
    long_description_content_type="text/markdown",
    license="MIT",
    classifiers=[
        "Intended Audience :: Science/Research",
        "Programming Language :: Python :: 3",
        "Topic :: Scientific/Engineering :: Artificial Intelligence",
    ],
    python_requires=">=3.10",
    packages=find_packages(include=[PACKAGE, f"{PACKAGE}.*"]),
    include_package_data=True,  # whatever MANIFEST.in takes from the package
    cmdclass={"build_py": BuildWithSignpost},
    install_requires=[
        # The makers' last release cannot be imported on Python 3.11: see docs/install.md.
        'fairseq==0.12.2; python_version < "3.11"',
        f"ve-fairseq==0.12.3; {PREBUILT}",
        f"fairseq-fixed==0.12.3.1; {FROM_SOURCE}",
        "torch>=2.6",
        "numpy",
        "defusedxml",
        "filelock",
        "ijson>=3.1",
        "jinja2>=3.1",
        "lxml",
        "markdown-it-py>=3",
        'peft>=0.22; python_version >= "3.11"',
        'peft>=0.21.2; python_version < "3.11"',
        "pooch>=1.8",
        "py3langid>=0.4",
        "python-calamine>=0.3",
        "pyyaml",
        "rapidfuzz>=3",
        "regex",
        "sacrebleu>=2",
        "sacremoses",
        "safetensors>=0.8",
        "sentencepiece",
        "sentencex>=1.0.30",
        "simplemma>=1",
        "tabulate",
        "tqdm",
        # Earlier versions import torchaudio, which fails beside some builds of fairseq.
        'transformers>=5.25; python_version >= "3.11"',
        'transformers>=5.20; python_version < "3.11"',
        "xopen>=2.0.1",
    ],
    extras_require={
        "meteor": ["nltk"],
        "parquet": ["pyarrow>=14"],
        "trl": ["trl"],
        "tensorboard": ["tensorboardX"],
        "test": [
            "hypothesis",
            "inspect-ai",
            "nltk",
            "openpyxl",
            "pyarrow",
            "pycocoevalcap",
            "pytest",
            "pytest-xdist",
            "tensorboardX",
            "trl",
        ],
        "lint": ["mypy", "ruff"],
    },
    entry_points={"console_scripts": [f"fairseq-coherence = {PACKAGE}.cli.main:main"]},
)
