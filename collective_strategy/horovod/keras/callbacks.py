"""Provides Horovod's Keras callbacks, which keep the ranks alike and set the learning rate."""

import os
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from collective_strategy import horovod
from collective_strategy.horovod._gradients import key_of, shows_weights
from collective_strategy.horovod._optimizers import stepper_of
from collective_strategy.horovod._sharing import evaluated, keras_session, load, tf_variable
from collective_strategy.horovod._types import Logs, Model, Variable
from collective_strategy.horovod.elastic import variables_of


class Callback(tf.keras.callbacks.Callback):
    """Lets a callback run under tf_keras too, whichever Keras `tf.keras` is.

    tf_keras asks each callback which of the methods for batches it implements.
    """

    def _implements_train_batch_hooks(self) -> bool:
        return True

    def _implements_test_batch_hooks(self) -> bool:
        return False

    _implements_predict_batch_hooks = _implements_test_batch_hooks


class BroadcastGlobalVariablesCallback(Callback):
    """Gives every rank the root's weights as `fit` begins.

    It does so again after the first step, with the optimizer's variables, because that step may
    have made them.

    Args:
        root_rank: The rank whose values count.
        device: Ignored.
        local_variables: Variables to leave out. Those that are local to the optimizer are left out
            too.

    Raises:
        ValueError: If one of `local_variables` is not a variable.
    """

    def __init__(
        self,
        root_rank: int,
        device: str = "",
        local_variables: Variable | Sequence[Variable] | None = None,
    ) -> None:
        super().__init__()
        self.root_rank = root_rank
        self.broadcast_done = False
        self._local: set[Hashable] = set()
        for variable in tf.nest.flatten([] if local_variables is None else local_variables):
            self.register_local_var(variable)

    def register_local_var(self, var: Variable) -> None:
        """Leaves the variable `var` out of the broadcasts.

        Raises:
            ValueError: If it is not a variable.
        """
        if not hasattr(var, "assign"):
            raise ValueError(f"Local variables must be variables, not {var!r}.")
        self._local.add(key_of(var))

    def on_train_begin(self, logs: Logs | None = None) -> None:
        self.broadcast_done = False
        # A rank that has loaded a checkpoint may be built while the others are not.
        weights = self.model.weights if shows_weights(self.model) else []
        if len(set(horovod.allgather_object(len(weights), keras_session()))) == 1:
            self._broadcast(weights)

    def on_train_batch_end(self, batch: int, logs: Logs | None = None) -> None:
        if not self.broadcast_done:
            self._broadcast([*self.model.weights, *variables_of(self.model.optimizer)])
            self.broadcast_done = True

    def _broadcast(self, variables: Sequence[Variable]) -> None:
        stepper = stepper_of(self.model.optimizer)
        local = self._local | (stepper.reducer.local_keys() if stepper else set())
        shared = [each for each in variables if key_of(each) not in local]
        evaluated(horovod.broadcast_variables(shared, self.root_rank))


class MetricAverageCallback(Callback):
    """Averages the numbers in an epoch's logs over the ranks, for the callbacks that follow it.

    Args:
        device: Ignored.
    """

    def __init__(self, device: str = "") -> None:
        super().__init__()

    def on_epoch_end(self, epoch: int, logs: Logs | None = None) -> None:
        logs = logs or {}
        names = sorted(name for name in logs if np.asarray(logs[name]).dtype.kind in "fiu")
        own = [np.asarray(logs[name], np.float64) for name in names]
        everyone = horovod.allgather_object(own, keras_session(), ",".join(names))
        for name, values in zip(names, zip(*everyone, strict=True), strict=True):
            mean = np.mean(values, 0)
            logs[name] = mean if mean.ndim else float(mean)


class LearningRateScheduleCallback(Callback):
    """Sets the learning rate to `initial_lr * multiplier(epoch)` during a range of epochs.

    It also adds the rate to each epoch's logs, as "lr".

    Args:
        initial_lr: The rate that is multiplied.
        multiplier: A function of the epoch, or a factor that applies once for each epoch since
            `start_epoch`.
        start_epoch: The first epoch in which the rate is set.
        end_epoch: The first epoch in which it no longer is, or None to go on to the end.
        staircase: Whether the rate changes once an epoch. Otherwise it changes at each batch, and
            the epoch is fractional.
        momentum_correction: Whether the optimizer's velocity is rescaled along with the rate.
        steps_per_epoch: The length of an epoch, if `fit` does not know it.

    Raises:
        ValueError: If `initial_lr` is None. Without `staircase`, also as `fit` begins if the length
            of an epoch is unknown.
    """

    def __init__(
        self,
        initial_lr: float,
        multiplier: float | Callable[[float], float],
        start_epoch: int = 0,
        end_epoch: int | None = None,
        staircase: bool = True,
        momentum_correction: bool = True,
        steps_per_epoch: int | None = None,
    ) -> None:
        super().__init__()
        if initial_lr is None:
            raise ValueError("`initial_lr` is required.")
        self.initial_lr = initial_lr
        self.multiplier = (
            multiplier
            if callable(multiplier)
            else lambda epoch: multiplier ** (epoch - start_epoch)
        )
        self.start_epoch, self.end_epoch = start_epoch, end_epoch
        self.staircase = staircase
        self.momentum_correction = momentum_correction
        self.steps_per_epoch: Any = steps_per_epoch  # If None, `on_train_begin` fills it in.
        self.current_epoch = 0
        self._epoch_is_new = True

    def on_train_begin(self, logs: Logs | None = None) -> None:
        self.steps_per_epoch = self.steps_per_epoch or self.params.get("steps")
        if not (self.staircase or self.steps_per_epoch):
            raise ValueError(
                f"The length of an epoch is unknown: give {type(self).__name__} `steps_per_epoch`."
            )

    def on_epoch_begin(self, epoch: int, logs: Logs | None = None) -> None:
        self.current_epoch, self._epoch_is_new = epoch, True

    def on_train_batch_begin(self, batch: int, logs: Logs | None = None) -> None:
        epoch, is_new, self._epoch_is_new = self.current_epoch, self._epoch_is_new, False
        if epoch < self.start_epoch or (self.end_epoch is not None and epoch >= self.end_epoch):
            return
        if is_new or not self.staircase:
            self._set_rate(epoch if self.staircase else epoch + batch / self.steps_per_epoch)

    def on_epoch_end(self, epoch: int, logs: Logs | None = None) -> None:
        if logs is not None:
            logs["lr"] = self._rate()

    def _rate(self) -> float:
        return float(evaluated(tf_variable(self.model.optimizer.learning_rate)))

    def _set_rate(self, epoch: float) -> None:
        old, new = self._rate(), self.initial_lr * self.multiplier(epoch)
        self.model.optimizer.learning_rate = new
        # A traced step holds the momentum coefficient as a constant, so the velocity is scaled.
        for velocity in _velocities(self.model) if self.momentum_correction and old else ():
            if session := keras_session():  # New ops at every batch would swell the graph.
                load(session, velocity, session.run(velocity) * (new / old))
            else:
                velocity.assign(velocity * (new / old))


def _velocities(model: Model) -> list[Variable]:
    """Returns the variables in which the model's optimizer keeps its momentum, if it has any."""
    optimizer = getattr(model.optimizer, "inner_optimizer", model.optimizer)
    if not hasattr(optimizer, "momentum"):  # Adam's first moments do not hold the rate.
        return []
    if hasattr(optimizer, "get_slot_names"):
        has_slots = "momentum" in optimizer.get_slot_names()
        return [optimizer.get_slot(v, "momentum") for v in model.trainable_variables if has_slots]
    found = getattr(optimizer, "momentums", None) or getattr(optimizer, "_momentums", [])
    return [each for each in found if each is not None and optimizer.momentum]


class LearningRateWarmupCallback(LearningRateScheduleCallback):
    """Increases the learning rate linearly from `initial_lr / size()` to `initial_lr`.

    Args:
        initial_lr: The rate at the end of the warm-up.
        warmup_epochs: How many epochs it takes.
        momentum_correction, steps_per_epoch: As for `LearningRateScheduleCallback`.
        verbose: If not 0, rank 0 prints a line when the warm-up ends.
    """

    def __init__(
        self,
        initial_lr: float,
        warmup_epochs: int = 5,
        momentum_correction: bool = True,
        steps_per_epoch: int | None = None,
        verbose: int = 0,
    ) -> None:
        def multiplier(epoch: float) -> float:
            # A batch counts as done, so that the last one has the full rate.
            progress = (epoch + 1 / self.steps_per_epoch) / warmup_epochs
            return float(progress + (1 - progress) / horovod.size())

        super().__init__(
            initial_lr, multiplier, 0, warmup_epochs, False, momentum_correction, steps_per_epoch
        )
        self.verbose = verbose

    def on_epoch_end(self, epoch: int, logs: Logs | None = None) -> None:
        super().on_epoch_end(epoch, logs)
        if epoch + 1 == self.end_epoch and self.verbose and horovod.rank() == 0:
            print(f"\nEpoch {epoch + 1}: the learning rate has warmed up to {self._rate():g}.")


class BestModelCheckpoint(tf.keras.callbacks.ModelCheckpoint):
    """Saves the model whenever it is the best so far.

    Args:
        monitor, verbose, save_weights_only, mode, save_freq: As for Keras's `ModelCheckpoint`.
        filepath: Where to save. As in Horovod, it may be set afterwards as an attribute.

    Raises:
        ValueError: As `fit` begins, if there is still no `filepath`.
    """

    def __init__(
        self,
        monitor: str = "val_loss",
        verbose: int = 0,
        save_weights_only: bool = False,
        mode: str = "auto",
        save_freq: int | str = "epoch",
        filepath: str | os.PathLike[str] | None = None,
    ) -> None:
        # Keras checks the path's suffix at once, so it needs one even if the real one comes later.
        placeholder = "best.weights.h5" if save_weights_only else "best.keras"
        super().__init__(
            filepath or placeholder, monitor, verbose, True, save_weights_only, mode, save_freq
        )
        if filepath is None:
            self.filepath = None

    def on_train_begin(self, logs: Logs | None = None) -> None:
        if self.filepath is None:
            raise ValueError(
                "BestModelCheckpoint has no `filepath`. Pass one, or set the attribute."
            )
        super().on_train_begin(logs)
