"""Makes a last backup and ends the job when any worker gets SIGTERM."""

import logging
import signal
from collections.abc import Sequence

import keras

from collective_strategy.keras.fit.progress import Fit, FitListener
from collective_strategy.keras.fit.sync_points import as_callbacks
from collective_strategy.keras.recovery import sigterm

_TERMINATED = "SIGTERM"
_UNFIT_TO_SAVE = "swapped weights"  # SwapEMAWeights has put the averages in their place.


def backup_callbacks(fit: Fit) -> list[keras.callbacks.BackupAndRestore]:
    """Returns the BackupAndRestore callbacks that this worker has kept."""
    kind = keras.callbacks.BackupAndRestore
    return [each for each in fit.callbacks.callbacks if isinstance(each, kind)]


def is_fit_to_save(flags_by_rank: Sequence[Sequence[str]]) -> bool:
    """Whether the model holds the weights that it trains, to go by the flags of a sync point."""
    return not any(_UNFIT_TO_SAVE in flags for flags in flags_by_rank)


def back_up_now(fit: Fit, occasion: str) -> None:
    """Has each worker's callbacks make a backup. All workers must call it."""
    with as_callbacks(fit.model.distribute_strategy, occasion):
        for callback in backup_callbacks(fit):
            callback._save_model()


class Preemption(FitListener):
    """Puts a SIGTERM off until the end of a step, where all workers can act on it."""

    _is_catching = _is_terminated = False

    def catch_sigterm(self) -> None:
        """Takes the signal over until `fit` ends. The program's own handler is still called."""
        if not self._is_catching:
            self._is_catching = True
            self.fit.cleanup.enter_context(sigterm.caught(self._note))

    def _note(self) -> None:
        self._is_terminated = True

    def flags(self) -> list[str]:
        callbacks = self.fit.callbacks.callbacks
        is_swapped = any(getattr(each, "_ema_weights_in_model", False) for each in callbacks)
        return [_TERMINATED] * self._is_terminated + [_UNFIT_TO_SAVE] * is_swapped

    def act_on(self, flags_by_rank: Sequence[Sequence[str]]) -> None:
        """Makes a backup and exits if any worker got SIGTERM, once the weights are fit to save.

        In an elastic job the other workers go on.
        """
        terminated = [rank for rank, flags in enumerate(flags_by_rank) if _TERMINATED in flags]
        if not terminated or not is_fit_to_save(flags_by_rank):
            return
        back_up_now(self.fit, "the last backup")
        is_elastic = bool(self.fit.model.distribute_strategy.extended.regrouper)
        if is_elastic and not self._is_terminated:
            return
        logging.getLogger("collective_strategy").warning(
            "rank %d got SIGTERM. %s exits, with a backup from step %d of epoch %d.",
            self.fit.group.worker if is_elastic else terminated[0],
            "It" if is_elastic else "The job",
            self.fit.steps,
            self.fit.epoch + 1,
        )
        raise SystemExit(128 + signal.SIGTERM)

    def after_fit(self) -> None:
        if self._is_terminated and not callable(signal.getsignal(signal.SIGTERM)):
            signal.raise_signal(signal.SIGTERM)  # It came after the last chance to agree on it.
