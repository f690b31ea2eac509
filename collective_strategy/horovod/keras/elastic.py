"""Elastic training under `fit`."""

import sys
import weakref
from typing import Any

import keras

from collective_strategy.compat.patching import Hook, Original, install
from collective_strategy.horovod.elastic import HostsUpdatedInterrupt, TensorFlowKerasState, run
from collective_strategy.horovod.keras.callbacks import Callback
from collective_strategy.keras.recovery.resuming import skip_steps

__all__ = [
    "CommitStateCallback",
    "KerasState",
    "UpdateBatchStateCallback",
    "UpdateEpochStateCallback",
    "run",
]

_epochs: "weakref.WeakKeyDictionary[Any, Any]" = weakref.WeakKeyDictionary()  # Of a model's fit.


class KerasState(TensorFlowKerasState):
    def __init__(self, model: Any, optimizer: Any = None, **kwargs: Any) -> None:
        super().__init__(model, optimizer, **kwargs)


class CommitStateCallback(Callback):
    """Commits every so many batches, and after each epoch. A commit includes what the two
    updating callbacks have to say, even if they come later in the list."""

    def __init__(self, state: Any, batches_per_commit: int = 1) -> None:
        super().__init__()
        if batches_per_commit < 1:
            raise ValueError(f"`batches_per_commit` is {batches_per_commit}, not positive.")
        self.state = state
        self.batches_per_commit = self.batches_remaining = batches_per_commit
        self._interrupt: HostsUpdatedInterrupt | None = None

    def on_train_begin(self, logs: Any = None) -> None:
        self.batches_remaining, self._interrupt = self.batches_per_commit, None

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        if self._interrupt:
            raise self._interrupt

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        self.batches_remaining -= 1
        if self.batches_remaining:
            return
        self.batches_remaining = self.batches_per_commit
        if batch + 1 >= (self.params.get("steps") or float("inf")):
            return  # The epoch's own commit follows. A resumed epoch needs a step for its logs.
        for updater in self.state._updaters.values():
            updater.on_train_batch_end(batch)
        self.state.commit()

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        for updater in self.state._updaters.values():
            updater.on_epoch_end(epoch)
        try:
            self.state.commit()
        except HostsUpdatedInterrupt as interrupt:
            self._interrupt = interrupt  # The callbacks that follow must still see this epoch.


class _Updater(Callback):
    def __init__(self, state: Any) -> None:
        super().__init__()
        self.state = state

    def on_train_begin(self, logs: Any = None) -> None:
        self.state._updaters[type(self)] = self


class UpdateBatchStateCallback(_Updater):
    """Keeps `state.batch` at the epoch's last finished batch. Under Keras 3, a `fit` that begins
    again skips the batches that were committed."""

    def __init__(self, state: Any) -> None:
        super().__init__(state)
        # `batch` is 0 both before and after the first one.
        state._batches_done = state._saved_state.setdefault("_batches_done", 0)
        if keras.backend.backend() == "tensorflow":
            install((_HOOK,))

    def on_train_begin(self, logs: Any = None) -> None:
        super().on_train_begin(logs)
        epochs = _epochs.get(self.model)
        if epochs and self.state._batches_done:
            # An epoch may have become shorter, with more workers to share it.
            last = (self.params.get("steps") or sys.maxsize) - 1
            skip_steps(epochs(), min(self.state._batches_done, last), reading=True)

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        self.state.batch, self.state._batches_done = batch, batch + 1

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self.state.batch = self.state._batches_done = 0


class UpdateEpochStateCallback(_Updater):
    """Keeps `state.epoch` at the number of epochs finished, over all calls of `fit`."""

    def on_train_begin(self, logs: Any = None) -> None:
        super().on_train_begin(logs)
        self._offset: int | None = None

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        if self._offset is None:
            self._offset = self.state.epoch - epoch

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self.state.epoch = (self._offset or 0) + epoch + 1


def _note_epochs(original: Original, model: Any, *args: Any, **kwargs: Any) -> Any:
    if kwargs.get("iterator") is not None:
        _epochs[model] = weakref.ref(kwargs["iterator"])
    return original(model, *args, **kwargs)


_HOOK = Hook(
    "keras.src.backend.tensorflow.trainer",
    "Trainer|TensorFlowTrainer._maybe_symbolic_build",
    _note_epochs,
)
