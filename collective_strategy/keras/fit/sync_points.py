"""Brings the workers together after their callbacks, which may differ from worker to worker.

There they agree on whether to stop. A callback that calls `predict` or `evaluate`, or reads a
metric, comes to the meeting early, and learns whether all workers do so or it has to act alone.
"""

import contextlib
import contextvars
import functools
import traceback
from collections.abc import Iterator

import keras
import tensorflow as tf

from collective_strategy.compat.patching import Original
from collective_strategy.distribute.input.staging import Nest
from collective_strategy.distribute.variables import read_is_shared
from collective_strategy.embedding.table import setting
from collective_strategy.keras.context import any_strategy_of, strategy_of
from collective_strategy.keras.fit.state import ModelState
from collective_strategy.keras.recovery.backup import Fit, follow_ending
from collective_strategy.keras.tables.table_layers import is_sharded

_MODES = ("train", "test", "predict")
_BATCH_EVENTS = tuple(f"on_{mode}_batch_{edge}" for mode in _MODES for edge in ("begin", "end"))
EVENTS = (
    *_BATCH_EVENTS,
    *(f"on_{s}_{edge}" for s in (*_MODES, "epoch") for edge in ("begin", "end")),
)

_ENDINGS = (*_BATCH_EVENTS[1::2], "on_epoch_end", "on_train_end")
_STOP_FLAGS = ("stop_training", "stop_evaluating", "stop_predicting")
_FLAG_READ_AFTER = dict(zip(_ENDINGS, _STOP_FLAGS, strict=False))
_TERMINATED = "SIGTERM"
_UNFIT_TO_SAVE = "swapped weights"  # SwapEMAWeights has put the averages in their place.
_HARMLESS = keras.callbacks.History, keras.callbacks.ProgbarLogger
_LABEL, _DONE = "whether to stop", "done"

# While callbacks run, the strategy whose workers will meet after them.
_meeting: contextvars.ContextVar[tf.distribute.Strategy | None] = contextvars.ContextVar(
    "meeting", default=None
)


def wait_for_all(strategy: tf.distribute.Strategy, news: Nest = None) -> list[Nest]:
    """Returns every worker's news, once none is in a call that it runs alone."""
    while True:
        answers = strategy.extended.job_ops.from_each_worker([_DONE, news], _LABEL)
        if all(kind == _DONE for kind, _ in answers):
            return [theirs for _, theirs in answers]


@contextlib.contextmanager
def entering_call(model: keras.Model, name: str) -> Iterator[bool]:
    """Yields whether all workers make this call. Outside callbacks, they have to."""
    strategy = model.distribute_strategy
    if _meeting.get() != strategy:
        yield True
        return
    # The functions on the stack tell one callback from another, wherever its file is.
    callers = [(frame.f_code.co_name, line) for frame, line in traceback.walk_stack(None)]
    callers = callers[: [name for name, _ in callers].index(meet_after.__name__)]
    # A sharded model cannot run alone, so any line will do.
    is_shared = _do_all(strategy, name, None if is_sharded(model) else callers)
    with _expecting(None):
        yield is_shared


def _do_all(strategy: tf.distribute.Strategy, action: str, details: Nest) -> bool:
    """Whether every worker has come to the meeting with the same plan."""
    answers = strategy.extended.job_ops.from_each_worker([action, details], _LABEL)
    return all(each == answers[0] for each in answers)


def meet_after(
    event: str, original: Original, group: keras.callbacks.CallbackList, *args: Nest, **kwargs: Nest
) -> None:
    """Also keeps every worker here until all files have been written."""
    model = group._model
    if not any_strategy_of(model):
        return original(group, *args, **kwargs)
    fit = Fit.of(model)
    fit = fit if fit and fit.callbacks is group and event in _ENDINGS[:-1] else None
    if fit:
        follow_ending(fit, event, *args, **kwargs)
    strategy = strategy_of(model)
    if not strategy or strategy.num_workers == 1:
        original(group, *args, **kwargs)
        return _act_on(model, fit, [_raised(group, fit)])

    state, is_batch_event = ModelState.of(model), event in _BATCH_EVENTS
    is_handled = event in vars(group).get("_handled_by_any_worker", EVENTS)
    is_asked_for = state.has_meeting and event in _ENDINGS
    if is_batch_event and not (is_handled or is_asked_for):
        original(group, *args, **kwargs)
        return _hold_flag(group, state, event)
    with _expecting(strategy):
        original(group, *args, **kwargs)
    handled = [] if is_batch_event else _handled_events(group)
    state.is_doubted |= event in handled
    state.has_run_batch_callbacks |= is_batch_event and is_handled
    raised = _raised(group, fit) + vars(group).pop("_held_flags", [])
    everyone = wait_for_all(strategy, [raised, handled])
    # If a flag is up as a batch begins, the workers must meet again as it ends.
    state.wants_meeting, state.has_meeting = False, any(flags for flags, _ in everyone)
    if not is_batch_event:
        group._handled_by_any_worker = {each for _, theirs in everyone for each in theirs}
    return _act_on(model, fit, [theirs for theirs, _ in everyone])


@contextlib.contextmanager
def _expecting(strategy: tf.distribute.Strategy | None) -> Iterator[None]:
    ask = functools.partial(_do_all, strategy, "read") if strategy else None
    with setting(_meeting, strategy), setting(read_is_shared, ask):
        yield


def _handled_events(group: keras.callbacks.CallbackList) -> list[str]:
    """Those for which a callback has code of its own."""
    callbacks = [each for each in group.callbacks if type(each) not in _HARMLESS]

    def is_overridden(name: str) -> bool:
        default = getattr(keras.callbacks.Callback, name)
        methods = (getattr(each, name) for each in callbacks)
        return any(getattr(method, "__func__", None) is not default for method in methods)

    # Keras passes a training batch on to `on_batch_begin` and `on_batch_end`.
    return [
        e for e in EVENTS if is_overridden(e) or is_overridden(e.replace("train_batch", "batch"))
    ]


def _raised(group: keras.callbacks.CallbackList, fit: Fit | None) -> list[str]:
    raised = [flag for flag in _STOP_FLAGS if getattr(group._model, flag, False)]
    if fit and fit.terminated:
        raised.append(_TERMINATED)
    if any(getattr(each, "_ema_weights_in_model", False) for each in group.callbacks):
        raised.append(_UNFIT_TO_SAVE)
    return raised


def _hold_flag(group: keras.callbacks.CallbackList, state: ModelState, event: str) -> None:
    """A wish to stop from outside the callbacks, as from a signal handler, awaits a meeting."""
    flag = _FLAG_READ_AFTER.get(event)
    if flag and getattr(group._model, flag, False):
        setattr(group._model, flag, False)
        group._held_flags, state.wants_meeting = [flag], True


def _act_on(model: keras.Model, fit: Fit | None, raised_by_rank: list[list[str]]) -> None:
    flags = set().union(*raised_by_rank)
    for flag in flags.intersection(_STOP_FLAGS):
        setattr(model, flag, True)
    if fit and _TERMINATED in flags and _UNFIT_TO_SAVE not in flags:
        fit.save_and_exit([_TERMINATED in each for each in raised_by_rank].index(True))
