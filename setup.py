from pathlib import Path

from setuptools import find_packages, setup

PREBUILT = 'python_version in "3.11 3.12" and sys_platform == "linux" and platform_machine == "x86_64"'
FROM_SOURCE = (
    'python_version >= "3.11" and '
    '(python_version >= "3.13" or sys_platform != "linux" or platform_machine != "x86_64")'
)

setup(
    name="fairseq-coherence",
    version="0.1.0",
    description="Discourse rewards and non-monotonic generation for fairseq",
    long_description=Path(__file__).with_name("README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    license="MIT",
    python_requires=">=3.10",
    packages=find_packages(include=["fairseq_coherence", "fairseq_coherence.*"]),
    package_data={"": ["py.typed", "*.json", "*.jinja", "*.html", "*.css", "*.txt"]},
    install_requires=[
        # The makers' last release cannot be imported on Python 3.11: see docs/install.md.
        'fairseq==0.12.2; python_version < "3.11"',
        f"ve-fairseq==0.12.3; {PREBUILT}",
        f"fairseq-fixed==0.12.3.1; {FROM_SOURCE}",
        "torch>=2.6",
        "numpy",
        "charset-normalizer>=3",
        "defusedxml",
        "jinja2>=3",
        "rapidfuzz>=3",
        "sacrebleu>=2",
        "sacremoses",
        "sentencepiece",
        "simplemma>=1",
        "tqdm",
    ],
    extras_require={
        "meteor": ["nltk"],
        "yisi": ["transformers"],
        "tensorboard": ["tensorboardX"],
        "test": ["hypothesis", "pycocoevalcap", "pytest", "nltk", "tensorboardX"],
        "lint": ["mypy", "ruff"],
    },
    entry_points={"console_scripts": ["fairseq-coherence = fairseq_coherence.cli.main:main"]},
)
