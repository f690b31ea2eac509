"""Receives each call of `fit`, `evaluate`, `predict` or one of their `_on_batch` forms."""

import functools
import inspect
from typing import cast

import keras

from collective_strategy.compat.patching import Original
from collective_strategy.keras.context import any_strategy_of
from collective_strategy.keras.fit import calls, own_rows
from collective_strategy.keras.fit.progress import Fit
from collective_strategy.keras.recovery.backup import Backups
from collective_strategy.keras.recovery.preemption import Preemption

_LISTENERS = Backups, Preemption


def run_call(
    name: str, original: Original, model: keras.Model, /, *args: object, **kwargs: object
) -> object:
    """Prepares the model and the workers for Keras's method `name`, and calls it."""

    def arguments() -> dict[str, object]:
        given = inspect.signature(original).bind(model, *args, **kwargs)
        given.apply_defaults()
        return given.arguments | kwargs  # Another library's wrapper may name none of them.

    if name in calls.TRAINING:
        calls.adopt_or_warn(model)
    is_validation = bool(kwargs.get("_use_cached_eval_dataset"))  # Part of a `fit`.

    def together(*args: object, **kwargs: object) -> object:
        with calls.prepared(model, name, arguments, is_validation):
            if not (name == "fit" and any_strategy_of(model)):
                return original(model, *args, **kwargs)
            with Fit.running(model, cast(int, arguments().get("initial_epoch", 0)), _LISTENERS):
                return original(model, *args, **kwargs)

    if name in calls.TRAINING or is_validation:
        return together(*args, **kwargs)
    return own_rows.answer(model, name, together, functools.partial(original, model), args, kwargs)
