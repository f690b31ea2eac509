"""Has another worker of an elastic job take over the files and the progress bar of a lost one.

A callback whose path another worker writes is *on standby*. At each sync point after a step or an
epoch, the workers say which paths they write and which they could. One that nobody writes goes to
the first that could, which also makes up for what the lost worker may have missed.
"""

import csv
import dataclasses
import functools
from collections.abc import Callable, Sequence

import keras
import tensorflow as tf

from collective_strategy.cross_device.regrouping import from_survivors
from collective_strategy.keras.fit import sync_points
from collective_strategy.keras.fit.progress import Fit, FitListener, Logs
from collective_strategy.logs import warn_once

_WRITES, _COULD = "writes ", "could write "


class WaitForWriter(keras.callbacks.Callback):
    """Holds every worker at the end of an epoch until the callback before it has written."""

    def __init__(self, is_needed: Callable[[], bool] = lambda: True) -> None:
        super().__init__()
        self._is_needed = is_needed

    def on_epoch_end(self, epoch: int, logs: Logs | None = None) -> None:
        if self._is_needed():
            point = sync_points.SyncPoint(self.model.distribute_strategy, "on_epoch_end")
            point.wait_for_all(None)


class _Logbook(keras.callbacks.Callback):
    """Marks a writer's place among the callbacks, and keeps the logs that it gets there."""

    def __init__(self) -> None:
        super().__init__()
        self.epochs: list[tuple[int, Logs]] = []

    def on_epoch_end(self, epoch: int, logs: Logs | None = None) -> None:
        self.epochs.append((epoch, dict(logs or {})))


class _UnsavedModel:
    """Stands for the model in a ModelCheckpoint on standby, which keeps track of the best epoch."""

    def __init__(self, model: keras.Model) -> None:
        self._model, self.saves = model, list[Callable[[], object]]()

    def __getattr__(self, name: str) -> object:
        found = getattr(self._model, name)
        if name not in ("save", "save_weights"):
            return found
        return lambda *args, **kwargs: self.saves.append(functools.partial(found, *args, **kwargs))

    def __reduce__(self) -> str:
        raise TypeError("It is not a callback's data.")


@dataclasses.dataclass
class _Standby:
    callback: keras.callbacks.Callback
    target: str
    logbook: _Logbook
    unsaved: _UnsavedModel | None = None
    verbose: int = 0


class Takeover(FitListener):
    """Keeps this worker's callbacks that write files, whether it is their writer or not."""

    def __init__(self, fit: Fit) -> None:
        super().__init__(fit)
        self._member = fit.model.distribute_strategy.extended.regrouper.member
        self._written: list[str] = []
        self._standbys: list[_Standby] = []
        self._named_by_all: set[str] = set()
        self._covered: set[str] = set()  # The paths that any worker writes, or could.
        self._event = ""
        fit.cleanup.callback(lambda: list(map(self._unmute, self._standbys)))

    def arrange(
        self, callback: keras.callbacks.Callback, target: str, writes: bool
    ) -> list[keras.callbacks.Callback]:
        """Returns what takes the place of a callback in the list."""
        logbook, wait = _Logbook(), WaitForWriter(lambda: target in self._named_by_all)
        if writes:
            self._written.append(target)
        else:
            self._standbys.append(_Standby(callback, target, logbook))
        is_listed = writes or isinstance(callback, keras.callbacks.ModelCheckpoint)
        return [logbook, *[callback] * is_listed, wait]

    def before_event(self, event: str) -> None:
        self._event = event
        for each in self._standbys:
            if each.unsaved:
                each.unsaved.saves.clear()
        if event == "on_train_begin":
            self._stand_by()
        elif event == "on_epoch_end":
            own = [*self._written, *(each.target for each in self._standbys)]
            first, *others = from_survivors(self.fit.group, own, "the callbacks' paths")
            self._named_by_all = set(first).intersection(*others)
        if self.fit.group.worker == 0 and not self._member.is_newcomer:
            self._show_progress()

    def _stand_by(self) -> None:
        for each in self._standbys:
            callback = each.callback
            if isinstance(callback, keras.callbacks.ModelCheckpoint):
                each.unsaved, each.verbose = _UnsavedModel(self.fit.model), callback.verbose
                callback._model, callback.verbose = each.unsaved, 0
            elif isinstance(callback, keras.callbacks.BackupAndRestore):
                callback.set_model(self.fit.model)
                if not self._member.is_newcomer:  # Its writer may be lost before it has shared it.
                    callback._load_model()

    def _show_progress(self) -> None:
        bar, verbose = self.fit.callbacks._progbar, self.fit.callbacks.params.get("verbose")
        if bar and vars(bar).pop("set_params", None):
            bar.set_params({**self.fit.callbacks.params, "steps": bar.target, "verbose": verbose})
            if bar.progbar:
                bar.progbar.verbose = bar.verbose

    def flags(self) -> list[str]:
        own = self._member.peer.id
        could = [f"{_COULD}{each.target} {own}" for each in self._standbys]
        return [_WRITES + each for each in self._written] + could

    def act_on(self, flags_by_rank: Sequence[Sequence[str]]) -> None:
        if self._event == "on_test_batch_end":
            return
        flags = [flag for theirs in flags_by_rank for flag in theirs]
        self._warn_of_orphans(flags)
        for each in [x for x in self._standbys if _WRITES + x.target not in flags]:
            offers = (flag.rpartition(" ") for flag in flags)
            first = next((who for what, _, who in offers if what == _COULD + each.target), None)
            if first == self._member.peer.id:
                self._standbys.remove(each)
                self._written.append(each.target)
                self._take_over(each)

    def _warn_of_orphans(self, flags: Sequence[str]) -> None:
        written = {x.removeprefix(_WRITES) for x in flags if x.startswith(_WRITES)}
        offers = (x.removeprefix(_COULD) for x in flags if x.startswith(_COULD))
        covered = written.union(each.rpartition(" ")[0] for each in offers)
        for target in self._covered - covered if self.fit.group.worker == 0 else ():
            warn_once(f"Nobody writes {target} any more, as only a lost worker had the callback.")
        self._covered = covered

    def _take_over(self, standby: _Standby) -> None:
        callback, callbacks = standby.callback, self.fit.callbacks
        if standby.unsaved:
            self._unmute(standby)
            for save in standby.unsaved.saves:
                save()
            return
        callbacks._flush_futures()
        callbacks._async_train = callbacks._async_test = False  # It may have code for batches.
        place = callbacks.callbacks.index(standby.logbook) + 1
        callbacks.callbacks.insert(place, callback)
        callback.set_model(self.fit.model)
        callback.set_params(callbacks.params)
        missed = standby.logbook.epochs[-1:] if self._event == "on_epoch_end" else []
        if isinstance(callback, keras.callbacks.CSVLogger):
            missed = _missing_rows(callback, standby.logbook.epochs)
            appends, callback.append = callback.append, True
            callback.on_train_begin()
            callback.append = appends
        elif isinstance(callback, keras.callbacks.TensorBoard):
            callback.on_train_begin()
            callback._global_train_batch = int(self.fit.model.optimizer.iterations)
            callback.on_epoch_begin(missed[0][0] if missed else self.fit.epoch)
        for epoch, logs in missed:
            callback.on_epoch_end(epoch, logs)

    def _unmute(self, standby: _Standby) -> None:
        if standby.unsaved:
            standby.callback._model, standby.callback.verbose = self.fit.model, standby.verbose


def _missing_rows(
    logger: keras.callbacks.CSVLogger, epochs: list[tuple[int, Logs]]
) -> list[tuple[int, Logs]]:
    """Returns the epochs after the last that the file has. On another disk, that is all."""
    last = [""]
    if tf.io.gfile.exists(logger.filename):
        with tf.io.gfile.GFile(logger.filename) as file:
            last = [last, *filter(None, csv.reader(file, delimiter=logger.sep))][-1]
    numbers = [str(epoch) for epoch, _ in epochs]
    return epochs[numbers.index(last[0]) + 1 :] if last[0] in numbers else epochs
