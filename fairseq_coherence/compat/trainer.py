"""fairseq's trainer as our tasks and criterions need it. Other runs keep fairseq's own class."""

import functools
import os
import sys
from typing import Any

from fairseq import checkpoint_utils
from fairseq.trainer import Trainer

from fairseq_coherence.compat import distributed, precision, run_checks, stored_settings, training
from fairseq_coherence.compat.checkpoints import check_task
from fairseq_coherence.errors import UserError
from fairseq_coherence.files.checkpoints import inspect_checkpoint

_init = Trainer.__init__


class CoherenceTrainer(Trainer):
    _epochs: Any = None  # the iterator over the training set

    def get_train_iterator(self, *args: Any, **kwargs: Any) -> Any:
        self._epochs = super().get_train_iterator(*args, **kwargs)
        return self._epochs

    def _share_done(self, batches_at_hand: int) -> float | None:
        """Of the way to --max-update or --max-epoch, whichever is nearer."""
        limits, shares = self.cfg.optimization, []
        if limits.max_update:
            shares.append(self.get_num_updates() / limits.max_update)
        if limits.max_epoch and self._epochs is not None:
            of_this_epoch = (self._epochs.iterations_in_epoch - batches_at_hand) / len(self._epochs)
            shares.append((self._epochs.epoch - 1 + of_this_epoch) / limits.max_epoch)
        return max(shares, default=None)

    def train_step(self, samples: list[Any], *args: Any, **kwargs: Any) -> Any:
        training.set_current_update(self.get_num_updates(), self._share_done(len(samples)))
        if getattr(self.task, "is_choosing_oracle", False):  # so validation may yet measure something else
            _forget_best_score()
        try:
            with precision.training_context(self):
                return super().train_step(
                    distributed.without_empty_batches(self.cfg, samples), *args, **kwargs
                )
        finally:
            training.set_current_update(0)  # a criterion that is built later must not stand at this run's end

    def prepare_checkpoint(self) -> None:
        """Let the task finish a model that was just validated, and is about to be saved."""
        if hasattr(self.task, "prepare_checkpoint") and self.should_save_checkpoint_on_current_rank:
            is_last = (self._share_done(0) or 0) >= 1
            self.task.prepare_checkpoint(self.get_model(), self.get_num_updates(), is_last)

    def load_checkpoint(self, filename: str, reset_optimizer: bool = False, *args: Any, **kwargs: Any) -> Any:
        run_checks.check_best_metric(self)
        if not os.path.isfile(filename):
            run_checks.check_fresh_start(self, filename)
            return super().load_checkpoint(filename, reset_optimizer, *args, **kwargs)
        # fairseq never shows the checkpoint to the task, so other dictionaries would pass unseen.
        state = inspect_checkpoint(filename)
        check_task(self.task, filename, state)
        misfit = f"{filename} does not fit this model. Repeat the --arch and size flags of its run"
        if flags := run_checks.model_differences(self, stored_settings.model_settings(state)):
            raise UserError(f"{misfit}: it was trained with {', '.join(flags)}")
        if not reset_optimizer:
            self._check_resumed_run(filename, state, keeps_best_score=not kwargs.get("reset_meters"))
        if hasattr(self.task, "resume"):
            self.task.resume({} if reset_optimizer else state["task_state"])
        try:
            return super().load_checkpoint(filename, reset_optimizer, *args, **kwargs)
        except Exception as error:
            # fairseq answers torch's complaint about the weights with a bare Exception.
            if type(error) is Exception and error.__context__ is not None:
                raise UserError(f"{misfit}, and use the same corpus") from None
            raise

    def _check_resumed_run(self, path: str, state: dict[str, Any], keeps_best_score: bool) -> None:
        if state.get("last_optimizer_state") is not None:
            for kind, current in (("criterion", self.get_criterion()), ("optimizer", self.optimizer)):
                saved, name = state["optimizer_history"][-1][f"{kind}_name"], type(current).__name__
                if saved != name:
                    raise UserError(
                        f"{path} is from another kind of run: use a new --save-dir, or --reset-optimizer. "
                        f"Its {kind} is {saved}, not {name}."
                    )
        saved_cfg = state.get("cfg") or {}
        run_checks.check_resumed_start(self, path, saved_cfg)
        run_checks.check_resumed_settings(self, path, saved_cfg, keeps_best_score)


def _with_our_methods(kind: type) -> type:
    return CoherenceTrainer if kind is Trainer else type(kind.__name__, (CoherenceTrainer, kind), {})


@functools.wraps(_init)
def init_trainer(
    self: Trainer, cfg: Any, task: Any, model: Any, criterion: Any, *args: Any, **kwargs: Any
) -> None:
    _init(self, cfg, task, model, criterion, *args, **kwargs)
    distributed.keep_workers_in_step(self.cfg, run_checks.is_ours(criterion))
    # The best score lives on a function, so a second run in one process would inherit it.
    _forget_best_score()
    if run_checks.is_ours(task) or run_checks.is_ours(criterion):
        run_checks.check_training_flags(self.cfg)
        if not isinstance(self, CoherenceTrainer):  # fairseq-train has no way to name another class
            self.__class__ = _with_our_methods(type(self))


def _forget_best_score() -> None:
    """fairseq keeps it on two functions: one names checkpoint_best.pt, and one counts --patience."""
    vars(checkpoint_utils.save_checkpoint).pop("best", None)
    for name in ("fairseq_cli.train", "__main__"):
        if should_stop_early := getattr(sys.modules.get(name), "should_stop_early", None):
            vars(should_stop_early).pop("best", None)
            should_stop_early.num_runs = 0
