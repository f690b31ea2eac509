"""Takes a model with sharded tables or optimizers through a change of workers, by its backup.

A lost worker's shards are nowhere else. So all workers cut their shards anew, and begin the `fit`
again, which resumes from the backup. To let a newcomer in, they first make one.
"""

import gc
import logging
import warnings
from collections.abc import Callable, Sequence
from typing import cast

import keras
import tensorflow as tf
from keras.src.trainers.data_adapters.generator_data_adapter import GeneratorDataAdapter

from collective_strategy.cross_device.regrouping import Regrouper
from collective_strategy.distribute.handover import Variables
from collective_strategy.distribute.input.elastic import ElasticBatches, Origin
from collective_strategy.distribute.input.unstaging import on_host
from collective_strategy.elastic.joining import JoinableCall
from collective_strategy.errors import Fault, blame
from collective_strategy.keras import slots
from collective_strategy.keras.files.parts import all_optimizers
from collective_strategy.keras.fit.progress import Fit, FitListener, Listeners
from collective_strategy.keras.recovery.backup import Backups
from collective_strategy.keras.recovery.preemption import back_up_now, is_fit_to_save
from collective_strategy.keras.tables.table_layers import is_sharded
from collective_strategy.logs import ParityWarning, warn_once
from collective_strategy.sharding.variable import ShardedVariable, sharded_value

_NEWCOMERS = "newcomers"
_NO_BACKUP = (
    "A lost worker held a part of a sharded table or optimizer, which no other worker has, and "
    "there is no backup to take it from. Give `fit` a keras.callbacks.BackupAndRestore on all "
    "workers, with a folder that all of them see."
)
_FEWER_STEPS = (
    "The job has gone back to a backup from the middle of an epoch, which holds no metrics. That "
    "epoch's logs cover only the steps from there on."
)
_OTHER_INPUT = (
    "The job has gone back to its backup, but a generator, or a PyDataset that changes from epoch "
    "to epoch, cannot go back. The batches from here on are not those of an unbroken run."
)


class _GrowingError(BaseException):
    """Ends a `fit` that has made a backup for newcomers. No handler of users' is to catch it."""


def is_needed_for(model: keras.Model) -> bool:
    return model.distribute_strategy.extended.shards_optimizer or is_sharded(model)


def fit(
    joinable: JoinableCall,
    model: keras.Model,
    call: Callable[[Listeners], object],
) -> object:
    """Calls `fit` as often as the workers change, and returns the History of all its epochs."""
    regrouper = joinable.journal.regrouper
    past = joinable.guest = _Past(regrouper)
    if joinable.journal.is_behind:
        joinable.enter_at_start()
        past.begin_again(model, None)
    while True:
        fault = None
        try:
            with regrouper.unprotected():
                return call([lambda fit: _Restarts(fit, past)])
        except _GrowingError:
            pass
        except tf.errors.OpError as error:
            if not (fault := regrouper.loss_behind(error)):
                raise
            if past.has_backup is False:
                raise _without_backup(fault, f"\n{error.message}") from None
        regrouper.start_over(fault)
        past.begin_again(model, fault)


class _Past:
    """What the calls of `fit` before this one have left. It is the `Keeper` of their History.

    Attributes:
        has_backup: Whether any worker has the callback. It is None until that is known.
        needs_backup: Whether the shards have been emptied.
        fault: What has ended the last call, if a worker was lost.
    """

    def __init__(self, regrouper: Regrouper) -> None:
        self.regrouper = regrouper
        self.has_backup: bool | None = None
        self.needs_backup = False
        self.fault: Fault | None = None
        self.origin: Origin | None = None
        self.epochs: list[int] = []  # These two are the attributes of the last call's History.
        self.history: dict[str, list[object]] = {}
        self.metrics: dict[tuple[int, int], object] = {}  # At the backup for newcomers, by place.

    def export(self) -> object:
        return {"epochs": self.epochs, "history": self.history, "metrics": self.metrics}

    def load(self, exported: object) -> None:
        vars(self).update(cast(dict[str, object], exported))

    def begin_again(self, model: keras.Model, fault: Fault | None) -> None:
        """Cuts the model's shards for the workers that there are now, and drops its traces."""
        self.needs_backup, self.fault = True, fault or self.fault
        for each in _shards_of_others(self.regrouper, model):
            warn_once(f"{each!r} is not in the backup, so it has been lost with a worker.")
            each.destroy()
        for each in _shards_of(model):
            each.cut_anew()
        slots.forget_layouts()
        model.train_function = model.test_function = model.predict_function = None


class _Restarts(FitListener):
    """Follows one of the calls."""

    def __init__(self, fit: Fit, past: _Past) -> None:
        super().__init__(fit)
        self._past, self._event = past, ""

    def before_event(self, event: str) -> None:
        self._event, past = event, self._past
        if event != "on_train_begin":
            return
        batches = on_host(self.fit.epochs._distributed_dataset)
        if isinstance(batches, ElasticBatches):
            if past.origin:
                batches.rewind_to(past.origin)
            self.fit.cleanup.callback(
                lambda: setattr(past, "origin", past.origin or batches.origin)
            )
        for each in self.fit.callbacks.callbacks if past.needs_backup else ():
            if isinstance(each, keras.callbacks.CSVLogger):
                each.append = True
        if past.origin and _cannot_go_back(self.fit.epochs.data_adapter):
            warnings.warn(_OTHER_INPUT, ParityWarning, stacklevel=1)

    def after_event(self, event: str) -> None:
        if event == "on_epoch_begin" and self.fit.is_resuming and self._past.needs_backup:
            self._continue_metrics()
        if event != "on_train_begin":
            return
        fit, past, backups = self.fit, self._past, self.fit.listener(Backups)
        past.has_backup = backups.has_callback
        if past.needs_backup and not backups.resumed:
            raise _without_backup(past.fault or Fault("left", None))
        if past.fault and fit.group.worker == 0:
            logging.getLogger("collective_strategy").warning(
                "The job has gone back to its backup from step %d of epoch %d.",
                fit.steps,
                fit.epoch + 1,
            )
        past.fault = None
        self._continue_history()
        is_built = all(each.built for each in all_optimizers(fit.model).values())
        if backups.has_callback and not backups.resumed and is_built:
            back_up_now(fit, "the first backup")

    def _continue_metrics(self) -> None:
        """Gives the metrics, which Keras has just reset, the epoch's steps before the backup."""
        if (values := self._past.metrics.get((self.fit.epoch, self.fit.steps))) is not None:
            _metrics_of(self.fit.model).load(values)
        else:
            warnings.warn(_FEWER_STEPS, ParityWarning, stacklevel=1)

    def _continue_history(self) -> None:
        """Gives this call's History the epochs before the backup."""
        past, own = self._past, self.fit.callbacks._history
        if own and past.needs_backup:
            own.epoch = [each for each in past.epochs if each < self.fit.epoch]
            own.history = {name: x[: len(own.epoch)] for name, x in past.history.items()}
        if own:
            past.epochs, past.history = own.epoch, own.history

    def flags(self) -> list[str]:
        past = self._past
        is_due = self._event == "on_train_batch_end" and past.has_backup
        if not (is_due and self.fit.group.worker == 0 and past.regrouper.member.has_newcomers):
            return []
        if others := _shards_of_others(past.regrouper, self.fit.model):
            warn_once(f"No worker can join the job while {others[0]!r} is in no backup.")
        return [] if others else [_NEWCOMERS]

    def act_on(self, flags_by_rank: Sequence[Sequence[str]]) -> None:
        is_due = _NEWCOMERS in flags_by_rank[0] and not self.fit.model.stop_training
        if is_due and is_fit_to_save(flags_by_rank):
            back_up_now(self.fit, "the backup for newcomers")
            place = self.fit.epoch, self.fit.steps
            self._past.metrics = {place: _metrics_of(self.fit.model).export()}
            raise _GrowingError


def _metrics_of(model: keras.Model) -> Variables:
    return Variables([each._value for each in model.metrics_variables])


def _shards_of(model: keras.Model) -> list[ShardedVariable]:
    owners = [model, *all_optimizers(model).values()]
    found = (sharded_value(each) for owner in owners for each in owner.variables)
    return list({id(each): each for each in found if each is not None}.values())


def _shards_of_others(regrouper: Regrouper, model: keras.Model) -> list[ShardedVariable]:
    """Returns the sharded variables that are still in use, and are not the model's."""
    own = set(map(id, _shards_of(model)))
    if not own.issuperset(regrouper.shards):
        gc.collect()
    return [each for number, each in regrouper.shards.items() if number not in own]


def _cannot_go_back(adapter: object) -> bool:
    dataset, base = getattr(adapter, "py_dataset", None), keras.utils.PyDataset
    hooks = ("on_epoch_begin", "on_epoch_end") if dataset is not None else ()
    has_hooks = any(getattr(type(dataset), each) is not getattr(base, each) for each in hooks)
    return has_hooks or isinstance(getattr(adapter, "_adapter", adapter), GeneratorDataAdapter)


def _without_backup(fault: Fault, details: str = "") -> tf.errors.OpError:
    return blame(tf.errors.UnavailableError(None, None, _NO_BACKUP + details), *fault)
