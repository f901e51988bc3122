"""fairseq's trainer as our tasks and criterions need it. Other runs keep fairseq's own class."""

import functools
import os
from typing import Any

from fairseq import checkpoint_utils
from fairseq.trainer import Trainer

from fairseq_coherence.compat import distributed, precision, run_checks, training
from fairseq_coherence.compat.checkpoints import check_task
from fairseq_coherence.errors import UserError
from fairseq_coherence.files.checkpoints import inspect_checkpoint, saved_settings

_init = Trainer.__init__


class CoherenceTrainer(Trainer):
    def train_step(self, samples: list[Any], *args: Any, **kwargs: Any) -> Any:
        training.set_current_update(self.get_num_updates())
        with precision.training_context(self):
            return super().train_step(distributed.without_empty_batches(self.cfg, samples), *args, **kwargs)

    def load_checkpoint(self, filename: str, reset_optimizer: bool = False, *args: Any, **kwargs: Any) -> Any:
        run_checks.check_best_metric(self)
        if not os.path.isfile(filename):
            run_checks.warn_of_fresh_start(self)
            return super().load_checkpoint(filename, reset_optimizer, *args, **kwargs)
        # fairseq never shows the checkpoint to the task, so other dictionaries would pass unseen.
        state = inspect_checkpoint(filename)
        check_task(self.task, filename, state)
        misfit = f"{filename} does not fit this model. Repeat the --arch and size flags of its run"
        if flags := run_checks.model_differences(self, saved_settings(state, "model")):
            raise UserError(f"{misfit}: it was trained with {', '.join(flags)}")
        if not reset_optimizer:
            self._check_resumed_run(filename, state, keeps_best_score=not kwargs.get("reset_meters"))
        try:
            return super().load_checkpoint(filename, reset_optimizer, *args, **kwargs)
        except Exception as error:
            # fairseq answers torch's complaint about the weights with a bare Exception.
            if type(error) is Exception and error.__context__ is not None:
                raise UserError(f"{misfit}, and use the same corpus") from None
            raise

    def _check_resumed_run(self, path: str, state: dict[str, Any], keeps_best_score: bool) -> None:
        if keeps_best_score:
            groups = saved_settings(state, "task"), saved_settings(state, "criterion")
            run_checks.check_same_objective(self, path, *groups)
        if state.get("last_optimizer_state") is not None:
            for kind, current in (("criterion", self.get_criterion()), ("optimizer", self.optimizer)):
                saved, name = state["optimizer_history"][-1][f"{kind}_name"], type(current).__name__
                if saved != name:
                    raise UserError(
                        f"{path} is from another kind of run: use a new --save-dir, or --reset-optimizer. "
                        f"Its {kind} is {saved}, not {name}."
                    )
        run_checks.warn_of_changed_settings(self, path, state.get("cfg") or {})


def _with_our_methods(kind: type) -> type:
    return CoherenceTrainer if kind is Trainer else type(kind.__name__, (CoherenceTrainer, kind), {})


@functools.wraps(_init)
def init_trainer(
    self: Trainer, cfg: Any, task: Any, model: Any, criterion: Any, *args: Any, **kwargs: Any
) -> None:
    _init(self, cfg, task, model, criterion, *args, **kwargs)
    distributed.keep_workers_in_step(self.cfg, run_checks.is_ours(criterion))
    # The best score lives on a function, so a second run in one process would inherit it.
    vars(checkpoint_utils.save_checkpoint).pop("best", None)
    if run_checks.is_ours(task) or run_checks.is_ours(criterion):
        run_checks.check_training_flags(self.cfg)
        if not isinstance(self, CoherenceTrainer):  # fairseq-train has no way to name another class
            self.__class__ = _with_our_methods(type(self))
