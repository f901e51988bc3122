"""The flags that `evaluate`, `report` and `judge` share."""

import argparse
import dataclasses

from fairseq_coherence.cli.values import positive_number, whole_number
from fairseq_coherence.evaluation.presets.base import EvaluationSettings


def add_system_arguments(parser: argparse.ArgumentParser, required: bool) -> None:
    parser.add_argument(
        "--hyp",
        action="extend",
        nargs="+",
        required=required,
        metavar="H",
        help="fairseq-generate output, or one text a line; repeat it for several systems",
    )
    parser.add_argument(
        "--name", action="append", help="a name for each --hyp in turn (by default, its path)"
    )
    parser.add_argument("--ref", metavar="R", help="one reference a line (by default, the T- lines of H)")
    parser.add_argument("--recipes", metavar="F", help="the corpus's test.jsonl, for titles and ingredients")


def add_scoring_arguments(parser: argparse.ArgumentParser) -> None:
    add, default = parser.add_argument, EvaluationSettings()
    add(
        "--train",
        metavar="F",
        help="training texts, one a line: for `novel`, and CIDEr's document frequencies",
    )
    add("--lexicon", metavar="F", help='cooking verbs, as {"verb": ["STATE", ...]} (by default, our own)')
    add(
        "--cider-sigma",
        type=positive_number,
        default=default.cider_sigma,
        metavar="S",
        help="the width of CIDEr-D's length penalty (0.6 of the references' mean length, and at least 6)",
    )
    add(
        "--tokenize",
        metavar="NAME",
        help="13a, intl, zh, char or none; for recipes, recipe or none; for documents, prose or none",
    )
    add("--delimiters", nargs="+", metavar="TOKEN", help="what ends a sentence of a document (. ! ?)")
    add("--lowercase", action="store_true", help="ignore case")
    add("--yisi-encoder", metavar="NAME", help="a Hugging Face encoder or its folder (multilingual BERT)")
    add("--yisi-layer", type=whole_number(0), metavar="N", help="its layer (three quarters of the way up)")
    add("--only", type=_names, metavar="A,B", help="compute only these scores")
    add(
        "--resamples",
        type=whole_number(0, 100_000),
        default=default.resamples,
        metavar="N",
        help="for the bootstrap; 0 turns it off (%(default)s)",
    )
    add("--seed", type=whole_number(0, 2**63), default=default.seed, help="for the bootstrap (%(default)s)")


def settings_of(args: argparse.Namespace) -> EvaluationSettings:
    names = {field.name for field in dataclasses.fields(EvaluationSettings)}
    return EvaluationSettings(**{name: value for name, value in vars(args).items() if name in names})


def _names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",")]
