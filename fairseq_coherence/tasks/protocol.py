"""What a criterion may ask of a task, and the same for tasks that are not ours."""

from typing import Any, Literal, Protocol, runtime_checkable

from fairseq.tasks.language_modeling import LanguageModelingTask

from fairseq_coherence.errors import UserError, flag
from fairseq_coherence.models.left_to_right import LeftToRightPolicy
from fairseq_coherence.policy.protocol import Policy
from fairseq_coherence.text.subwords import Vocabulary, WordReader
from fairseq_coherence.tree.oracles import Oracle

Role = Literal["source", "target"]


@runtime_checkable
class PolicyTask(Protocol):
    """A task whose model writes text. Our tasks list it as their last base class, and get its defaults.

    Attributes:
        left_to_right: whether a policy's actions are its text's tokens, in order. If not, it grows trees.
        has_ingredients: whether a source reads `title | ingredient ; ingredient`
    """

    left_to_right: bool = True
    has_ingredients: bool = False

    def word_reader(self, role: Role) -> WordReader | None:
        """What turns one side's ids into text for rewards. None for the source of a task that has none."""

    def rollout_policy(self, model: Any, sample: dict[str, Any]) -> Policy:
        """`model` on one batch, for sampling texts and scoring them."""

    def supervise_with(self, name: str, depth_cost: float = 0.0) -> None:
        """Choose the oracle that the supervised term of a tree policy's `rollout_policy` imitates."""
        raise UserError("--supervised-oracle is for tree policies")

    def precompute_trajectories(self, oracle: Oracle | None) -> None:
        """Have the data loader roll in with `oracle`, which needs no model, into `sample["trajectories"]`."""
        raise UserError("only tree policies imitate an oracle")


@runtime_checkable
class _HasOwnPolicy(Protocol):
    def rollout_policy(self, model: Any, sample: dict[str, Any]) -> Policy: ...


@runtime_checkable
class _HasOracles(Protocol):
    def supervise_with(self, name: str) -> None: ...


class _ForeignTask(PolicyTask):
    """fairseq's `translation` or `language_modeling`, or a user's task, which may bring its own policy."""

    def __init__(self, task: Any) -> None:
        self.task = task
        self.left_to_right = not isinstance(task, _HasOwnPolicy)
        self.is_language_model = isinstance(task, LanguageModelingTask)
        if self.is_language_model:
            _check_language_modeling(task.args)

    def word_reader(self, role: Role) -> WordReader | None:
        if role == "target":
            return Vocabulary(self.task.target_dictionary.symbols)
        dictionary = None if self.is_language_model else self.task.source_dictionary
        return None if dictionary is None else Vocabulary(dictionary.symbols)

    def rollout_policy(self, model: Any, sample: dict[str, Any]) -> Policy:
        if not self.left_to_right:
            return self.task.rollout_policy(model, sample)
        # fairseq's non-autoregressive models have this method. Distributed wrappers hide their class.
        is_parallel = hasattr(model, "initialize_output_tokens")
        if is_parallel or not (self.is_language_model or "prev_output_tokens" in sample["net_input"]):
            raise UserError("--criterion scst_teacher needs an autoregressive model as its --arch")
        return LeftToRightPolicy(model, sample, self.task.target_dictionary)

    def supervise_with(self, name: str, depth_cost: float = 0.0) -> None:
        if isinstance(self.task, _HasOracles):
            self.task.supervise_with(name)


def policy_task(task: Any, criterion: str) -> PolicyTask:
    """`task` itself if it follows the protocol, and otherwise an adapter."""
    if isinstance(task, PolicyTask):
        return task
    if criterion not in getattr(task, "criterions", [criterion]) or task.target_dictionary is None:
        raise UserError(f"--criterion {criterion} needs a --task that writes text, such as recipe_generation")
    return _ForeignTask(task)


def _check_language_modeling(settings: Any) -> None:
    """A rollout is one whole text, from the end symbol to the end symbol, and so must an example be."""
    if str(settings.sample_break_mode) != "eos":
        raise UserError("--criterion scst_teacher needs --sample-break-mode eos, and one text a line")
    for name in ("add_bos_token", "self_target", "past_target"):
        if getattr(settings, name):
            raise UserError(f"--criterion scst_teacher cannot honour {flag(name)}")
