"""Rewards that users write."""

import importlib
import importlib.util
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from fairseq_coherence.errors import UserError

BUILT_IN = (
    "absolute_order",
    "relative_order",
    "bleu1",
    "bleu4",
    "rouge_l",
    "cider",
    "chrf",
    "ingredient_coverage",
)
NAME = r"[A-Za-z_]\w*"

UserReward = TypeVar("UserReward", bound=Callable[[list[str], list[str], list[str]], Any])

REGISTERED: dict[str, Callable[[list[str], list[str], list[str]], Any]] = {}


def register_reward(name: str) -> Callable[[UserReward], UserReward]:
    """Make `function(sources, hypotheses, references)` a term of `--reward`.

    The three lists are equally long, and hold whole words with spaces between. For each hypothesis the
    function returns one number, or a list with one number for each of its sentences.
    """
    if not isinstance(name, str) or not re.fullmatch(NAME, name):
        raise UserError(
            f'a reward needs a name of letters, digits and _, as in @register_reward("x"), not {name!r}'
        )
    if name in BUILT_IN:
        raise UserError(f"{name} is a built-in reward: register yours under another name")

    def register(function: UserReward) -> UserReward:
        REGISTERED[name] = function
        return function

    return register


def import_reward_module(module: str) -> None:
    """Run a Python file, or import a module, so that it registers its rewards."""
    path = Path(module)
    if path.is_file() or path.suffix == ".py":
        spec = importlib.util.spec_from_file_location(f"_coherence_rewards_{path.stem}", path)
        if not path.is_file() or spec is None or spec.loader is None:
            raise UserError(f"--reward-module {module}: no such Python file")
        sys.modules[spec.name] = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(sys.modules[spec.name])
        except SyntaxError as error:
            raise UserError(f"--reward-module {error.filename}, line {error.lineno}: {error.msg}") from None
        return
    sys.path.append(str(Path.cwd()))  # a console script does not look in the working folder
    try:
        importlib.import_module(module)
    except (ModuleNotFoundError, TypeError) as error:
        raise UserError(
            f"--reward-module {module} is neither a file nor a module that imports: {error}"
        ) from None
    finally:
        sys.path.pop()
