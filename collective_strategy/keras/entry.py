"""Receives each call of `fit`, `evaluate`, `predict` or one of their `_on_batch` forms."""

import functools
import inspect
from collections.abc import Mapping, Sequence
from typing import cast

import keras

from collective_strategy.compat.patching import Original
from collective_strategy.elastic.journal import journal_of
from collective_strategy.keras.context import any_strategy_of, strategy_of
from collective_strategy.keras.elastic import calls as elastic_calls
from collective_strategy.keras.fit import calls, own_rows
from collective_strategy.keras.fit.progress import Fit, Listeners
from collective_strategy.keras.recovery.backup import Backups
from collective_strategy.keras.recovery.preemption import Preemption

_LISTENERS = Backups, Preemption


def run_call(
    name: str, original: Original, model: keras.Model, /, *args: object, **kwargs: object
) -> object:
    """Prepares the model and the workers for Keras's method `name`, and calls it."""
    if name in calls.TRAINING:
        calls.adopt_or_warn(model)
    is_validation = bool(kwargs.get("_use_cached_eval_dataset"))  # Part of a `fit`.

    def together(listeners: Listeners, /, *args: object, **kwargs: object) -> object:
        arguments = functools.partial(_by_name, original, model, args, kwargs)
        with calls.prepared(model, name, arguments, is_validation):
            if not (name == "fit" and any_strategy_of(model)):
                return original(model, *args, **kwargs)
            first_epoch = cast(int, arguments().get("initial_epoch", 0))
            with Fit.running(model, first_epoch, [*_LISTENERS, *listeners]):
                return original(model, *args, **kwargs)

    def call(listeners: Listeners, replaced: Mapping[str, object]) -> object:
        with_all = functools.partial(together, listeners)
        if replaced:
            by_place = zip([*inspect.signature(original).parameters][1:], args, strict=False)
            return with_all(**{**dict(by_place), **kwargs, **replaced})
        if name in calls.TRAINING or is_validation:
            return with_all(*args, **kwargs)
        by_keras = functools.partial(original, model)
        return own_rows.answer(model, name, with_all, by_keras, args, kwargs)

    journal = (strategy := strategy_of(model)) and journal_of(strategy.group)
    if journal and journal.is_at_top:
        arguments = functools.partial(_by_name, original, model, args, kwargs)
        return elastic_calls.run(journal, model, name, call, arguments)
    return {} if journal and journal.is_behind and is_validation else call((), {})


def _by_name(
    method: Original, model: keras.Model, args: Sequence[object], kwargs: dict[str, object]
) -> dict[str, object]:
    given = inspect.signature(method).bind(model, *args, **kwargs)
    given.apply_defaults()
    return given.arguments | kwargs  # Another library's wrapper may name none of them.
