"""Prepares each call of `fit`, `evaluate`, `predict` and their `_on_batch` forms."""

import contextlib
import contextvars
import warnings
import weakref
from collections.abc import Iterator

import keras
import tensorflow as tf

from collective_strategy.compat.patching import Original
from collective_strategy.distribute.input.staging import Nest
from collective_strategy.keras.context import strategy_of
from collective_strategy.keras.fit import adoption, differences, sync_points
from collective_strategy.keras.fit.state import ModelState
from collective_strategy.keras.tables.table_layers import is_sharded
from collective_strategy.logs import ParityWarning

METHODS = ("fit", "evaluate", "predict", "train_on_batch", "test_on_batch", "predict_on_batch")
_TRAINING = ("fit", "train_on_batch")
_FUNCTIONS = {"train": "train_function", "test": "test_function", "predict": "predict_function"}
# It names no device, but a tf.function that is called under it gets a trace of its own.
_ALONE_MARKER = "/task:0"

strategies: "weakref.WeakSet[tf.distribute.Strategy]" = weakref.WeakSet()  # With several replicas.
predicting: contextvars.ContextVar[keras.Model | None] = contextvars.ContextVar(
    "predict", default=None
)


def prepare(name: str, original: Original, model: keras.Model, *args: Nest, **kwargs: Nest) -> Nest:
    if name in _TRAINING and model._distribute_strategy is None:
        _adopt_or_warn(model)
    strategy = strategy_of(model)
    with contextlib.ExitStack() as stack:
        stack.callback(predicting.reset, predicting.set(model if name == "predict" else None))
        if strategy and not kwargs.get("_use_cached_eval_dataset"):  # That is `fit`'s validation.
            if not stack.enter_context(sync_points.entering_call(model, name)):
                stack.enter_context(_alone(model, name))
            elif name.endswith("_on_batch"):
                if getattr(model, _FUNCTIONS[name.partition("_")[0]]) is None:
                    adoption.adopt_model(strategy, model)
            else:
                stack.enter_context(_together(model, name))
        return original(model, *args, **kwargs)


@contextlib.contextmanager
def _together(model: keras.Model, name: str) -> Iterator[None]:
    strategy, state = model.distribute_strategy, ModelState.of(model)
    adoption.adopt_model(strategy, model)
    if strategy.num_workers == 1:
        yield
        return
    differences.require_same_setup(model, is_training=name in _TRAINING)
    state.is_doubted = True
    with state.watching_functions():
        yield
    # The last callbacks may have written, as EarlyStopping does.
    if any(strategy.extended.job_ops.from_each_worker(state.is_doubted, f"the end of {name}")):
        state.compare()


@contextlib.contextmanager
def _alone(model: keras.Model, name: str) -> Iterator[None]:
    if is_sharded(model):
        raise ValueError(
            f"A callback on rank {model.distribute_strategy.rank} called `{name}`, but not all "
            "workers did. Each holds only its own rows of a sharded table, so all must have the "
            "callback."
        )
    with model.distribute_strategy.extended.alone(), tf.device(_ALONE_MARKER):
        yield


def _adopt_or_warn(model: keras.Model) -> None:
    if not strategies:
        return
    strategy = strategy_of(model) or adoption.strategy_of_parts(model)
    if strategy:
        model._distribute_strategy = strategy
        model.train_function = model.test_function = model.predict_function = None
    elif not tf.distribute.has_strategy():
        warnings.warn(
            f"The model {model.name!r} was made outside strategy.scope(), so each worker trains "
            "its own copy alone, on one device. Make it inside `with strategy.scope():`.",
            ParityWarning,
            stacklevel=4,
        )
