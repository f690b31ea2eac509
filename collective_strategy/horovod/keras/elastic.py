"""Keeps an elastic state up to date during `fit`, so that training resumes where it stopped."""

import sys
import weakref
from typing import TYPE_CHECKING

from collective_strategy.compat.patches import Occasion
from collective_strategy.compat.patching import Original, install
from collective_strategy.horovod._types import KerasOptimizer, Logs, Model
from collective_strategy.horovod.elastic import (
    HostsUpdatedInterrupt,
    ObjectState,
    State,
    TensorFlowKerasState,
    run,
)
from collective_strategy.horovod.keras.callbacks import Callback
from collective_strategy.keras.recovery.resuming import skip_steps

if TYPE_CHECKING:
    from keras.src.trainers.epoch_iterator import EpochIterator

__all__ = [
    "CommitStateCallback",
    "KerasState",
    "UpdateBatchStateCallback",
    "UpdateEpochStateCallback",
    "run",
]

# For each model, the iterator over the epochs of its `fit`.
_epochs: "weakref.WeakKeyDictionary[Model, weakref.ref[EpochIterator]]"
_epochs = weakref.WeakKeyDictionary()


class KerasState(TensorFlowKerasState):
    """Holds a model's weights and its optimizer's variables, besides any attributes.

    The arguments and errors are those of `TensorFlowKerasState`.
    """

    def __init__(
        self, model: Model, optimizer: KerasOptimizer | None = None, **kwargs: object
    ) -> None:
        super().__init__(model, optimizer, **kwargs)


class CommitStateCallback(Callback):
    """Commits a state every so many batches, and after each epoch.

    A commit includes the progress that `UpdateBatchStateCallback` and `UpdateEpochStateCallback`
    record, even if they come later in the list of callbacks.

    Args:
        state: The state to commit.
        batches_per_commit: How many batches pass between commits.

    Raises:
        ValueError: If `batches_per_commit` is less than 1.
    """

    def __init__(self, state: State, batches_per_commit: int = 1) -> None:
        super().__init__()
        if batches_per_commit < 1:
            raise ValueError(f"`batches_per_commit` is {batches_per_commit}, not positive.")
        self.state = state
        self.batches_per_commit = self.batches_remaining = batches_per_commit
        self._interrupt: HostsUpdatedInterrupt | None = None

    def on_train_begin(self, logs: Logs | None = None) -> None:
        self.batches_remaining, self._interrupt = self.batches_per_commit, None

    def on_epoch_begin(self, epoch: int, logs: Logs | None = None) -> None:
        if self._interrupt:
            raise self._interrupt

    def on_train_batch_end(self, batch: int, logs: Logs | None = None) -> None:
        self.batches_remaining -= 1
        if self.batches_remaining:
            return
        self.batches_remaining = self.batches_per_commit
        if batch + 1 >= (self.params.get("steps") or float("inf")):
            return  # The epoch's own commit follows. A resumed epoch needs a step for its logs.
        for updater in self.state._updaters.values():
            updater.on_train_batch_end(batch)
        self.state.commit()

    def on_epoch_end(self, epoch: int, logs: Logs | None = None) -> None:
        for updater in self.state._updaters.values():
            updater.on_epoch_end(epoch)
        try:
            self.state.commit()
        except HostsUpdatedInterrupt as interrupt:
            self._interrupt = interrupt  # The callbacks that follow must still see this epoch.


class _Updater(Callback):
    """Registers itself with the state, for `CommitStateCallback` to call before a commit."""

    def __init__(self, state: ObjectState) -> None:
        super().__init__()
        self.state = state

    def on_train_begin(self, logs: Logs | None = None) -> None:
        self.state._updaters[type(self)] = self


class UpdateBatchStateCallback(_Updater):
    """Keeps `state.batch` at the epoch's last finished batch.

    Under Keras 3, a `fit` that begins again skips the batches that were committed.

    Args:
        state: The state to update.
    """

    def __init__(self, state: ObjectState) -> None:
        super().__init__(state)
        # `state.batch` cannot serve as a count: it is 0 both before and after the first batch.
        state._batches_done = state._saved_state.setdefault("_batches_done", 0)
        install(Occasion.HOROVOD_ELASTIC)

    def on_train_begin(self, logs: Logs | None = None) -> None:
        super().on_train_begin(logs)
        epochs = _epochs.get(self.model)
        if epochs and self.state._batches_done:
            # An epoch may have become shorter, with more workers to share it.
            last = (self.params.get("steps") or sys.maxsize) - 1
            skip_steps(epochs(), min(self.state._batches_done, last), reading=True)

    def on_train_batch_end(self, batch: int, logs: Logs | None = None) -> None:
        self.state.batch, self.state._batches_done = batch, batch + 1

    def on_epoch_end(self, epoch: int, logs: Logs | None = None) -> None:
        self.state.batch = self.state._batches_done = 0


class UpdateEpochStateCallback(_Updater):
    """Keeps `state.epoch` at the number of epochs finished, over all calls of `fit`.

    Args:
        state: The state to update. It must have an `epoch`.
    """

    def on_train_begin(self, logs: Logs | None = None) -> None:
        super().on_train_begin(logs)
        self._offset: int | None = None

    def on_epoch_begin(self, epoch: int, logs: Logs | None = None) -> None:
        if self._offset is None:
            self._offset = self.state.epoch - epoch

    def on_epoch_end(self, epoch: int, logs: Logs | None = None) -> None:
        self.state.epoch = (self._offset or 0) + epoch + 1


def note_epochs(original: Original, model: Model, *args: object, **kwargs: object) -> object:
    """Patches `_maybe_symbolic_build` to note `fit`'s iterator, in which batches can be skipped."""
    if kwargs.get("iterator") is not None:
        _epochs[model] = weakref.ref(kwargs["iterator"])
    return original(model, *args, **kwargs)
