"""Brings the workers together after their callbacks, which may differ from worker to worker.

At such a *sync point* they agree on whether to stop. A callback that calls `predict` or `evaluate`,
or reads a metric, comes to it early, and learns whether all workers do so or it has to act alone.
One that uses a sharded optimizer's state by itself is helped by the workers that wait there.
"""

import contextlib
import contextvars
import functools
import traceback
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeAlias, TypeVar

import keras

from collective_strategy.compat.patching import Original
from collective_strategy.context_variables import setting
from collective_strategy.cross_device import Group
from collective_strategy.cross_device.regrouping import from_survivors, may_have_peers
from collective_strategy.cross_device.workers import from_each_worker
from collective_strategy.distribute.base import GroupStrategy
from collective_strategy.distribute.sync_on_read import read_is_shared
from collective_strategy.keras.context import any_strategy_of, strategy_of
from collective_strategy.keras.fit.progress import Fit, FitListener, Logs
from collective_strategy.keras.fit.state import ModelState
from collective_strategy.keras.tables.table_layers import is_sharded
from collective_strategy.sharding import serving
from collective_strategy.sharding.transfer import Transfer

_Callbacks: TypeAlias = keras.callbacks.CallbackList
_News = TypeVar("_News")

_CALLS = {"train": "`fit`", "test": "`evaluate`", "predict": "`predict`"}
_SPANS = {
    **{f"{mode}_batch": f"a batch of {call}" for mode, call in _CALLS.items()},
    **_CALLS,
    "epoch": "an epoch of `fit`",
}
# For each of Keras's events, where a worker is said to be if another is elsewhere.
_PLACES = {
    f"on_{span}_{edge}": f"the {word} of {name}"
    for span, name in _SPANS.items()
    for edge, word in (("begin", "start"), ("end", "end"))
}
_BATCH_EVENTS = tuple(event for event in _PLACES if "_batch_" in event)
_FLAG_READ_AFTER = {
    "on_train_batch_end": "stop_training",
    "on_test_batch_end": "stop_evaluating",
    "on_predict_batch_end": "stop_predicting",
}
_STOP_FLAGS = tuple(_FLAG_READ_AFTER.values())
_PAUSES = (*_FLAG_READ_AFTER, "on_epoch_end")  # Events at which a backup could be made.
_HARMLESS = keras.callbacks.History, keras.callbacks.ProgbarLogger
_DONE, _WRITING, _HELPING = "done", "writing", "moving an optimizer's state for a callback"


class SyncPoint(NamedTuple):
    """Has the workers of `strategy` wait for each other after their callbacks have had `event`."""

    strategy: GroupStrategy
    event: str

    @property
    def group(self) -> Group:
        return self.strategy.group

    @property
    def _label(self) -> str:
        return _PLACES.get(self.event, self.event)

    def wait_for_all(self, news: _News) -> list[_News]:
        """Returns every worker's news, once none is in a call that it runs alone."""
        while True:
            answers = self._meet(_DONE, news)
            if all(kind == _DONE for kind, _ in answers):
                return [theirs for _, theirs in answers]

    def do_all(self, action: str, details: object) -> bool:
        """Comes to the point early, and returns whether all workers came for the same action."""
        answers = self._meet(action, details)
        return all(each == answers[0] for each in answers)

    def do_all_write(self, details: object) -> bool:
        """Does `do_all` for a write, which must not be made once for each worker.

        So it waits for workers that do something else first, and may still come to this.
        """
        while True:
            answers = self._meet(_WRITING, details)
            if all(kind in (_DONE, _WRITING) for kind, _ in answers):
                return all(each == answers[0] for each in answers)

    @contextlib.contextmanager
    def helping(self) -> Iterator[None]:
        """Comes to the point early, and has the others supply their shards during the block."""
        transfer = Transfer(self.strategy, _HELPING)
        leaders = _leaders(from_each_worker(self.group, (_HELPING, None), self._label))
        turn = leaders.index(transfer.rank)
        for leader in leaders[:turn]:
            serving.follow(transfer, leader)
        try:
            with serving.leading(transfer):
                yield
        finally:
            if not self.group.has_ended:
                serving.dismiss(transfer)
                for leader in leaders[turn + 1 :]:
                    serving.follow(transfer, leader)

    def _meet(self, kind: str, details: _News) -> list[tuple[str, _News]]:
        """Returns what each worker has come for, once none needs help."""
        while True:
            answers = from_survivors(self.group, (kind, details), self._label)
            if not (leaders := _leaders(answers)):
                return answers
            for leader in leaders:
                serving.follow(Transfer(self.strategy, _HELPING), leader)


def _leaders(answers: Sequence[tuple[str, object]]) -> list[int]:
    return [rank for rank, (kind, _) in enumerate(answers) if kind == _HELPING]


# While callbacks run, the sync point that follows them.
_next: contextvars.ContextVar[SyncPoint | None] = contextvars.ContextVar("next", default=None)


@contextlib.contextmanager
def entering_call(model: keras.Model, name: str) -> Iterator[bool]:
    """Yields whether all workers make this call. Outside callbacks, they have to."""
    point = _next.get()
    if point is None or point.group is not model.distribute_strategy.group:
        yield True
        return
    # The functions on the stack tell one callback from another, wherever its file is.
    callers = [(frame.f_code.co_name, line) for frame, line in traceback.walk_stack(None)]
    callers = callers[: [name for name, _ in callers].index(_call_then_agree.__name__)]
    # A sharded model cannot run alone, so any line will do.
    is_shared = point.do_all(name, None if is_sharded(model) else callers)
    with _expecting(None):
        yield is_shared


def run_event(
    event: str,
    original: Original,
    callbacks: _Callbacks,
    /,
    *args: int | Logs | None,
    **kwargs: int | Logs | None,
) -> None:
    """Gives an event to the callbacks and to the listeners of `fit`, and syncs the workers."""
    if not any_strategy_of(callbacks._model):
        return original(callbacks, *args, **kwargs)
    fit = Fit.of(callbacks._model)
    if fit:
        fit.before_event(event, callbacks, *args, **kwargs)
    asked = fit.listeners if fit and fit.callbacks is callbacks and event in _PAUSES else []
    call = functools.partial(original, callbacks, *args, **kwargs)
    if fit and fit.callbacks is callbacks and fit.joinable and fit.joinable.journal.is_behind:
        fit.held_events[event] = call
    else:
        _call_then_agree(event, callbacks, call, asked)
    for listener in fit.listeners if fit and fit.callbacks is callbacks else ():
        listener.after_event(event)


def _call_then_agree(
    event: str, callbacks: _Callbacks, call: Callable[[], None], listeners: Sequence[FitListener]
) -> None:
    """Runs the callbacks through `call`, and then agrees with the other workers on the flags.

    That also keeps every worker here until all files have been written. A batch event skips the
    agreement, unless some worker has a callback for it or has asked to sync.
    """
    model = callbacks._model
    strategy = strategy_of(model)
    if not strategy or not may_have_peers(strategy.group):
        call()
        return _act_on(model, listeners, [_flags(model, listeners)])

    state, is_batch_event = ModelState.of(model), event in _BATCH_EVENTS
    is_handled = event in vars(callbacks).get("_handled_by_any_worker", _PLACES)
    is_asked_for = state.must_sync and event in _PAUSES
    if is_batch_event and not (is_handled or is_asked_for):
        call()
        return _hold_flag(callbacks, state, event)
    if regrouper := strategy.extended.regrouper:
        regrouper.vote()
    point = SyncPoint(strategy, event)
    with _expecting(point):
        call()
    handled = [] if is_batch_event else _handled_events(callbacks)
    state.is_doubted |= event in handled
    state.has_run_batch_callbacks |= is_batch_event and is_handled
    flags = _flags(model, listeners) + vars(callbacks).pop("_held_flags", [])
    everyone = point.wait_for_all((flags, handled))
    # If a flag is up as a batch begins, the workers must sync again as it ends.
    state.wants_to_sync = False
    state.must_sync = any(flag in _STOP_FLAGS for theirs, _ in everyone for flag in theirs)
    if not is_batch_event:
        callbacks._handled_by_any_worker = {each for _, theirs in everyone for each in theirs}
    return _act_on(model, listeners, [theirs for theirs, _ in everyone])


@contextlib.contextmanager
def _expecting(point: SyncPoint | None) -> Iterator[None]:
    """Names the sync point that a Keras call, or a read of a metric or a slot, comes to early."""
    ask = (lambda name: point.do_all("read", name)) if point else None
    with setting(_next, point), setting(read_is_shared, ask), setting(serving.helpers, point):
        yield


@contextlib.contextmanager
def as_callbacks(strategy: GroupStrategy, place: str) -> Iterator[None]:
    """Runs a block as callbacks are run: workers may differ in it, and wait for all at its end."""
    point = SyncPoint(strategy, place)
    with _expecting(point):
        yield
    point.wait_for_all(None)


def _handled_events(callbacks: _Callbacks) -> list[str]:
    """Returns the events for which a callback has code of its own."""
    own = [each for each in callbacks.callbacks if type(each) not in _HARMLESS]

    def is_overridden(name: str) -> bool:
        default = getattr(keras.callbacks.Callback, name)
        methods = (getattr(each, name) for each in own)
        return any(getattr(method, "__func__", None) is not default for method in methods)

    # Keras passes a training batch on to `on_batch_begin` and `on_batch_end`.
    return [
        e for e in _PLACES if is_overridden(e) or is_overridden(e.replace("train_batch", "batch"))
    ]


def _flags(model: keras.Model, listeners: Sequence[FitListener]) -> list[str]:
    """Returns what this worker has to tell the others."""
    stops = [flag for flag in _STOP_FLAGS if getattr(model, flag, False)]
    return stops + [flag for listener in listeners for flag in listener.flags()]


def _hold_flag(callbacks: _Callbacks, state: ModelState, event: str) -> None:
    """Holds back a stop flag that was set outside the callbacks, as by a signal handler.

    This worker must not stop alone, so it asks for a sync point and raises the flag there.
    """
    flag = _FLAG_READ_AFTER.get(event)
    if flag and getattr(callbacks._model, flag, False):
        setattr(callbacks._model, flag, False)
        callbacks._held_flags, state.wants_to_sync = [flag], True


def _act_on(
    model: keras.Model, listeners: Sequence[FitListener], flags_by_rank: list[list[str]]
) -> None:
    """Sets each stop flag that any worker has raised, and gives all flags to the listeners."""
    for flag in set().union(*flags_by_rank).intersection(_STOP_FLAGS):
        setattr(model, flag, True)
    for listener in listeners:
        listener.act_on(flags_by_rank)
